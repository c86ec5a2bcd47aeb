/* The NaN check: what it looks at, what it leaves alone, and what every rank is told. */
#include <math.h>
#include <stdio.h>

#include "tests/collectives/act.h"

#define RANKS 3
#define GUILTY 1

static const byway_type floats[] = {BYWAY_FLOAT16, BYWAY_BFLOAT16,    BYWAY_FLOAT32,
                                    BYWAY_FLOAT64, BYWAY_FLOAT8_E4M3, BYWAY_FLOAT8_E5M2};

/* Set before the ranks are forked. */
static struct trial trial;
static enum memory kind;
static bool in_graph;

static void plant(const struct act *act, size_t index, double value)
{
    uint64_t element = element_of(act->trial.type, value);
    size_t unit = byway_type_bytes(act->trial.type);
    struct buffer place = act->arena;
    place.data += act->scene.input_at + index * unit;
    buffer_write(&place, &element, unit);
}

/* Returns the index of the first NaN. Uneven blocks are planted only in the last. */
static size_t plant_nans(const struct act *act, bool really)
{
    struct scene guilty;
    scene_set(&guilty, &trial, GUILTY);
    CHECK(guilty.input_count > 2);
    size_t first = guilty.input_count -
                   (trial.operation == BYWAY_ALL_TO_ALL_UNEVEN ? 1 : 1 + guilty.input_count / 3);
    if (really) {
        plant(act, first, NAN);
        plant(act, guilty.input_count - 1, NAN);
    }
    return first;
}

/* A rank that needs nothing from the guilty one may finish, and learns at its next call. */
static void expect_nan(struct rank *rank, byway_status status, size_t index)
{
    char cause[128];
    snprintf(cause, sizeof cause, "rank %d has a NaN at index %zu of its input to %s", GUILTY,
             index, byway_operation_name(trial.operation));
    byway_request request = {0};
    if (status == BYWAY_OK)
        status = byway_barrier(rank->group, NULL, &request);
    CHECK_FAILS(status == BYWAY_OK ? byway_wait(request) : status, BYWAY_ERR_NAN, cause);
    stream_drain(rank, rank->stream);
    CHECK_OK(byway_group_abort(rank->group));
}

static void find_nan(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, kind, ARENA_FOR(trial.count * 8 * RANKS), 0);
    struct act act;
    struct trial own = trial;
    bool transfers = trial.operation == BYWAY_SEND;
    bool takes_part = !transfers || rank->rank != 0;
    own.operation = transfers && rank->rank != GUILTY ? BYWAY_RECV : trial.operation;
    act_prepare(&act, &own, &buffer, 0);
    void *graph = NULL;
    if (in_graph && takes_part) {
        capture_begin(rank);
        CHECK_OK(act_post(&act, rank->on_stream));
        graph = capture_end(rank);
        graph_replay(rank, graph);
        stream_drain(rank, rank->stream);
        act_check(&act);
        act_refill(&act);
    }
    size_t index = plant_nans(&act, rank->rank == GUILTY);
    rank_barrier(rank);
    byway_status status = BYWAY_OK;
    if (graph)
        graph_replay(rank, graph);
    else if (takes_part)
        status = act_post(&act, rank->on_stream);
    if (status == BYWAY_OK)
        status = byway_wait(act.request);
    /* Whoever needs the guilty rank's data must not be told that all went well. */
    CHECK(status != BYWAY_OK || graph || (rank->rank != GUILTY && !act.scene.output_count) ||
          !takes_part || trial.operation == BYWAY_ALL_TO_ALL_UNEVEN);
    expect_nan(rank, status, index);
    if (graph)
        graph_destroy(rank, graph);
    buffer_free(&buffer);
}

static void try_one(byway_operation operation, size_t count, enum memory memory, bool gpu,
                    const char *environment)
{
    static unsigned tries; /* each type has two in a row, for host and for device memory */
    trial =
        (struct trial){operation, RANKS, count, floats[tries / 2 % BW_COUNT(floats)], BYWAY_SUM};
    trial.root = operation == BYWAY_REDUCE || operation == BYWAY_GATHER ? 0 : GUILTY;
    trial.seed = 3;
    tries++;
    kind = memory;
    trial_print(&trial);
    struct job *job =
        job_join(&(struct job_options){.ranks = RANKS, .gpu = gpu, .environment = environment});
    job_run(job, EVERY_RANK, find_nan);
    job_end(job);
}

static void every_input_is_looked_at(void **state)
{
    (void)state;
    EACH_OPERATION (operation) {
        if (operation == BYWAY_RECV || operation == BYWAY_BARRIER)
            continue;
        try_one(operation, operation % 2 ? 50 : 50000, HOST, false, "BYWAY_NAN_CHECK=1");
        try_one(operation, operation % 2 ? 50000 : 50, DEVICE, true, "TORCH_DIST_NAN_CHECK=1");
    }
    try_one(BYWAY_ALL_REDUCE, 50000, DEVICE, true, "BYWAY_NAN_CHECK=1 BYWAY_PATHS=staged");
    try_one(BYWAY_BROADCAST, 50000, DEVICE, true, "BYWAY_NAN_CHECK=1 BYWAY_PATHS=tcp");
    try_one(BYWAY_ALL_REDUCE, 50000, HOST, true, "BYWAY_NAN_CHECK=1");
    try_one(BYWAY_SEND, 50000, HOST, true, "BYWAY_NAN_CHECK=1");
}

static void ask_for_graphs(struct rank *rank)
{
    if (has_graphs(rank))
        fputs("it has graphs\n", stderr);
}

