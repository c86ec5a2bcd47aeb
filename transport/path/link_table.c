#include "transport/path/link_table.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "transport/group/coll_state.h"
#include "transport/group/control.h"
#include "transport/group/device_layout.h"
#include "transport/path/net/state.h"
#include "transport/path/shared_memory.h"

#define FASTEST 250 /* GB/s */

/* What a rank tells the others. */
struct row {
    uint32_t nic; /* ranks of a node that have the same number share a NIC */
    uint32_t mb_per_s;
    uint8_t executor;
    uint8_t uses_sockets;
    struct bw_local_link links[]; /* by index in the node */
};

struct rows {
    size_t bytes; /* of each */
    unsigned char *all;
};

static struct row *row_of(const struct rows *rows, int rank)
{
    return (struct row *)(rows->all + rank * rows->bytes);
}

static struct bw_local_link describe_pair(const struct bw_peer *peer)
{
    if (!bw_kernels_share_device_buffers(peer))
        return (struct bw_local_link){.networked = peer->remote};
    if (peer->chosen == BYWAY_PATH_IPC)
        return (struct bw_local_link){true, true, .gb_per_s = FASTEST};
    double measured = peer->pair->plan.reasons[peer->chosen].gb_per_s;
    return (struct bw_local_link){true,
                                  .gb_per_s = measured > 0 ? (int)fmin(measured + 1, FASTEST) : 0};
}

static void fill_row(byway_group *group, const struct bw_link_table *table, struct row *row)
{
    row->nic = group->net->own_facts.port;
    row->mb_per_s = group->net->own_facts.mb_per_s;
    row->executor = bw_own_executor(group, BW_COLLECTIVES);
    BW_EACH_PEER (peer, group) {
        row->uses_sockets |= peer->chosen == BYWAY_PATH_TCP;
        if (peer->node == table->members[group->rank].node)
            row->links[table->members[peer->rank].index] = describe_pair(peer);
    }
}

static unsigned ranks_on_nic(const struct bw_link_table *table, const struct rows *rows, int rank)
{
    const struct bw_member *member = &table->members[rank];
    unsigned count = 0;
    for (int other = member->node, left = member->node_size; left; other++) {
        if (table->members[other].node != member->node)
            continue;
        count += row_of(rows, other)->nic == row_of(rows, rank)->nic;
        left--;
    }
    return count;
}

static void read_rows(struct bw_link_table *table, const struct rows *rows)
{
    struct bw_network network = {UINT32_MAX, .bypasses_kernel = true, .has_rails = true};
    table->all_kernels = true;
    for (int rank = 0; rank < table->ranks; rank++) {
        const struct row *row = row_of(rows, rank);
        unsigned sharing = bw_max(ranks_on_nic(table, rows, rank), 1);
        table->members[rank].executor = bw_min(row->executor, BW_EXECUTOR_STREAM);
        table->all_kernels &= row->executor == BW_EXECUTOR_KERNEL;
        memcpy(table->links + (size_t)rank * table->width, row->links,
               table->width * sizeof *row->links);
        network.mb_per_s = bw_min(network.mb_per_s, row->mb_per_s / sharing);
        network.bypasses_kernel &= !row->uses_sockets;
        network.has_rails &= sharing == 1;
    }
    if (network.bypasses_kernel)
        table->network = network;
}

byway_status bw_link_table_gather(byway_group *group, struct bw_link_table **made)
{
    struct bw_link_table *table = *made =
        calloc(1, sizeof *table + group->ranks * sizeof *table->members);
    if (!table)
        return bw_fail_memory();
    table->ranks = group->ranks;
    BW_EACH_PEER (peer, group)
        table->members[peer->rank] =
            (struct bw_member){.node = peer->node,
                               .vendor = peer->info->gpu.vendor,
                               .lacks_scratch = peer->info->gpu.no_kernels};
    if (!bw_link_table_index(table))
        return bw_fail_memory();
    group->all_gpus = table->all_gpus;

    /* The rank's own row comes after the gathered ones. */
    struct rows rows = {bw_round_up(sizeof(struct row) + table->width * sizeof *table->links, 4)};
    if (!(rows.all = calloc(group->ranks + 1, rows.bytes)))
        return bw_fail_memory();
    fill_row(group, table, row_of(&rows, group->ranks));
    byway_status status =
        bw_control_gather(group, row_of(&rows, group->ranks), rows.all, rows.bytes);
    if (status == BYWAY_OK)
        read_rows(table, &rows);
    free(rows.all);
    return status;
}

bool bw_link_table_is_all_staged(const struct bw_link_table *table)
{
    if (table->width != table->ranks || !table->all_kernels)
        return false;
    for (int a = 0; a < table->ranks; a++)
        for (int b = 0; b < table->ranks; b++)
            if (a != b && (table->links[a * table->width + b].mapped ||
                           table->links[a * table->width + b].networked))
                return false;
    return true;
}

const struct bw_link_table *bw_link_table_of(const byway_group *group)
{
    return group->coll->link_table;
}

uint64_t bw_map_scratch(const byway_group *group, bool on_device)
{
    return on_device ? bw_scratch_on_gpu(group) : (uintptr_t)group->coll->control_block->scratch;
}

struct bw_fifo *bw_map_fifo(const byway_group *group, struct bw_conn *conn, bool on_device, bool ll)
{
    bool mapped = on_device && group->all_gpus && bw_kernels_share_device_buffers(conn->peer);
    return &conn->fifos[(ll ? BW_FIFO_HOST_LL : BW_FIFO_HOST) + mapped];
}
