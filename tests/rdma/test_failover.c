/* The bare endpoint on Soft-RoCE: whatever is done to its rails, each byte comes once, in order. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/rdma/flow.h"
#include "tests/rdma/spy.h"
#include "transport/link/rdma/conn.h"

static void fork_a_child(struct rank *rank)
{
    (void)rank;
    int status;
    pid_t child = fork();
    if (!child)
        _exit(0);
    CHECK(waitpid(child, &status, 0) == child && !status);
}

/* The pause is longer than a rail may be silent, and than a NIC retries. */
static void a_stopped_receiver_or_a_fork_loses_no_rail(void **state)
{
    (void)state;
    struct job *job = pair_start_connected(NULL, false);
    job_run(job, EVERY_RANK, fork_a_child);
    plan->largest = 4 * BW_KIB;
    flow_begin(job);
    flow_await(64 * BW_KIB);
    job_signal(job, 1, SIGSTOP);
    bw_wait_fds(NULL, 0, bw_after(2200 * BW_MS));
    job_signal(job, 1, SIGCONT);
    flow_await(64 * BW_KIB);
    flow_stop(job);
    pair_end_quietly(job);
}

static void a_death_is_not_a_lost_rail(void **state)
{
    (void)state;
    struct job *job = pair_start_connected(NULL, true);
    flow_begin(job);
    flow_await(BW_MIB);
    job_signal(job, 1, SIGKILL);
    job_finish(job, 0);
    assert_int_equal(plan->statuses[0], BYWAY_ERR_PEER);
    pair_end_quietly(job);
}

static void expect_tcp_in_the_end(struct job *job)
{
    job_await(job, "using tcp, not rdma", 1);
    flow_await(plan->largest * 4);
    flow_stop(job);
    for (int rank = 0; rank < 2; rank++) {
        assert_int_equal(plan->paths[rank], BYWAY_PATH_TCP);
        assert_in_range(plan->longest_pause[rank], 0, RESUMED_WITHIN);
    }
}

static void survive_one_cut_and_then_another(bool of_frames)
{
    struct job *job = pair_start_connected(NULL, false);
    plan->frames = of_frames;
    flow_begin(job);
    flow_await(BW_MIB);
    rail_cut(1, SILENT_LOSS);
    job_await(job, "the rail rxe2 - rxe3 was lost", 1);
    flow_await(3 * BW_MIB);
    rail_cut(0, NO_CARRIER);
    expect_tcp_in_the_end(job);
    pair_end(job);
    assert_int_equal(job_said(job, "byway:"), 2);
}

static void large_pieces_survive_one_cut_and_then_another(void **state)
{
    (void)state;
    survive_one_cut_and_then_another(false);
}

static void frames_survive_one_cut_and_then_another(void **state)
{
    (void)state;
    survive_one_cut_and_then_another(true);
}

/* Small pieces leave the second rail idle, so nothing but a probe can show that it is cut. */
static void small_pieces_survive_two_cuts_at_once(void **state)
{
    (void)state;
    struct job *job = pair_start_connected(NULL, false);
    plan->largest = 512;
    flow_begin(job);
    flow_await(16 * BW_KIB);
    rail_cut(1, SILENT_LOSS);
    rail_cut(0, SILENT_LOSS);
    expect_tcp_in_the_end(job);
    pair_end(job);
}

/* The socket is silenced first, as if it ran over the rail. */
static void a_cut_is_survived_without_the_socket(void **state)
{
    (void)state;
    struct job *job = pair_start_connected(NULL, false);
    in_guest("tc qdisc add dev lo root netem loss 100%%");
    flow_begin(job);
    flow_await(BW_MIB);
    rail_cut(0, SILENT_LOSS);
    job_await(job, "going on over rxe2 - rxe3", 1);
    flow_await(2 * BW_MIB);
    flow_stop(job);
    assert_in_range(plan->longest_pause[0], 0, RESUMED_WITHIN);

    /* A later endpoint of the pair starts without the rail, and says nothing more. */
    in_guest("tc qdisc del dev lo root");
    job_run(job, EVERY_RANK, pair_connect);
    flow_begin(job);
    flow_await(BW_MIB);
    flow_await_rails(1);
    rail_mend(0, SILENT_LOSS);
    flow_await_rails(2);
    flow_await(BW_MIB);
    flow_stop(job);
    pair_end(job);
    assert_int_equal(job_said(job, "byway:"), 1);
}

static void without_tcp_the_last_cut_is_an_error_at_the_peer_deadline(void **state)
{
    (void)state;
    struct job *job = pair_start_connected("BYWAY_TIMEOUT_PEER=1s", true);
    flow_begin(job);
    flow_await(BW_MIB);
    rail_cut(0, NO_CARRIER);
    rail_cut(1, NO_CARRIER);
    job_finish(job, EVERY_RANK);
    for (int rank = 0; rank < 2; rank++) {
        assert_int_equal(plan->statuses[rank], BYWAY_ERR_NO_PATH);
        assert_non_null(strstr(plan->errors[rank], "no link came back within 1."));
        assert_non_null(strstr(plan->errors[rank], "a rule forbids tcp"));
    }
    pair_end(job);
    assert_int_equal(job_said(job, "using tcp"), 0);
}