static void a_replay_is_looked_at_too(void **state)
{
    (void)state;
    struct job *job = job_start(&(struct job_options){.ranks = 1, .gpu = true});
    job_run(job, 0, ask_for_graphs);
    job_end(job);
    if (!job_said(job, "it has graphs")) {
        print_message("skipped: this vendor has no graphs\n");
        skip();
    }
    in_graph = true;
    try_one(BYWAY_ALL_REDUCE, 50, DEVICE, true, "BYWAY_NAN_CHECK=1");
    try_one(BYWAY_ALL_GATHER, 50000, DEVICE, true, "BYWAY_NAN_CHECK=1 BYWAY_PATHS=staged");
    try_one(BYWAY_SEND, 50000, DEVICE, true, "BYWAY_NAN_CHECK=1");
    in_graph = false;
}

/* Outputs, the gaps between uneven blocks and the guards are all NaNs to begin with, and so are
 * many of the integers if they are read as floats. */
static void leave_the_rest_alone(struct rank *rank)
{
    CHECK_OK(byway_group_set_nan_check(rank->group, true));
    CHECK_OK(byway_group_set_nan_check(rank->group, true));
    struct troupe troupe = troupe_make(rank, best_memory(rank), 3000, 6);
    troupe_post(&troupe, rank->on_stream);
    troupe_check(&troupe);
    troupe_free(&troupe);
}

static void pass_value(struct rank *rank, double value)
{
    struct buffer buffer = buffer_make(rank, best_memory(rank), ARENA_FOR(800), 0);
    for (size_t k = 0; k < BW_COUNT(floats); k++) {
        struct act act;
        uint64_t result = 0;
        act_prepare(&act, &(struct trial){BYWAY_ALL_REDUCE, RANKS, 100, floats[k], BYWAY_SUM},
                    &buffer, 0);
        plant(&act, 0, value);
        CHECK_OK(act_post(&act, rank->on_stream));
        CHECK_OK(byway_wait(act.request));
        act.arena.data += act.scene.output_at;
        buffer_read(&act.arena, &result, byway_type_bytes(floats[k]));
        CHECK(isnan(value) ? isnan(value_of(floats[k], result))
                           : result == result_of(floats[k], value));
    }
    buffer_free(&buffer);
}

static void pass_infinities(struct rank *rank)
{
    pass_value(rank, INFINITY);
    pass_value(rank, -INFINITY);
}

static void pass_nans(struct rank *rank)
{
    pass_value(rank, NAN);
}

static void turn_off(struct rank *rank)
{
    CHECK_OK(byway_group_set_nan_check(rank->group, false));
}

static void nothing_else_is_flagged(void **state)
{
    (void)state;
    step_fn *steps[] = {pass_nans, leave_the_rest_alone, pass_infinities, turn_off, pass_nans};
    for (int gpu = 0; gpu < 2; gpu++) {
        struct job *job = job_join(&(struct job_options){
            RANKS, .gpu = gpu,
            .environment = gpu ? "BYWAY_NAN_CHECK=0 TORCH_DIST_NAN_CHECK=1" : ""});
        for (size_t k = 0; k < BW_COUNT(steps); k++)
            job_run(job, EVERY_RANK, steps[k]);
        job_end(job);
    }
}

static const char *refuse(const byway_call *call, void *context)
{
    (void)call, (void)context;
    return "not today";
}

/* The NaN check comes first, so its kernel is on the stream when the send is vetoed. */
static void post_vetoed_send(struct rank *rank, const struct buffer *buffer)
{
    byway_op_options options = rank->on_stream;
    options.type = BYWAY_FLOAT32;
    CHECK_OK(byway_group_set_nan_check(rank->group, true));
    CHECK_OK(byway_hook_add(
        rank->group, &(byway_hook_options){sizeof(byway_hook_options), .before = refuse}, NULL));
    CHECK_FAILS(byway_send(rank->group, buffer->data, buffer->bytes, 0, &options, NULL),
                BYWAY_ERR_VETOED, "not today");
}

static void veto_behind_other_work(struct rank *rank)
{
    if (rank->device->id.no_kernels) /* then the post itself waits for the stream */
        return;
    struct buffer buffer = buffer_make(rank, DEVICE, 4096, 0);
    struct gate gate = gate_close(rank);
    post_vetoed_send(rank, &buffer);
    CHECK_FAILS(byway_group_abort(rank->group), BYWAY_ERR_TIMEOUT, "GPU work on its buffers");
    gate_open(&gate);
    stream_drain(rank, rank->stream);
    CHECK_OK(byway_group_abort(rank->group));
    buffer_free(&buffer);
}

static void veto_in_a_graph(struct rank *rank)
{
    if (!has_graphs(rank) || rank->device->id.no_kernels)
        return;
    struct buffer buffer = buffer_make(rank, DEVICE, 4096, 0);
    capture_begin(rank);
    post_vetoed_send(rank, &buffer);
    void *graph = capture_end(rank);
    CHECK(byway_group_destroy(rank->group) == BYWAY_ERR_VETOED);
    rank->group = NULL;
    graph_replay(rank, graph);
    stream_drain(rank, rank->stream);
    graph_destroy(rank, graph);
    buffer_free(&buffer);
}

static void the_check_of_a_send_that_fails_is_not_forgotten(void **state)
{
    (void)state;
    step_fn *steps[] = {veto_behind_other_work, veto_in_a_graph};
    for (size_t k = 0; k < BW_COUNT(steps); k++) {
        struct job *job = job_join(
            &(struct job_options){1, .gpu = true, .environment = "BYWAY_TIMEOUT_STALL=0.2"});
        job_run(job, 0, steps[k]);
        job_end(job);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(every_input_is_looked_at),
        JOB_TEST(nothing_else_is_flagged),
        JOB_TEST(a_replay_is_looked_at_too),
        JOB_TEST(the_check_of_a_send_that_fails_is_not_forgotten),
    };
    return machine_has_gpu() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
