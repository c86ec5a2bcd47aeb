/*
 * A group's graphs and collectives run in launch order, whatever their streams. In each case rank
 * 0's first stream is slow, so two calls of one shape would pair crosswise if they ran as they
 * came.
 */
#include <pthread.h>

#include "tests/support/marker.h"

#define COUNT 256

/* Two calls, each with its own stream and buffer. Call k's inputs are all 1 + 99 k. */
struct pair {
    struct rank ranks[2];
    struct buffer buffers[2];
    struct gate gate;
};

static void fill(const struct buffer *buffer, int value)
{
    int values[COUNT];
    for (int i = 0; i < COUNT; i++)
        values[i] = value;
    buffer_write(buffer, values, sizeof values);
}

static void expect(const struct buffer *buffer, int value)
{
    int values[COUNT];
    buffer_read(buffer, values, sizeof values);
    CHECK(values[0] == value && values[COUNT - 1] == value);
}

static struct pair pair_make(struct rank *rank, enum memory second)
{
    struct pair pair = {{*rank, on_another_stream(rank)}};
    for (int k = 0; k < 2; k++) {
        pair.buffers[k] = buffer_make(rank, k ? second : DEVICE, COUNT * sizeof(int), 0);
        fill(&pair.buffers[k], 1 + 99 * k);
    }
    return pair;
}

static void slow_down(struct pair *pair)
{
    struct rank *rank = &pair->ranks[0];
    rank_barrier(rank);
    if (rank->rank == 0)
        pair->gate = gate_close(rank);
    rank_barrier(rank);
}

static void speed_up(const struct pair *pair)
{
    bw_wait_fds(NULL, 0, bw_after(100 * BW_MS));
    if (pair->gate.flag)
        gate_open(&pair->gate);
}

static void finish(struct pair *pair, int first, int second)
{
    for (int k = 0; k < 2; k++)
        stream_drain(&pair->ranks[k], pair->ranks[k].stream);
    CHECK_OK(byway_group_wait(pair->ranks[0].group));
    rank_barrier(&pair->ranks[0]);
    expect(&pair->buffers[0], first);
    expect(&pair->buffers[1], second);
}

static void sum(struct pair *pair, int k)
{
    char *data = pair->buffers[k].data;
    CHECK_OK(byway_all_reduce(pair->ranks[k].group, data, data, COUNT, BYWAY_INT32, BYWAY_SUM,
                              &pair->ranks[k].on_stream, NULL));
}

/* From rank 0 to rank 1. */
static void pass(struct pair *pair, int k)
{
    struct rank *rank = &pair->ranks[k];
    const struct buffer *buffer = &pair->buffers[k];
    CHECK_OK(rank->rank
                 ? byway_recv(rank->group, buffer->data, buffer->bytes, 0, &rank->on_stream, NULL)
                 : byway_send(rank->group, buffer->data, buffer->bytes, 1, &rank->on_stream, NULL));
}

typedef void call_fn(struct pair *pair, int k);

static void *captured(struct pair *pair, call_fn *call, int k)
{
    capture_begin(&pair->ranks[k]);
    call(pair, k);
    return capture_end(&pair->ranks[k]);
}

static void launch_in_turn(struct rank *rank, bool first_in_graph, bool second_in_graph)
{
    struct pair pair = pair_make(rank, DEVICE);
    void *graphs[2] = {first_in_graph ? captured(&pair, sum, 0) : NULL,
                       second_in_graph ? captured(&pair, sum, 1) : NULL};
    slow_down(&pair);
    for (int k = 0; k < 2; k++)
        if (graphs[k])
            graph_replay(&pair.ranks[k], graphs[k]);
        else
            sum(&pair, k);
    speed_up(&pair);
    finish(&pair, 2, 200);
    for (int k = 0; k < 2; k++)
        if (graphs[k])
            graph_destroy(rank, graphs[k]);
}

static void a_graph_follows_a_collective(struct rank *rank)
{
    launch_in_turn(rank, false, true);
}

static void a_collective_follows_a_graph(struct rank *rank)
{
    launch_in_turn(rank, true, false);
}

static void a_graph_follows_a_graph(struct rank *rank)
{
    launch_in_turn(rank, true, true);
}

static void a_graph_follows_what_was_posted_before_its_capture(struct rank *rank)
{
    struct pair pair = pair_make(rank, DEVICE);
    slow_down(&pair);
    sum(&pair, 0);
    void *graph = captured(&pair, sum, 1);
    graph_replay(&pair.ranks[1], graph);
    speed_up(&pair);
    finish(&pair, 2, 200);
    graph_destroy(rank, graph);
}

static void a_collective_on_no_stream_follows_a_graph(struct rank *rank)
{
    struct pair pair = pair_make(rank, HOST);
    void *graph = captured(&pair, sum, 0);
    pair.ranks[1].on_stream = (byway_op_options)BYWAY_OP_OPTIONS_INIT;
    slow_down(&pair);
    graph_replay(rank, graph);
    sum(&pair, 1);
    speed_up(&pair);
    finish(&pair, 2, 200);
    graph_destroy(rank, graph);
    buffer_free(&pair.buffers[1]);
}

static void *speed_up_later(void *pair)
{
    speed_up(pair);
    return NULL;
}

