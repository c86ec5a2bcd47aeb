/* Collectives keep their order however they are posted: on any stream, in batches, or in graphs. */
#include <unistd.h>

#include "tests/support/buffer.h"
#include "transport/group/group.h"

#define SEED 7

/* Each collective carries the pattern on from one part of the buffer to the next, so it gets to the
 * end only if they run in order. */
struct chain {
    struct buffer buffer;
    size_t bytes;
    size_t links;
};

static struct chain chain_make(struct rank *rank, enum memory memory, size_t bytes, size_t links)
{
    struct chain chain = {buffer_make(rank, memory, (links + 1) * bytes, 0), bytes, links};
    buffer_fill(&chain.buffer, 0xdead);
    buffer_fill_part(&chain.buffer, 0, bytes, SEED);
    rank_barrier(rank);
    return chain;
}

static byway_request post_link(byway_group *group, const struct chain *chain, size_t link,
                               const byway_op_options *options)
{
    char *from = chain->buffer.data + link * chain->bytes;
    byway_request request;
    byway_request *wanted = options && options->batch ? NULL : &request;
    if (link % 3 == 2)
        CHECK_OK(byway_broadcast(group, from, from + chain->bytes, chain->bytes, BYWAY_UINT8,
                                 (int)link % byway_group_size(group), options, wanted));
    else
        CHECK_OK(byway_all_reduce(group, from, from + chain->bytes, chain->bytes, BYWAY_UINT8,
                                  BYWAY_MAX, options, wanted));
    return wanted ? request : (byway_request){{0}};
}

static void chain_finish(struct chain *chain)
{
    rank_barrier(chain->buffer.rank);
    buffer_check_part(&chain->buffer, chain->links * chain->bytes, chain->bytes, SEED);
    buffer_free(&chain->buffer);
}

/* More than the driver's queue holds, while one rank is late. */
static void post_far_ahead(struct rank *rank, enum memory memory)
{
    struct bw_device *device = rank->device;
    byway_op_options options[3] = {rank->on_stream, rank->on_stream, BYWAY_OP_OPTIONS_INIT};
    CHECK_OK(device->ops->stream_create(device, &options[1].stream.handle));
    struct chain chain = chain_make(rank, memory, 200, 420);
    byway_request last = {{0}};
    if (rank->rank == 1)
        usleep(100000);
    for (size_t link = 0; link < chain.links; link++)
        last = post_link(rank->group, &chain, link, &options[link < 300 ? 0 : link / 2 % 3]);
    CHECK_OK(byway_wait(last));
    chain_finish(&chain);
    device->ops->stream_destroy(device, options[1].stream.handle);
}

static void long_queues_on_changing_streams(struct rank *rank)
{
    post_far_ahead(rank, DEVICE);
    post_far_ahead(rank, HOST);
}

/* Ranks need not agree on what they capture. Afterwards calls are numbered at once again. */
static void graphs_among_plain_calls(struct rank *rank)
{
    for (int round = 0; round < 3 && has_graphs(rank); round++) {
        struct chain chain = chain_make(rank, round == 1 ? HOST : DEVICE, round ? 300001 : 64, 9);
        void *graph = NULL;
        if (rank->rank == round % 2) {
            capture_begin(rank);
            for (size_t link = 3; link < 6; link++)
                post_link(rank->group, &chain, link, &rank->on_stream);
            graph = capture_end(rank);
        }
        rank_barrier(rank);
        for (size_t link = 0; link < chain.links; link++)
            if (!graph || link / 3 != 1)
                post_link(rank->group, &chain, link, &rank->on_stream);
            else if (link == 3)
                graph_replay(rank, graph);
        stream_drain(rank, rank->stream);
        CHECK_OK(byway_group_status(rank->group));
        rank_barrier(rank);
        if (graph)
            graph_destroy(rank, graph);
        chain_finish(&chain);
    }
}

static void everything(struct rank *rank)
{
    graphs_among_plain_calls(rank);
    long_queues_on_changing_streams(rank);
}

static void order_holds_on_each_path(void **state)
{
    (void)state;
    static const char *const settings[] = {"", ONE_GPU, "BYWAY_PATHS=staged", "BYWAY_PATHS=tcp"};
    for (size_t i = 0; i < BW_COUNT(settings); i++) {
        struct job *job = job_join(&(struct job_options){
            .ranks = 2, .threads = i == 0, .gpu = true, .environment = settings[i]});
        job_run(job, EVERY_RANK, everything);
        job_end(job);
        assert_int_equal(job_said(job, "byway:"), 0);
    }
}

