/* Which of a plug-in's devices a GPU gets, whether it is reached, and what then crosses. */
#include <string.h>

#include "tests/plugin/common.h"

#define BYTES (8 * BW_MIB)
#define FALLBACK "using pinned slots, not GPUDirect: "

static struct job *join(const char *settings)
{
    return job_join(&(struct job_options){2, .gpu = true, .environment = settings});
}

static void forget_counts(void)
{
    struct test_net *counts = net();
    for (int kind = 0; kind < 2; kind++)
        counts->sent[kind] = counts->received[kind] = 0;
    counts->most_receives = 0;
}

/* Only headers may be in host memory. */
static void expect_in_place(uint64_t bytes)
{
    const struct test_net *counts = net();
    CHECK(counts->sent[1] == bytes && counts->received[1] == bytes);
    CHECK(counts->sent[0] + counts->received[0] < bytes / 32);
    CHECK(counts->most_receives >= 4);
    forget_counts();
}

static void post_maximum(struct rank *rank, const struct buffer *buffer)
{
    CHECK_OK(byway_all_reduce(rank->group, buffer->data, buffer->data, BYTES / sizeof(uint64_t),
                              BYWAY_UINT64, BYWAY_MAX, &rank->on_stream, NULL));
}

/* One rank has the pattern and the other zeros, so the pattern is their maximum. */
static void reduce_and_check(struct rank *rank, const struct buffer *buffer, void *graph, int seed)
{
    static char zeros[BYTES];
    buffer_fill(buffer, seed);
    if (rank->rank == seed % 2)
        buffer_write(buffer, zeros, BYTES);
    if (graph)
        graph_replay(rank, graph);
    else
        post_maximum(rank, buffer);
    stream_drain(rank, rank->stream);
    buffer_check(buffer, seed);
}

static void reduce_in_place(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, DEVICE, BYTES, 0);
    reduce_and_check(rank, &buffer, NULL, 1); /* which connects */
    forget_counts();
    reduce_and_check(rank, &buffer, NULL, 2);
    expect_in_place(BYTES);

    capture_begin(rank);
    post_maximum(rank, &buffer);
    void *graph = capture_end(rank);
    for (int seed = 3; seed < 5; seed++) {
        reduce_and_check(rank, &buffer, graph, seed);
        expect_in_place(BYTES);
    }
    graph_destroy(rank, graph);
    buffer_free(&buffer);
}

static void collectives_cross_in_place_from_device_memory(void **state)
{
    (void)state;
    struct job *job = join(PLUGIN);
    job_run(job, EVERY_RANK, reduce_in_place);
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

static void exchange_in_place(struct rank *rank)
{
    struct buffer out = buffer_make(rank, DEVICE, BYTES, 3),
                  in = buffer_make(rank, DEVICE, BYTES, 1);
    exchange(&out, &in, 1);
    forget_counts();
    struct buffer small[2] = {buffer_make(rank, DEVICE, 20000, 0),
                              buffer_make(rank, DEVICE, 20000, 0)};
    exchange(&small[0], &small[1], 3); /* from pinned slots, a send does not wait for its receive */
    CHECK(!net()->sent[1]);
    buffer_free(&small[0]);
    buffer_free(&small[1]);
    byway_memory *memories[2] = {buffer_register(&out), buffer_register(&in)};
    forget_counts();
    exchange(&out, &in, 2);
    CHECK(bytes_in_place(rank) == 2 * BYTES);
    expect_in_place(BYTES);
    for (int i = 0; i < 2; i++)
        buffer_deregister(&out, memories[i]);
    buffer_free(&out);
    buffer_free(&in);
}

static void registered_buffers_cross_in_place_by_either_way(void **state)
{
    (void)state;
    for (int by_dmabuf = 0; by_dmabuf < 2; by_dmabuf++) {
        struct job *job = join(by_dmabuf ? PLUGIN "BYWAY_LOG=info"
                                         : PLUGIN "BYWAY_LOG=info TEST_PLUGIN_FAULT=no-dmabuf");
        job_run(job, EVERY_RANK, exchange_in_place);
        job_end(job);
        assert_int_equal(job_said(job, by_dmabuf ? "by dma-buf: proved" : "by address: proved"), 2);
        job_forget(job);
    }
}

static byway_path expected_path;

static void exchange_through_the_host(struct rank *rank)
{
    exchange_some(rank);
    forget_counts();
    exchange_some(rank);
    CHECK(path_to(rank, rank->peer) == expected_path && !net()->sent[1] && !net()->received[1]);
}

static void expect_no_gpudirect(const char *settings, byway_path path, const char *warning,
                                int count)
{
    expected_path = path;
    struct job *job = join(settings);
    job_run(job, EVERY_RANK, exchange_through_the_host);
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), count);
    assert_int_equal(job_said(job, warning), count);
    job_forget(job);
}

static void the_gpu_checks_what_is_advertised(void **state)
{
    (void)state;
    expect_no_gpudirect(PLUGIN "TEST_PLUGIN_FAULT=astray", BYWAY_PATH_RDMA,
                        FALLBACK "the GPU did not receive what the plug-in test wrote", 2);
    expect_no_gpudirect(PLUGIN "TEST_PLUGIN_FAULT=host-only", BYWAY_PATH_RDMA, FALLBACK, 0);
    expect_no_gpudirect(PLUGIN "NCCL_NET_GDR_LEVEL=PXB", BYWAY_PATH_RDMA, FALLBACK, 0);
}

static void a_trial_that_never_ends_is_given_up(void **state)
{
    (void)state;
    expect_no_gpudirect(PLUGIN "BYWAY_TIMEOUT_PROBE=1 TEST_PLUGIN_FAULT=lose-device",
                        BYWAY_PATH_RDMA,
                        FALLBACK "the plug-in test has not delivered a test message", 2);
    expect_no_gpudirect(PLUGIN "BYWAY_TIMEOUT_PROBE=1 TEST_PLUGIN_FAULT=block:device",
                        BYWAY_PATH_TCP, "has not returned from regMrDmaBuf()", 1);
}

/* GPUs 0 and 1 share a switch with devices 2 and 3, and GPUs 2 and 3 another with device 0. Hints
 * place only what the machine has, so the devices have the addresses of GPUs 4 to 7. */
static void expect_nearest(struct rank *rank)
{
    static const int devices[] = {2, 3, 0, 0};
    CHECK(net()->device == devices[rank->rank]);
}

static void each_gpu_gets_its_nearest_device(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){
        4, .gpu = true,
        .environment = PLUGIN "TEST_PLUGIN_DEVICES=0b1a:62:00.0,0b1a:6e:00.0,0b1a:4a:00.0,"
                              "0b1a:56:00.0 BYWAY_TOPOLOGY=" TEST_PLUGIN_SOURCES "/nics.xml"});
    job_run(job, EVERY_RANK, expect_nearest);
    job_end(job);
}

/* The test that waits for deadlines runs only with the argument `whole`. */
int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(collectives_cross_in_place_from_device_memory),
        JOB_TEST(registered_buffers_cross_in_place_by_either_way),
        JOB_TEST(the_gpu_checks_what_is_advertised),
        JOB_TEST(a_trial_that_never_ends_is_given_up),
        JOB_TEST(each_gpu_gets_its_nearest_device),
    };
    if (argc < 2 || strcmp(argv[1], "whole") != 0)
        cmocka_set_skip_filter("*never_ends*");
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
