/* A healthy job is never failed: ranks that are late, paused or busy, and ranks that just exit. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/marker.h"
#include "tests/support/regroup.h"

/* Each rank is a process of its own. */
static struct buffer buffers[2];

static byway_status sum(struct rank *rank, const struct buffer *buffer)
{
    byway_request request;
    byway_status status = byway_all_reduce(rank->group, buffer->data, buffer->data, buffer->bytes,
                                           BYWAY_UINT8, BYWAY_SUM, &rank->on_stream, &request);
    return status == BYWAY_OK ? byway_wait(request) : status;
}

static size_t buffer_bytes; /* set before the ranks are forked */

static void make_buffers(struct rank *rank)
{
    for (int i = 0; i < 2; i++)
        buffers[i] = buffer_make(rank, best_memory(rank), buffer_bytes, 0);
}

static void sum_once(struct rank *rank)
{
    CHECK_OK(sum(rank, &buffers[0]));
}

static void exchange_once(struct rank *rank)
{
    (void)rank;
    exchange(&buffers[0], &buffers[1], 1);
}

static struct job *start(int ranks, bool gpu, const char *settings, size_t bytes)
{
    buffer_bytes = bytes;
    struct job *job = job_join(&(struct job_options){ranks, false, gpu, settings});
    job_run(job, EVERY_RANK, make_buffers);
    return job;
}

static void join_as_part_of_a_job(struct rank *rank)
{
    rank->options.labels = (const int[]){40, 17, 23};
    rank->options.timeouts.operation = 0.2;
    rank_join(rank);
    CHECK_FAILS(byway_group_set_timeout(rank->group, 0), BYWAY_ERR_ARGUMENT, "more than 0");
    CHECK_OK(byway_group_set_timeout(rank->group, 600));
}

static void sum_with_one_late(struct rank *rank)
{
    if (rank->rank == 1)
        usleep(600 * 1000);
    sum_once(rank);
}

static void wait_in_vain(struct rank *rank)
{
    CHECK_OK(byway_group_set_timeout(rank->group, 1));
    CHECK_FAILS(sum(rank, &buffers[0]), BYWAY_ERR_TIMEOUT, "rank 40's collective");
}

static void a_deadline_can_change_and_ranks_go_by_their_labels(void **state)
{
    (void)state;
    buffer_bytes = 8;
    struct job *job = job_start(&(struct job_options){3, .environment = "BYWAY_LOG=info"});
    job_run(job, EVERY_RANK, join_as_part_of_a_job);
    job_run(job, EVERY_RANK, make_buffers);
    job_run(job, EVERY_RANK, sum_with_one_late);
    job_run(job, 0, wait_in_vain);
    assert_true(job_said(job, "rank 40 <-> rank 17") && job_said(job, "Rank 23 is alive"));
    assert_false(job_said(job, "ank 0") || job_said(job, "ank 1 ") || job_said(job, "ank 2 "));
}

static void join_in_vain(struct rank *rank)
{
    rank->options.timeouts.connect = 2;
    CHECK(byway_group_create(&rank->options, &rank->group) == BYWAY_ERR_TIMEOUT);
}

static void ranks_that_have_not_come_are_named_before_the_deadline(void **state)
{
    (void)state;
    for (int rank = 0; rank < 2; rank++) {
        struct job *job = job_start(&(struct job_options){.ranks = 3});
        job_run(job, rank, join_in_vain);
        assert_true(job_said(job, rank ? "s for rank 0 to come" : "s for ranks 1, 2 of 3 to come"));
        job_end(job);
    }
}

/* The warnings are due after 1, 2 and 4 s of the 10. */
static void a_late_rank_is_named_again_and_again(void **state)
{
    (void)state;
    for (int collective = 0; collective < 2; collective++) {
        struct job *job = start(2, false, "BYWAY_TIMEOUT_OPERATION=10", 8);
        step_fn *step = collective ? sum_once : exchange_once;
        bw_time start_time = bw_now();
        job_begin(job, 0, step);
        job_await(job, "Rank 1 is alive", 3);
        assert_true(bw_now() - start_time >= 3500 * BW_MS);
        job_run(job, 1, step);
        job_finish(job, 0);
        job_end(job);
    }
}

