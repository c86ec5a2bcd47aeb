/*
 * The cost model. A pattern states what it asks of the links and the executors, and the model gives
 * the protocol and the chunk size that finish soonest, and the time that they take. The algorithm
 * whose stages take least is the one that is planned.
 *
 * The arithmetic is in whole picoseconds, so that all ranks choose alike.
 */
#ifndef BW_COLLECTIVES_PLAN_COST_H
#define BW_COLLECTIVES_PLAN_COST_H

#include "transport/plan/plan.h"

/* A stage, for its busiest rank. The amounts of data are in spans. */
struct bw_demand {
    uint64_t span;  /* as in struct bw_stage */
    unsigned depth; /* likewise */
    unsigned steps; /* the longest chain of transfers, each of which waits for the one before */
    unsigned cycle; /* those of them that a rank waits for before its next wave */
    unsigned fan;   /* how many ranks one of those steps may send to, or receive from */
    unsigned moves;
    unsigned sent;     /* or received, if that is more */
    unsigned touched;  /* read or written in the rank's memory */
    unsigned remote;   /* the FIFOs that share the rank's pool, if the stage is networked */
    unsigned batched;  /* how many of the moves follow the first of a batch */
    unsigned backlog;  /* as in struct bw_stage, if that is above 2 */
    uint64_t waits;    /* how long a lane waits for ranks of its own node in each wave */
    uint64_t overlaps; /* how long other links are busy at the same time */
};

struct bw_stage_cost {
    uint64_t time;
    uint64_t chunk; /* these three are as in struct bw_stage */
    unsigned lanes;
    bool ll;
};

struct bw_stage_cost bw_cost_stage(const struct bw_geometry *geometry,
                                   const struct bw_demand *demand, unsigned widening);

static inline uint64_t bw_time_for(uint64_t bytes, uint32_t per_kib)
{
    return bytes / BW_KIB * per_kib + bytes % BW_KIB * per_kib / BW_KIB;
}

#endif
