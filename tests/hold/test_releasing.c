/* What releases a held stream, what does not, and what becomes of a program that never asks. */
#include <pthread.h>
#include <signal.h>

#include "tests/support/marker.h"
#include "tests/support/regroup.h"

#define IMPATIENT "BYWAY_TIMEOUT_UNNOTICED=0.3"
#define ENDED_UNNOTICED 70

/* Each rank is a process of its own. */
static struct buffer buffer;
static struct marker marker;
static byway_request request;
static byway_group *second;

static void prepare(struct rank *rank)
{
    buffer = buffer_make(rank, DEVICE, 4096, 0);
    marker = marker_make(rank);
}

static byway_status sum_in(byway_group *group, const struct rank *rank, byway_request *posted)
{
    return byway_all_reduce(group, buffer.data, buffer.data, 10, BYWAY_INT32, BYWAY_SUM,
                            &rank->on_stream, posted);
}

static void post_a_sum(struct rank *rank)
{
    CHECK_OK(sum_in(rank->group, rank, &request));
    marker_put(&marker, rank);
}

static void abort_group(struct rank *rank)
{
    CHECK_OK(byway_group_abort(rank->group));
}

static void find_it_held(struct rank *rank)
{
    CHECK(monitor_failure(rank->group) == BYWAY_ERR_PEER);
    expect_held(&marker);
}

static void find_it_released(struct rank *rank)
{
    (void)rank;
    expect_released(&marker);
}

static struct job *start(step_fn *join, const char *settings)
{
    struct job *job = job_start(&(struct job_options){2, false, true, settings});
    job_run(job, EVERY_RANK, join);
    job_run(job, EVERY_RANK, prepare);
    return job;
}

/* Rank 0 is left with a held stream. */
static struct job *start_held(step_fn *join, const char *settings)
{
    struct job *job = start(join, settings);
    job_run(job, 0, post_a_sum);
    job_signal(job, 1, SIGKILL);
    job_run(job, 0, find_it_held);
    return job;
}

static void ask_by_wait(struct rank *rank)
{
    (void)rank;
    CHECK_FAILS(byway_wait(request), BYWAY_ERR_PEER, "rank 1 ");
}

static void ask_by_test(struct rank *rank)
{
    (void)rank;
    CHECK_FAILS(byway_test(request, &(bool){false}), BYWAY_ERR_PEER, "rank 1 ");
}

static void ask_by_status(struct rank *rank)
{
    CHECK_FAILS(byway_group_status(rank->group), BYWAY_ERR_PEER, "rank 1 ");
}

static void ask_by_collective(struct rank *rank)
{
    CHECK_FAILS(sum_in(rank->group, rank, NULL), BYWAY_ERR_PEER, "rank 1 ");
}

static void ask_by_send(struct rank *rank)
{
    CHECK_FAILS(byway_send(rank->group, "", 1, 1, NULL, NULL), BYWAY_ERR_PEER, "rank 1 ");
}

static void ask_by_creating(struct rank *rank)
{
    CHECK_FAILS(byway_group_create_all(&rank->options, 1, NULL, &second), BYWAY_ERR_PEER,
                "another group");
}

static void acknowledge(struct rank *rank)
{
    CHECK_OK(byway_group_acknowledge(rank->group));
}

static void shrink(struct rank *rank)
{
    CHECK_OK(byway_group_shrink(rank->group, (int[]){1}, 1, NULL, &second));
    CHECK_OK(byway_group_destroy(second));
}

static void discard(struct rank *rank)
{
    CHECK_OK(byway_group_discard(rank->group));
    rank->group = NULL;
}

static void destroy(struct rank *rank)
{
    CHECK_FAILS(byway_group_destroy(rank->group), BYWAY_ERR_PEER, "rank 1 ");
    rank->group = NULL;
}

static void *wait_on_the_request(void *rank)
{
    ask_by_wait(rank);
    return NULL;
}

static void ask_on_another_thread(struct rank *rank)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, wait_on_the_request, rank) && !pthread_join(thread, NULL));
}

static void asking_or_ending_releases(void **state)
{
    (void)state;
    step_fn *const ways[] = {ask_by_wait,       ask_by_test, ask_by_status,
                             ask_by_collective, ask_by_send, ask_on_another_thread,
                             acknowledge,       abort_group, shrink,
                             discard,           destroy};
    for (size_t i = 0; i < BW_COUNT(ways); i++) {
        struct job *job = start_held(rank_join, "BYWAY_PROBE=never");
        job_run(job, 0, ways[i]);
        job_run(job, 0, find_it_released);
        job_end(job);
    }
}

static void no_new_group_is_made_behind_a_held_stream(void **state)
{
    (void)state;
    struct job *job = start_held(rank_join, "");
    job_run(job, 0, ask_by_creating);
    job_run(job, 0, find_it_released);
    job_end(job);
}

static void make_a_bad_call(struct rank *rank)
{
    CHECK(byway_send(rank->group, "", 1, 9, NULL, NULL) == BYWAY_ERR_ARGUMENT);
    CHECK(byway_group_lost_rank(rank->group) == 1);
}