static void abort_while_waiting(struct rank *rank)
{
    CHECK_OK(byway_recv(rank->group, buffers[1].data, 8, 1, NULL, NULL));
    CHECK_OK(byway_barrier(rank->group, NULL, NULL));
    CHECK_OK(byway_group_abort(rank->group));
    CHECK_FAILS(byway_group_status(rank->group), BYWAY_ERR_ABORTED, "rank 0 aborted the group");
    CHECK(
        error_says("collective #2, barrier, was waiting. Rank 1 is alive, but has not called it"));
    CHECK(error_says("receive #1 of 8 bytes from rank 1") && error_says("it has posted no send"));
}

static void an_abort_says_whom_the_rank_was_waiting_for(void **state)
{
    (void)state;
    for (int tcp = 0; tcp < 2; tcp++) {
        struct job *job = start(2, false, tcp ? "BYWAY_PATHS=tcp" : "", 8);
        job_run(job, EVERY_RANK, sum_once);
        job_run(job, 0, abort_while_waiting);
        job_end(job);
        assert_int_equal(job_said(job, "Rank 1 is alive, but has not called it"), 1);
    }
}

static atomic_bool *enough;

static void sum_until_enough(struct rank *rank)
{
    for (bool last = false; !last;) {
        byway_request request;
        sum_once(rank);
        fputs("summed\n", stderr);
        last = *enough;
        CHECK_OK(byway_broadcast(rank->group, &last, &last, 1, BYWAY_UINT8, 0, NULL, &request));
        CHECK_OK(byway_wait(request));
    }
}

