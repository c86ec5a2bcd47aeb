/* Every way to make a communicator, blocking or not. */
#include <fcntl.h>
#include <unistd.h>

#include "tests/application/counts.h"
#include "tests/nccl/program.h"

static ncclConfig_t non_blocking(void)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    return config;
}

static void init_each_way(struct rank *rank)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclUniqueId ids[3];
    ncclComm_t others[2];
    int version = 0;
    CHECK(ncclGetVersion(&version) == ncclSuccess && version == NCCL_VERSION_CODE);
    for (int i = 0; i < 3; i++)
        ids[i] = share_new_id(rank);
    /* In opposite orders, which only works if they are made at the same time. */
    CHECK_NCCL(ncclGroupStart());
    for (int turn = 0; turn < 2; turn++) {
        if (turn == rank->rank)
            CHECK_NCCL(ncclCommInitRankConfig(&others[0], 2, ids[0], rank->peer, &config));
        else
            CHECK_NCCL(ncclCommInitRankScalable(&others[1], 2, rank->rank, 2, &ids[1], NULL));
    }
    CHECK_NCCL(ncclGroupEnd());
    check_sum(rank, others[0], rank->peer, 2, 1 + rank->rank, 3);
    check_sum(rank, others[1], rank->rank, 2, 2 + rank->rank, 5);
    for (int i = 0; i < 2; i++) {
        CHECK_NCCL(ncclCommFinalize(others[i]));
        CHECK_NCCL(ncclCommDestroy(others[i]));
    }
    rank_barrier(rank);
    CHECK_GIVES(ncclCommCount(others[0], &version), ncclInvalidArgument, "has been destroyed");
}

static void processes_and_threads_join(void **state)
{
    (void)state;
    for (int threads = 0; threads < 2; threads++) {
        struct job *job = program_start(2, threads, "");
        job_run(job, EVERY_RANK, init_each_way);
        job_end(job);
    }
}

static void init_wrongly(struct rank *rank)
{
    ncclConfig_t config = {0};
    ncclUniqueId id = {0};
    ncclComm_t made[2];
    CHECK_GIVES(ncclCommInitRank(&comm, 2, id, 2), ncclInvalidArgument, "no rank 2 among 2");
    CHECK_GIVES(ncclCommInitRank(NULL, 2, id, 0), ncclInvalidArgument, "is NULL");
    CHECK_GIVES(ncclCommInitRank(&comm, 2, id, 0), ncclInvalidArgument, "the id did not come");
    CHECK_GIVES(ncclCommInitRankConfig(&comm, 1, id, 0, &config), ncclInvalidArgument,
                "NCCL_CONFIG_INITIALIZER");
    CHECK(ncclCommInitAll(made, 2, (int[]){0, 99}) != ncclSuccess && !made[0] && !made[1]);
    CHECK_GIVES(ncclCommInitRank(&comm, 2, share_new_id(rank), 0), ncclRemoteError,
                "`connect` deadline");
    CHECK(!comm);

    config = non_blocking();
    CHECK(ncclCommInitRankConfig(&comm, 2, share_new_id(rank), 0, &config) == ncclInProgress);
    CHECK_GIVES(await_ready(comm), ncclRemoteError, "`connect` deadline");
    CHECK_NCCL(ncclCommAbort(comm));
}

static void a_failure_to_join_is_explained(void **state)
{
    (void)state;
    struct job *job = program_start(1, false, "BYWAY_TIMEOUT_CONNECT=0.3");
    job_run(job, 0, init_wrongly);
    job_end(job);
    assert_true(job_said(job, "byway: nccl: there is no rank 2 among 2") == 1);
}

static void fail_with_stderr_full(struct rank *rank)
{
    int ends[2];
    int before = dup(STDERR_FILENO);
    CHECK(!pipe2(ends, O_NONBLOCK));
    while (write(ends[1], "\n", 1) == 1)
        continue;
    fcntl(ends[1], F_SETFL, 0);
    dup2(ends[1], STDERR_FILENO);
    ncclResult_t result = ncclCommInitRank(&comm, 2, share_new_id(rank), 2);
    dup2(before, STDERR_FILENO);
    CHECK(result == ncclInvalidArgument);
}

static void a_full_stderr_holds_up_no_call(void **state)
{
    (void)state;
    struct job *job = program_start(1, false, "");
    job_run(job, 0, fail_with_stderr_full);
    job_end(job);
    assert_int_equal(job_said(job, "byway: nccl: there is no rank 2 among 2"), 1);
}

