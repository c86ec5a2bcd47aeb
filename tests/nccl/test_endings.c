/* Ranks that die, abort, disagree or just exit. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/nccl/program.h"
#include "tests/support/marker.h"

static char *data;
static void *registration;
static struct marker marker;

static void start_a_sum(struct rank *rank)
{
    data = allocate(rank, 4096).data;
    marker = marker_make(rank);
    CHECK_NCCL(ncclCommRegister(comm, data, 4096, &registration));
    CHECK_NCCL(ncclAllReduce(data, data, 1024, ncclFloat, ncclSum, comm, rank->stream));
    marker_put(&marker, rank);
}

/* An error may have gone only to a watchdog thread, so the stream stays held, past `unnoticed`. */
static void learn_of_rank_2(struct rank *rank)
{
    CHECK_GIVES(await_error(comm), ncclRemoteError, "rank 2");
    CHECK_GIVES(ncclBcast(data, 1, ncclInt, 0, comm, rank->stream), ncclRemoteError, "rank 2");
    CHECK_GIVES(ncclGroupEnd(), ncclInvalidUsage, "ncclGroupStart");
    CHECK(strstr(ncclGetLastError(comm), "rank 2"));
    CHECK_NCCL(ncclCommDeregister(comm, registration));
    bw_wait_fds(NULL, 0, bw_after(2500 * BW_MS));
    expect_held(&marker);
}

static void go_on_without_rank_2(struct rank *rank)
{
    ncclComm_t survivors;
    CHECK_NCCL(ncclCommShrink(comm, (int[]){2}, 1, &survivors, NULL, NCCL_SHRINK_ABORT));
    CHECK_NCCL(await_ready(comm));
    CHECK_NCCL(ncclCommAbort(comm));
    comm = survivors;
    check_sum(rank, comm, rank->rank, 2, 2, 4);
    part(rank);
}

static void a_killed_rank_is_named_and_left_behind(void **state)
{
    (void)state;
    struct job *job = program_start(3, false, "BYWAY_TIMEOUT_UNNOTICED=2");
    job_run(job, EVERY_RANK, join);
    job_run(job, 0, start_a_sum);
    job_begin(job, 0, learn_of_rank_2);
    job_signal(job, 2, SIGKILL);
    job_finish(job, 0);
    job_run(job, EVERY_RANK, go_on_without_rank_2);
    job_end(job);
}

static void synchronise(struct rank *rank)
{
    stream_drain(rank, rank->stream);
    CHECK(!"the stream went on");
}

static void a_program_that_only_synchronises_is_ended(void **state)
{
    (void)state;
    struct job *job = program_start(2, false, "BYWAY_TIMEOUT_UNNOTICED=0.3");
    job_run(job, EVERY_RANK, join);
    job_run(job, 0, start_a_sum);
    job_begin(job, 0, synchronise);
    job_signal(job, 1, SIGKILL);
    assert_int_equal(job_await_exit(job, 0), 70);
    assert_int_equal(job_said(job, "The cause: rank 1 on "), 1);
}

static void expect_deadlines(const char *settings, const char *said)
{
    struct job *job = program_start(1, false, settings);
    job_run(job, 0, join);
    job_run(job, 0, part);
    job_end(job);
    assert_int_equal(job_said(job, said), 1);
}

static void the_deadlines_leave_the_timeout_to_the_framework(void **state)
{
    (void)state;
    static const char policy[] = "version: 1\ntimeouts: {operation: 5min}\n";
    char path[] = "/tmp/byway-policy.XXXXXX";
    char settings[64];
    int fd = mkstemp(path);
    assert_int_equal(write(fd, policy, strlen(policy)), strlen(policy));
    close(fd);
    snprintf(settings, sizeof settings, "BYWAY_LOG=debug BYWAY_POLICY=%s", path);
    expect_deadlines("BYWAY_LOG=debug", "`operation` deadline is 7200 s, and `unnoticed` 10 s");
    expect_deadlines(settings, "`operation` deadline is 300 s");
    unlink(path);
}

static void *abort_soon(void *which)
{
    bw_wait_fds(NULL, 0, bw_after(100 * BW_MS));
    CHECK_NCCL(ncclCommAbort(which));
    return NULL;
}

/* Rank 0 posts until it is held up, as rank 1 never joins in. */
static void abort_from_another_thread(struct rank *rank)
{
    if (rank->rank == 1) {
        CHECK_GIVES(await_error(comm), ncclRemoteError, "rank 0 aborted");
        CHECK_NCCL(ncclCommDestroy(comm));
    } else {
        pthread_t watchdog;
        start_a_sum(rank);
        CHECK(!pthread_create(&watchdog, NULL, abort_soon, comm));
        while (ncclAllReduce(data, data, 1, ncclInt, ncclSum, comm, rank->stream) == ncclSuccess)
            ;
        pthread_join(watchdog, NULL);
        stream_drain(rank, rank->stream);
        CHECK_GIVES(ncclCommAbort(comm), ncclInvalidArgument, "destroyed or aborted");
    }
    comm = NULL;
}

