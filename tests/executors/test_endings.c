/* A collective's streams go on once the program knows, whatever becomes of its peers. */
#include <unistd.h>

#include "tests/support/buffer.h"
#include "tests/support/regroup.h"

static void on_every_path(step_fn *step)
{
    static const char *const paths[] = {"", ONE_GPU, "BYWAY_PATHS=staged", "BYWAY_PATHS=tcp"};
    for (size_t i = 0; i < BW_COUNT(paths); i++) {
        struct job *job = job_join(&(struct job_options){
            .ranks = 2, .threads = i == 0, .gpu = true, .environment = paths[i]});
        job_run(job, EVERY_RANK, step);
        job_end(job);
    }
}

static byway_status post_sum(const struct buffer *buffer, size_t bytes, byway_request *request)
{
    return byway_all_reduce(buffer->rank->group, buffer->data, buffer->data, bytes, BYWAY_UINT8,
                            BYWAY_SUM, &buffer->rank->on_stream, request);
}

static void abort_under_replays(struct rank *rank)
{
    if (!has_graphs(rank))
        return;
    struct buffer buffer = buffer_make(rank, DEVICE, BW_MIB, 0);
    buffer_fill(&buffer, 1);
    void *graph = NULL;
    if (rank->rank == 0) {
        capture_begin(rank);
        CHECK_OK(post_sum(&buffer, 16, NULL));
        CHECK_OK(byway_recv(rank->group, buffer.data, 100, 1, &rank->on_stream, NULL));
        CHECK_OK(post_sum(&buffer, buffer.bytes, NULL));
        graph = capture_end(rank);
        for (int i = 0; i < 3; i++)
            graph_replay(rank, graph);
    }
    rank_barrier(rank);
    if (rank->rank == 1) {
        CHECK_OK(byway_group_abort(rank->group));
    } else {
        CHECK_FAILS(await_failure(rank->group), BYWAY_ERR_PEER, "rank 1 aborted");
        stream_drain(rank, rank->stream);
        CHECK_OK(byway_group_abort(rank->group));
        graph_destroy(rank, graph);
    }
    buffer_free(&buffer);
}

static void replays_end_when_a_peer_aborts(void **state)
{
    (void)state;
    on_every_path(abort_under_replays);
}

/* The post is held up by back-pressure when the failure comes. */
static void abort_under_a_full_queue(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, DEVICE, 64 * BW_KIB, 0);
    byway_request first = {{0}};
    buffer_fill(&buffer, 1);
    rank_barrier(rank);
    if (rank->rank == 1) {
        usleep(200000);
    } else {
        byway_status status = post_sum(&buffer, buffer.bytes, &first);
        for (int i = 0; i < 1000 && status == BYWAY_OK; i++)
            status = post_sum(&buffer, buffer.bytes, NULL);
        CHECK_FAILS(status, BYWAY_ERR_PEER, "rank 1 aborted");
    }
    CHECK_OK(byway_group_abort(rank->group));
    stream_drain(rank, rank->stream);
    CHECK(!first.opaque[0] || byway_wait(first) == BYWAY_ERR_PEER);
    buffer_free(&buffer);
}

static void a_blocked_post_ends_when_a_peer_aborts(void **state)
{
    (void)state;
    on_every_path(abort_under_a_full_queue);
}

static void leave_after_one(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, DEVICE, 100, 0);
    byway_request requests[2];
    CHECK_OK(post_sum(&buffer, 100, &requests[0]));
    if (rank->rank == 0) {
        CHECK_OK(byway_group_destroy(rank->group));
        rank->group = NULL;
    }
    CHECK(rank->rank == 0 || byway_wait(requests[0]) == BYWAY_OK);
    rank_barrier(rank);
    if (rank->rank == 1) {
        byway_status status = post_sum(&buffer, 100, &requests[1]);
        CHECK_FAILS(status == BYWAY_OK ? byway_wait(requests[1]) : status, BYWAY_ERR_PEER, "left");
        CHECK(error_says("rank 0"));
        CHECK_OK(byway_wait(requests[0]));
        CHECK_OK(byway_group_abort(rank->group));
    }
    buffer_free(&buffer);
}

static void a_rank_that_has_left_is_named(void **state)
{
    (void)state;
    on_every_path(leave_after_one);
}

/* The graph keeps the group's threads alive after its goodbye. */
static void leave_a_graph_behind(struct rank *rank)
{
    if (!has_graphs(rank))
        return;
    struct buffer buffer = buffer_make(rank, DEVICE, 100, 0);
    byway_request request;
    CHECK_OK(post_sum(&buffer, 100, &request));
    CHECK_OK(byway_wait(request));
    void *graph = NULL;
    if (rank->rank == 0) {
        capture_begin(rank);
        CHECK_OK(post_sum(&buffer, 100, NULL));
        graph = capture_end(rank);
        CHECK_OK(byway_group_destroy(rank->group));
        rank->group = NULL;
    }
    rank_barrier(rank);
    sleep(3);
    CHECK(rank->rank == 0 || byway_group_status(rank->group) == BYWAY_OK);
    rank_barrier(rank);
    if (graph)
        graph_destroy(rank, graph);
    buffer_free(&buffer);
}

static void a_graph_that_outlives_its_group_harms_no_peer(void **state)
{
    (void)state;
    struct job *job = job_start(&(struct job_options){
        .ranks = 2, .gpu = true, .environment = "BYWAY_PATHS=staged BYWAY_TIMEOUT_PEER=2"});
    job_run(job, EVERY_RANK, rank_join);
    job_run(job, EVERY_RANK, leave_a_graph_behind);
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

/* Only rank 1's kernel sees that the sizes differ. No caller is there to pass that on before the
 * stream comes to the send. */
static void send_on_after_a_mismatch(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, DEVICE, 4096, 0);
    static char arrived[2048];
    size_t sends[2] = {512, 512};
    size_t receives[2] = {rank->rank ? 1024 : 512, 512};
    size_t offsets[2] = {0, 1024};
    char *output = buffer.data + sizeof arrived;
    byway_request request = {{0}};
    struct gate gate = gate_close(rank);
    CHECK_OK(byway_all_to_all_uneven(rank->group, buffer.data, sends, offsets, output, receives,
                                     offsets, BYWAY_UINT8, &rank->on_stream, NULL));
    if (rank->rank == 1)
        CHECK_OK(byway_send(rank->group, output, sizeof arrived, 0, &rank->on_stream, NULL));
    else
        CHECK_OK(byway_recv(rank->group, arrived, sizeof arrived, 1, NULL, &request));
    rank_barrier(rank);
    gate_open(&gate);
    if (rank->rank == 0)
        CHECK_FAILS(byway_wait(request), BYWAY_ERR_MISMATCH, "which expects 1024");
    CHECK(await_failure(rank->group) == BYWAY_ERR_MISMATCH);
    stream_drain(rank, rank->stream);
    rank_barrier(rank);
    CHECK_OK(byway_group_abort(rank->group));
    buffer_free(&buffer);
}

static void what_a_failed_kernel_leaves_is_not_received(void **state)
{
    (void)state;
    on_every_path(send_on_after_a_mismatch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {JOB_TEST(replays_end_when_a_peer_aborts),
                                       JOB_TEST(a_blocked_post_ends_when_a_peer_aborts),
                                       JOB_TEST(a_rank_that_has_left_is_named),
                                       JOB_TEST(a_graph_that_outlives_its_group_harms_no_peer),
                                       JOB_TEST(what_a_failed_kernel_leaves_is_not_received)};
    return machine_has_gpu() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
