/* Like hosts with a rank on each GPU, and what the real planner makes of them. Ranks are numbered
 * host by host. */
#ifndef BW_TOOLS_PREDICT_CLUSTER_H
#define BW_TOOLS_PREDICT_CLUSTER_H

#include "collectives/plan/plan.h"
#include "tools/predict/host.h"

#define BW_PREDICT_GPUS 16384

struct bw_cluster {
    const struct bw_host *host;
    int hosts;
    int ranks;
    struct bw_link_table *table;
    struct bw_layout *layouts[BW_PREDICT_HOST_GPUS]; /* of the first host's ranks */
};

/* A call as byway-perf makes it: out of place, with rank 0 as the root, and a sum of floats. */
struct bw_predicted_call {
    byway_operation operation;
    uint64_t bytes;
};

/* Free the cluster even after an error. */
byway_status bw_cluster_build(struct bw_cluster *cluster, const struct bw_host *host, int hosts);
void bw_cluster_free(struct bw_cluster *cluster);

/* The layout that bw_layout_make() would give a rank. It points into the cluster. */
struct bw_layout bw_cluster_layout(const struct bw_cluster *cluster, int rank);

/* One block from malloc(), or NULL. */
struct bw_coll_plan *bw_plan_as_predicted(const struct bw_layout *layout,
                                          struct bw_predicted_call call);

static inline struct bw_coll_plan *bw_cluster_plan(const struct bw_cluster *cluster,
                                                   struct bw_predicted_call call, int rank)
{
    struct bw_layout layout = bw_cluster_layout(cluster, rank);
    return bw_plan_as_predicted(&layout, call);
}

#endif