/* A simulated GPU stops with its process. The link is slow, so the stop comes within a kernel. */
static void a_paused_rank_is_no_stalled_link(void **state)
{
    (void)state;
    enough = shared_memory(sizeof *enough);
    struct job *job = start(
        2, true, "BYWAY_TIMEOUT_STALL=1 BYWAY_PROBE=never BWSIM_FAULTS=slow:0-1", 32 * BW_MIB);
    job_begin(job, EVERY_RANK, sum_until_enough);
    job_await(job, "summed", 2);
    bw_wait_fds(NULL, 0, bw_after(5 * BW_MS));
    job_signal(job, 1, SIGSTOP);
    bw_wait_fds(NULL, 0, bw_after(2500 * BW_MS));
    *enough = true;
    job_signal(job, 1, SIGCONT);
    job_finish(job, EVERY_RANK);
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

static void *free_memory(void *argument)
{
    const struct buffer *buffer = argument;
    struct rank *rank = buffer->rank;
    CHECK_OK(rank->device->ops->enter(rank->device));
    CHECK_OK(application_of(rank)->release(rank->device, rank->stream, DEVICE,
                                           (uintptr_t)buffer->base, buffer->room));
    return NULL;
}

static void *open_later(void *gate)
{
    bw_wait_fds(NULL, 0, bw_after(2500 * BW_MS));
    gate_open(gate);
    return NULL;
}

/* One thread of rank 1 is in the driver's free, which waits for long work on another stream, and
 * lets no copy or kernel of Byway's through meanwhile. */
static void pass_while_the_driver_is_busy(struct rank *rank)
{
    struct buffer doomed = buffer_make(rank, DEVICE, 100, 0);
    struct rank other = on_another_stream(rank);
    struct gate gate;
    pthread_t threads[2];
    byway_request request;
    buffer_register(&buffers[0]);
    buffer_fill(&buffers[0], rank->rank);
    if (rank->rank == 0)
        CHECK_OK(
            byway_send(rank->group, buffers[0].data, buffer_bytes, 1, &rank->on_stream, &request));
    rank_barrier(rank);
    if (rank->rank == 1) {
        gate = gate_close(&other);
        CHECK(!pthread_create(&threads[0], NULL, open_later, &gate));
        CHECK(!pthread_create(&threads[1], NULL, free_memory, &doomed));
        bw_wait_fds(NULL, 0, bw_after(200 * BW_MS));
        CHECK_OK(
            byway_recv(rank->group, buffers[0].data, buffer_bytes, 0, &rank->on_stream, &request));
        pthread_join(threads[0], NULL);
        pthread_join(threads[1], NULL);
    }
    CHECK_OK(byway_wait(request));
    buffer_check(&buffers[0], 0);
}

static void a_busy_driver_is_no_stalled_link(void **state)
{
    (void)state;
    struct job *job = start(2, true, "BYWAY_TIMEOUT_STALL=1", 4 * BW_MIB);
    job_run(job, EVERY_RANK, pass_while_the_driver_is_busy);
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

static int exit_status; /* set before the ranks are forked */

static void send_and_exit(struct rank *rank)
{
    byway_request request;
    buffer_fill(&buffers[0], 5);
    CHECK_OK(byway_send(rank->group, buffers[0].data, buffer_bytes, 0, &rank->on_stream, &request));
    CHECK_OK(byway_wait(request));
    exit(exit_status);
}

static void receive_from_the_departed(struct rank *rank)
{
    byway_request request;
    bw_wait_fds(NULL, 0, bw_after(300 * BW_MS));
    CHECK_OK(byway_recv(rank->group, buffers[0].data, buffer_bytes, 1, &rank->on_stream, &request));
    CHECK_OK(byway_wait(request));
    buffer_check(&buffers[0], 5);
    CHECK_OK(byway_group_status(rank->group));
}

static void a_rank_that_has_finished_may_just_exit(void **state)
{
    (void)state;
    exit_status = EXIT_SUCCESS;
    for (int way = 0; way < 4; way++) {
        struct job *job =
            start(2, way >= 2, way % 2 ? "BYWAY_PATHS=tcp" : "BYWAY_PATHS=staged", 1000);
        job_run(job, EVERY_RANK, exchange_once);
        job_begin(job, 1, send_and_exit);
        assert_int_equal(job_await_exit(job, 1), EXIT_SUCCESS);
        job_run(job, 0, receive_from_the_departed);
        job_end(job);
    }
}

static void find_rank_1_lost(struct rank *rank)
{
    CHECK(await_failure(rank->group) == BYWAY_ERR_PEER && byway_group_lost_rank(rank->group) == 1);
}

static void exit_with_a_receive_unfinished(struct rank *rank)
{
    CHECK_OK(byway_recv(rank->group, buffers[0].data, buffer_bytes, 0, NULL, NULL));
    exit(EXIT_SUCCESS);
}

static void a_rank_that_fails_or_has_not_finished_is_lost(void **state)
{
    (void)state;
    for (exit_status = 0; exit_status < 2; exit_status++) {
        struct job *job = start(2, false, "", 1000);
        job_begin(job, 1, exit_status ? send_and_exit : exit_with_a_receive_unfinished);
        assert_int_equal(job_await_exit(job, 1), exit_status);
        job_run(job, 0, find_rank_1_lost);
        job_end(job);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(a_late_rank_is_named_again_and_again),
        JOB_TEST(ranks_that_have_not_come_are_named_before_the_deadline),
        JOB_TEST(a_deadline_can_change_and_ranks_go_by_their_labels),
        JOB_TEST(an_abort_says_whom_the_rank_was_waiting_for),
        JOB_TEST(a_paused_rank_is_no_stalled_link),
        JOB_TEST(a_busy_driver_is_no_stalled_link),
        JOB_TEST(a_rank_that_has_finished_may_just_exit),
        JOB_TEST(a_rank_that_fails_or_has_not_finished_is_lost),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
