/* What every path must do. Each case is a step that all ranks of one job run. */
#ifndef BW_TESTS_CONFORMANCE_CASES_H
#define BW_TESTS_CONFORMANCE_CASES_H

#include "tests/support/buffer.h"

/* X(name, needs a GPU) */
#define CASES(X)                                      \
    X(a_send_shows_before_its_receive, false)         \
    X(every_size, false)                              \
    X(odd_lengths_and_offsets, false)                 \
    X(host_or_device_at_either_end, true)             \
    X(to_oneself, false)                              \
    X(many_in_flight, false)                          \
    X(small_messages_wait_for_a_late_receiver, true)  \
    X(small_messages_posted_first_and_run_last, true) \
    X(short_requests_and_replies, false)              \
    X(a_batch_longer_than_the_window, false)          \
    X(all_to_all_in_one_batch, false)                 \
    X(a_chain_against_a_batch, false)                 \
    X(ordered_on_the_stream, true)                    \
    X(kinds_and_streams_mixed_on_one_pair, true)      \
    X(progress_without_calls, false)                  \
    X(registered_buffers_go_in_place, true)           \
    X(registered_at_one_end, true)                    \
    X(registered_and_plain_in_one_batch, true)        \
    X(replays_match_any_call, true)                   \
    X(replays_reach_every_peer_in_one_batch, true)    \
    X(replays_meet_registered_buffers, true)          \
    X(replays_keep_their_place_in_line, true)

#define DECLARE_CASE(name, gpu) step_fn name;
CASES(DECLARE_CASE)

step_fn past_4_gib;

#endif
