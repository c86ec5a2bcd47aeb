/* Holds the predicted bytes and steps against those that a plug-in counts in real runs. */
#include <inttypes.h>
#include <string.h>

#include "tests/predict/cluster.h"
#include "tests/predict/paced.h"
#include "tests/predict/run.h"

#define FIRST_TICK (20 * BW_MS)
#define LAST_TICK (3 * BW_SECOND)

/* Waiting for a free slot takes ticks too, and is no dependent step. No FIFO fills with this. */
#define WITHIN_SLOTS 500000

struct shape {
    int hosts;
    int gpus;
    struct bw_predicted_call calls[13];
};

/* A rank that falls behind can only add ticks, so longer ticks settle it. */
static uint64_t count_steps(struct job *job, struct bw_predicted_call call, uint64_t expected)
{
    uint64_t ticks = UINT64_MAX;
    for (bw_time tick = FIRST_TICK; ticks > expected && tick < LAST_TICK; tick *= 2)
        ticks = run_call(job, call, tick).ticks;
    return ticks;
}

static void check_call(struct job *job, const struct made_cluster *made,
                       struct bw_predicted_call call)
{
    struct bw_prediction predicted = predict(made, call, BW_PREDICT_EFFORT);
    uint64_t steps = (uint64_t)predicted.end.network_steps;
    print_message("%s of %" PRIu64 " bytes, by %s: %.0f bytes and %" PRIu64 " steps\n",
                  byway_operation_name(call.operation), call.bytes, predicted.census.algorithm,
                  predicted.census.network_bytes, steps);

    run_call(job, call, 0); /* which connects */
    struct run_outcome counted = run_call(job, call, 0);
    assert_true(counted.network_bytes > 0);
    assert_int_equal(counted.network_bytes, (uint64_t)predicted.census.network_bytes);
    assert_int_equal(counted.nic_bytes, (uint64_t)predicted.census.nic_bytes);
    if (call.bytes <= WITHIN_SLOTS)
        assert_int_equal(count_steps(job, call, steps), steps);
    if (made->host.gpu_count == 1)
        assert_int_equal(steps, (uint64_t)predicted.end.steps);
}

static void bytes_and_steps_are_as_predicted(void **state)
{
    const struct shape *shape = *state;
    struct made_cluster made;
    struct job *job = run_start(&(struct run_options){shape->hosts, shape->gpus, 4 * BW_MIB});
    cluster_make(&made, shape->hosts, shape->gpus, PACED_MBIT);
    for (const struct bw_predicted_call *call = shape->calls; call->operation; call++)
        check_call(job, &made, *call);
    run_end(job);
    cluster_free(&made);
}

#define SHAPE(name, ...)                                                            \
    {                                                                               \
        name, bytes_and_steps_are_as_predicted, NULL, job_teardown, &(struct shape) \
        {                                                                           \
            __VA_ARGS__                                                             \
        }                                                                           \
    }

#define EVERY_COLLECTIVE                                                                        \
    {BYWAY_ALL_REDUCE, BW_KIB}, {BYWAY_ALL_REDUCE, 300000}, {BYWAY_ALL_REDUCE, 4 * BW_MIB},     \
        {BYWAY_ALL_GATHER, BW_KIB}, {BYWAY_ALL_GATHER, 300000}, {BYWAY_REDUCE_SCATTER, 300000}, \
        {BYWAY_BROADCAST, 4 * BW_MIB}, {BYWAY_BROADCAST, 300000}, {BYWAY_REDUCE, BW_KIB},       \
        {BYWAY_ALL_TO_ALL, 4 * BW_KIB}, {BYWAY_GATHER, BW_KIB},                                 \
    {                                                                                           \
        BYWAY_SCATTER, BW_KIB                                                                   \
    }

int main(int argc, char **argv)
{
    const struct CMUnitTest brief[] = {SHAPE("3 hosts of 2", 3, 2,
                                             {{BYWAY_ALL_REDUCE, BW_KIB},
                                              {BYWAY_ALL_GATHER, 100000},
                                              {BYWAY_REDUCE_SCATTER, 100000},
                                              {BYWAY_BROADCAST, BW_KIB}})};
    const struct CMUnitTest whole[] = {SHAPE("2 hosts of 4", 2, 4, {EVERY_COLLECTIVE}),
                                       SHAPE("4 hosts of 2", 4, 2, {EVERY_COLLECTIVE}),
                                       SHAPE("10 hosts of 1", 10, 1, {EVERY_COLLECTIVE})};
    if (!run_prepare())
        return SKIPPED;
    return argc > 1 && !strcmp(argv[1], "whole") ? cmocka_run_group_tests(whole, NULL, NULL)
                                                 : cmocka_run_group_tests(brief, NULL, NULL);
}