/* The uncaptured post may wait for the launch, so another thread ends the slow work. */
static void messages_of_one_pair_keep_their_order(struct rank *rank)
{
    for (int both = 0; both < 2; both++) {
        struct pair pair = pair_make(rank, DEVICE);
        void *graphs[2] = {captured(&pair, pass, 0), both ? captured(&pair, pass, 1) : NULL};
        pthread_t thread;
        for (int k = 0; k < 2 && rank->rank; k++)
            fill(&pair.buffers[k], 0);
        slow_down(&pair);
        CHECK(!pthread_create(&thread, NULL, speed_up_later, &pair));
        graph_replay(rank, graphs[0]);
        if (both)
            graph_replay(&pair.ranks[1], graphs[1]);
        else
            pass(&pair, 1);
        pthread_join(thread, NULL);
        finish(&pair, 1, 100);
        for (int k = 0; k <= both; k++)
            graph_destroy(rank, graphs[k]);
    }
}

static void a_send_does_not_wait_for_a_graph_of_collectives(struct rank *rank)
{
    struct pair pair = pair_make(rank, DEVICE);
    void *graphs[2] = {captured(&pair, sum, 0), captured(&pair, pass, 1)};
    if (rank->rank)
        fill(&pair.buffers[1], 0);
    slow_down(&pair);
    graph_replay(rank, graphs[0]);
    pass(&pair, 1);
    CHECK_OK(byway_group_wait(rank->group));
    speed_up(&pair);
    finish(&pair, 2, 100);
    for (int k = 0; k < 2; k++)
        graph_destroy(rank, graphs[k]);
}

/* More than Byway has streams for at first. */
static void captures_may_be_open_at_once(struct rank *rank)
{
    struct pair pairs[2] = {pair_make(rank, DEVICE), pair_make(rank, DEVICE)};
    void *graphs[4];
    pairs[1].ranks[0] = on_another_stream(rank);
    for (int i = 0; i < 4; i++)
        CHECK_OK(application_of(rank)->capture_begin(pairs[i / 2].ranks[i % 2].stream, false));
    for (int i = 0; i < 8; i++)
        sum(&pairs[i / 2 % 2], i % 2);
    for (int i = 0; i < 4; i++)
        graphs[i] = capture_end(&pairs[i / 2].ranks[i % 2]);
    rank_barrier(rank);
    for (int i = 0; i < 4; i++)
        graph_replay(&pairs[i / 2].ranks[i % 2], graphs[i]);
    for (int i = 0; i < 2; i++)
        finish(&pairs[i], 4, 400);
    for (int i = 0; i < 4; i++)
        graph_destroy(rank, graphs[i]);
}

static void destroying_waits_for_a_launch(struct rank *rank)
{
    struct pair pair = pair_make(rank, DEVICE);
    void *graph = captured(&pair, sum, 0);
    pthread_t thread;
    slow_down(&pair);
    CHECK(!pthread_create(&thread, NULL, speed_up_later, &pair));
    graph_replay(rank, graph);
    CHECK_OK(byway_group_destroy(rank->group));
    rank->group = NULL;
    pthread_join(thread, NULL);
    expect(&pair.buffers[0], 2);
    graph_destroy(rank, graph);
}

/* As a program that exits by aborting its communicator does. */
static void discarding_with_an_idle_graph_fails_nobody(struct rank *rank)
{
    struct rank other = *rank;
    CHECK_OK(byway_group_split(rank->group, 0, 0, NULL, &other.group));
    struct pair pair = pair_make(&other, DEVICE);
    void *graph = captured(&pair, sum, 0);
    rank_barrier(rank);
    graph_replay(rank, graph);
    finish(&pair, 2, 100);
    if (rank->rank == 0)
        CHECK_OK(byway_group_discard(other.group));
    rank_barrier(rank);
    if (rank->rank == 1)
        CHECK_OK(byway_group_destroy(other.group));
    rank_barrier(rank);
    graph_destroy(rank, graph);
}

static void run_cases(void **state)
{
    step_fn *const cases[] = {
        a_graph_follows_what_was_posted_before_its_capture,
        a_graph_follows_a_collective,
        a_collective_follows_a_graph,
        a_graph_follows_a_graph,
        a_collective_on_no_stream_follows_a_graph,
        messages_of_one_pair_keep_their_order,
        a_send_does_not_wait_for_a_graph_of_collectives,
        captures_may_be_open_at_once,
        discarding_with_an_idle_graph_fails_nobody,
        destroying_waits_for_a_launch,
    };
    struct job *job = job_join(*state);
    for (size_t i = 0; i < BW_COUNT(cases); i++) {
        print_message("case %zu\n", i);
        job_run(job, EVERY_RANK, cases[i]);
    }
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

/* A slow stream must have its hardware queue to itself. */
#define QUEUES "CUDA_DEVICE_MAX_CONNECTIONS=32 GPU_MAX_HW_QUEUES=16 "

/* An argument names runs to leave out. */
int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST_WITH("p2p", run_cases, 2, false, true, QUEUES),
        JOB_TEST_WITH("staged", run_cases, 2, false, true, QUEUES "BYWAY_PATHS=staged"),
        JOB_TEST_WITH("tcp", run_cases, 2, false, true, QUEUES "BYWAY_PATHS=tcp"),
        JOB_TEST_WITH("threads", run_cases, 2, true, true, QUEUES),
    };
    if (argc > 1)
        cmocka_set_skip_filter(argv[1]);
    return machine_has_gpu() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
