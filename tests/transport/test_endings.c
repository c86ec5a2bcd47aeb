/* Every wait ends: peers that are late, leave, abort or disagree, and streams that never arrive. */
#include <stdio.h>
#include <unistd.h>

#include "device/kernels/args.h"
#include "tests/support/buffer.h"
#include "tests/support/marker.h"

static struct buffer buffer;
static byway_request request;

/* Runs a step on two ranks, over each path. Each job's ranks must have said `said`. */
static void on_every_path(step_fn *step, const char *settings, const char *said)
{
    static const char *const paths[] = {"", "", ONE_GPU, "BYWAY_PATHS=staged"};
    for (size_t i = 0; i < BW_COUNT(paths); i++) {
        char environment[256];
        snprintf(environment, sizeof environment, "%s %s", paths[i], settings);
        struct job *job =
            job_join(&(struct job_options){.ranks = 2, .gpu = i > 0, .environment = environment});
        job_run(job, EVERY_RANK, step);
        job_end(job);
        if (said)
            assert_true(job_said(job, said) > 0);
    }
}

static void post_one(struct rank *rank, size_t bytes)
{
    if (rank->rank == 0)
        CHECK_OK(byway_send(rank->group, buffer.data, bytes, 1, &rank->on_stream, &request));
    else
        CHECK_OK(byway_recv(rank->group, buffer.data, bytes, 0, &rank->on_stream, &request));
}

static void never_send(struct rank *rank)
{
    buffer = buffer_make(rank, best_memory(rank), BW_MIB, 0);
    if (rank->rank == 1) {
        post_one(rank, BW_MIB);
        CHECK_FAILS(byway_wait(request), BYWAY_ERR_TIMEOUT,
                    "rank 1's receive #1 of 1048576 bytes from rank 0");
        CHECK(error_says("`operation` deadline") && error_says("it has posted no send"));
        stream_drain(rank, rank->stream);
    }
    rank_barrier(rank);
    CHECK_FAILS(byway_group_status(rank->group), BYWAY_ERR_TIMEOUT, "`operation` deadline");
}

static void a_late_peer_is_warned_of_and_then_an_error(void **state)
{
    (void)state;
    on_every_path(never_send, "BYWAY_TIMEOUT_OPERATION=0.7", " s. Rank 0 is alive");
}

static void leave_after_one(struct rank *rank)
{
    buffer = buffer_make(rank, best_memory(rank), 100, 0);
    buffer_fill(&buffer, rank->rank + 1);
    if (rank->rank == 0) {
        post_one(rank, 100);
        CHECK_OK(byway_group_destroy(rank->group));
        rank->group = NULL;
    }
    rank_barrier(rank);
    if (rank->rank == 0)
        return;
    post_one(rank, 100);
    byway_request first = request;
    CHECK_OK(byway_wait(first));
    buffer_check(&buffer, 1);
    post_one(rank, 100);
    CHECK_FAILS(byway_wait(request), BYWAY_ERR_PEER,
                "rank 0 left the group while rank 1's receive #2");
    CHECK_OK(byway_wait(first));
}

static void a_peer_that_left_fails_only_what_awaits_it(void **state)
{
    (void)state;
    on_every_path(leave_after_one, "", NULL);
}

static void abort_under_a_waiter(struct rank *rank)
{
    buffer = buffer_make(rank, best_memory(rank), 40 * BW_MIB, 0);
    CHECK_OK(
        byway_send(rank->group, buffer.data, buffer.bytes, rank->peer, &rank->on_stream, &request));
    rank_barrier(rank);
    if (rank->rank == 0)
        CHECK_OK(byway_group_abort(rank->group));
    CHECK_FAILS(byway_wait(request), rank->rank ? BYWAY_ERR_PEER : BYWAY_ERR_ABORTED,
                "rank 0 aborted");
    CHECK_OK(byway_group_abort(rank->group));
    buffer_free(&buffer);
}

static void abort_ends_every_rank_s_wait(void **state)
{
    (void)state;
    on_every_path(abort_under_a_waiter, "", NULL);
}

static void discard_when_done(struct rank *rank)
{
    bool done = true;
    buffer = buffer_make(rank, best_memory(rank), 100, 0);
    buffer_fill(&buffer, rank->rank + 1);
    if (rank->rank == 1) {
        post_one(rank, 100);
        CHECK(byway_group_test(rank->group, &done) == BYWAY_OK && !done);
    }
    rank_barrier(rank);
    if (rank->rank == 0)
        post_one(rank, 100);
    CHECK_OK(byway_group_wait(rank->group));
    CHECK(byway_group_test(rank->group, &done) == BYWAY_OK && done);
    buffer_check(&buffer, 1);
    if (rank->rank == 0) {
        CHECK_OK(byway_group_discard(rank->group));
        rank->group = NULL;
    }
    rank_barrier(rank);
    if (rank->rank == 1)
        CHECK_OK(byway_group_status(rank->group));
}

