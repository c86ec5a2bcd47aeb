/* The simulator's counts are right, so that the tests which rely on them mean something. */
#include "device/cuda/api.h"
#include "tests/application/counts.h"
#include "tests/support/marker.h"

#define BYTES 4096

static void expect_counts(struct rank *rank, struct counts expected)
{
    struct counts counts;
    stream_drain(rank, rank->stream);
    CHECK_OK(counts_take(rank->device->id.vendor, &counts));
    for (int i = 0; i < BW_SIM_COUNTS; i++)
        CHECK(counts.of[i] == expected.of[i]);
}

static void copy(const struct buffer *to, const struct buffer *from)
{
    struct bw_device *device = to->rank->device;
    CHECK_OK(device->ops->copy(device, to->rank->stream, (uintptr_t)to->data, (uintptr_t)from->data,
                               BYTES));
}

static void count_each_kind(struct rank *rank)
{
    const struct counts one_copy = {{[BW_SIM_COPIES] = 1, [BW_SIM_HOST_BYTES] = BYTES}};
    struct buffer device = buffer_make(rank, DEVICE, BYTES, 0);
    struct buffer pinned = buffer_make(rank, PINNED, BYTES, 0);
    struct marker marker = marker_make(rank);
    void *event = NULL;
    CHECK_OK(counts_take(rank->device->id.vendor, &(struct counts){0}));

    CHECK_OK(application_of(rank)->run_new_kernel(rank->device, rank->stream));
    expect_counts(rank, (struct counts){{[BW_SIM_LAUNCHES] = 1, [BW_SIM_BLOCKS] = 1}});
    copy(&device, &pinned);
    expect_counts(rank, one_copy);
    marker_put(&marker, rank);
    expect_counts(rank, (struct counts){{[BW_SIM_FLAG_ENTRIES] = 1}});
    CHECK_OK(BW_CU(cuEventCreate, &event, BW_CU_EVENT_DISABLE_TIMING));
    CHECK_OK(BW_CU(cuEventRecord, event, rank->stream));
    CHECK_OK(BW_CU(cuStreamWaitEvent, rank->stream, event, 0));
    expect_counts(rank, (struct counts){{[BW_SIM_EVENT_ENTRIES] = 2}});

    capture_begin(rank);
    copy(&pinned, &device);
    void *graph = capture_end(rank);
    expect_counts(rank, (struct counts){0});
    for (int replay = 0; replay < 2; replay++) {
        graph_replay(rank, graph);
        expect_counts(rank, one_copy);
    }
    graph_destroy(rank, graph);
    buffer_free(&device);
    buffer_free(&pinned);
}

static void each_kind_is_counted(void **state)
{
    (void)state;
    struct job *job = job_start(&(struct job_options){.ranks = 1, .gpu = true});
    job_run(job, 0, count_each_kind);
    job_end(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {JOB_TEST(each_kind_is_counted)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
