/* Where a kernel may wait, an operation is one launch and no copy or flag entry, whatever its size
 * and its paths, and captured or not. */
#include <inttypes.h>
#include <stdio.h>

#include "tests/application/counts.h"
#include "tests/executors/operation.h"

#define LARGE (64 * BW_MIB)

struct row {
    int ranks;
    const char *environment;
    byway_path to_next; /* from rank 0 */
    byway_path to_last;
    size_t sizes[4]; /* up to a zero */
};

static const struct row *row;

/* Runs the operation, or its graph, and gives what the rank's GPU did for it. */
static struct counts count_run(struct operation *operation, void *graph)
{
    struct rank *rank = operation->out.rank;
    struct counts counts;
    byway_request request;
    CHECK_OK(counts_take(rank->device->id.vendor, &counts));
    rank_barrier(rank);
    if (graph)
        graph_replay(rank, graph);
    else
        operation_post(operation, &request);
    operation_wait(operation, graph ? NULL : &request);
    rank_barrier(rank);
    CHECK_OK(counts_take(rank->device->id.vendor, &counts));
    operation_check(operation);
    return counts;
}

static struct counts count_call(struct operation *operation, enum kind kind, size_t bytes,
                                bool captured)
{
    struct rank *rank = operation->out.rank;
    operation_prepare(operation, kind, bytes);
    if (!captured)
        return count_run(operation, NULL);
    capture_begin(rank);
    operation_post(operation, NULL);
    void *graph = capture_end(rank);
    struct counts counts = count_run(operation, graph);
    graph_destroy(rank, graph);
    return counts;
}

static bool is_one_launch(struct operation *operation, enum kind kind, size_t bytes, bool captured)
{
    struct counts counts = count_call(operation, kind, bytes, captured);
    if (counts.of[BW_SIM_LAUNCHES] == operation_involves_me(operation) &&
        counts.of[BW_SIM_COPIES] == 0 && counts.of[BW_SIM_FLAG_ENTRIES] == 0)
        return true;
    fprintf(stderr,
            "rank %d, %s%s of %zu bytes: %" PRIu64 " launches, %" PRIu64 " copies, %" PRIu64
            " flag entries\n",
            operation->out.rank->rank, captured ? "captured " : "", kind_names[kind], bytes,
            counts.of[BW_SIM_LAUNCHES], counts.of[BW_SIM_COPIES], counts.of[BW_SIM_FLAG_ENTRIES]);
    return false;
}

static void count_launches(struct rank *rank)
{
    CHECK(rank->rank != 0 ||
          (path_to(rank, 1) == row->to_next && path_to(rank, rank->ranks - 1) == row->to_last));
    struct operation operation = operation_make(rank, LARGE);
    bool each_is_one_launch = true;
    /* On a GPU that runs a queue's kernels one by one, sends use the stream executor. */
    enum kind kinds = rank->device->id.serial ? LONE_SEND : KINDS;
    for (const size_t *bytes = row->sizes; *bytes; bytes++)
        for (enum kind kind = 0; kind < kinds; kind++) {
            count_call(&operation, kind, *bytes, false); /* a first call may set things up */
            each_is_one_launch &= is_one_launch(&operation, kind, *bytes, false);
            each_is_one_launch &= is_one_launch(&operation, kind, *bytes, true);
        }
    operation_free(&operation);
    CHECK(each_is_one_launch);
}

static void one_launch(void **state)
{
    row = *state;
    struct job *job = job_join(
        &(struct job_options){.ranks = row->ranks, .gpu = true, .environment = row->environment});
    job_run(job, EVERY_RANK, count_launches);
    job_end(job);
}

/* Either end may move the data, so the two ranks' counts are added. */
static void count_bytes(struct rank *rank)
{
    size_t bytes = 8 * BW_MIB;
    struct operation operation = operation_make(rank, bytes);
    for (int captured = 0; captured < 2; captured++) {
        struct counts counts = count_call(&operation, LONE_SEND, bytes, captured);
        byway_request request;
        CHECK_OK(byway_all_reduce(rank->group, counts.of, counts.of, BW_SIM_COUNTS, BYWAY_UINT64,
                                  BYWAY_SUM, NULL, &request));
        CHECK_OK(byway_wait(request));
        bool on_the_link =
            counts.of[BW_SIM_LINK_BYTES] >= bytes && counts.of[BW_SIM_HOST_BYTES] < bytes / 8;
        if (!on_the_link)
            fprintf(stderr,
                    "a%s send moved %" PRIu64 " bytes over the link, and %" PRIu64
                    " to or from host memory\n",
                    captured ? " captured" : "", counts.of[BW_SIM_LINK_BYTES],
                    counts.of[BW_SIM_HOST_BYTES]);
        CHECK(on_the_link);
    }
    byway_counters counters = {.size = sizeof counters};
    CHECK_OK(byway_group_counters(rank->group, !rank->rank, &counters));
    CHECK((rank->rank ? counters.bytes_received : counters.bytes_sent) == 2 * bytes);
    operation_free(&operation);
}

static void a_captured_send_stays_on_the_link(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){.ranks = 2, .gpu = true});
    job_run(job, EVERY_RANK, count_bytes);
    job_end(job);
}

/* Of an all-gather, a rank writes its own block once, and reads each other rank's. */
static void count_host_bytes(struct rank *rank)
{
    size_t block = 4 * BW_MIB;
    struct operation operation = operation_make(rank, rank->ranks * block);
    for (int captured = 0; captured < 2; captured++) {
        struct counts counts = count_call(&operation, ALL_GATHER, rank->ranks * block, captured);
        CHECK(counts.of[BW_SIM_HOST_BYTES] >= rank->ranks * block);
        CHECK(counts.of[BW_SIM_HOST_BYTES] < rank->ranks * block + block / 2);
    }
    operation_free(&operation);
}

static void what_all_need_is_written_to_host_memory_once(void **state)
{
    (void)state;
    struct job *job = job_join(
        &(struct job_options){.ranks = 3, .gpu = true, .environment = "BYWAY_PATHS=staged"});
    job_run(job, EVERY_RANK, count_host_bytes);
    job_end(job);
}

#define ROW(name, ...)                                      \
    {                                                       \
        name, one_launch, NULL, job_teardown, &(struct row) \
        {                                                   \
            __VA_ARGS__                                     \
        }                                                   \
    }

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ROW("p2p", 2, "", BYWAY_PATH_P2P, BYWAY_PATH_P2P, {BW_KIB, BW_MIB, LARGE}),
        ROW("staged", 2, "BYWAY_PATHS=staged", BYWAY_PATH_STAGED, BYWAY_PATH_STAGED,
            {BW_KIB, BW_MIB, LARGE}),
        ROW("staged, one queue", 2, "BYWAY_PATHS=staged " ONE_QUEUE, BYWAY_PATH_STAGED,
            BYWAY_PATH_STAGED, {LARGE}),
        ROW("tcp", 2, "BYWAY_PATHS=tcp", BYWAY_PATH_TCP, BYWAY_PATH_TCP, {BW_KIB, BW_MIB, LARGE}),
        ROW("p2p and tcp", 3, "BYWAY_POLICY=" RANK_2_ON_TCP, BYWAY_PATH_P2P, BYWAY_PATH_TCP,
            {BW_KIB, BW_MIB, LARGE}),
        JOB_TEST(a_captured_send_stays_on_the_link),
        JOB_TEST(what_all_need_is_written_to_host_memory_once),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
