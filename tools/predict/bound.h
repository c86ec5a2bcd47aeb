/* The least time that the links allow any algorithm that reduces nothing in a switch. It depends on
 * no plan. docs/prediction.md gives the formulas. */
#ifndef BW_TOOLS_PREDICT_BOUND_H
#define BW_TOOLS_PREDICT_BOUND_H

#include "tools/predict/cluster.h"

/* In microseconds. */
byway_status bw_link_bound(const struct bw_cluster *cluster, struct bw_predicted_call call,
                           double *us);

/* The bytes by which nccl-tests reckons the call's bus bandwidth. */
double bw_bus_bytes(struct bw_predicted_call call, int ranks);

#endif
