/* Puts a call's GPU work on a stream, a step at a time, so that a batch's calls can take turns. */
#ifndef BW_TRANSPORT_ENQUEUE_COLL_STEPS_H
#define BW_TRANSPORT_ENQUEUE_COLL_STEPS_H

#include "transport/group/coll_state.h"

/* All of these need the collective state's `post_lock`, and all but the first its device entered.
 */

/* Whether the driver's queue has room for another step, or for the start of `next`. It needs the
 * group's `lock` too. */
bool bw_enqueue_has_room(struct bw_coll *coll, const struct bw_coll_plan *next);

/* Copies the collectives' positions to device memory, after the stream operations' flags. */
byway_status bw_enqueue_upload_positions(const byway_group *group,
                                         struct bw_stream_ops *stream_ops);

/* Starts on the enqueue state's `coll_call`. `token` names it at the replay work FIFO, if it is in
 * a graph. */
byway_status bw_enqueue_open(struct bw_coll *coll, uint64_t token);

/* Enqueues the next step, and clears the enqueue state's `open` after the last. */
byway_status bw_enqueue_step(struct bw_coll *coll);

/* Before another rank's step, which may share a hardware queue with this one's, and wait for it. */
byway_status bw_enqueue_yield(struct bw_coll *coll);

/* After a failure: the call is to complete once what was enqueued of it has. */
void bw_enqueue_abandon(struct bw_coll *coll);

#endif
