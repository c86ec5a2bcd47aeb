/* A plug-in that works at first, and then fails or blocks for ever. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "tests/plugin/common.h"
#include "tests/support/regroup.h"

#define BYTES (2 * BW_MIB)

/* The fault is rank 1's. These are set before the ranks are forked. */
static const char *fault;
static const char *cause;

/* Most faults take a deadline, so without the argument `whole` only the first of each kind is
 * tried. */
static bool whole;
#define ROWS(table) (whole ? BW_COUNT(table) : 1)

static struct buffer buffers[2];

static void inject(struct rank *rank)
{
    (void)rank;
    net()->fault = fault;
}

static void fall_back(struct rank *rank)
{
    exchange_some(rank);
    CHECK(path_to(rank, rank->peer) == BYWAY_PATH_TCP);
    CHECK(!net()->closed_busy); /* which could end the other pairs' comms */
}

static void a_pair_falls_back_if_its_trial_fails(void **state)
{
    (void)state;
    static const char *const faults[][2] = {
        {"block:connect", "has not returned from connect()"},
        {"fail:connect", "on rank 1, connect() of the plug-in test failed"},
        {"corrupt", "on rank 0, the plug-in test delivered wrong bytes"},
        {"lose", "has not connected and delivered a test message"},
        {"block:listen", "has not returned from listen()"},
        {"block:accept", "has not returned from accept()"},
        {"block:regMr", "has not returned from regMr()"},
    };
    for (size_t i = 0; i < ROWS(faults); i++) {
        fault = faults[i][0];
        struct job *job =
            job_join(&(struct job_options){2, .environment = PLUGIN "BYWAY_TIMEOUT_PROBE=1"});
        job_run(job, 1, inject);
        job_run(job, EVERY_RANK, fall_back);
        job_end(job);
        assert_int_equal(job_said(job, "byway:"), 1);
        assert_int_equal(job_said(job, "using tcp, not rdma"), 1);
        assert_int_equal(job_said(job, faults[i][1]), 1);
        job_forget(job);
    }
}

static void connect_with_registered_buffers(struct rank *rank)
{
    for (int i = 0; i < 2; i++) {
        buffers[i] = buffer_make(rank, best_memory(rank), BYTES, 0);
        buffer_register(&buffers[i]);
    }
    for (int lap = 0; lap < 2; lap++)
        exchange(&buffers[0], &buffers[1], lap);
    CHECK(path_to(rank, rank->peer) == BYWAY_PATH_RDMA && bytes_in_place(rank) >= 2 * BYTES);
}

static byway_status try_exchange(struct rank *rank)
{
    byway_op_options options = in_batch(rank);
    byway_send(rank->group, buffers[0].data, BYTES, rank->peer, &options, NULL);
    byway_recv(rank->group, buffers[1].data, BYTES, rank->peer, &options, NULL);
    byway_status status = byway_batch_post(rank->batch);
    return status == BYWAY_OK ? byway_batch_wait(rank->batch) : status;
}

/* Rank 0 may finish its part first. */
static void fail_with_the_cause(struct rank *rank)
{
    CHECK(try_exchange(rank) != BYWAY_OK ||
          (!rank->rank && await_failure(rank->group) != BYWAY_OK));
    CHECK(error_says("rank 1 lost its rdma connection") && error_says(cause));
}

static void take_buffers_back(struct rank *rank)
{
    CHECK_OK(byway_group_abort(rank->group));
}

static void hurry_rank_1(int rank)
{
    if (rank == 1 && !strncmp(fault, "block:", strlen("block:")))
        setenv("BYWAY_TIMEOUT_OPERATION", "8", 1);
    setenv("BYWAY_TIMEOUT_STALL", rank == 1 ? "2" : "60", 1);
}

static struct job *break_in_mid_run(bool gpu, const char *injected, const char *expected)
{
    fault = injected;
    cause = expected;
    struct job *job = job_join(
        &(struct job_options){2, .gpu = gpu, .environment = PLUGIN, .before = hurry_rank_1});
    job_run(job, EVERY_RANK, connect_with_registered_buffers);
    job_run(job, 1, inject);
    job_run(job, EVERY_RANK, fail_with_the_cause);
    job_run(job, 0, take_buffers_back);
    return job;
}

static void a_failed_call_fails_the_group(void **state)
{
    (void)state;
    static const char *const faults[][2] = {{"fail:test", "told to fail in test"},
                                            {"fail:isend", "told to fail in isend"},
                                            {"fail:iflush", "told to fail in iflush"}};
    for (size_t i = 0; i < ROWS(faults); i++) {
        struct job *job = break_in_mid_run(i == 2, faults[i][0], faults[i][1]);
        job_run(job, 1, take_buffers_back);
        job_end(job);
        job_forget(job);
    }
}

static void keep_buffers(struct rank *rank)
{
    CHECK_FAILS(byway_group_abort(rank->group), BYWAY_ERR_TIMEOUT,
                "a plug-in's work on its buffers");
}