static void split_twice(struct rank *rank)
{
    ncclComm_t pair;
    ncclComm_t reversed;
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclCommSplit(comm, rank->rank == 1 ? NCCL_SPLIT_NOCOLOR : 7, 0, &pair, NULL));
    CHECK_NCCL(ncclCommSplit(comm, 0, -rank->rank, &reversed, NULL));
    CHECK_NCCL(ncclGroupEnd());
    part(rank);
    CHECK(!pair == (rank->rank == 1));
    if (pair)
        check_sum(rank, pair, rank->rank / 2, 2, 1 + rank->rank, 4);
    check_sum(rank, reversed, 2 - rank->rank, 3, 1 + rank->rank, 6);
    CHECK_NCCL(ncclCommDestroy(pair));
    comm = reversed;
}

static void splits_outlive_their_parent(void **state)
{
    (void)state;
    program_run(3, "", split_twice, false);
}

/* The blocks that an all-reduce of 4 MiB takes, or an exchange of that much. */
static uint64_t count_blocks(struct rank *rank, ncclComm_t which, bool exchanges)
{
    const size_t bytes = 4 * BW_MIB;
    struct buffer in = allocate(rank, bytes);
    struct buffer out = allocate(rank, bytes);
    struct counts counts;
    buffer_fill_part(&in, 0, bytes, 5);
    CHECK_OK(counts_take(BYWAY_VENDOR_NVIDIA, &counts));
    CHECK_NCCL(ncclGroupStart());
    if (exchanges) {
        CHECK_NCCL(ncclSend(in.data, bytes, ncclChar, rank->peer, which, rank->stream));
        CHECK_NCCL(ncclRecv(out.data, bytes, ncclChar, rank->peer, which, rank->stream));
    } else {
        CHECK_NCCL(
            ncclAllReduce(in.data, out.data, bytes / 4, ncclInt, ncclMax, which, rank->stream));
    }
    CHECK_NCCL(ncclGroupEnd());
    finish(rank, which);
    CHECK_OK(counts_take(BYWAY_VENDOR_NVIDIA, &counts));
    buffer_check_part(&out, 0, bytes, 5);
    return counts.of[BW_SIM_BLOCKS];
}

/* Ranks need not have the same limit. A split without a config has its parent's. */
static void limit_blocks(struct rank *rank)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t limited[2];
    /* Only the simulator counts, and AMD's sends take a launch for each chunk. */
    if (counts_take(BYWAY_VENDOR_NVIDIA, &(struct counts){0}) != BYWAY_OK ||
        rank->device->id.vendor != BYWAY_VENDOR_NVIDIA)
        return;
    config.maxCTAs = 2 + rank->rank;
    CHECK_NCCL(ncclCommSplit(comm, 0, 0, &limited[0], &config));
    CHECK_NCCL(ncclCommSplit(limited[0], 0, 0, &limited[1], NULL));
    for (int exchanges = 0; exchanges < 2; exchanges++) {
        CHECK(count_blocks(rank, comm, exchanges) > 3);
        for (int i = 0; i < 2; i++)
            CHECK(count_blocks(rank, limited[i], exchanges) <= (uint64_t)config.maxCTAs);
    }
    for (int i = 0; i < 2; i++)
        CHECK_NCCL(ncclCommDestroy(limited[i]));
}

static void a_config_limits_the_blocks(void **state)
{
    (void)state;
    program_run(2, "", limit_blocks, false);
}

/* The job may use only `tcp`. As in NCCL, the variable outweighs the config. */
static void name_networks(struct rank *rank)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t other;
    config.netName = "IB";
    ncclResult_t result =
        ncclCommInitRankConfig(&other, 2, share_new_id(rank), rank->rank, &config);
    if (byway_getenv("NCCL_NET")) {
        CHECK_NCCL(result);
        CHECK_NCCL(ncclCommDestroy(other));
        return;
    }
    CHECK_GIVES(result, ncclSystemError, "NCCL_NET=IB (the group's options)");
    config.netName = "Socket";
    CHECK_NCCL(ncclCommInitRankConfig(&other, 2, share_new_id(rank), rank->rank, &config));
    check_sum(rank, other, rank->rank, 2, 3, 6);
    CHECK_NCCL(ncclCommDestroy(other));
}

static void a_config_names_the_network(void **state)
{
    (void)state;
    program_run(2, "BYWAY_PATHS=tcp", name_networks, true);
    program_run(2, "BYWAY_PATHS=tcp NCCL_NET=Socket", name_networks, true);
}