static void discard_too_early(struct rank *rank)
{
    buffer = buffer_make(rank, best_memory(rank), 100, 0);
    if (rank->rank == 1) {
        post_one(rank, 100);
        CHECK_OK(byway_group_discard(rank->group));
        rank->group = NULL;
    }
    rank_barrier(rank);
    if (rank->rank == 0) {
        CHECK_FAILS(byway_group_status(rank->group), BYWAY_ERR_PEER, "rank 1 aborted");
        CHECK_OK(byway_group_wait(rank->group));
        CHECK_FAILS(byway_barrier(rank->group, NULL, NULL), BYWAY_ERR_PEER, "rank 1 aborted");
        CHECK_FAILS(byway_group_wait(rank->group), BYWAY_ERR_PEER, "rank 1 aborted");
    }
}

static void discarding_aborts_only_if_it_must(void **state)
{
    (void)state;
    on_every_path(discard_when_done, "", NULL);
    on_every_path(discard_too_early, "", NULL);
}

static int first_to_post; /* these two are set before the ranks are forked */
static size_t sent_bytes;

static void disagree(struct rank *rank)
{
    buffer = buffer_make(rank, best_memory(rank), 2 * BW_MIB + 8, 0);
    byway_status status = BYWAY_OK;
    for (int turn = 0; turn < 2; turn++) {
        if (rank->rank == (first_to_post ^ turn))
            status = rank->rank ? byway_recv(rank->group, buffer.data, sent_bytes + 8, 0,
                                             &rank->on_stream, &request)
                                : byway_send(rank->group, buffer.data, sent_bytes, 1,
                                             &rank->on_stream, &request);
        rank_barrier(rank);
    }
    if (rank->rank == 1)
        CHECK((status ? status : byway_wait(request)) == BYWAY_ERR_MISMATCH);
    rank_barrier(rank);
    char text[128];
    snprintf(text, sizeof text, "has %zu bytes, but the receive that it matches has %zu",
             sent_bytes, sent_bytes + 8);
    CHECK_FAILS(byway_group_status(rank->group), BYWAY_ERR_MISMATCH, text);
    stream_drain(rank, rank->stream);
}

static void sizes_that_differ_fail_both_ranks(void **state)
{
    (void)state;
    for (int way = 0; way < 4; way++) {
        first_to_post = way % 2;
        sent_bytes = way < 2 ? 16 : 2 * BW_MIB;
        on_every_path(disagree, "", NULL);
    }
}

static void send_unread(struct rank *rank)
{
    byway_status status = BYWAY_OK;
    int sent = 0;
    while (rank->rank == 0 && (status = byway_send(rank->group, "x", 1, 1, NULL, NULL)) == BYWAY_OK)
        sent++;
    if (rank->rank == 0)
        CHECK(status == BYWAY_ERR_TIMEOUT && error_says("it has posted no receive") &&
              sent == BW_WINDOW);
}

static void back_pressure_has_a_deadline(void **state)
{
    (void)state;
    struct job *job =
        job_join(&(struct job_options){.ranks = 2, .environment = "BYWAY_TIMEOUT_OPERATION=0.5"});
    job_run(job, EVERY_RANK, send_unread);
    job_end(job);
}

static bool by_polling;

static byway_status finish(void)
{
    byway_status status = by_polling ? BYWAY_OK : byway_wait(request);
    for (bool done = !by_polling; status == BYWAY_OK && !done;)
        status = byway_test(request, &done);
    return status;
}

static void park_the_stream_first(struct rank *rank)
{
    struct gate gate = gate_close(rank);
    CHECK_OK(byway_recv(rank->group, NULL, 0, 0, &rank->on_stream, &request));
    CHECK_FAILS(finish(), BYWAY_ERR_TIMEOUT, "earlier work on its stream has not finished");
    CHECK_FAILS(byway_group_abort(rank->group), BYWAY_ERR_TIMEOUT, "must not be used again");
    CHECK(byway_group_destroy(rank->group) == BYWAY_ERR_TIMEOUT);
    rank->group = NULL;
    gate_open(&gate);
    stream_drain(rank, rank->stream);
}

static void fault_the_context(struct rank *rank)
{
    struct gate gate = gate_close(rank);
    struct bw_copy_args args = {.to = 16, .from = 32, .bytes = 16};
    CHECK_OK(rank->device->ops->launch(rank->device, rank->stream, BW_KERNEL_COPY, 1, &args));
    CHECK_OK(byway_recv(rank->group, NULL, 0, 0, &rank->on_stream, &request));
    gate_open(&gate);
    const char *fault = application_of(rank)->fault;
    CHECK_FAILS(finish(), BYWAY_ERR_DEVICE, fault ? fault : "ILLEGAL_ADDRESS");
}

