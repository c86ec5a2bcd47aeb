/*
 * The relay runs collectives' programs, and the sends and receives that graphs replay. This is what
 * the rest of the transport asks of it. All of it is safe on a group that has no relay yet.
 */
#ifndef BW_TRANSPORT_RELAY_RELAY_H
#define BW_TRANSPORT_RELAY_RELAY_H

#include "transport/group.h"

/* The last step of set-up that all ranks take together. The device, if any, is entered. */
byway_status bw_relay_create(byway_group *group);

/* With the device entered and the process paused. */
void bw_relay_unpin(byway_group *group);

void bw_relay_free(byway_group *group);

/* Under the group's `lock`. True if anything moved. */
bool bw_relay_progress(byway_group *group);

/* How many calls have requests. */
uint64_t bw_relay_posted(const byway_group *group);

/* The request of the latest of them. */
byway_request bw_relay_latest(byway_group *group);

/* How many calls it has begun, those in graphs included. */
static inline uint64_t bw_relay_begun(const byway_group *group)
{
    return BW_CALL_NUMBER(bw_load(&group->home->ledger.entered));
}

/* No call is part way through. */
static inline bool bw_ledger_rests(const struct bw_ledger *ledger)
{
    uint64_t entered = bw_load(&ledger->entered);
    return bw_load(&ledger->finished) >= BW_CALL_END(entered);
}

/* Whether the first `count` of those have succeeded. */
bool bw_relay_succeeded(byway_group *group, uint64_t count);

/* Notes that what is over by now has succeeded, unless the group has failed. */
void bw_relay_note_success(byway_group *group);

/* These four need an open group. A call on a caller's stream is not known to have succeeded. */
bool bw_relay_awaits_stream(const byway_group *group);

/* A graph exists, or did at the latest post. */
bool bw_relay_follows_graphs(const byway_group *group);

/* A graph's launch is at work that the CPU leads, or at the hold after it. */
bool bw_relay_is_replaying(const byway_group *group);

/* Under the group's `lock`: such a launch has finished every task that it was given. */
bool bw_relay_replay_rests(const byway_group *group);

/* Under the group's `lock`: the thread posted a call that has not succeeded, or made the latest
 * graph. */
bool bw_relay_was_posted_by(const byway_group *group, pthread_t thread);

/* As their namesakes in quiet.h. */
bool bw_relay_gpu_is_idle(const byway_group *group);
bool bw_relay_is_quiet(const byway_group *group);

/* While a graph exists that could replay the group's work, its GPU resources have to stay. */
bool bw_relay_has_graphs(byway_group *group);

/* For a failed group: see bw_drain_streams(). */
void bw_relay_release(byway_group *group);

/* Sets the last error to what a kernel of collectives has found, and returns its status. */
byway_status bw_relay_explain(const byway_group *group, uint64_t poison);

/* For the monitor, at every tick, and once after the group has failed. */
void bw_relay_watch(byway_group *group, bw_time elapsed);
void bw_relay_print_recorder(const byway_group *group);

/* For the monitor, at an abort. The first asks who has not begun the rank's collective, and is
 * false if it is in none. The second is true once there is no need to wait for more answers, and
 * the third adds them to `text`. */
bool bw_relay_call_roll(byway_group *group);
bool bw_relay_roll_is_over(const byway_group *group, bw_time waited);
void bw_relay_describe_wait(const byway_group *group, char *text, size_t size);

/* For a caller's wait: adds `elapsed` to it, if the monitor cannot see what it waits for. */
byway_status bw_relay_check_patience(byway_group *group, struct bw_patience *patience,
                                     bw_time elapsed);

/* Records sends and receives, of any groups, in the graphs that their streams are capturing. */
byway_status bw_relay_capture(struct bw_call *calls, size_t count);

/* Before a send or a receive is numbered: waits for the launched graphs that use its end. */
byway_status bw_relay_let_replays_pass(const struct bw_call *call);

/* These wait for, and ask after, the group's work in every graph that has been launched. */
byway_status bw_relay_await_launches(byway_group *group);
bool bw_relay_launches_are_over(byway_group *group);

#endif