static void shrink_and_grow(struct rank *rank)
{
    ncclComm_t pair = NULL;
    ncclUniqueId id = {0};
    if (rank->rank < 2) {
        CHECK_NCCL(ncclCommShrink(comm, (int[]){2}, 1, &pair, NULL, NCCL_SHRINK_DEFAULT));
        check_sum(rank, pair, rank->rank, 2, 5, 10);
    }
    check_sum(rank, comm, rank->rank, 3, 1, 3);
    part(rank);
    if (rank->rank == 0)
        CHECK_NCCL(ncclCommGetUniqueId(pair, &id));
    id = share(rank, &id);
    CHECK_NCCL(ncclCommGrow(pair, 3, rank->rank == 1 ? NULL : &id, pair ? -1 : 2, &comm, NULL));
    CHECK_NCCL(ncclCommDestroy(pair));
    check_sum(rank, comm, rank->rank, 3, rank->rank, 3);
}

static void a_rank_leaves_and_comes_back(void **state)
{
    (void)state;
    program_run(3, "", shrink_and_grow, false);
}

static void expect_in_progress(ncclComm_t which)
{
    ncclResult_t now;
    CHECK(ncclCommGetAsyncError(which, &now) == ncclSuccess && now == ncclInProgress);
}

/* Rank 1 makes each call only once rank 0 has returned from it. */
#define IN_TURN(call, meanwhile)             \
    do {                                     \
        if (rank->rank == 0) {               \
            CHECK((call) == ncclInProgress); \
            meanwhile;                       \
        }                                    \
        rank_barrier(rank);                  \
        if (rank->rank == 1)                 \
            CHECK((call) == ncclInProgress); \
    } while (0)

static void never_block(struct rank *rank)
{
    ncclConfig_t config = non_blocking();
    ncclUniqueId id = share_new_id(rank);
    ncclComm_t child = NULL;
    int count;
    IN_TURN(ncclCommInitRankConfig(&comm, 2, id, rank->rank, &config), {
        expect_in_progress(comm);
        CHECK_GIVES(ncclCommCount(comm, &count), ncclInvalidArgument, "still being made");
    });
    CHECK_NCCL(await_ready(comm));
    IN_TURN(ncclCommSplit(comm, 0, 0, &child, NULL), expect_in_progress(comm));
    CHECK_NCCL(await_ready(comm)); /* PyTorch then uses the child without asking it */
    check_sum(rank, child, rank->rank, 2, 3, 6);
    CHECK_NCCL(ncclCommDestroy(child));

    char *data = allocate(rank, 4).data;
    if (rank->rank == 1)
        rank_barrier(rank);
    CHECK_NCCL(ncclAllReduce(data, data, 1, ncclInt, ncclSum, comm, rank->stream));
    ncclResult_t result = ncclCommFinalize(comm);
    CHECK(result == ncclInProgress || (result == ncclSuccess && rank->rank == 1));
    if (rank->rank == 0) {
        expect_in_progress(comm);
        rank_barrier(rank);
    }
    CHECK_NCCL(await_ready(comm));
    CHECK_GIVES(ncclBcast(data, 1, ncclInt, 0, comm, rank->stream), ncclInvalidUsage, "finalized");
    part(rank);
}

static void a_non_blocking_communicator_never_waits_for_a_peer(void **state)
{
    (void)state;
    struct job *job = program_start(2, false, "");
    job_run(job, EVERY_RANK, never_block);
    job_end(job);
}

/* Rank 1 comes only after rank 0 has given up, and learns that. */
static void abort_while_joining(struct rank *rank)
{
    ncclUniqueId id = share_new_id(rank);
    IN_TURN(ncclCommInitRank(&comm, 2, id, rank->rank), CHECK_NCCL(ncclCommAbort(comm)));
    if (rank->rank == 1) {
        char *data = allocate(rank, 4).data;
        if (await_ready(comm) == ncclSuccess)
            ncclAllReduce(data, data, 1, ncclInt, ncclSum, comm, rank->stream);
        CHECK_GIVES(await_error(comm), ncclRemoteError, "rank 0");
        CHECK_NCCL(ncclCommAbort(comm));
    }
}

static void joining_can_be_aborted(void **state)
{
    (void)state;
    struct job *job = program_start(2, false, "NCCL_COMM_BLOCKING=0");
    job_run(job, EVERY_RANK, abort_while_joining);
    job_end(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(processes_and_threads_join),
        JOB_TEST(a_failure_to_join_is_explained),
        JOB_TEST(a_full_stderr_holds_up_no_call),
        JOB_TEST(splits_outlive_their_parent),
        JOB_TEST(a_config_limits_the_blocks),
        JOB_TEST(a_config_names_the_network),
        JOB_TEST(a_rank_leaves_and_comes_back),
        JOB_TEST(a_non_blocking_communicator_never_waits_for_a_peer),
        JOB_TEST(joining_can_be_aborted),
    };
    return machine_has_gpu() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