static void a_stream_that_never_arrives(void **state)
{
    (void)state;
    for (int way = 0; way < 4; way++) {
        by_polling = way % 2;
        struct job *job = job_join(&(struct job_options){
            .ranks = 1,
            .gpu = true,
            .environment = way < 2 ? "BYWAY_TIMEOUT_OPERATION=0.3 BYWAY_TIMEOUT_STALL=0.1"
                                   : "BYWAY_TIMEOUT_STALL=0.1"});
        job_run(job, 0, way < 2 ? park_the_stream_first : fault_the_context);
        job_end(job);
    }
}

static int sender_on_device;

/* Rank 0's registered buffer is still in use by earlier work on its stream when rank 1 aborts. */
static void abort_before_the_lender_arrives(struct rank *rank)
{
    struct gate gate = {0};
    buffer =
        buffer_make(rank, rank->rank == 0 || sender_on_device ? DEVICE : HOST, 2 * BW_MIB + 3, 0);
    buffer_register(&buffer);
    buffer_fill(&buffer, rank->rank + 1);
    if (rank->rank == 0) {
        gate = gate_close(rank);
        CHECK_OK(byway_recv(rank->group, buffer.data, buffer.bytes, 1, &rank->on_stream, NULL));
    }
    rank_barrier(rank);
    if (rank->rank == 1) {
        CHECK_OK(byway_send(rank->group, buffer.data, buffer.bytes, 0, &rank->on_stream, NULL));
        CHECK_OK(byway_group_abort(rank->group));
    }
    rank_barrier(rank);
    if (rank->rank == 0) {
        CHECK(byway_group_status(rank->group) == BYWAY_ERR_PEER);
        struct rank beside = on_another_stream(rank);
        struct buffer seen = buffer;
        seen.rank = &beside;
        buffer_check(&seen, 1);
        gate_open(&gate);
    }
    /* A host buffer may have reached the FIFO before the abort, and then arrives in its turn. */
    if (sender_on_device)
        buffer_check(&buffer, rank->rank + 1);
    stream_drain(rank, rank->stream);
}

/* The ranks abort while a replayed message is on its way, and at once use their buffers again. */
static void abort_in_a_replay(struct rank *rank)
{
    if (!has_graphs(rank))
        return;
    struct rank beside = on_another_stream(rank);
    buffer = buffer_make(rank, DEVICE, 128 * BW_MIB, 0);
    buffer_register(&buffer);
    struct buffer reused = buffer;
    reused.rank = &beside;
    capture_begin(rank);
    if (rank->rank == 0)
        CHECK_OK(byway_recv(rank->group, buffer.data, buffer.bytes, 1, &rank->on_stream, NULL));
    else
        CHECK_OK(byway_send(rank->group, buffer.data, buffer.bytes, 0, &rank->on_stream, NULL));
    void *graph = capture_end(rank);
    graph_replay(rank, graph);
    rank_barrier(rank);
    usleep(10000);
    CHECK_OK(byway_group_abort(rank->group));
    buffer_fill_part(&reused, buffer.bytes - BW_MIB, BW_MIB, 7 + rank->rank);
    stream_drain(rank, rank->stream);
    rank_barrier(rank);
    buffer_check_part(&reused, buffer.bytes - BW_MIB, BW_MIB, 7 + rank->rank);
}

static void a_failure_does_not_let_a_copy_in_place_run_early(void **state)
{
    (void)state;
    for (sender_on_device = 0; sender_on_device < 2; sender_on_device++) {
        struct job *job = job_join(&(struct job_options){.ranks = 2, .gpu = true});
        job_run(job, EVERY_RANK, abort_before_the_lender_arrives);
        job_end(job);
    }
}

static void an_abort_waits_for_a_replayed_message(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){.ranks = 2, .gpu = true});
    job_run(job, EVERY_RANK, abort_in_a_replay);
    job_end(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(a_late_peer_is_warned_of_and_then_an_error),
        JOB_TEST(a_peer_that_left_fails_only_what_awaits_it),
        JOB_TEST(abort_ends_every_rank_s_wait),
        JOB_TEST(discarding_aborts_only_if_it_must),
        JOB_TEST(sizes_that_differ_fail_both_ranks),
        JOB_TEST(back_pressure_has_a_deadline),
        JOB_TEST(a_stream_that_never_arrives),
        JOB_TEST(a_failure_does_not_let_a_copy_in_place_run_early),
        JOB_TEST(an_abort_waits_for_a_replayed_message),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