static bool has_closed_pair(void *unused)
{
    (void)unused;
    return net()->comms <= 2;
}

/* The plug-in goes on with what it was given, after the group has gone. */
static void destroy_and_resume(struct rank *rank)
{
    CHECK(byway_group_destroy(rank->group) != BYWAY_OK);
    rank->group = NULL;
    net()->fault = NULL;
    CHECK(bw_wait_until(has_closed_pair, NULL, bw_after(60 * BW_SECOND)));
}

static void a_stuck_call_fails_the_group_and_keeps_its_memory(void **state)
{
    (void)state;
    static const char *const faults[][2] = {{"block:isend", "has not returned from isend()"},
                                            {"block:iflush", "has not returned from iflush()"}};
    for (size_t i = 0; i < ROWS(faults); i++) {
        struct job *job = break_in_mid_run(i == 1, faults[i][0], faults[i][1]);
        assert_int_equal(job_said(job, "rank 1 is waiting: the plug-in test has not returned"), 1);
        job_run(job, 1, keep_buffers);
        job_run(job, 1, destroy_and_resume);
        job_end(job);
        job_forget(job);
    }
}

static void a_process_exits_while_a_call_is_stuck(void **state)
{
    (void)state;
    static const char *const faults[][2] = {{"block:test", "has not returned from test()"},
                                            {"block:irecv", "has not returned from irecv()"}};
    for (size_t i = 0; i < ROWS(faults); i++) {
        struct job *job = break_in_mid_run(false, faults[i][0], faults[i][1]);
        job_end(job);
        job_forget(job);
    }
}

static bool is_blocked(void *unused)
{
    (void)unused;
    return net()->blocked;
}

static void *unblock_later(void *unused)
{
    (void)unused;
    CHECK(bw_wait_until(is_blocked, NULL, bw_after(60 * BW_SECOND)));
    bw_wait_fds(NULL, 0, bw_after(2500 * BW_MS));
    net()->fault = NULL;
    return NULL;
}

/* As if the call were behind the program's own cudaFree. */
static void block_for_a_while(struct rank *rank)
{
    pthread_t thread;
    inject(rank);
    CHECK(!pthread_create(&thread, NULL, unblock_later, NULL) && !pthread_detach(thread));
}

static void exchange_over_the_plugin(struct rank *rank)
{
    exchange_some(rank);
    CHECK(path_to(rank, rank->peer) == BYWAY_PATH_RDMA);
}

