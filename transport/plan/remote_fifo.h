/* How a stage divides a rank's pool among its FIFOs that have a remote peer. */
#ifndef BW_TRANSPORT_PLAN_REMOTE_FIFO_H
#define BW_TRANSPORT_PLAN_REMOTE_FIFO_H

#include "transport/plan/plan.h"

#define BW_SMALLEST_POOL_SLOT (4 * BW_KIB)

/* A FIFO needs slots for its stage's backlog. These many keep a network's sockets busy. */
#define BW_AMPLE_SLOTS 32

static inline uint64_t bw_power_of_two_from(uint64_t value)
{
    return value <= 1 ? 1 : UINT64_C(1) << (64 - __builtin_clzll(value - 1));
}

/* The shape of each of the rank's `fifos`, of which the busiest passes `chunks`. */
static inline struct bw_fifo_shape bw_remote_fifo_shape(const struct bw_stage *stage,
                                                        uint64_t fifos, uint64_t chunks)
{
    /* With no span, a chunk of a size that this rank does not expect must still arrive, to be
     * named. */
    uint64_t largest =
        (stage->span ? bw_min(stage->chunk, stage->span) : stage->chunk) * stage->widening;
    uint64_t needed = bw_power_of_two_from(bw_min((uint64_t)stage->backlog * stage->lanes, chunks));
    uint64_t count = bw_max(needed, bw_power_of_two_from(bw_min(BW_AMPLE_SLOTS, chunks)));
    uint64_t slot = bw_power_of_two_from(bw_max(largest, BW_SMALLEST_POOL_SLOT));
    while (count > needed && fifos * count * slot > BW_POOL_BYTES)
        count /= 2;
    return (struct bw_fifo_shape){slot, count};
}

#endif