/* The trace has Byway's own thread test the request. */
static void nothing_else_releases(void **state)
{
    (void)state;
    struct job *job = start_held(rank_join, "BYWAY_TRACE=/dev/null");
    job_run(job, 0, make_a_bad_call);
    job_run(job, 0, find_it_held);
    job_end(job);
}

static void join_as_a_library(struct rank *rank)
{
    rank->options.manual_acknowledge = 1;
    rank_join(rank);
}

static void a_library_acknowledges_for_its_program(void **state)
{
    (void)state;
    struct job *job = start_held(join_as_a_library, "");
    job_run(job, 0, ask_by_wait);
    job_run(job, 0, ask_by_collective);
    job_run(job, 0, find_it_held);
    job_run(job, 0, acknowledge);
    job_run(job, 0, find_it_released);
    job_end(job);
}

static void synchronise(struct rank *rank)
{
    stream_drain(rank, rank->stream);
    CHECK(!"the stream went on");
}

static void post_a_graph(struct rank *rank)
{
    if (!has_graphs(rank)) {
        post_a_sum(rank);
        return;
    }
    capture_begin(rank);
    CHECK_OK(sum_in(rank->group, rank, NULL));
    graph_replay(rank, capture_end(rank));
}

static void a_program_that_never_asks_is_ended(void **state)
{
    (void)state;
    for (int way = 0; way < 4; way++) {
        struct job *job = start(rank_join, way < 2 ? IMPATIENT : IMPATIENT " BYWAY_PATHS=staged");
        job_run(job, 0, way % 2 ? post_a_graph : post_a_sum);
        job_begin(job, 0, synchronise);
        job_run(job, 1, abort_group);
        assert_int_equal(job_await_exit(job, 0), ENDED_UNNOTICED);
        assert_int_equal(job_said(job, "byway: rank 1 aborted the group"), 1);
        assert_int_equal(job_said(job, "BYWAY_TIMEOUT_UNNOTICED"), 1);
        assert_int_equal(job_said(job, "The cause: rank 1 aborted the group"), 1);
        job_end(job);
    }
}

static void outlast_the_deadline(struct rank *rank)
{
    CHECK(monitor_failure(rank->group) == BYWAY_ERR_PEER);
    bw_wait_fds(NULL, 0, bw_after(BW_SECOND));
}

/* It never asks after its operations, as an NCCL program would not. */
static void finish_some_work(struct rank *rank)
{
    byway_op_options options = in_batch(rank);
    CHECK_OK(byway_send(rank->group, buffer.data, 8, rank->peer, &options, NULL));
    CHECK_OK(byway_recv(rank->group, buffer.data + 8, 8, rank->peer, &options, &request));
    CHECK_OK(byway_batch_post(rank->batch));
    post_a_graph(rank);
    CHECK_OK(sum_in(rank->group, rank, NULL));
    stream_drain(rank, rank->stream);
    if (rank->rank == 0) /* on no stream */
        CHECK_OK(byway_recv(rank->group, buffer.data + 100, 8, 1, NULL, NULL));
}

static void find_the_work_good(struct rank *rank)
{
    marker_put(&marker, rank);
    expect_released(&marker);
    CHECK_OK(byway_wait(request));
}

static void a_failure_that_holds_nothing_ends_no_process(void **state)
{
    (void)state;
    for (int way = 0; way < 2; way++) {
        struct job *job = start(rank_join, way ? IMPATIENT : IMPATIENT " BYWAY_PATHS=staged");
        job_run(job, EVERY_RANK, finish_some_work);
        job_run(job, 1, abort_group);
        job_run(job, 0, outlast_the_deadline);
        job_run(job, 0, find_the_work_good);
        job_end(job);
    }
}

static void leave(struct rank *rank)
{
    CHECK_OK(byway_group_destroy(rank->group));
    rank->group = NULL;
}

static void a_peer_that_left_in_good_order_leaves_more_time(void **state)
{
    (void)state;
    struct job *job = start(rank_join, IMPATIENT);
    job_run(job, 0, post_a_sum);
    job_run(job, 1, leave);
    job_run(job, 0, outlast_the_deadline);
    job_run(job, 0, find_it_held);
    job_end(job);
}

static void split_off_a_second(struct rank *rank)
{
    CHECK_OK(byway_group_split(rank->group, 0, 0, NULL, &second));
}

/* The first group has failed and holds rank 0's stream. The second is healthy. */
static struct job *start_held_with_a_second(step_fn *join)
{
    struct job *job = start(join, "");
    job_run(job, EVERY_RANK, split_off_a_second);
    job_run(job, 0, post_a_sum);
    job_run(job, 1, abort_group);
    job_run(job, 0, find_it_held);
    return job;
}

static void post_in_the_second(struct rank *rank)
{
    CHECK_OK(sum_in(second, rank, NULL));
    marker_put(&marker, rank);
}

