/* Timed and checked runs of a load. Every rank makes each call, and all get the same answers. */
#ifndef BW_TOOLS_MEASURE_TIMING_H
#define BW_TOOLS_MEASURE_TIMING_H

#include "tools/measure/traffic.h"

/* The sum of one or more runs. */
struct bw_tally {
    uint64_t iterations;
    bw_time time;    /* of the slowest rank, from a barrier until its stream has drained */
    uint64_t wrong;  /* bytes, on all ranks */
    bw_time posting; /* of puts or gets, on the rank where that took longest */
};

/* Fills the send buffer. Call it whenever the load changes. */
byway_status bw_timing_prepare(const struct bw_rig *rig, const struct bw_load *load);

/* Poisons the receive buffer, times `iterations`, checks the buffer, and adds to *tally. */
byway_status bw_timing_run(struct bw_carrier *carrier, const struct bw_load *load,
                           uint64_t iterations, struct bw_tally *tally);

/* Warms up with ever longer runs, and gives the iterations that last about `duration`, as rank 0
 * reckons them. Adds only to *wrong. */
byway_status bw_timing_calibrate(struct bw_carrier *carrier, const struct bw_load *load,
                                 bw_time duration, uint64_t *iterations, uint64_t *wrong);

/* For one message, or one piece, one way. */
double bw_tally_us(const struct bw_tally *tally, const struct bw_load *load);
double bw_tally_gb_per_s(const struct bw_tally *tally, const struct bw_load *load);

/* For the post of one put or get. */
double bw_tally_post_us(const struct bw_tally *tally);

#endif
