/*
 * Queries on a rank's collectives that any thread may make. Each is safe on a group that has no
 * collective state yet.
 */
#ifndef BW_TRANSPORT_GROUP_COLL_STATUS_H
#define BW_TRANSPORT_GROUP_COLL_STATUS_H

#include "transport/group/group.h"

/* How many calls have requests. */
uint64_t bw_coll_posted(const byway_group *group);

/* The request of the latest call that has one. */
byway_request bw_coll_latest(byway_group *group);

/* How many calls the rank has begun, those in graphs included. */
static inline uint64_t bw_coll_begun(const byway_group *group)
{
    return BW_CALL_NUMBER(bw_load(&group->shared_block->counters.entered));
}

/* No call is part way through. */
static inline bool bw_coll_is_between_calls(const struct bw_coll_counters *counters)
{
    uint64_t entered = bw_load(&counters->entered);
    return bw_load(&counters->finished) >= BW_CALL_END(entered);
}

/* Changes whenever the rank's collectives get anywhere. */
static inline uint64_t bw_counters_mark(const struct bw_coll_counters *counters)
{
    return bw_load(&counters->entered) + bw_load(&counters->finished) +
           bw_load(&counters->progress);
}

/* Whether the first `count` calls with a request have succeeded. */
bool bw_coll_succeeded(byway_group *group, uint64_t count);

/* Records that the calls completed so far have succeeded, unless the group has failed. */
void bw_coll_note_success(byway_group *group);

/* These four need an open group. A call on a caller's stream is not known to have succeeded. */
bool bw_coll_awaits_stream(const byway_group *group);

/* A graph exists, or did at the latest post. */
bool bw_coll_follows_graphs(const byway_group *group);

/* A graph's launch is at work that the CPU leads, or at the hold after it. */
bool bw_coll_is_replaying(const byway_group *group);

/* Under the group's `lock`: such a launch has finished every task that it was given. */
bool bw_coll_replay_rests(const byway_group *group);

/* Under the group's `lock`: the thread posted a call that has not succeeded, or made the latest
 * graph. */
bool bw_coll_was_posted_by(const byway_group *group, pthread_t thread);

/* As their namesakes in quiesce.h. */
bool bw_coll_gpu_is_idle(const byway_group *group);
bool bw_coll_is_quiesced(const byway_group *group);

/* For a failed group: see bw_drain_streams(). */
void bw_coll_release(byway_group *group);

#endif
