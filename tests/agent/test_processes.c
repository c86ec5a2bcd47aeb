/* Usage: test_processes [CYCLES]
 *
 * Agents take nothing from their process for good, which may fork, or exit without destroying them.
 * It needs simulated GPUs. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/agent/trial.h"
#include "tests/support/holdings.h"

#define WARM_UP 6
/* Less than the smallest block for each of 300 cycles. The allocator's caches would count as used,
 * so meson.build turns them off. */
#define HEAP_SLACK 4000

#define REFUSED(call) CHECK_FAILS(call, BYWAY_ERR_ARGUMENT, "forked child")

static long cycles = 18;

struct usage {
    struct holdings holdings;
    size_t heap;
    size_t free_on_gpu;
};

static struct usage measure(struct rank *rank)
{
    struct usage usage = {holdings_now(), mallinfo2().uordblks};
    if (rank->device && application_of(rank)->free_memory)
        CHECK_OK(application_of(rank)->free_memory(rank->device, &usage.free_on_gpu));
    return usage;
}

/* Handles and a notification are left for the disconnect, or every third time the destroy. */
static void cycle(struct rank *rank, long count)
{
    for (long i = 0; i < count; i++) {
        byway_transfer_options options = notifying("it is not taken", 0);
        byway_transfer *transfer;
        agent_connect(rank);
        struct trial trial = trial_make(rank, "d", "dh", 5000);
        trial.forms[LOCAL] = trial.forms[REMOTE] = i % FORMS;
        trial_scatter(&trial, i, 500, true);
        trial_run(&trial);
        CHECK_OK(trial_try(&trial, PUT, &options));
        CHECK_OK(trial_post(&trial, GET, NULL, &transfer));
        bool destroys = i % 3 == 2;
        rank_barrier(rank);
        (destroys ? agent_end : agent_disconnect)(rank);
        CHECK_OK(byway_transfer_free(transfer));
        for (int area = 0; area < 3; area++) {
            struct area *one = &trial.areas[area != 0][area / 2];
            one->imported = NULL;
            one->region = destroys ? NULL : one->region;
        }
        trial_free(&trial);
        if (destroys)
            agent_start(rank);
        rank_barrier(rank);
    }
}

struct comparison {
    struct rank *rank;
    struct usage before, after;
};

/* A connection's other end, and memory that a peer has mapped, go a little later. */
static bool is_within(void *argument)
{
    struct comparison *both = argument;
    both->after = measure(both->rank);
#ifdef __SANITIZE_ADDRESS__ /* it keeps freed memory, and finds leaks itself */
    both->after.heap = 0;
#endif
    return both->after.free_on_gpu >= both->before.free_on_gpu &&
           both->after.heap <= both->before.heap + HEAP_SLACK;
}

static void expect_within(struct rank *rank, struct usage before)
{
    struct comparison both = {rank, before};
    CHECK(holdings_are_within(before.holdings));
    bool within = bw_wait_until(is_within, &both, bw_after(10 * BW_SECOND));
    fprintf(stderr, "rank %d: heap %zu to %zu, free on the GPU %zu to %zu\n", rank->rank,
            before.heap, both.after.heap, before.free_on_gpu, both.after.free_on_gpu);
    CHECK(within);
    rank_barrier(rank);
}

/* The last two cycles destroy no agent, so it is the disconnect that must free all. */
static void cycle_without_growth(struct rank *rank)
{
    cycle(rank, WARM_UP);
    pass_time(100 * BW_MS);
    rank_barrier(rank);
    struct usage before = measure(rank);
    rank_barrier(rank);
    cycle(rank, cycles / 3 * 3 + 2);
    for (int i = 0; i < 2; i++)
        expect_notification(rank, "it is not taken");
    expect_within(rank, before);
}

static void use_one_arena(int rank)
{
    (void)rank;
    mallopt(M_ARENA_MAX, 1);
}