/* Traffic goes from the rails to the socket, to the second rail, and to both. Each change of
 * the first rail happens while the one before still works. */
static void return_from_tcp(bool of_frames, size_t largest)
{
    struct job *job = pair_start_connected(NULL, false);
    plan->frames = of_frames;
    plan->largest = largest;
    flow_begin(job);
    for (int cut = 0; cut < 2; cut++) {
        flow_await(4 * largest);
        rail_cut(0, cut);
        rail_cut(1, cut);
        flow_await_rails(0);
        flow_await(8 * largest);
        rail_mend(1, cut);
        flow_await_rails(1);
        rail_mend(0, cut);
        flow_await_rails(2);
    }
    uint64_t before = rail_bytes(0);
    flow_await(64 * BW_KIB + 8 * largest);
    assert_true(rail_bytes(0) - before > 16 * BW_KIB + largest);
    flow_stop(job);
    assert_int_equal(plan->paths[0], BYWAY_PATH_RDMA);
    pair_end(job);
    assert_int_equal(job_said(job, "using tcp, not rdma"), 1);
}

static void pieces_and_frames_return_from_tcp(void **state)
{
    (void)state;
    return_from_tcp(false, BW_MIB);
    return_from_tcp(true, BW_MIB);
    return_from_tcp(false, 2 * BW_KIB);
    return_from_tcp(true, 2 * BW_KIB);
}

static void cut_both_for(bw_time time)
{
    for (int rail = 0; rail < 2; rail++)
        rail_cut(rail, NO_CARRIER);
    bw_wait_fds(NULL, 0, bw_after(time));
    rail_mend(1, NO_CARRIER);
}

/* These come to 17 s. */
static void the_wait_is_as_long_as_nccls_settings_make_it(void **state)
{
    (void)state;
    struct job *job =
        pair_start_connected("BYWAY_TIMEOUT_PEER=1s NCCL_IB_TIMEOUT=20 NCCL_IB_RETRY_CNT=3", true);
    flow_begin(job);
    flow_await(BW_MIB);
    cut_both_for(4 * BW_SECOND);
    flow_await_rails(1);
    flow_await(2 * BW_MIB);
    flow_stop(job);
    pair_end(job);
    assert_int_equal(job_said(job, "waiting for the link"), 1);
}

static bool is_told_to_stop(void *unused)
{
    (void)unused;
    pair_is_flushed(NULL);
    return plan->stopping && here.endpoint->rails.up;
}

static void idle(struct rank *rank)
{
    (void)rank;
    CHECK(bw_wait_until(is_told_to_stop, NULL, bw_after(60 * BW_SECOND)));
}

static void an_idle_pair_outlasts_the_deadline(void **state)
{
    (void)state;
    struct job *job = pair_start_connected("BYWAY_TIMEOUT_PEER=1s", true);
    flow_run(job, BW_MIB);
    job_begin(job, EVERY_RANK, idle);
    cut_both_for(3 * BW_SECOND);
    plan->stopping = true;
    job_finish(job, EVERY_RANK);
    flow_run(job, BW_MIB);
    pair_end(job);
    assert_int_equal(job_said(job, "waiting for the link"), 1);
}

static void a_rail_returns_with_its_gid_at_another_index(void **state)
{
    (void)state;
    struct job *job = pair_start_connected(NULL, false);
    flow_begin(job);
    rail_cut(0, NO_CARRIER);
    flow_await_rails(1);
    in_guest("printf 'address %%s dev veth0\\n' 'flush scope global' 'add 10.78.0.1/24' "
             "'add 10.79.0.1/24' 'add 10.77.0.1/24' | ip -batch -");
    rail_mend(0, NO_CARRIER);
    flow_await_rails(2);
    in_guest("! grep -q 0a4d:0001 /sys/class/infiniband/rxe0/ports/1/gids/1");
    flow_await(2 * BW_MIB);
    flow_stop(job);
    pair_end(job);
}

static void spoil_payloads(struct rank *rank)
{
    (void)rank;
    spy.spoils = true;
}

static void rails_that_pass_only_their_proof_are_an_error_at_the_peer_deadline(void **state)
{
    (void)state;
    struct job *job = pair_start_connected("BYWAY_TIMEOUT_PEER=6s", true);
    job_run(job, 0, spoil_payloads);
    flow_begin(job);
    job_finish(job, 0);
    assert_int_equal(plan->statuses[0], BYWAY_ERR_NO_PATH);
    assert_non_null(strstr(plan->errors[0], "was lost (local "));
    assert_non_null(strstr(plan->errors[0], "no link that came back carried the data"));
    job_run(job, 0, pair_close);
    job_finish(job, 1);
    job_run(job, 1, pair_close);
    job_end(job);
}

