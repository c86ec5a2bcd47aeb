/* What collectives must do over every path. Each case is a step that all ranks of one job run. */
#ifndef BW_TESTS_COLLECTIVES_CASES_H
#define BW_TESTS_COLLECTIVES_CASES_H

#include "tests/collectives/act.h"

/* X(name, needs a GPU on every rank) */
#define CASES(X)                                 \
    X(every_collective, false)                   \
    X(every_collective_at_length, false)         \
    X(every_type_and_reduction, false)           \
    X(the_same_bits_everywhere_and_again, false) \
    X(averages_of_every_type, false)             \
    X(averages_of_nans, false)                   \
    X(short_floats_are_summed_in_32_bits, false) \
    X(every_pair_of_8_bit_floats, false)         \
    X(many_in_flight, false)                     \
    X(a_batch_with_sends_and_receives, false)    \
    X(a_barrier_waits_for_the_last, false)       \
    X(progress_without_calls, false)             \
    X(other_memory_and_no_stream, true)          \
    X(ordered_on_the_stream, true)               \
    X(a_factor_in_device_memory, true)           \
    X(registered_buffers, true)                  \
    X(averages_in_a_graph, true)                 \
    X(graphs_replay, true)                       \
    X(captured_calls_match_uncaptured_ones, true)

#define DECLARE_CASE(name, gpu) step_fn name;
CASES(DECLARE_CASE)

step_fn long_registered_buffers;
step_fn past_4_gib;

#endif
