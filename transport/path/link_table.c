#include "transport/path/link_table.h"

#include <math.h>
#include <stdlib.h>

#include "transport/group/coll_state.h"
#include "transport/group/control.h"
#include "transport/group/device_layout.h"
#include "transport/path/link_table_rows.h"
#include "transport/path/shared_memory.h"

/* LL doubles the bytes, so Simple wins beyond these many chunks: for one pair over PCIe, and for
 * all of a GPU's peers together over mapped links. */
#define HOST_LL_CHUNKS 9
#define DEVICE_LL_CHUNKS 231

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
};

struct entry {
    unsigned char kind;
    unsigned char gb_per_s; /* for device memory; rounded, so that noise does not decide much */
};

struct row {
    unsigned char executor;
    struct entry entries[]; /* by index in the node */
};

static const struct row *row_of(const struct bw_link_table *link_table, int rank)
{
    return (const struct row *)(link_table->rows + rank * link_table->row_bytes);
}

static struct entry describe_pair(const struct bw_peer *peer)
{
    if (peer->remote)
        return (struct entry){NETWORKED, NETWORK_SPEED};
    if (!bw_kernels_share_device_buffers(peer))
        return (struct entry){STAGED, STAGED_SPEED};
    double measured = peer->pair->plan.reasons[peer->chosen].gb_per_s;
    uint64_t speed = measured > 0 ? (uint64_t)fmin(measured, IPC_SPEED) + 1 : P2P_SPEED;
    if (peer->chosen == BYWAY_PATH_IPC)
        speed = IPC_SPEED;
    return (struct entry){MAPPED, bw_min(speed, IPC_SPEED)};
}

/* Returns the size of the largest node. */
static int assign_local_ranks(byway_group *group, struct bw_link_table *link_table)
{
    int largest = 0;
    group->all_gpus = true;
    BW_EACH_PEER (peer, group) {
        link_table->local_ranks[peer->rank].index = link_table->local_ranks[peer->node].node_size++;
        group->all_gpus &= bw_has_gpu(peer->info);
    }
    BW_EACH_PEER (peer, group) {
        link_table->local_ranks[peer->rank].node_size =
            link_table->local_ranks[peer->node].node_size;
        largest = (int)bw_max(largest, link_table->local_ranks[peer->rank].node_size);
    }
    return largest;
}

static byway_status gather_rows(byway_group *group, struct bw_link_table *link_table)
{
    int node = group->peers[group->rank].node;
    struct row *own = calloc(1, link_table->row_bytes);
    if (!own)
        return bw_fail_memory();
    own->executor = bw_own_executor(group, BW_COLLECTIVES);
    BW_EACH_PEER (peer, group)
        if (peer->node == node)
            own->entries[link_table->local_ranks[peer->rank].index] = describe_pair(peer);
    byway_status status = bw_control_gather(group, own, link_table->rows, link_table->row_bytes);
    free(own);
    return status;
}

byway_status bw_link_table_gather(byway_group *group, struct bw_link_table **link_table)
{
    struct bw_link_table *made =
        calloc(1, sizeof *made + group->ranks * sizeof made->local_ranks[0]);
    if (!made)
        return bw_fail_memory();
    made->row_bytes = sizeof(struct row) + assign_local_ranks(group, made) * sizeof(struct entry);
    made->rows = calloc(group->ranks, made->row_bytes);
    byway_status status = made->rows ? gather_rows(group, made) : bw_fail_memory();
    if (status == BYWAY_OK)
        *link_table = made;
    else
        bw_link_table_free(made);
    return status;
}

void bw_link_table_free(struct bw_link_table *link_table)
{
    if (link_table)
        free(link_table->rows);
    free(link_table);
}

bool bw_link_table_is_all_staged(const byway_group *group, const struct bw_link_table *link_table)
{
    if (link_table->local_ranks[0].node_size != group->ranks)
        return false;
    for (int a = 0; a < group->ranks; a++)
        for (int b = 0; b < group->ranks; b++)
            if (row_of(link_table, a)->executor != BW_EXECUTOR_KERNEL ||
                (a != b && row_of(link_table, a)->entries[b].kind != STAGED))
                return false;
    return true;
}

uint64_t bw_map_scratch(const byway_group *group, bool on_device)
{
    return on_device ? bw_scratch_on_gpu(group) : (uintptr_t)group->coll->control_block->scratch;
}

struct bw_member bw_map_member(const byway_group *group, int rank)
{
    return (struct bw_member){group->peers[rank].node, group->infos[rank].gpu.vendor,
                              group->infos[rank].gpu.no_kernels};
}

struct bw_link_cost bw_map_link(const byway_group *group, int a, int b)
{
    const struct bw_link_table *link_table = group->coll->link_table;
    int low = a < b ? a : b;
    int high = a < b ? b : a;
    struct entry entry = {NETWORKED, NETWORK_SPEED};
    if (group->peers[a].node == group->peers[b].node)
        entry = row_of(link_table, low)->entries[link_table->local_ranks[high].index];

    struct bw_fifo_shape shapes[BW_FIFO_KINDS];
    bool remote = entry.kind == NETWORKED;
    bw_conn_shapes(
        &(struct bw_conn_facts){BW_COLLECTIVES,
                                {row_of(link_table, a)->executor, row_of(link_table, b)->executor},
                                remote ? group->ranks : link_table->local_ranks[a].node_size,
                                remote},
        shapes);
    struct bw_geometry host = {shapes[BW_FIFO_HOST], .networked = remote};
    double speed = remote ? NETWORK_SPEED : HOST_SPEED;
    struct bw_link_cost cost = {{speed, speed}, {host, host}};
    if (remote || !group->all_gpus)
        return cost;

    cost.gb_per_s[1] = entry.gb_per_s;
    cost.mapped = entry.kind == MAPPED;
    cost.geometries[1].multicasts = group->peers[group->rank].multicast.mapping != NULL;
    cost.geometries[1].shape = shapes[cost.mapped ? BW_FIFO_DEVICE : BW_FIFO_HOST];
    cost.geometries[1].ll_chunks =
        cost.mapped ? bw_min(shapes[BW_FIFO_DEVICE_LL].slot_count,
                             bw_max(DEVICE_LL_CHUNKS / (link_table->local_ranks[a].node_size - 1),
                                    2 * HOST_LL_CHUNKS))
                    : bw_min(shapes[BW_FIFO_HOST_LL].slot_count, HOST_LL_CHUNKS);
    return cost;
}

struct bw_fifo *bw_map_fifo(const byway_group *group, struct bw_conn *conn, bool on_device, bool ll)
{
    bool mapped = on_device && group->all_gpus && bw_kernels_share_device_buffers(conn->peer);
    return &conn->fifos[(ll ? BW_FIFO_HOST_LL : BW_FIFO_HOST) + mapped];
}
