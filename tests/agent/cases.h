/* What agents must do over every path. Each case is a step that all ranks of one job run. */
#ifndef BW_TESTS_AGENT_CASES_H
#define BW_TESTS_AGENT_CASES_H

#include "tests/agent/trial.h"

/* X(name, needs a GPU) */
#define CASES(X)                                  \
    X(every_size, false)                          \
    X(every_alignment, false)                     \
    X(host_or_device_at_either_end, true)         \
    X(mixed_lists_over_several_regions, false)    \
    X(many_regions_in_one_allocation, false)      \
    X(empty_pieces, false)                        \
    X(pieces_larger_than_a_slot, false)           \
    X(a_million_pieces, false)                    \
    X(tables_with_and_without_indices, false)     \
    X(a_table_serves_many_transfers, false)       \
    X(a_mapped_list_is_one_kernel, true)          \
    X(the_target_makes_no_call, false)            \
    X(many_in_flight, false)                      \
    X(many_threads, false)                        \
    X(a_cancel_comes_early_or_late, false)        \
    X(notifications_come_after_their_data, false) \
    X(notifications_of_every_size, false)         \
    X(notifications_wait_in_order, false)         \
    X(rights_are_enforced, false)                 \
    X(wrong_and_foreign_keys_are_refused, false)  \
    X(withdrawn_keys_are_refused, false)          \
    X(withdrawn_local_regions_are_refused, false) \
    X(bounds_are_enforced, false)                 \
    X(the_target_checks_each_request, false)      \
    X(every_kind_of_memory, true)

#define DECLARE_CASE(name, gpu) step_fn name;
CASES(DECLARE_CASE)

#endif