static void a_slow_call_fails_nothing(void **state)
{
    (void)state;
    fault = "block:test";
    struct job *job =
        job_join(&(struct job_options){2, .environment = PLUGIN "BYWAY_TIMEOUT_STALL=1"});
    job_run(job, EVERY_RANK, exchange_over_the_plugin);
    job_run(job, 1, block_for_a_while);
    job_run(job, EVERY_RANK, exchange_over_the_plugin);
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

static void a_slow_trial_is_awaited_if_there_is_no_other_path(void **state)
{
    (void)state;
    static const char *const faults[] = {"block:accept", "block:listen"};
    for (size_t i = 0; i < ROWS(faults); i++) {
        fault = faults[i];
        struct job *job = job_join(
            &(struct job_options){2, .environment = PLUGIN "BYWAY_TIMEOUT_PROBE=1 NCCL_NET=test"});
        job_run(job, 1, block_for_a_while);
        job_run(job, EVERY_RANK, exchange_over_the_plugin);
        job_end(job);
        assert_int_equal(job_said(job, "byway:"), 0);
        job_forget(job);
    }
}

static void post_receive(struct rank *rank)
{
    static char byte;
    CHECK_OK(byway_recv(rank->group, &byte, 1, rank->peer, NULL, NULL));
    CHECK(bw_wait_until(is_blocked, NULL, bw_after(60 * BW_SECOND)));
}

static void send_byte(struct rank *rank)
{
    CHECK_OK(byway_send(rank->group, "", 1, rank->peer, NULL, NULL));
}

static void unblock(struct rank *rank)
{
    net()->fault = NULL;
    (void)rank;
}

/* Rank 1 is paused in its trial, for longer than rank 0's deadline. */
static void a_pause_does_not_fail_a_trial(void **state)
{
    (void)state;
    fault = "block:connect";
    struct job *job =
        job_join(&(struct job_options){2, .environment = PLUGIN "BYWAY_TIMEOUT_PROBE=3"});
    job_run(job, 1, inject);
    job_run(job, 1, post_receive);
    job_signal(job, 1, SIGSTOP);
    bw_wait_fds(NULL, 0, bw_after(3500 * BW_MS));
    job_signal(job, 1, SIGCONT);
    job_run(job, 1, unblock);
    job_run(job, 0, send_byte);
    job_run(job, EVERY_RANK, exchange_over_the_plugin);
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

static void reduce_a_buffer(struct rank *rank)
{
    byway_request request;
    byway_status status = byway_all_reduce(rank->group, buffers[0].data, buffers[1].data, BYTES,
                                           BYWAY_UINT8, BYWAY_MAX, &rank->on_stream, &request);
    status = status == BYWAY_OK ? byway_wait(request) : status;
    CHECK(cause ? status != BYWAY_OK && error_says(cause) : status == BYWAY_OK);
}

static void expect_stuck_test(struct rank *rank)
{
    cause = "has not returned from test()";
    reduce_a_buffer(rank);
}

/* Without a GPU the slots are unmapped at once, unless the plug-in has them. */
static void a_collective_ends_and_its_slots_are_kept(void **state)
{
    (void)state;
    fault = "block:test";
    cause = NULL;
    for (int gpu = 0; gpu < 2; gpu++) {
        struct job *job = job_join(
            &(struct job_options){2, .gpu = gpu, .environment = PLUGIN, .before = hurry_rank_1});
        job_run(job, EVERY_RANK, connect_with_registered_buffers);
        job_run(job, EVERY_RANK, reduce_a_buffer);
        job_run(job, 1, inject);
        job_run(job, EVERY_RANK, expect_stuck_test);
        job_run(job, 0, take_buffers_back);
        job_run(job, 1, destroy_and_resume);
        job_end(job);
        job_forget(job);
    }
}

static void destroy_well(struct rank *rank)
{
    CHECK_OK(byway_group_destroy(rank->group));
    rank->group = NULL;
    CHECK(!rank->rank || bw_wait_until(is_blocked, NULL, bw_after(60 * BW_SECOND)));
}

static void a_stuck_close_does_not_hold_up_destroy(void **state)
{
    (void)state;
    static const char *const faults[] = {"block:deregMr", "block:closeSend"};
    for (size_t i = 0; i < ROWS(faults); i++) {
        fault = faults[i];
        struct job *job = job_join(&(struct job_options){2, .environment = PLUGIN});
        job_run(job, EVERY_RANK, connect_with_registered_buffers);
        job_run(job, 1, inject);
        job_run(job, EVERY_RANK, destroy_well);
        job_end(job);
        assert_int_equal(job_said(job, "byway:"), 0);
        job_forget(job);
    }
}

/* On the host, more than the sender's headers and bounce buffers hold. Most fit in a header. */
static struct buffer small[48];
#define SMALL_SENDS(rank) ((rank)->device ? 4 : (int)BW_COUNT(small))

/* Only a pair that has connected uses GPUDirect. */
static void make_small_buffers(struct rank *rank)
{
    for (int i = 0; i < SMALL_SENDS(rank); i++) {
        small[i] = buffer_make(rank, best_memory(rank), i % 4 == 3 ? 20000 + i : 1 + i * 71, 0);
        buffer_fill(&small[i], rank->rank ? i : 99);
    }
    if (rank->device)
        exchange_some(rank);
}

static void move_small(struct rank *rank)
{
    for (int i = 0; i < SMALL_SENDS(rank); i++) {
        byway_request request;
        CHECK_OK(rank->rank ? byway_send(rank->group, small[i].data, small[i].bytes, 0,
                                         &rank->on_stream, &request)
                            : byway_recv(rank->group, small[i].data, small[i].bytes, 1,
                                         &rank->on_stream, &request));
        CHECK_OK(byway_wait(request));
        buffer_check(&small[i], i);
    }
}

static void send_and_exit(struct rank *rank)
{
    move_small(rank);
    exit(0);
}

/* The plug-in's own exit handler makes any later call of it fatal. */
static void a_rank_sends_and_exits_before_its_peer_receives(void **state)
{
    (void)state;
    for (int gpu = 0; gpu < 2; gpu++) {
        struct job *job = job_join(&(struct job_options){2, .gpu = gpu, .environment = PLUGIN});
        job_run(job, EVERY_RANK, make_small_buffers);
        job_begin(job, 1, send_and_exit);
        assert_int_equal(job_await_exit(job, 1), 0);
        job_run(job, 0, move_small);
        job_end(job);
        assert_int_equal(job_said(job, "byway:"), 0);
        job_forget(job);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(a_pair_falls_back_if_its_trial_fails),
        JOB_TEST(a_failed_call_fails_the_group),
        JOB_TEST(a_stuck_call_fails_the_group_and_keeps_its_memory),
        JOB_TEST(a_slow_call_fails_nothing),
        JOB_TEST(a_slow_trial_is_awaited_if_there_is_no_other_path),
        JOB_TEST(a_stuck_close_does_not_hold_up_destroy),
        JOB_TEST(a_rank_sends_and_exits_before_its_peer_receives),
    };
    const struct CMUnitTest more[] = {
        JOB_TEST(a_pause_does_not_fail_a_trial),
        JOB_TEST(a_process_exits_while_a_call_is_stuck),
        JOB_TEST(a_collective_ends_and_its_slots_are_kept),
    };
    whole = argc > 1 && !strcmp(argv[1], "whole");
    return cmocka_run_group_tests(tests, NULL, NULL) ||
           (whole && cmocka_run_group_tests(more, NULL, NULL));
}
