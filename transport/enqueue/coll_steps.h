/*
 * Enqueues a collective's GPU work on a stream one step at a time, so that the collectives of a
 * batch can be interleaved.
 */
#ifndef BW_TRANSPORT_ENQUEUE_COLL_STEPS_H
#define BW_TRANSPORT_ENQUEUE_COLL_STEPS_H

#include "transport/group/coll_state.h"

/* All of these need coll->post_lock, and all but the first need the device entered. */

/* Whether the driver's queue has room for another step, or for the start of `next`. It needs the
 * group's `lock` too. */
bool bw_enqueue_has_room(struct bw_coll *coll, const struct bw_coll_plan *next);

/* Copies the collectives' FIFO positions to device memory, after the flags pending in
 * `stream_ops`. */
byway_status bw_enqueue_upload_positions(const byway_group *group,
                                         struct bw_stream_ops *stream_ops);

/* Starts to enqueue the enqueue state's `coll_call`. In a graph, `token` names the call in the
 * replay work FIFO. */
byway_status bw_enqueue_open(struct bw_coll *coll, uint64_t token);

/* Enqueues the next step, and clears the enqueue state's `open` after the last. */
byway_status bw_enqueue_step(struct bw_coll *coll);

/* Flushes this rank's pending flags before another rank's step, which may share a hardware queue
 * with them and wait for them. */
byway_status bw_enqueue_yield(struct bw_coll *coll);

/* After a failure: makes the call complete once the steps already enqueued have run. */
void bw_enqueue_abandon(struct bw_coll *coll);

#endif
