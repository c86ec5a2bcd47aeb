/*
 * The flight recorder's log of collective calls, and the error messages that describe calls and
 * their faults.
 */
#ifndef BW_TRANSPORT_GROUP_CALL_LOG_H
#define BW_TRANSPORT_GROUP_CALL_LOG_H

#include <string.h>

#include "transport/group/coll_state.h"

_Static_assert(sizeof(struct bw_summary) == sizeof(bw_u64[2]), "kernels carry it as two words");

static inline void bw_log_call(struct bw_coll_counters *counters, uint64_t number,
                               const struct bw_summary *summary)
{
    struct bw_log_entry *entry = &counters->log[number % BW_LOG];
    bw_u64 words[2];
    memcpy(words, summary, sizeof words);

    bw_store(&entry->summary[0], words[0]);
    bw_store(&entry->summary[1], words[1]);
    bw_store(&entry->number, number);
    bw_store(&entry->checksum, BW_LOG_CHECKSUM(number, words[0], words[1]));
}

/* Gives the call the group's next number, and logs it. Returns its seal with the history. */
static inline uint64_t bw_plan_number(const struct bw_coll_plan *plan)
{
    struct bw_call_position *calls = &plan->group->shared.positions->calls;
    uint64_t seal = plan->seal + bw_load(&calls->history);
    bw_store(&calls->history, BW_HISTORY_AFTER(seal));
    bw_store(&calls->number, bw_load(&calls->number) + 1);
    bw_log_call(&plan->group->shared_block->counters, bw_load(&calls->number), &plan->summary);
    return seal;
}

/* False if the log does not have the call, yet or any more. */
bool bw_log_find(const struct bw_coll_counters *counters, uint64_t number,
                 struct bw_summary *summary);

static inline bool bw_summaries_agree(const struct bw_summary *a, const struct bw_summary *b)
{
    return a->count == b->count && a->root == b->root && a->operation == b->operation &&
           a->type == b->type && a->reduction == b->reduction &&
           (a->memory == b->memory || a->memory == BW_USES_NONE || b->memory == BW_USES_NONE);
}

/* "all-reduce of 1024 float32 by sum". The summary may come from the wire. */
#define BW_CALL_TEXT 112
const char *bw_summary_text(const struct bw_summary *summary, char text[BW_CALL_TEXT]);

/* These explain a fault in the last error, and return its status. */
byway_status bw_explain_calls(const byway_group *group, uint64_t number,
                              const struct bw_summary *mine, int peer,
                              const struct bw_summary *theirs);
byway_status bw_explain_sizes(const byway_group *group, uint64_t number, int peer, uint64_t sent,
                              uint64_t expected);

/* For a send, the summary's `root` is the peer. A `number` of 0 is not known. */
byway_status bw_explain_nan(const byway_group *group, uint64_t number,
                            const struct bw_summary *summary, uint64_t index);

/* Sets the last error to what a kernel of collectives has found, and returns its status. */
byway_status bw_coll_explain(const byway_group *group, uint64_t abort_flag);

/* For the monitor, once after the group has failed. */
void bw_coll_print_recorder(const byway_group *group);

#endif
