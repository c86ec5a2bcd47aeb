#include "tools/predict/cluster.h"

#include <stdlib.h>

/* The plans never run, so these need only lie apart. */
#define INPUT (UINT64_C(1) << 60)
#define OUTPUT (UINT64_C(2) << 60)
#define SCRATCH (UINT64_C(3) << 60)

static struct bw_network network_of(const struct bw_host *host)
{
    struct bw_network network = {UINT32_MAX, .bypasses_kernel = true, .has_rails = true};
    for (int gpu = 0; gpu < host->gpu_count; gpu++) {
        unsigned sharing = 1;
        for (int other = 0; other < host->gpu_count; other++)
            sharing += other != gpu && host->gpus[other].nic == host->gpus[gpu].nic;
        network.mb_per_s = bw_min(network.mb_per_s, host->gpus[gpu].nic_mb_per_s / sharing);
        network.has_rails &= sharing == 1;
    }
    return host->network == BYWAY_PATH_RDMA ? network : (struct bw_network){0};
}

static bool fill_table(const struct bw_cluster *cluster, struct bw_link_table *table)
{
    const struct bw_host *host = cluster->host;
    int width = host->gpu_count;
    table->ranks = cluster->ranks;
    for (int rank = 0; rank < table->ranks; rank++)
        table->members[rank] =
            (struct bw_member){.node = rank - rank % width,
                               .vendor = !host->on_device ? BYWAY_VENDOR_NONE
                                         : host->vendor   ? host->vendor
                                                          : BYWAY_VENDOR_NVIDIA,
                               .executor = host->on_device ? host->executor : BW_EXECUTOR_CPU};
    if (!bw_link_table_index(table))
        return false;

    bool any_mapped = false;
    for (int i = 0; i < table->ranks * width; i++) {
        table->links[i] = host->pairs[i % (width * width)].link;
        any_mapped |= table->links[i].mapped;
    }
    table->multicasts =
        cluster->hosts == 1 && width > 2 && width <= BW_FAN && table->all_kernels && !any_mapped;
    table->network = network_of(host);
    return true;
}

byway_status bw_cluster_build(struct bw_cluster *cluster, const struct bw_host *host, int hosts)
{
    *cluster = (struct bw_cluster){host, hosts};
    if (hosts > BW_PREDICT_GPUS / host->gpu_count)
        return bw_fail(BYWAY_ERR_CONFIG,
                       "a prediction takes at most %d GPUs, which is %d hosts of %d, not %d",
                       BW_PREDICT_GPUS, BW_PREDICT_GPUS / host->gpu_count, host->gpu_count, hosts);

    cluster->ranks = hosts * host->gpu_count;
    cluster->table = calloc(1, sizeof *cluster->table + cluster->ranks * sizeof(struct bw_member));
    if (!cluster->table || !fill_table(cluster, cluster->table))
        return bw_fail_memory();
    for (int rank = 0; rank < host->gpu_count; rank++)
        if (!(cluster->layouts[rank] = bw_layout_make(cluster->table, rank, host->on_device)))
            return bw_fail_memory();
    return BYWAY_OK;
}

void bw_cluster_free(struct bw_cluster *cluster)
{
    for (size_t i = 0; i < BW_COUNT(cluster->layouts); i++)
        free(cluster->layouts[i]);
    bw_link_table_free(cluster->table);
}

/* bw_layout_make() surveys every node, which is too slow to repeat for each rank. */
struct bw_layout bw_cluster_layout(const struct bw_cluster *cluster, int rank)
{
    struct bw_layout layout = *cluster->layouts[rank % cluster->host->gpu_count];
    layout.rank = rank;
    layout.node = rank / cluster->host->gpu_count;
    layout.near.ranks += layout.starts[layout.node];
    layout.all.self = layout.positions[rank];
    layout.across.self = layout.node;
    return layout;
}

struct bw_coll_plan *bw_plan_as_predicted(const struct bw_layout *layout,
                                          struct bw_predicted_call call)
{
    byway_operation operation = call.operation;
    bool rooted = operation == BYWAY_REDUCE || operation == BYWAY_BROADCAST ||
                  operation == BYWAY_GATHER || operation == BYWAY_SCATTER;
    byway_call made = {.operation = operation,
                       .reduces = operation == BYWAY_ALL_REDUCE || operation == BYWAY_REDUCE ||
                                  operation == BYWAY_REDUCE_SCATTER,
                       .input = (const void *)INPUT,
                       .output = (void *)OUTPUT,
                       .type = call.bytes % sizeof(float) ? BYWAY_UINT8 : BYWAY_FLOAT32,
                       .reduction = BYWAY_SUM,
                       .root = rooted ? 0 : -1};
    return bw_plan_collective(layout, &made, call.bytes / BW_TYPE_BYTES(made.type), SCRATCH);
}
