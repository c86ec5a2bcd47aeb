/* What can be counted in all the ranks' plans, without timing them. */
#ifndef BW_TOOLS_PREDICT_CENSUS_H
#define BW_TOOLS_PREDICT_CENSUS_H

#include "tools/predict/cluster.h"

struct bw_stage_census {
    uint64_t moves;
    uint64_t wave_chunks; /* in its first wave */
    bool hosts_differ;    /* in more than their remote peers and the order of their moves */
};

struct bw_census {
    const char *algorithm; /* these two are as in struct bw_coll_plan */
    const char *across;
    unsigned stage_count;
    double nic_bytes;     /* the most that one NIC sends, or receives */
    double network_bytes; /* that all send together */
    struct bw_stage_census stages[BW_STAGES];
};

byway_status bw_census_take(const struct bw_cluster *cluster, struct bw_predicted_call call,
                            struct bw_census *census);

#endif
