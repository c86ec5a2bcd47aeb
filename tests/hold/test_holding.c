/* No work behind a failed operation runs, whatever the operation and the path. */
#include <signal.h>
#include <sys/wait.h>

#include "tests/support/marker.h"
#include "tests/support/regroup.h"

#define LARGE (20 * BW_MIB) /* more than a ring */

static _Thread_local struct buffer device;
static _Thread_local int host[25];
static _Thread_local struct marker marker;

static void prepare(struct rank *rank)
{
    device = buffer_make(rank, DEVICE, 2 * LARGE, 0);
    marker = marker_make(rank);
    rank_barrier(rank);
}

static void receive_small(struct rank *rank)
{
    CHECK_OK(byway_recv(rank->group, device.data, 100, 1, &rank->on_stream, NULL));
}

static void receive_large(struct rank *rank)
{
    CHECK_OK(byway_recv(rank->group, device.data, LARGE, 1, &rank->on_stream, NULL));
}

static void receive_on_host(struct rank *rank)
{
    CHECK_OK(byway_recv(rank->group, host, sizeof host, 1, &rank->on_stream, NULL));
}

static void exchange_in_a_batch(struct rank *rank)
{
    byway_op_options options = in_batch(rank);
    CHECK_OK(byway_send(rank->group, device.data, LARGE, 1, &options, NULL));
    CHECK_OK(byway_recv(rank->group, device.data + LARGE, BW_MIB, 1, &options, NULL));
    CHECK_OK(byway_batch_post(rank->batch));
}

static void sum(struct rank *rank, char *data, size_t count)
{
    CHECK_OK(byway_all_reduce(rank->group, data, data, count, BYWAY_INT32, BYWAY_SUM,
                              &rank->on_stream, NULL));
}

static void sum_small(struct rank *rank)
{
    sum(rank, device.data, 10);
}

static void sum_large(struct rank *rank)
{
    sum(rank, device.data, BW_MIB / 2);
}

static void sum_on_host(struct rank *rank)
{
    sum(rank, (char *)host, 10);
}

static void barrier(struct rank *rank)
{
    CHECK_OK(byway_barrier(rank->group, &rank->on_stream, NULL));
}

enum when {
    POSTED,
    REGISTERED,
    REPLAYED,
    REPLAYED_AFTER_THE_FAILURE,
};

/* Rank 1 never takes part, and aborts. Then the group is rebuilt for the next case. */
static void fail_under(struct rank *rank, step_fn *post, enum when when)
{
    void *graph = NULL;
    if (when >= REPLAYED && !has_graphs(rank))
        return;
    if (when == REGISTERED)
        buffer_register(&device);
    if (rank->rank == 0 && when >= REPLAYED) {
        capture_begin(rank);
        post(rank);
        graph = capture_end(rank);
    } else if (rank->rank == 0) {
        post(rank);
    }
    if (graph && when == REPLAYED)
        graph_replay(rank, graph);
    rank_barrier(rank);
    if (rank->rank == 1) {
        CHECK_OK(byway_group_abort(rank->group));
    } else {
        CHECK(monitor_failure(rank->group) == BYWAY_ERR_PEER);
        if (when == REPLAYED_AFTER_THE_FAILURE)
            graph_replay(rank, graph);
        marker_put(&marker, rank);
        expect_held(&marker);
    }
    rank_barrier(rank);
    if (rank->rank == 0) {
        CHECK_FAILS(byway_group_status(rank->group), BYWAY_ERR_PEER, "rank 1 aborted");
        expect_released(&marker);
        CHECK_OK(byway_group_abort(rank->group));
    }
    if (graph)
        graph_destroy(rank, graph);
    rank_barrier(rank);
    byway_group *failed = rank->group;
    CHECK_OK(byway_group_shrink(failed, NULL, 0, NULL, &rank->group));
    byway_group_destroy(failed);
    rank_barrier(rank);
}

static void fail_under_each(struct rank *rank)
{
    step_fn *const posts[] = {receive_small, receive_large, receive_on_host, exchange_in_a_batch,
                              sum_small,     sum_large,     sum_on_host,     barrier};
    for (size_t i = 0; i < BW_COUNT(posts); i++)
        fail_under(rank, posts[i], POSTED);
    fail_under(rank, receive_large, REGISTERED);
    fail_under(rank, sum_large, REGISTERED);
    for (enum when when = REPLAYED; when <= REPLAYED_AFTER_THE_FAILURE; when++) {
        fail_under(rank, receive_small, when);
        fail_under(rank, sum_small, when);
        fail_under(rank, sum_large, when);
    }
}

static void every_operation_holds_its_stream(void **state)
{
    struct job *job = job_join(*state);
    job_run(job, EVERY_RANK, prepare);
    job_run(job, EVERY_RANK, fail_under_each);
    job_end(job);
}

/* Rank 1's first receive never comes. The send behind it goes out only when the abort has released
 * the stream, and must not satisfy rank 0, whose receive has been waiting. */
