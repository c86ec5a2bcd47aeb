/* The algorithms for each collective, and the choice among them by the cost model. */
#ifndef BW_COLLECTIVES_PLAN_ALGORITHMS_H
#define BW_COLLECTIVES_PLAN_ALGORITHMS_H

#include <byway/collective.h>

#include "collectives/plan/writer.h"

/* A call as an algorithm sees it. */
struct bw_job {
    struct bw_writer *writer;
    const struct bw_layout *layout;
    const byway_call *call;
    struct bw_flow flow; /* of an all-gather or a reduce-scatter, all the ranks' blocks */
    uint64_t block;      /* the caller's count, in bytes */
    uint64_t scratch;
    const struct bw_team *team; /* that an algorithm for one team runs in */
};

/* Writes the plan that takes least, for a group of several ranks. */
void bw_write_cheapest(const struct bw_job *job);

#endif
