/* Connections, mappings and lists are freed in time, and never at a transfer's cost. It needs
 * simulated GPUs. */
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "tests/agent/trial.h"
#include "tests/support/holdings.h"
#include "topology/attribute.h"

#define LARGE (32 * BW_MIB)

static const struct job_options two_gpus = {2, .gpu = true};
static struct holdings before;
static struct trial trial;

static bool is_on(const char *vendor)
{
    const char *gpus = getenv("BWSIM_GPUS");
    return gpus && !strncmp(gpus, vendor, strlen(vendor));
}

/* With one in the process, only the program's calls may free. */
static void capture_a_graph(struct rank *rank)
{
    static struct buffer buffer;
    buffer = buffer_make(rank, DEVICE, 128, 0);
    if (rank->rank)
        return;
    CHECK_OK(byway_group_create_all(&rank->options, 1, NULL, &rank->group));
    capture_begin(rank);
    CHECK_OK(byway_all_reduce(rank->group, buffer.data, buffer.data + 64, 64, BYWAY_INT8, BYWAY_SUM,
                              &rank->on_stream, NULL));
    rank->kept = capture_end(rank);
    before = holdings_now();
}

static struct job *start_with_a_graph(void)
{
    if (is_on("intel")) {
        print_message("skipped: Intel's GPUs have no graphs\n");
        skip();
    }
    struct job *job = agents_start(&two_gpus);
    job_run(job, EVERY_RANK, capture_a_graph);
    return job;
}

static void destroy_the_graph(struct rank *rank)
{
    graph_destroy(rank, rank->kept);
}

static void end_with_a_graph(struct job *job)
{
    job_run(job, 0, destroy_the_graph);
    agents_end(job);
}

static bool has_freed_in_a_call(void *rank)
{
    expect_no_notification(rank);
    return holdings_now().mappings <= before.mappings;
}

static void free_only_in_a_call(struct rank *rank)
{
    pass_time(150 * BW_MS);
    CHECK(holdings_now().mappings > before.mappings);
    CHECK(bw_wait_until(has_freed_in_a_call, rank, bw_after(60 * BW_SECOND)));
    CHECK(holdings_are_within(before));
}

/* First a caller leaves, and then a target is killed. */
static void beside_a_graph_connections_are_freed_in_a_later_call(void **state)
{
    (void)state;
    struct job *job = start_with_a_graph();
    job_run(job, 1, agent_connect);
    job_run(job, 1, agent_disconnect);
    job_run(job, 0, free_only_in_a_call);
    job_run(job, 0, agent_connect);
    job_signal(job, 1, SIGKILL);
    job_run(job, 0, agent_disconnect);
    job_run(job, 0, free_only_in_a_call);
    end_with_a_graph(job);
}

/* A free would wait for the replay, whose gate opens only after the polls. */
static void poll_behind_a_replay(struct rank *rank)
{
    pass_time(150 * BW_MS);
    struct gate gate = gate_close(rank);
    graph_replay(rank, rank->kept);
    for (int i = 0; i < 5; i++, pass_time(50 * BW_MS))
        expect_no_notification(rank);
    CHECK(holdings_now().mappings > before.mappings);
    gate_open(&gate);
    CHECK(bw_wait_until(has_freed_in_a_call, rank, bw_after(60 * BW_SECOND)));
}

static void a_poll_frees_nothing_while_a_replay_is_unfinished(void **state)
{
    (void)state;
    struct job *job = start_with_a_graph();
    job_run(job, 1, agent_connect);
    job_run(job, 1, agent_disconnect);
    job_run(job, 0, poll_behind_a_replay);
    end_with_a_graph(job);
}

static size_t free_on_gpu(struct rank *rank)
{
    size_t bytes;
    CHECK_OK(application_of(rank)->free_memory(rank->device, &bytes));
    return bytes;
}

/* Memory lives until its last mapping has gone. Rank 1 tells rank 0 when its own is back. */
static void withdraw_and_free(struct rank *rank)
{
    byway_transfer_options options = notifying("it is back", 0);
    byway_transfer *transfer;
    size_t room = free_on_gpu(rank);
    struct area area = area_make(rank, DEVICE, LARGE, 0);
    area_free(&area);
    pass_time(150 * BW_MS);
    CHECK(!rank->rank || free_on_gpu(rank) <= room - LARGE);
    rank_barrier(rank);
    bw_time deadline = bw_after(60 * BW_SECOND);
    byway_notification *back = NULL;
    while (!rank->rank && !back) {
        CHECK_OK(byway_notification_take(agents[0], 0.005, &back));
        CHECK(bw_now() < deadline);
    }
    byway_notification_free(back);
    if (!rank->rank)
        return;
    for (; free_on_gpu(rank) < room; pass_time(BW_MS))
        CHECK(bw_now() < deadline);
    CHECK_OK(byway_put(peers[1], NULL, NULL, 0, &options, &transfer));
    CHECK_OK(finish(transfer));
}

