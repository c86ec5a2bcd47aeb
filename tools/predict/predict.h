/* Predicts a collective on a cluster: plans every rank, and times the plans. */
#ifndef BW_TOOLS_PREDICT_PREDICT_H
#define BW_TOOLS_PREDICT_PREDICT_H

#include "tools/predict/census.h"
#include "tools/predict/simulate.h"

/* About half a second of simulation. */
#define BW_PREDICT_EFFORT 4000000

struct bw_prediction {
    struct bw_census census;
    struct bw_clock end; /* of the slowest rank */
    double bound_us;
};

/* Where the plans pass more than `effort` chunks, one host stands for all if they are alike, and a
 * few waves for many. */
byway_status bw_predict(const struct bw_cluster *cluster, struct bw_predicted_call call,
                        uint64_t effort, struct bw_prediction *prediction);

#endif