static void forward_after_a_failure(struct rank *rank)
{
    byway_request request;
    if (rank->rank == 0) {
        CHECK_OK(byway_recv(rank->group, device.data, 100, 1, &rank->on_stream, &request));
    } else {
        CHECK_OK(byway_recv(rank->group, device.data, 100, 0, &rank->on_stream, NULL));
        CHECK_OK(byway_send(rank->group, device.data, 100, 0, &rank->on_stream, NULL));
    }
    rank_barrier(rank);
    if (rank->rank == 1)
        CHECK_OK(byway_group_abort(rank->group));
    rank_barrier(rank);
    if (rank->rank == 1)
        return;
    marker_put(&marker, rank);
    expect_held(&marker);
    CHECK_FAILS(byway_wait(request), BYWAY_ERR_PEER, "rank 1 aborted");
    expect_released(&marker);
}

static void a_released_peer_s_garbage_is_not_used(void **state)
{
    struct job *job = job_join(*state);
    job_run(job, EVERY_RANK, prepare);
    job_run(job, EVERY_RANK, forward_after_a_failure);
    job_end(job);
}

/* Rank 1 lends a buffer. Rank 0's copy into it is queued behind an operation that fails. */
static void take_a_lent_buffer_back(struct rank *rank)
{
    buffer_register(&device);
    if (rank->rank == 1) {
        CHECK_OK(byway_recv(rank->group, device.data, LARGE, 0, &rank->on_stream, NULL));
        bw_wait_fds(NULL, 0, bw_after(50 * BW_MS)); /* so that its stream arrives */
    }
    rank_barrier(rank);
    if (rank->rank == 0) {
        sum_small(rank);
        CHECK_OK(byway_send(rank->group, device.data, LARGE, 1, &rank->on_stream, NULL));
        marker_put(&marker, rank);
    }
    rank_barrier(rank);
    if (rank->rank == 1) {
        CHECK_OK(byway_group_abort(rank->group));
        buffer_fill(&device, 7);
    }
    rank_barrier(rank);
    if (rank->rank == 0) {
        expect_held(&marker);
        CHECK_OK(byway_group_abort(rank->group));
        expect_released(&marker);
    }
    rank_barrier(rank);
    if (rank->rank == 1)
        buffer_check(&device, 7);
}

static void a_held_stream_has_let_go_of_its_peer_s_memory(void **state)
{
    struct job *job = job_join(*state);
    job_run(job, EVERY_RANK, prepare);
    job_run(job, EVERY_RANK, take_a_lent_buffer_back);
    job_end(job);
}

static void post_a_large_receive(struct rank *rank)
{
    receive_large(rank);
    marker_put(&marker, rank);
}

static void outlive_rank_1(struct rank *rank)
{
    CHECK(monitor_failure(rank->group) == BYWAY_ERR_PEER);
    expect_held(&marker);
    CHECK_FAILS(byway_group_wait(rank->group), BYWAY_ERR_PEER, "rank 1 ");
    expect_released(&marker);
}

static void a_death_holds_the_stream(void **state)
{
    struct job *job = job_join(*state);
    job_run(job, EVERY_RANK, prepare);
    job_run(job, 0, post_a_large_receive);
    job_signal(job, 1, SIGKILL);
    job_run(job, 0, outlive_rank_1);
    job_end(job);
}

/* The watchdog is stopped with its process, so only the kernel's own time limit ends the wait. */
static void outlast_the_kernel(struct rank *rank)
{
    sum_small(rank);
    marker_put(&marker, rank);
    expect_held(&marker);
    raise(SIGSTOP);
    expect_held(&marker);
    expect_held(&marker);
    CHECK_FAILS(byway_group_wait(rank->group), BYWAY_ERR_TIMEOUT, "`operation` deadline");
    expect_released(&marker);
}

static void a_kernel_that_gives_up_holds_the_stream(void **state)
{
    struct job *job = job_join(*state);
    siginfo_t stop;
    job_run(job, EVERY_RANK, prepare);
    job_begin(job, 0, outlast_the_kernel);
    assert_int_equal(waitid(P_PID, job_pid(job, 0), &stop, WSTOPPED), 0);
    bw_wait_fds(NULL, 0, bw_after(3500 * BW_MS));
    job_signal(job, 0, SIGCONT);
    job_finish(job, 0);
    job_end(job);
}

#define ON(test, name, threads, settings) \
    JOB_TEST_WITH(#test ", " name, test, 2, threads, true, settings)
#define ON_PROCESSES(test)                                       \
    ON(test, "p2p", false, ""), ON(test, "ipc", false, ONE_GPU), \
        ON(test, "staged", false, "BYWAY_PATHS=staged"), ON(test, "tcp", false, "BYWAY_PATHS=tcp")
#define ON_EVERY_PATH(test) ON_PROCESSES(test), ON(test, "threads", true, "")

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ON_EVERY_PATH(every_operation_holds_its_stream),
        ON_EVERY_PATH(a_released_peer_s_garbage_is_not_used),
        ON_PROCESSES(a_death_holds_the_stream),
        ON(a_held_stream_has_let_go_of_its_peer_s_memory, "p2p", false, ""),
        ON(a_held_stream_has_let_go_of_its_peer_s_memory, "ipc", false, ONE_GPU),
        ON(a_kernel_that_gives_up_holds_the_stream, "threads", true, "BYWAY_TIMEOUT_OPERATION=1"),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return machine_has_gpu() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
