/* One rank calls another collective than the rest, or the same with another size, type, reduction
 * or root. The deadlines are long, so a rank that was left to one would be reported as hanging. */
#include "tests/collectives/act.h"

#define PATIENT "BYWAY_TIMEOUT_OPERATION=1000 BYWAY_TIMEOUT_PEER=1000 BYWAY_TIMEOUT_STALL=1000"
#define RANKS 3
#define ODD_ONE 2
#define LARGE 100000

#define CALL(operation, count, ...)                  \
    {                                                \
        BYWAY_##operation, RANKS, count, __VA_ARGS__ \
    }

static const struct difference {
    struct trial usual;
    struct trial odd;
    const char *shown[2];
    bool odd_on_host;
} differences[] = {
    {CALL(ALL_REDUCE, 10, BYWAY_INT32),
     CALL(ALL_REDUCE, 11, BYWAY_INT32),
     {"all-reduce of 10 int32", "all-reduce of 11 int32"}},
    {CALL(ALL_REDUCE, LARGE, BYWAY_INT32),
     CALL(ALL_REDUCE, 10, BYWAY_INT32),
     {"all-reduce of 100000 int32", "all-reduce of 10 int32"}},
    {CALL(ALL_REDUCE, 10, BYWAY_INT32),
     CALL(ALL_REDUCE, 0, BYWAY_INT32),
     {"all-reduce of 10 int32", "all-reduce of 0 int32"}},
    {CALL(ALL_REDUCE, LARGE, BYWAY_INT32),
     CALL(ALL_REDUCE, LARGE, BYWAY_FLOAT32),
     {"100000 int32", "100000 float32"}},
    {CALL(ALL_REDUCE, 10, BYWAY_INT32, BYWAY_SUM),
     CALL(ALL_REDUCE, 10, BYWAY_INT32, BYWAY_MAX),
     {"by sum", "by max"}},
    {CALL(ALL_GATHER, 1000, BYWAY_INT8),
     CALL(ALL_TO_ALL, 1000, BYWAY_INT8),
     {"all-gather of 1000", "all-to-all of 1000"}},
    {CALL(BARRIER, 0, BYWAY_INT8),
     CALL(REDUCE_SCATTER, 9000, BYWAY_INT8),
     {"barrier", "reduce-scatter"}},
    /* Here all wait to receive, and no data is ever sent. */
    {CALL(BROADCAST, 10, BYWAY_INT8, .root = ODD_ONE),
     CALL(BROADCAST, 10, BYWAY_INT8, .root = 0),
     {"with root 2", "with root 0"}},
    /* And here all only send. */
    {CALL(GATHER, 10, BYWAY_INT8, .root = ODD_ONE),
     CALL(GATHER, 10, BYWAY_INT8, .root = 0),
     {"with root 2", "with root 0"}},
    {CALL(ALL_TO_ALL_UNEVEN, 1000, BYWAY_INT8, .seed = 1),
     CALL(ALL_TO_ALL_UNEVEN, 1000, BYWAY_INT8, .seed = 2),
     {"uneven all-to-all", "which expects"}},
    /* One rank's chunks are larger than any of another's own. */
    {CALL(ALL_TO_ALL_UNEVEN, 100, BYWAY_INT8, .seed = 1),
     CALL(ALL_TO_ALL_UNEVEN, 100000, BYWAY_INT8, .seed = 1),
     {"uneven all-to-all", "which expects"}},
    {CALL(ALL_REDUCE, LARGE, BYWAY_INT32),
     CALL(ALL_REDUCE, LARGE, BYWAY_INT32),
     {"in device memory", "in host memory"},
     true},
};

static const struct difference *difference; /* set before the ranks are forked */

static void differ(struct rank *rank)
{
    bool odd = rank->rank == ODD_ONE;
    enum memory memory = odd && difference->odd_on_host ? HOST : best_memory(rank);
    struct buffer buffer = buffer_make(rank, memory, ARENA_FOR(4 * LARGE), 0);
    struct act act;
    act_out(&(struct trial)CALL(BARRIER, 0, BYWAY_INT8), &buffer, rank->on_stream);
    act_prepare(&act, odd ? &difference->odd : &difference->usual, &buffer, 0);
    rank_barrier(rank);
    byway_status status = act_post(&act, rank->on_stream);
    if (status == BYWAY_OK)
        status = byway_wait(act.request);
    /* A rank that only sends may finish, and so may one whose own uneven blocks all match. The
     * others can get no further than the start of the next call. */
    CHECK(status != BYWAY_OK || !act.scene.output_count ||
          act.trial.operation == BYWAY_ALL_TO_ALL_UNEVEN);
    for (int later = 0; later < 2 && status == BYWAY_OK; later++) {
        status = byway_barrier(rank->group, NULL, &act.request);
        status = status == BYWAY_OK ? byway_wait(act.request) : status;
    }
    CHECK_FAILS(status, BYWAY_ERR_MISMATCH, "differ at collective #2");
    CHECK(error_says("rank 2") && error_says(difference->shown[0]) &&
          error_says(difference->shown[1]));
    stream_drain(rank, rank->stream);
    CHECK_OK(byway_group_abort(rank->group));
    buffer_free(&buffer);
}

static void differ_in_every_way(bool gpu, const char *environment, size_t stride)
{
    for (size_t k = 0; k < BW_COUNT(differences); k += stride) {
        difference = &differences[k];
        if (difference->odd_on_host && !gpu)
            continue;
        print_message("%s, against %s\n", difference->shown[0], difference->shown[1]);
        struct job *job = job_join(&(struct job_options){RANKS, false, gpu, environment});
        job_run(job, EVERY_RANK, differ);
        job_end(job);
    }
}

static void in_host_memory(void **state)
{
    (void)state;
    differ_in_every_way(false, PATIENT, 1);
}

static void on_gpus(void **state)
{
    (void)state;
    differ_in_every_way(true, PATIENT, 1);
}

static void on_gpus_over_staged(void **state)
{
    (void)state;
    differ_in_every_way(true, PATIENT " BYWAY_PATHS=staged", 3);
}

static void over_tcp(void **state)
{
    (void)state;
    differ_in_every_way(false, PATIENT " BYWAY_PATHS=tcp", 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(in_host_memory),
        JOB_TEST(on_gpus),
        JOB_TEST(on_gpus_over_staged),
        JOB_TEST(over_tcp),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return machine_has_gpu() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
