#include "transport/plan/link_table.h"

#include <stdlib.h>

/* In GB/s, where nothing was measured. */
#define HOST_SPEED 8
#define STAGED_SPEED 12
#define MAPPED_SPEED 50
#define NETWORK_SPEED 4

#define NS 1000
#define US (1000 * NS)

/* By executor. The link's own delay is filled in from its speed. */
static const struct bw_delays executor_delays[] = {
    [BW_EXECUTOR_CPU] = {400 * NS, 50 * NS, .memory = 28 * NS},
    [BW_EXECUTOR_KERNEL] = {4500 * NS, 1500 * NS, .memory = 14600},
    [BW_EXECUTOR_STREAM] = {30 * US, 5 * US, .memory = 300},
};

/* What a step takes longer than in device memory. */
#define STAGED_STEP (1500 * NS)
#define TURN_STEP (500 * US) /* processes on one GPU each need a turn at it */
#define NIC_STEP (5 * US)
#define SOCKET_STEP (25 * US)

bool bw_link_table_index(struct bw_link_table *table)
{
    struct bw_member *members = table->members;
    table->all_gpus = table->all_kernels = true;
    for (struct bw_member *member = members; member < members + table->ranks; member++) {
        member->index = members[member->node].node_size++;
        table->width = (int)bw_max(table->width, member->index + 1);
        table->all_gpus &= member->vendor != BYWAY_VENDOR_NONE;
        table->all_kernels &= member->executor == BW_EXECUTOR_KERNEL;
    }
    for (struct bw_member *member = members; member < members + table->ranks; member++)
        member->node_size = members[member->node].node_size;

    table->links = calloc(bw_max((size_t)table->ranks * table->width, 1), sizeof *table->links);
    return table->links;
}

void bw_link_table_free(struct bw_link_table *table)
{
    if (table)
        free(table->links);
    free(table);
}

static struct bw_delays delays_for(enum bw_executor executor, uint32_t step, double gb_per_s)
{
    struct bw_delays delays = executor_delays[executor];
    delays.step += step;
    delays.link = (uint32_t)(BW_KIB * NS / gb_per_s);
    return delays;
}

static struct bw_link_cost remote_link(const struct bw_link_table *table)
{
    const struct bw_network *network = &table->network;
    double speed = network->mb_per_s ? network->mb_per_s / 1000.0 : NETWORK_SPEED;
    uint32_t step = network->bypasses_kernel ? NIC_STEP : SOCKET_STEP;
    enum bw_executor executors[] = {BW_EXECUTOR_CPU, table->all_kernels ? BW_EXECUTOR_KERNEL
                                                     : table->all_gpus  ? BW_EXECUTOR_STREAM
                                                                        : BW_EXECUTOR_CPU};
    struct bw_link_cost cost = {{speed, speed}};
    for (int kind = 0; kind < 2; kind++)
        cost.geometries[kind] = (struct bw_geometry){
            bw_network_shape(executors[kind], network->bypasses_kernel), .networked = true,
            .executor = executors[kind], .delays = delays_for(executors[kind], step, speed)};
    return cost;
}

struct bw_link_cost bw_link_between(const struct bw_link_table *table, int a, int b)
{
    const struct bw_member *low = &table->members[a < b ? a : b];
    const struct bw_member *high = &table->members[a < b ? b : a];
    struct bw_local_link link = table->links[(low - table->members) * table->width + high->index];
    if (low->node != high->node || link.networked)
        return remote_link(table);

    struct bw_fifo_shape shapes[BW_FIFO_KINDS];
    bw_conn_shapes(
        &(struct bw_conn_facts){BW_COLLECTIVES, {low->executor, high->executor}, low->node_size},
        shapes);
    struct bw_geometry host = {shapes[BW_FIFO_HOST],
                               .delays = delays_for(BW_EXECUTOR_CPU, 0, HOST_SPEED)};
    if (!table->all_gpus)
        return (struct bw_link_cost){{HOST_SPEED, HOST_SPEED}, {host, host}};

    double speed = link.gb_per_s ? link.gb_per_s : link.mapped ? MAPPED_SPEED : STAGED_SPEED;
    enum bw_executor executor =
        low->executor == high->executor ? low->executor : BW_EXECUTOR_STREAM;
    bool streams = executor == BW_EXECUTOR_STREAM;
    uint32_t step = streams && link.shares_gpu ? TURN_STEP : link.mapped ? 0 : STAGED_STEP;
    struct bw_geometry device = {
        shapes[link.mapped ? BW_FIFO_DEVICE : BW_FIFO_HOST],
        shapes[link.mapped ? BW_FIFO_DEVICE_LL : BW_FIFO_HOST_LL].slot_count,
        .multicasts = table->multicasts, .delays = delays_for(executor, step, speed),
        .executor = executor};
    return (struct bw_link_cost){{HOST_SPEED, speed}, {host, device}, link.mapped};
}
