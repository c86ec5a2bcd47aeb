/* Puts the GPU work of a wave of calls on streams, in an order that cannot deadlock. */
#ifndef BW_TRANSPORT_ENQUEUE_SCHEDULE_H
#define BW_TRANSPORT_ENQUEUE_SCHEDULE_H

#include "transport/group/group.h"

/*
 * `wave` lists ends through their tracks, with their `post_lock` held. Calls that have a method are
 * enqueued before this returns. If `so_far` is a failure, or one comes up, every group of the wave
 * fails, and the rest of the work only marks its calls done.
 *
 * Unless the wave is `alone` in its batch, and each end keeps to one stream, it puts nothing on the
 * callers' streams, where its later work would be stuck behind it.
 */
byway_status bw_schedule(struct bw_end *wave, bool alone, byway_status so_far);

/* After the last wave: makes the callers' streams wait for the work that runs beside them. */
byway_status bw_rejoin(const struct bw_call *calls, size_t count, byway_status so_far);

#endif