#define DRIVEN 3

static void drive_all(struct rank *rank)
{
    static const size_t sizes[] = {100, 3 * BW_MIB + 1};
    byway_group_options options = BYWAY_GROUP_OPTIONS_INIT;
    byway_op_options batched = in_batch(rank);
    byway_group *groups[DRIVEN];
    options.gpu = rank->options.gpu;
    CHECK_OK(byway_group_create_all(&options, DRIVEN, NULL, groups));
    for (size_t i = 0; i < 2 * BW_COUNT(sizes); i++) {
        struct chain chains[DRIVEN];
        for (int r = 0; r < DRIVEN; r++)
            chains[r] = chain_make(rank, i % 2 ? HOST : DEVICE, sizes[i / 2], 3);
        for (int r = 0; r < DRIVEN; r++)
            for (size_t link = 0; link < chains[r].links; link++)
                post_link(groups[r], &chains[r], link, &batched);
        CHECK_OK(byway_batch_post(rank->batch));
        stream_drain(rank, rank->stream);
        CHECK_OK(byway_batch_wait(rank->batch));
        for (int r = 0; r < DRIVEN; r++)
            chain_finish(&chains[r]);
    }
    for (int r = 0; r < DRIVEN; r++)
        CHECK_OK(byway_group_destroy(groups[r]));
}

static void one_thread_drives_all_ranks_on_one_stream(void **state)
{
    (void)state;
    /* As docs/amd.md asks, where ranks of one process share an AMD GPU. */
    static const char *const settings[] = {"GPU_MAX_HW_QUEUES=16",
                                           "GPU_MAX_HW_QUEUES=16 BYWAY_PATHS=staged"};
    for (size_t i = 0; i < BW_COUNT(settings); i++) {
        struct job *job =
            job_start(&(struct job_options){.ranks = 1, .gpu = true, .environment = settings[i]});
        job_run(job, 0, drive_all);
        job_end(job);
    }
}

static struct {
    struct rank *rank;
    const struct bw_device_ops *ops;
    byway_op_options options;
} intruder;

static void *send_nothing(void *unused)
{
    CHECK_OK(byway_send(intruder.rank->group, NULL, 0, 0, &intruder.options, NULL));
    return unused;
}

/* Another thread posts on the same end, just before the group learns of its first graph. */
static byway_status intrude(struct bw_device *device, void *stream, void (*release)(void *),
                            void *argument)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, send_nothing, NULL) && !pthread_join(thread, NULL));
    return intruder.ops->capture_tie(device, stream, release, argument);
}

static void capture_beside_a_post(struct rank *rank)
{
    if (!has_graphs(rank))
        return;
    byway_group *group = rank->group;
    struct bw_device_ops ops = *group->device->ops;
    ops.capture_tie = intrude;
    intruder.rank = rank;
    intruder.ops = group->device->ops;
    intruder.options = rank->on_stream;
    CHECK_OK(ops.stream_create(rank->device, &intruder.options.stream.handle));
    group->device->ops = &ops;
    capture_begin(rank);
    CHECK_OK(byway_send(group, NULL, 0, 0, &rank->on_stream, NULL));
    void *graph = capture_end(rank);
    group->device->ops = intruder.ops;
    CHECK(bw_load(&group->peers[0].ends[BW_SENDER].captured));
    CHECK_OK(byway_recv(group, NULL, 0, 0, NULL, NULL));
    CHECK_OK(byway_group_wait(group));
    graph_destroy(rank, graph);
    ops.stream_destroy(rank->device, intruder.options.stream.handle);
}

/* Otherwise later calls would overtake the graph's replays. */
static void a_capture_is_remembered_whatever_other_threads_post(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){.ranks = 1, .threads = true, .gpu = true});
    job_run(job, 0, capture_beside_a_post);
    job_end(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(order_holds_on_each_path),
        JOB_TEST(a_capture_is_remembered_whatever_other_threads_post),
        JOB_TEST(one_thread_drives_all_ranks_on_one_stream)};
    return machine_has_gpu() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