static void run_cycles(void **state)
{
    struct job *job = agents_start(*state);
    job_run(job, EVERY_RANK, cycle_without_growth);
    agents_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

static struct trial trial;
static byway_transfer *transfer;

/* Rank 1 puts to host memory, since a kernel on mapped memory would outlast the peer's exit. */
static void get_busy(struct rank *rank)
{
    trial = trial_make(rank, "d", "dh", BW_MIB);
    trial.spans[0].area[REMOTE] = (uint8_t)rank->rank;
    struct trial endless = trial;
    endless.repeats = 30000;
    endless.forms[LOCAL] = endless.forms[REMOTE] = INDICES;
    CHECK_OK(trial_post(&endless, PUT, NULL, &transfer));
    pass_time(20 * BW_MS);
}

static _Noreturn void be_child(struct rank *rank)
{
    byway_agent *agent = agents[rank->rank];
    byway_peer *peer = peers[rank->rank];
    struct area *area = &trial.areas[REMOTE][0];
    byway_notification *notification;
    byway_region *region;
    byway_table *table;
    byway_path path;
    bool done;
    CHECK(!holdings_now().mappings);
    REFUSED(byway_peer_connect(agent, &board->addresses[1], &peer));
    REFUSED(byway_peer_status(peer));
    REFUSED(byway_peer_path(peer, &path));
    REFUSED(byway_region_register(agent, &done, 1, 0, &region));
    REFUSED(byway_region_import(peer, &board->keys[1], &region));
    REFUSED(byway_region_withdraw(area->region, 0));
    REFUSED(byway_table_create(&(byway_piece){area->region, 0, 1}, 1, &table));
    REFUSED(byway_put(peer, NULL, NULL, 0, NULL, &transfer));
    REFUSED(byway_get(peer, NULL, NULL, 0, NULL, &transfer));
    REFUSED(byway_transfer_test(transfer, &done));
    REFUSED(byway_transfer_wait(transfer));
    REFUSED(byway_transfer_cancel(transfer));
    REFUSED(byway_notification_take(agent, 0, &notification));
    CHECK_OK(byway_transfer_free(transfer));
    CHECK_OK(byway_region_release(area->imported));
    CHECK_OK(byway_peer_disconnect(peer));
    CHECK_OK(byway_agent_destroy(agent));
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    _exit(0); /* their locks do not survive the fork of a process that has threads */
#else
    byway_address address;
    CHECK_OK(byway_agent_create(NULL, &agent));
    CHECK_OK(byway_agent_address(agent, &address));
    CHECK_OK(byway_peer_connect(agent, &address, &peer));
    CHECK_OK(byway_agent_destroy(agent));
    exit(0);
#endif
}

static void fork_a_child(struct rank *rank)
{
    int status;
    pid_t child = fork();
    if (!child)
        be_child(rank);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* The cancelled put may go on arriving, so the next trial has other memory. */
static void go_on(struct rank *rank)
{
    CHECK(byway_transfer_cancel(transfer) == BYWAY_ERR_CANCELLED);
    CHECK_OK(byway_transfer_free(transfer));
    trial_free(&trial);
    move_some(rank);
    agent_connect(rank);
}

static const struct job_options ways[] = {
    {2, false, false},
    {2, false, true},
    {2, false, true, "BYWAY_PATHS=tcp"},
};

static void a_child_is_refused_and_its_parent_goes_on(void **state)
{
    (void)state;
    for (size_t i = 0; i < BW_COUNT(ways); i++) {
        struct job *job = agents_join(&ways[i]);
        job_run(job, EVERY_RANK, get_busy);
        job_run(job, 0, fork_a_child);
        job_run(job, EVERY_RANK, go_on);
        agents_end(job);
        assert_int_equal(job_said(job, "byway:"), 0);
    }
}

static void exit_now(struct rank *rank)
{
    (void)rank;
    exit(0);
}

static void hear_of_the_exit(struct rank *rank)
{
    CHECK_FAILS(byway_transfer_wait(transfer), BYWAY_ERR_PEER, "agent 0");
    CHECK_OK(byway_region_withdraw(trial.areas[REMOTE][0].region, 0));
    exit_now(rank);
}

/* Each has a transfer in flight. The second exits with a connection that has failed. */
static void an_exit_without_destroy_is_clean_and_the_peer_is_told(void **state)
{
    (void)state;
    for (size_t i = 0; i < BW_COUNT(ways); i++) {
        struct job *job = agents_join(&ways[i]);
        job_run(job, EVERY_RANK, get_busy);
        for (int rank = 0; rank < 2; rank++) {
            job_begin(job, rank, rank ? hear_of_the_exit : exit_now);
            assert_int_equal(job_await_exit(job, rank), 0);
        }
    }
}

#define CYCLES(name, gpu, settings) \
    JOB_TEST_WITH("cycles, " name, run_cycles, 2, false, gpu, settings, use_one_arena)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        CYCLES("host memory", false, ""),
        CYCLES("p2p", true, ""),
        CYCLES("tcp", true, "BYWAY_PATHS=tcp"),
        JOB_TEST(a_child_is_refused_and_its_parent_goes_on),
        JOB_TEST(an_exit_without_destroy_is_clean_and_the_peer_is_told),
    };
    cycles = argc > 1 ? strtol(argv[1], NULL, 10) : cycles;
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
