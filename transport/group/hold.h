/*
 * After a failure, streams are held: no work behind a failed operation runs until the program has
 * shown that it knows. device/kernels/args.h has how a stream waits. This file decides when a held
 * stream is released, and ends a process that never asks for the error.
 */
#ifndef BW_TRANSPORT_GROUP_HOLD_H
#define BW_TRANSPORT_GROUP_HOLD_H

#include "transport/group/group.h"

void bw_hold_init(byway_group *group);

/* A stream that reaches one of the group's holds would wait there. */
bool bw_hold_is_set(const byway_group *group);

/* The group has a failed operation on a caller's stream, or graphs. Any lock may be held. */
bool bw_hold_may_apply(const byway_group *group);

/* If `status` is the group's failure, the program now knows of it. With `own_work_only`, that is so
 * only if this thread posted something that has failed: another may be a mere monitor. */
void bw_hold_note_answer(byway_group *group, byway_status status, bool own_work_only);

/* Both return `status`, for a wait, a test or a post, and for a query, to give to the program. */
static inline byway_status bw_hold_answer(byway_group *group, byway_status status)
{
    if (status != BYWAY_OK)
        bw_hold_note_answer(group, status, false);
    return status;
}

static inline byway_status bw_hold_answer_query(byway_group *group, byway_status status)
{
    if (status != BYWAY_OK)
        bw_hold_note_answer(group, status, true);
    return status;
}

/* These bracket a call that ends or shrinks the group. Meanwhile a failure counts as known. */
void bw_hold_suspend(byway_group *group);
void bw_hold_resume(byway_group *group);

/* Between suspend and resume: if the group has failed, its streams are released now. */
void bw_hold_note_ending(byway_group *group);

/* A program that shrinks a failed group knows, and no group can be made behind a held stream. */
void bw_hold_note_recovery(byway_group *parent);

/* Releases the group's streams for good. It comes before the monitor stops, since a peer that
 * fails later would set a hold that nobody lifts. */
void bw_hold_lift(byway_group *group);

/* How long GPU work may fail to begin before it is taken to be behind another group's hold. */
#define BW_BEHIND_HOLD BW_SECOND

/* For a call that has `waited`, perhaps behind a held stream: the failure of a group that holds
 * one, or BYWAY_OK. With `answers`, the caller returns it to the program, as a query would. */
byway_status bw_hold_check_process(bw_time waited, bool answers);

/* For a call that is sure to wait for every stream. */
static inline byway_status bw_hold_refuse_setup(void)
{
    return bw_hold_check_process(INT64_MAX, true);
}

/* The monitor calls this repeatedly for a failed group. *held_for starts as 0. */
void bw_hold_watch(byway_group *group, bw_time *held_for, bw_time elapsed);

#endif
