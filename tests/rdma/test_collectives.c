/* Who moves a collective's bytes over Soft-RoCE. It is linked with --wrap=memcpy. */
#include <string.h>

#include "tests/rdma/group.h"
#include "tests/rdma/spy.h"

#define COUNT BW_MIB /* enough for several of the largest chunks */
#define SEVERAL 4

static _Atomic uint64_t copied; /* by the CPU, apart from descriptors and control messages */
static bool has_gpudirect;

void *__real_memcpy(void *to, const void *from, size_t bytes);
void *__wrap_memcpy(void *to, const void *from, size_t bytes);

void *__wrap_memcpy(void *to, const void *from, size_t bytes)
{
    copied += bytes > 4 * BW_KIB ? bytes : 0;
    return __real_memcpy(to, from, bytes);
}

static void post(struct rank *rank, const struct buffer *buffer, byway_request *request)
{
    CHECK_OK(byway_all_reduce(rank->group, buffer->data, buffer->data, COUNT, BYWAY_INT32,
                              BYWAY_SUM, &rank->on_stream, request));
}

/* Rank 1 is late, so that rank 0's GPU has filled several slots by the time they may go. */
static void sum(struct rank *rank, const struct buffer *buffer, void *graph, bw_time lateness)
{
    static int32_t values[COUNT];
    byway_request request;
    for (size_t i = 0; i < COUNT; i++)
        values[i] = (int32_t)i * (rank->rank + 1);
    buffer_write(buffer, values, sizeof values);
    spy_reset();
    copied = 0;
    rank_barrier(rank);
    bw_wait_fds(NULL, 0, bw_after(rank->rank * lateness));
    if (graph) {
        graph_replay(rank, graph);
    } else {
        post(rank, buffer, &request);
        CHECK_OK(byway_wait(request));
    }
    stream_drain(rank, rank->stream);
    rank_barrier(rank);
    CHECK(!copied && !spy.by_rings && spy.in_place == buffer->bytes);

    buffer_read(buffer, values, sizeof values);
    for (size_t i = 0; i < COUNT; i++)
        CHECK(values[i] == 3 * (int32_t)i);
}

/* On a loaded machine, rank 1 may have to be later. */
static void sum_with_several_in_flight(struct rank *rank, const struct buffer *buffer, void *graph)
{
    int32_t most = 0;
    for (bw_time lateness = 50 * BW_MS; most < SEVERAL; lateness *= 4) {
        byway_request request;
        CHECK(lateness < 20 * BW_SECOND);
        sum(rank, buffer, graph, lateness);
        CHECK(spy.from_device == (has_gpudirect ? buffer->bytes : 0));
        most = (int32_t)spy.most_in_flight;
        CHECK_OK(
            byway_all_reduce(rank->group, &most, &most, 1, BYWAY_INT32, BYWAY_MAX, NULL, &request));
        CHECK_OK(byway_wait(request));
    }
}

/* Until the first call has connected the pair, it is not known to reach the GPU. */
static void sum_plainly_and_in_a_graph(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, DEVICE, COUNT * sizeof(int32_t), 0);
    byway_request request;
    CHECK_OK(byway_barrier(rank->group, NULL, &request));
    CHECK_OK(byway_wait(request));
    sum_with_several_in_flight(rank, &buffer, NULL);

    capture_begin(rank);
    post(rank, &buffer, NULL);
    void *graph = capture_end(rank);
    sum_with_several_in_flight(rank, &buffer, graph);
    graph_destroy(rank, graph);
    buffer_free(&buffer);
}

static void no_cpu_copies_a_payload_and_several_slots_are_in_flight(void **state)
{
    const struct job_options *options = *state;
    has_gpudirect = strstr(options->environment, "dmabuf");
    struct job *job = job_join(options);
    job_run(job, EVERY_RANK, sum_plainly_and_in_a_graph);
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

#define WITH(name, settings)                                                                     \
    JOB_TEST_WITH(name, no_cpu_copies_a_payload_and_several_slots_are_in_flight, 2, .gpu = true, \
                  .environment = "BYWAY_PATHS=rdma NCCL_NET_GDR_LEVEL=SYS " settings,            \
                  .before = take_rail_ends)

/* Without a pattern of names, it runs only the first case. */
int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        WITH("kernels, GPUDirect", "BWSIM_GPUDIRECT=dmabuf"),
        WITH("kernels, pinned slots", ""),
        WITH("streams, GPUDirect", "BWSIM_GPUDIRECT=dmabuf " ONE_GPU),
        WITH("streams, pinned slots", ONE_GPU),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : tests[0].name);
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