static void abort_ends_another_thread_s_call(void **state)
{
    (void)state;
    program_run(2, "", abort_from_another_thread, true);
    program_run(2, ONE_GPU, abort_from_another_thread, true);
}

static void revoke_and_split(struct rank *rank)
{
    ncclComm_t fresh;
    if (rank->rank == 0)
        start_a_sum(rank);
    rank_barrier(rank);
    CHECK_NCCL(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
    finish(rank, comm);
    CHECK_GIVES(ncclBcast(data, 1, ncclInt, 0, comm, rank->stream), ncclInvalidUsage, "revoked");
    CHECK_NCCL(ncclCommSplit(comm, 0, 0, &fresh, NULL));
    part(rank);
    comm = fresh;
    check_sum(rank, comm, rank->rank, 2, 1, 2);
}

static void a_revoked_communicator_can_be_split(void **state)
{
    (void)state;
    program_run(2, "", revoke_and_split, true);
}

static void send_too_little(struct rank *rank)
{
    data = allocate(rank, 64).data;
    if (rank->rank == 0)
        ncclSend(data, 4, ncclInt, 1, comm, rank->stream);
    else
        ncclRecv(data, 8, ncclInt, 0, comm, rank->stream);
    CHECK_GIVES(await_error(comm), ncclInvalidUsage, "16 bytes, but the receive that it matches");
    CHECK_NCCL(ncclCommAbort(comm));
    comm = NULL;
}

static void sizes_that_differ_are_shown(void **state)
{
    (void)state;
    program_run(2, "", send_too_little, true);
}

static void send_and_finish(struct rank *rank)
{
    struct buffer buffer = allocate(rank, 64);
    buffer_fill_part(&buffer, 0, 64, rank->rank);
    CHECK_NCCL(ncclSend(buffer.data, 16, ncclInt, 0, comm, rank->stream));
    finish(rank, comm);
}

static void abort_only(struct rank *rank)
{
    (void)rank;
    CHECK_NCCL(ncclCommAbort(comm));
}

static void receive_from_both(struct rank *rank)
{
    struct buffer buffer = allocate(rank, 64);
    for (int peer = 1; peer < 3; peer++) {
        CHECK_NCCL(ncclRecv(buffer.data, 16, ncclInt, peer, comm, rank->stream));
        finish(rank, comm);
        buffer_check_part(&buffer, 0, 64, peer);
    }
    ncclRecv(buffer.data, 16, ncclInt, 2, comm, rank->stream);
    CHECK_GIVES(await_error(comm), ncclRemoteError, "rank 2 left the group");
    CHECK_NCCL(ncclCommAbort(comm));
}

static void a_rank_that_has_finished_may_abort_or_just_exit(void **state)
{
    (void)state;
    struct job *job = program_start(3, false, "BYWAY_PATHS=staged BYWAY_LOG=info");
    job_run(job, EVERY_RANK, join);
    job_run(job, 1, send_and_finish);
    job_run(job, 1, abort_only);
    job_run(job, 2, send_and_finish);
    job_let_go(job, 2);
    assert_int_equal(job_said(job, "byway: rank 2 of 3 posted: 1 send (64 bytes)\n"), 1);
    job_run(job, 0, receive_from_both);
    job_end(job);
}

static void end_after_the_death(struct rank *rank)
{
    CHECK_GIVES(await_error(comm), ncclRemoteError, "rank 2");
    if (rank->rank == 0) {
        CHECK_GIVES(ncclCommDestroy(comm), ncclRemoteError, "rank 2");
    } else {
        CHECK_NCCL(ncclCommFinalize(comm));
        CHECK_NCCL(ncclCommDestroy(comm));
    }
    comm = NULL;
}

static void ending_fails_only_where_an_operation_has(void **state)
{
    (void)state;
    struct job *job = program_start(3, false, "");
    job_run(job, EVERY_RANK, join);
    job_run(job, 0, start_a_sum);
    job_signal(job, 2, SIGKILL);
    job_run(job, 0, end_after_the_death);
    job_run(job, 1, end_after_the_death);
    job_end(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(a_killed_rank_is_named_and_left_behind),
        JOB_TEST(a_program_that_only_synchronises_is_ended),
        JOB_TEST(the_deadlines_leave_the_timeout_to_the_framework),
        JOB_TEST(abort_ends_another_thread_s_call),
        JOB_TEST(a_revoked_communicator_can_be_split),
        JOB_TEST(sizes_that_differ_are_shown),
        JOB_TEST(a_rank_that_has_finished_may_abort_or_just_exit),
        JOB_TEST(ending_fails_only_where_an_operation_has),
    };
    return machine_has_gpu() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