static void ask_the_first_only(struct rank *rank)
{
    byway_request barrier;
    byway_status status = byway_barrier(rank->group, NULL, &barrier);
    CHECK_FAILS(status ? status : byway_wait(barrier), BYWAY_ERR_PEER, "rank 1 ");
    expect_released(&marker);
    CHECK(byway_group_destroy(second) == BYWAY_ERR_PEER);
}

static void knowing_is_for_the_whole_process(void **state)
{
    (void)state;
    struct job *job = start(rank_join, "");
    job_run(job, EVERY_RANK, split_off_a_second);
    job_run(job, 0, post_in_the_second);
    job_begin(job, 0, ask_the_first_only);
    job_signal(job, 1, SIGKILL);
    job_finish(job, 0);
    job_end(job);
}

/* The second group is healthy, but its operation is behind the first one's on the stream. */
static void wait_behind_the_hold(struct rank *rank)
{
    byway_request behind;
    CHECK_OK(sum_in(second, rank, &behind));
    CHECK(byway_wait(behind) == BYWAY_ERR_PEER);
    CHECK(error_says("another group") && error_says("rank 1 aborted"));
    CHECK(byway_group_destroy(second) == BYWAY_ERR_PEER);
}

static void no_wait_stays_behind_a_held_stream(void **state)
{
    (void)state;
    struct job *job = start_held_with_a_second(rank_join);
    job_run(job, EVERY_RANK, wait_behind_the_hold);
    job_run(job, 0, find_it_released);
    job_end(job);
}

/* Freeing the second group's GPU memory would wait for every stream. */
static void end_the_second(struct rank *rank)
{
    (void)rank;
    CHECK_OK(byway_group_abort(second));
    byway_group_destroy(second);
}

static void ending_another_group_neither_waits_nor_releases(void **state)
{
    (void)state;
    struct job *job = start_held_with_a_second(rank_join);
    job_run(job, 0, end_the_second);
    job_run(job, 0, find_it_held);
    job_run(job, 1, end_the_second);
    job_end(job);
}

static void destroy_the_second(struct rank *rank)
{
    (void)rank;
    CHECK(monitor_failure(second) == BYWAY_ERR_PEER);
    CHECK(byway_group_destroy(second) == BYWAY_ERR_PEER);
}

static void a_library_that_ends_one_failed_group_has_told_nobody(void **state)
{
    (void)state;
    struct job *job = start(join_as_a_library, "");
    job_run(job, EVERY_RANK, split_off_a_second);
    job_run(job, 0, post_a_sum);
    job_signal(job, 1, SIGKILL);
    job_run(job, 0, find_it_held);
    job_run(job, 0, destroy_the_second);
    job_run(job, 0, find_it_held);
    job_end(job);
}

static void abort_and_rebuild_the_second(struct rank *rank)
{
    byway_group *rebuilt;
    if (!rank->rank)
        CHECK_OK(byway_group_abort(second));
    monitor_failure(second);
    CHECK_OK(byway_group_shrink(second, NULL, 0, NULL, &rebuilt));
    CHECK_OK(byway_group_destroy(rebuilt));
    byway_group_destroy(second);
}

static void a_program_that_recovers_is_not_stopped_by_another_hold(void **state)
{
    (void)state;
    struct job *job = start_held_with_a_second(join_as_a_library);
    job_run(job, EVERY_RANK, abort_and_rebuild_the_second);
    job_run(job, 0, find_it_released);
    job_end(job);
}

/* The second waits on the stream for the first, which is too long for the ring. */
static void post_two_host_sends(struct rank *rank)
{
    static char host[32 * BW_MIB];
    for (int i = 0; i < 2; i++)
        CHECK_OK(byway_send(rank->group, host, sizeof host, 1, &rank->on_stream, NULL));
    marker_put(&marker, rank);
}

static void a_stream_is_released_from_behind_host_messages(void **state)
{
    (void)state;
    struct job *job = start(rank_join, "BYWAY_PATHS=staged");
    job_run(job, 0, post_two_host_sends);
    job_run(job, 1, abort_group);
    job_run(job, 0, find_it_held);
    job_run(job, 0, abort_group);
    job_run(job, 0, find_it_released);
    job_end(job);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(asking_or_ending_releases),
        JOB_TEST(no_new_group_is_made_behind_a_held_stream),
        JOB_TEST(nothing_else_releases),
        JOB_TEST(a_stream_is_released_from_behind_host_messages),
        JOB_TEST(a_library_acknowledges_for_its_program),
        JOB_TEST(a_program_that_never_asks_is_ended),
        JOB_TEST(a_failure_that_holds_nothing_ends_no_process),
        JOB_TEST(a_peer_that_left_in_good_order_leaves_more_time),
        JOB_TEST(knowing_is_for_the_whole_process),
        JOB_TEST(no_wait_stays_behind_a_held_stream),
        JOB_TEST(ending_another_group_neither_waits_nor_releases),
        JOB_TEST(a_library_that_ends_one_failed_group_has_told_nobody),
        JOB_TEST(a_program_that_recovers_is_not_stopped_by_another_hold),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return machine_has_gpu() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
