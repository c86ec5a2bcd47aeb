#include "transport/relay/map.h"

#include <math.h>
#include <stdlib.h>

#include "transport/control.h"
#include "transport/relay/chart.h"
#include "transport/relay/state.h"

/* A CPU wants its pieces to stay in cache, and the two ranks' copies to overlap. */
#define CPU_PIECE (64 * BW_KIB)

/* In GB/s, where nothing was measured. */
#define HOST_SPEED 8
#define STAGED_SPEED 12
#define P2P_SPEED 50
#define IPC_SPEED 250
#define NETWORK_SPEED 4

enum kind {
    NETWORKED,
    STAGED,
    MAPPED,
    FUSABLE,
};

struct entry {
    unsigned char kind;
    unsigned char gb_per_s; /* for device memory; rounded, so that noise does not decide much */
};

struct row {
    unsigned char blocks;
    struct entry entries[]; /* by index in the island */
};

static const struct row *row_of(const struct bw_chart *chart, int rank)
{
    return (const struct row *)(chart->rows + rank * chart->row_bytes);
}

static struct entry describe_pair(const struct bw_peer *peer)
{
    if (peer->remote)
        return (struct entry){NETWORKED, NETWORK_SPEED};
    if (!bw_kernels_share_lanes(peer))
        return (struct entry){STAGED, STAGED_SPEED};
    double measured = peer->pair->plan.reasons[peer->chosen].gb_per_s;
    uint64_t speed = measured > 0 ? (uint64_t)fmin(measured, IPC_SPEED) + 1 : P2P_SPEED;
    if (peer->chosen == BYWAY_PATH_IPC)
        speed = IPC_SPEED;
    return (struct entry){peer->may_spin ? FUSABLE : MAPPED, bw_min(speed, IPC_SPEED)};
}

/* Returns the size of the largest island. */
static int seat_ranks(const byway_group *group, struct bw_chart *chart)
{
    int largest = 0;
    chart->all_gpus = true;
    BW_EACH_PEER (peer, group) {
        chart->seats[peer->rank].index = chart->seats[peer->island].island_size++;
        chart->all_gpus &= bw_has_gpu(peer->card);
    }
    BW_EACH_PEER (peer, group) {
        chart->seats[peer->rank].island_size = chart->seats[peer->island].island_size;
        largest = (int)bw_max(largest, chart->seats[peer->rank].island_size);
    }
    return largest;
}

static byway_status gather_rows(byway_group *group, struct bw_chart *chart)
{
    int island = group->peers[group->rank].island;
    struct row *own = calloc(1, chart->row_bytes);
    if (!own)
        return bw_fail_memory();
    /* The rest of the rank's share is left for its sends and receives. */
    own->blocks = bw_min(group->resident_blocks * 3 / 4, BW_BLOCKS);
    BW_EACH_PEER (peer, group)
        if (peer->island == island)
            own->entries[chart->seats[peer->rank].index] = describe_pair(peer);
    byway_status status = bw_control_gather(group, own, chart->rows, chart->row_bytes);
    free(own);
    chart->blocks = BW_BLOCKS;
    BW_EACH_PEER (peer, group)
        if (peer->island == island && row_of(chart, peer->rank)->blocks)
            chart->blocks = bw_min(chart->blocks, row_of(chart, peer->rank)->blocks);
        else if (peer->island == island && bw_has_gpu(peer->card) && !peer->card->gpu.no_spin)
            chart->blocks = 1;
    chart->lane_bytes = bw_lane_slots_bytes(chart->seats[group->rank].island_size);
    return status;
}

byway_status bw_chart_gather(byway_group *group, struct bw_chart **chart)
{
    struct bw_chart *made = calloc(1, sizeof *made + group->ranks * sizeof made->seats[0]);
    if (!made)
        return bw_fail_memory();
    made->row_bytes = sizeof(struct row) + seat_ranks(group, made) * sizeof(struct entry);
    made->rows = calloc(group->ranks, made->row_bytes);
    byway_status status = made->rows ? gather_rows(group, made) : bw_fail_memory();
    if (status == BYWAY_OK)
        *chart = made;
    else
        bw_chart_free(made);
    return status;
}

void bw_chart_free(struct bw_chart *chart)
{
    if (chart)
        free(chart->rows);
    free(chart);
}

uint64_t bw_map_scratch(const byway_group *group, bool on_device)
{
    const struct bw_relay *relay = group->relay;
    return on_device ? relay->panel + BW_PANEL_BYTES : (uintptr_t)relay->office->scratch;
}

struct bw_member bw_map_member(const byway_group *group, int rank)
{
    return (struct bw_member){group->peers[rank].island, group->cards[rank].gpu.vendor,
                              group->cards[rank].gpu.no_kernels};
}

struct bw_hop bw_map_link(const byway_group *group, int a, int b)
{
    const struct bw_chart *chart = group->relay->chart;
    int low = a < b ? a : b;
    int high = a < b ? b : a;
    struct entry entry = {NETWORKED, NETWORK_SPEED};
    if (group->peers[a].island == group->peers[b].island)
        entry = row_of(chart, low)->entries[chart->seats[high].index];
    if (entry.kind == NETWORKED)
        return (struct bw_hop){.gb_per_s = {NETWORK_SPEED, NETWORK_SPEED},
                               .piece = {BW_NETWORK_PIECE, BW_NETWORK_PIECE},
                               .networked = true};
    int size = chart->seats[a].island_size;
    uint64_t slot =
        bw_host_slot_bytes(size, bw_has_gpu(&group->cards[a]) || bw_has_gpu(&group->cards[b]));
    if (!chart->all_gpus) {
        uint64_t piece = group->any_gpu ? slot : bw_min(slot, CPU_PIECE);
        return (struct bw_hop){.gb_per_s = {HOST_SPEED, HOST_SPEED}, .piece = {piece, piece}};
    }
    return (struct bw_hop){
        .gb_per_s = {HOST_SPEED, entry.gb_per_s},
        .piece = {bw_min(slot, CPU_PIECE),
                  entry.kind == STAGED ? slot : bw_lane_slots_bytes(size) / BW_LANE_SLOTS},
        .fusable = entry.kind == FUSABLE,
    };
}