static void end_on_both_rails(struct job *job)
{
    flow_await_rails(2);
    flow_await(BW_MIB);
    flow_stop(job);
    assert_int_equal(plan->paths[0], BYWAY_PATH_RDMA);
    pair_end(job);
}

/* The rails from `first` on are cut. The second endpoint comes while they still are. */
static void first_connect_without(int first, enum cut cut, bool forbids_tcp)
{
    struct job *job = pair_start(&(struct job_options){2, .environment = "BYWAY_TIMEOUT_PROBE=1s",
                                                       .before = take_rail_ends});
    plan->forbids_tcp = forbids_tcp;
    for (int rail = first; rail < 2; rail++)
        rail_cut(rail, cut);
    for (int endpoint = 0; endpoint < 2; endpoint++) {
        job_run(job, EVERY_RANK, pair_connect);
        assert_int_equal(plan->trials[0].result, BW_TRIAL_PASSED);
    }
    flow_begin(job);
    if (first || !forbids_tcp)
        flow_await(BW_MIB);
    for (int rail = first; rail < 2; rail++)
        rail_mend(rail, cut);
    end_on_both_rails(job);
}

static void at_first_contact_ports_that_are_down_become_rails_later(void **state)
{
    (void)state;
    first_connect_without(0, NO_CARRIER, false);
    first_connect_without(1, NO_CARRIER, false);
}

static void at_first_contact_silent_rails_are_waited_for_without_tcp(void **state)
{
    (void)state;
    first_connect_without(0, SILENT_LOSS, true);
}

static void take_one_rail(int rank)
{
    setenv("BYWAY_NICS", rank ? "rxe1" : "rxe0", 1);
}

/* With one port at each end, the ways run out well before the silence ends. */
static void at_first_contact_a_silence_within_the_probe_deadline_costs_no_rail(void **state)
{
    (void)state;
    struct job *job = pair_start(&(struct job_options){2, .environment = "BYWAY_TIMEOUT_PROBE=60s",
                                                       .before = take_one_rail});
    rail_cut(0, SILENT_LOSS);
    job_begin(job, EVERY_RANK, pair_connect);
    bw_wait_fds(NULL, 0, bw_after(8 * BW_SECOND));
    rail_mend(0, SILENT_LOSS);
    job_finish(job, EVERY_RANK);
    assert_int_equal(plan->trials[0].result, BW_TRIAL_PASSED);
    flow_run(job, BW_MIB);
    pair_end_quietly(job);
}

/* As if another process of its host had made the first endpoint. */
static void forget_ways(struct rank *rank)
{
    (void)rank;
    ((struct bw_verbs *)here.nics)->way_count = 0;
}

static void at_first_contact_a_rail_that_one_end_knows_is_kept(void **state)
{
    (void)state;
    struct job *job = pair_start_connected(NULL, false);
    job_run(job, 1, forget_ways);
    rail_cut(0, SILENT_LOSS);
    job_run(job, EVERY_RANK, pair_connect);
    flow_begin(job);
    flow_await(BW_MIB);
    rail_mend(0, SILENT_LOSS);
    end_on_both_rails(job);
}

/* The argument is `long`, for the slow cases, or a pattern of names; or both. */
int main(int argc, char **argv)
{
    const struct CMUnitTest slow[] = {
        RAILS_TEST(pieces_and_frames_return_from_tcp),
        RAILS_TEST(the_wait_is_as_long_as_nccls_settings_make_it),
        RAILS_TEST(an_idle_pair_outlasts_the_deadline),
        RAILS_TEST(a_rail_returns_with_its_gid_at_another_index),
        RAILS_TEST(rails_that_pass_only_their_proof_are_an_error_at_the_peer_deadline),
        RAILS_TEST(at_first_contact_ports_that_are_down_become_rails_later),
        RAILS_TEST(at_first_contact_silent_rails_are_waited_for_without_tcp),
        RAILS_TEST(at_first_contact_a_silence_within_the_probe_deadline_costs_no_rail),
        RAILS_TEST(at_first_contact_a_rail_that_one_end_knows_is_kept),
    };
    const struct CMUnitTest tests[] = {
        RAILS_TEST(a_stopped_receiver_or_a_fork_loses_no_rail),
        RAILS_TEST(a_death_is_not_a_lost_rail),
        RAILS_TEST(large_pieces_survive_one_cut_and_then_another),
        RAILS_TEST(frames_survive_one_cut_and_then_another),
        RAILS_TEST(small_pieces_survive_two_cuts_at_once),
        RAILS_TEST(a_cut_is_survived_without_the_socket),
        RAILS_TEST(without_tcp_the_last_cut_is_an_error_at_the_peer_deadline),
    };
    bool is_long = argc > 1 && !strcmp(argv[1], "long");
    if (argc > 1 + is_long)
        cmocka_set_test_filter(argv[1 + is_long]);
    if (is_long)
        return cmocka_run_group_tests(slow, NULL, NULL) != 0;
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
