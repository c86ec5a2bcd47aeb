/* Puts a job's GPU work on a stream, a step at a time, so that a batch's jobs can take turns. */
#ifndef BW_TRANSPORT_ENQUEUE_COLL_STEPS_H
#define BW_TRANSPORT_ENQUEUE_COLL_STEPS_H

#include "transport/group/coll_state.h"

/* All of these need the relay's `post_lock`, and all but the first its device entered. */

/* Whether the driver's queue has room for another step, or for the start of `next`. It needs the
 * group's `lock` too. */
bool bw_clerk_has_room(struct bw_relay *relay, const struct bw_program *next);

/* Copies the collectives' positions to device memory, after the feed's flags. */
byway_status bw_clerk_upload_positions(const byway_group *group, struct bw_feed *feed);

/* Starts on the clerk's `job`. `token` names it at the replay desk, if it is in a graph. */
byway_status bw_clerk_open(struct bw_relay *relay, uint64_t token);

/* Enqueues the next step, and clears the clerk's `open` after the last. */
byway_status bw_clerk_step(struct bw_relay *relay);

/* Before another rank's step, which may share a hardware queue with this one's, and wait for it. */
byway_status bw_clerk_yield(struct bw_relay *relay);

/* After a failure: the call is to complete once what was enqueued of it has. */
void bw_clerk_write_off(struct bw_relay *relay);

#endif