static void beside_a_graph_a_withdrawn_region_is_unmapped_in_a_later_call(void **state)
{
    (void)state;
    struct job *job = start_with_a_graph();
    job_run(job, EVERY_RANK, agent_connect);
    job_run(job, EVERY_RANK, withdraw_and_free);
    end_with_a_graph(job);
}

static void get_behind_a_free(struct rank *rank)
{
    byway_transfer_options hasty = notifying(NULL, 0.1);
    trial = trial_make(rank, "d", "d", 4096);
    trial_run(&trial);
    byway_peer *other = rank->rank ? NULL : connect_to(rank, 1);
    struct gate gate = gate_close(rank);
    CHECK_OK(byway_peer_disconnect(other));
    byway_status status = rank->rank ? BYWAY_ERR_TIMEOUT : BYWAY_OK;
    for (bw_time deadline = bw_after(60 * BW_SECOND); status == BYWAY_OK && bw_now() < deadline;) {
        pass_time(20 * BW_MS);
        status = trial_try(&trial, GET, &hasty);
    }
    CHECK(status == BYWAY_ERR_TIMEOUT);
    gate_open(&gate);
    trial_run(&trial);
}

/* The other connection's memory is freed by a call that waits for the application's stream. */
static void a_free_that_is_stuck_leaves_nothing_lent(void **state)
{
    (void)state;
    if (!is_on("nvidia")) {
        print_message("skipped: it relies on CUDA's rules for a free\n");
        skip();
    }
    struct job *job = agents_join(&(struct job_options){
        2, false, true, "BYWAY_TIMEOUT_STALL=2 CUDA_DEVICE_MAX_CONNECTIONS=32"});
    job_run(job, EVERY_RANK, get_behind_a_free);
    agents_end(job);
}

static byway_region *regions[700]; /* more than the control link holds messages about */

static void import_many(struct rank *rank)
{
    trial = trial_make(rank, "d", "d", BW_COUNT(regions));
    for (size_t i = 0; i < BW_COUNT(regions); i++) {
        struct buffer part = {rank, .data = trial.areas[REMOTE][0].buffer.data + i, .bytes = 1};
        regions[i] = region_of(&part, READ_WRITE);
        byway_key key = swap_keys(rank, key_of(regions[i]));
        if (!rank->rank)
            CHECK_OK(byway_region_import(trial.peer, &key, &regions[i]));
    }
}

static void withdraw_many(struct rank *rank)
{
    (void)rank;
    for (size_t i = 0; i < BW_COUNT(regions); i++)
        CHECK_OK(byway_region_withdraw(regions[i], 0));
}

static void many_keys_are_withdrawn_from_a_stopped_peer(void **state)
{
    (void)state;
    struct job *job = agents_join(&two_gpus);
    job_run(job, EVERY_RANK, import_many);
    job_signal(job, 0, SIGSTOP);
    job_run(job, 1, withdraw_many);
    job_signal(job, 0, SIGCONT);
    job_run(job, EVERY_RANK, move_some);
    agents_end(job);
}

static size_t addresses(void)
{
    char pages[128];
    CHECK(bw_attribute_read(AT_FDCWD, pages, sizeof pages, "/proc/self/statm"));
    return strtoull(pages, NULL, 10) * 4 * BW_KIB;
}

/* Each of its lists takes 64 KiB. */
static void get_in_a_burst(struct rank *rank)
{
    static byway_transfer *transfers[1000];
    trial = trial_make(rank, "d", "d", BW_COUNT(transfers) * 3 * 64);
    trial_scatter(&trial, 1, 64, false);
    trial_run(&trial);
    size_t used = addresses();
    uint64_t seed = trial_begin(&trial);
    struct trial part = trial;
    part.count = 3;
    for (size_t i = 0; i < BW_COUNT(transfers); i++, part.spans += part.count)
        CHECK_OK(trial_post(&part, GET, NULL, &transfers[i]));
    for (size_t i = 0; i < BW_COUNT(transfers); i++)
        CHECK_OK(finish(transfers[i]));
    trial_end(&trial, GET, seed, ARRIVED);
    CHECK(addresses() < used + 16 * BW_MIB);
}

static void use_one_arena(int rank)
{
    (void)rank;
    mallopt(M_ARENA_MAX, 1);
}

static void a_burst_of_transfers_keeps_few_lists(void **state)
{
    (void)state;
    struct job *job = agents_join(&(struct job_options){2, .gpu = true, .before = use_one_arena});
    job_run(job, EVERY_RANK, get_in_a_burst);
    agents_end(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(beside_a_graph_connections_are_freed_in_a_later_call),
        JOB_TEST(beside_a_graph_a_withdrawn_region_is_unmapped_in_a_later_call),
        JOB_TEST(a_poll_frees_nothing_while_a_replay_is_unfinished),
        JOB_TEST(a_free_that_is_stuck_leaves_nothing_lent),
        JOB_TEST(many_keys_are_withdrawn_from_a_stopped_peer),
        JOB_TEST(a_burst_of_transfers_keeps_few_lists),
    };
    return getenv("BWSIM_GPUS") ? cmocka_run_group_tests(tests, NULL, NULL) != 0 : 2;
}
