/* Pairs that use `tcp`: few links, news that reaches everybody, and waits that end. */
#include <arpa/inet.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/support/buffer.h"
#include "tests/support/regroup.h"
#include "transport/group/group.h"

#define TCP "BYWAY_PATHS=tcp "

static struct buffer buffer;
static byway_request request;

static struct job *join(int ranks, bool gpu, const char *environment)
{
    return job_join(&(struct job_options){.ranks = ranks, .gpu = gpu, .environment = environment});
}

static int count_connections(void)
{
    int count = 0;
    for (int fd = 3; fd < 256; fd++) {
        struct sockaddr_storage peer;
        count += !getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer});
    }
    return count;
}

static void connect_at_first_use(struct rank *rank)
{
    byway_reason reason = BYWAY_REASON_INIT;
    int far = (rank->rank + 7) % rank->ranks;
    /* The ring and the tree. */
    CHECK(count_connections() <= 5);
    CHECK(path_to(rank, far) == BYWAY_PATH_TCP);
    CHECK_OK(byway_group_reason(rank->group, far, BYWAY_PATH_STAGED, &reason));
    CHECK(reason.verdict == BYWAY_VERDICT_DENIED && strstr(reason.why, "BYWAY_PATHS"));
    CHECK_OK(byway_group_reason(rank->group, far, BYWAY_PATH_TCP, &reason));
    CHECK(reason.verdict == BYWAY_VERDICT_ALLOWED);
    rank_barrier(rank);
    expect_members(rank, rank->group, "0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15");
    CHECK_OK(byway_group_reason(rank->group, far, BYWAY_PATH_TCP, &reason));
    CHECK(reason.verdict == BYWAY_VERDICT_PROVED);
}

static void set_up_does_not_connect_every_pair(void **state)
{
    (void)state;
    struct job *job = join(16, false, TCP);
    job_run(job, EVERY_RANK, connect_at_first_use);
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

static int *victim;

static void name_the_victim(struct rank *rank)
{
    CHECK(await_failure(rank->group) == BYWAY_ERR_PEER);
    CHECK(byway_group_lost_rank(rank->group) == *victim);
}

static void a_loss_reaches_ranks_without_a_link_to_it(void **state)
{
    (void)state;
    victim = shared_memory(sizeof *victim);
    for (int way = 0; way < 3; way++) {
        *victim = way ? 11 : 0;
        struct job *job = join(16, false, way < 2 ? TCP PATIENT : TCP "BYWAY_TIMEOUT_PEER=2");
        job_signal(job, *victim, way < 2 ? SIGKILL : SIGSTOP);
        job_run(job, EVERY_RANK, name_the_victim);
        job_end(job);
    }
}

static bool has_link_to_5(void *group)
{
    return atomic_load(&((byway_group *)group)->peers[5].control.linked);
}

static void leave_but_for_two(struct rank *rank)
{
    if (rank->rank == 1 || rank->rank == 5) {
        CHECK(rank->rank == 5 ||
              bw_wait_until(has_link_to_5, rank->group, bw_after(60 * BW_SECOND)));
        return;
    }
    CHECK_OK(byway_group_destroy(rank->group));
    rank->group = NULL;
}

static void still_be_well(struct rank *rank)
{
    CHECK_OK(byway_group_status(rank->group));
}

static void the_ring_closes_where_ranks_have_left(void **state)
{
    (void)state;
    victim = shared_memory(sizeof *victim);
    *victim = 1;
    struct job *job = join(8, false, TCP PATIENT);
    job_run(job, EVERY_RANK, leave_but_for_two);
    job_run(job, 5, still_be_well);
    job_signal(job, 1, SIGKILL);
    job_run(job, 5, name_the_victim);
    job_end(job);
}

static void await_one_that_has_left(struct rank *rank)
{
    if (rank->rank == *victim) {
        CHECK_OK(byway_group_destroy(rank->group));
        rank->group = NULL;
    }
    rank_barrier(rank);
    if (rank->rank != 3)
        return;
    CHECK_OK(byway_recv(rank->group, NULL, 0, *victim, NULL, &request));
    CHECK_FAILS(byway_wait(request), BYWAY_ERR_PEER, "left the group");
}

static void a_first_call_to_a_rank_that_has_left_fails(void **state)
{
    (void)state;
    victim = shared_memory(sizeof *victim);
    for (*victim = 1; *victim < 8; *victim += 5) {
        struct job *job = join(8, false, TCP PATIENT);
        job_run(job, EVERY_RANK, await_one_that_has_left);
        job_end(job);
    }
}

/* The receiver's connect request can find the sender gone, with the message on its way. */
static void send_across_and_leave(struct rank *rank)
{
    int value = rank->rank;
    rank_join(rank);
    CHECK_OK(rank->rank < 4
                 ? byway_recv(rank->group, &value, sizeof value, 7 - value, NULL, &request)
                 : byway_send(rank->group, &value, sizeof value, 7 - value, NULL, &request));
    CHECK_OK(byway_wait(request));
    CHECK(value == (rank->rank < 4 ? 7 - rank->rank : rank->rank));
    if (rank->rank < 4)
        bw_wait_fds(NULL, 0, bw_after(800 * BW_MS));
    CHECK_OK(byway_group_destroy(rank->group));
    rank->group = NULL;
}

static void abort_at_once(struct rank *rank)
{
    rank_join(rank);
    if (rank->rank == 0)
        CHECK_OK(byway_group_abort(rank->group));
    else
        CHECK_FAILS(await_failure(rank->group), BYWAY_ERR_PEER, "rank 0 aborted");
}

static void a_quick_rank_does_not_fail_the_slower_ones(void **state)
{
    (void)state;
    for (int way = 0; way < 3; way++) {
        struct job *job = job_start(
            &(struct job_options){.ranks = 8, .environment = way ? TCP PATIENT : PATIENT});
        job_run(job, EVERY_RANK, way < 2 ? abort_at_once : send_across_and_leave);
        job_end(job);
    }
}

static byway_status try_one(struct rank *rank, size_t bytes)
{
    if (rank->rank == 0)
        return byway_send(rank->group, buffer.data, bytes, 1, &rank->on_stream, &request);
    return byway_recv(rank->group, buffer.data, bytes, 0, &rank->on_stream, &request);
}

static void post_one(struct rank *rank, size_t bytes)
{
    CHECK_OK(try_one(rank, bytes));
}

/* Rank 0 leaves with a message unread, which makes closing a socket discard what is unsent. */
static void send_and_leave(struct rank *rank)
{
    buffer = buffer_make(rank, best_memory(rank), 2 * BW_MIB, 0);
    buffer_fill(&buffer, rank->rank + 1);
    if (rank->rank == 1) {
        CHECK_OK(byway_send(rank->group, "x", 1, 0, NULL, &request));
        CHECK_OK(byway_wait(request));
    }
    rank_barrier(rank);
    if (rank->rank == 1)
        bw_wait_fds(NULL, 0, bw_after(100 * BW_MS));
    post_one(rank, buffer.bytes);
    if (rank->rank == 0) {
        CHECK_OK(byway_group_destroy(rank->group));
        rank->group = NULL;
        return;
    }
    CHECK_OK(byway_wait(request));
    buffer_check(&buffer, 1);
    post_one(rank, 1);
    CHECK_FAILS(byway_wait(request), BYWAY_ERR_PEER, "left the group");
}

static void differ_in_size(struct rank *rank)
{
    buffer = buffer_make(rank, best_memory(rank), 128, 0);
    /* The difference may come to light before the call returns. */
    byway_status posted = try_one(rank, 16 + 8 * rank->rank);
    CHECK(posted == BYWAY_OK || posted == BYWAY_ERR_MISMATCH);
    CHECK_FAILS(await_failure(rank->group), BYWAY_ERR_MISMATCH,
                "has 16 bytes, but the receive that it matches has 24");
    CHECK(rank->rank == 0 || posted != BYWAY_OK || byway_wait(request) == BYWAY_ERR_MISMATCH);
    stream_drain(rank, rank->stream);
}

static void never_receive(struct rank *rank)
{
    buffer = buffer_make(rank, best_memory(rank), 24 * BW_MIB, 0);
    if (rank->rank == 0)
        post_one(rank, buffer.bytes);
    CHECK_FAILS(await_failure(rank->group), BYWAY_ERR_TIMEOUT, "it has posted no receive");
    CHECK(error_says("send #1 of 25165824 bytes to rank 1 over tcp"));
    CHECK_OK(byway_group_abort(rank->group));
}

/* The abort releases the sender's stream, which then runs through the ring unchecked. */
static void abort_in_mid_stream(struct rank *rank)
{
    buffer = buffer_make(rank, best_memory(rank), 24 * BW_MIB, 0);
    buffer_fill(&buffer, rank->rank + 1);
    exchange_some(rank);
    if (rank->rank == 1)
        post_one(rank, buffer.bytes);
    rank_barrier(rank);
    if (rank->rank == 0) {
        post_one(rank, buffer.bytes);
        CHECK_OK(byway_group_abort(rank->group));
    } else if (byway_wait(request) == BYWAY_OK) {
        buffer_check(&buffer, 1);
    } else {
        CHECK(error_says("rank 0 aborted"));
        CHECK_OK(byway_group_abort(rank->group));
    }
}

static void every_wait_ends_with_its_cause(void **state)
{
    (void)state;
    step_fn *const steps[] = {send_and_leave, differ_in_size, abort_in_mid_stream, never_receive};
    for (size_t i = 0; i < 2 * BW_COUNT(steps); i++) {
        struct job *job =
            join(2, i % 2,
                 steps[i / 2] == never_receive ? TCP "BYWAY_TIMEOUT_OPERATION=1" : TCP PATIENT);
        job_run(job, EVERY_RANK, steps[i / 2]);
        job_end(job);
    }
}

static void wait_in_vain(struct rank *rank)
{
    buffer = buffer_make(rank, best_memory(rank), 24 * BW_MIB, 0);
    exchange_some(rank);
    if (rank->rank == 0)
        post_one(rank, buffer.bytes);
}

static void be_released(struct rank *rank)
{
    CHECK_FAILS(byway_wait(request), BYWAY_ERR_PEER, "rank 1 on ");
    stream_drain(rank, rank->stream);
    CHECK_OK(byway_group_abort(rank->group));
}

static void a_death_ends_a_wait_on_a_stream(void **state)
{
    (void)state;
    struct job *job = join(2, true, TCP PATIENT);
    job_run(job, EVERY_RANK, wait_in_vain);
    job_signal(job, 1, SIGKILL);
    job_run(job, 0, be_released);
    job_end(job);
}

static void pin_rank_2_to_tcp(int rank)
{
    if (rank == 2)
        setenv("NCCL_SHM_DISABLE", "1", 1);
}

static void use_tcp_with_rank_2(struct rank *rank)
{
    for (int peer = 0; peer < rank->ranks; peer++)
        CHECK((path_to(rank, peer) == BYWAY_PATH_TCP) == ((peer == 2) != (rank->rank == 2)));
    expect_members(rank, rank->group, "0 1 2 3 4 5");
}

static void one_rank_s_rule_binds_both_ends(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){
        .ranks = 6, .environment = "NCCL_IB_DISABLE=1", .before = pin_rank_2_to_tcp});
    job_run(job, EVERY_RANK, use_tcp_with_rank_2);
    job_end(job);
    assert_int_equal(job_said(job, "NCCL_SHM_DISABLE=1 on rank 2"), 3);
    assert_int_equal(job_said(job, "rank 2 <-> rank 3, and 2 more pairs"), 1);
}

static void exchange_over_tcp(struct rank *rank)
{
    CHECK(path_to(rank, rank->peer) == BYWAY_PATH_TCP);
    exchange_some(rank);
}

/* The probe finds the first fault. The second shows only when the real memory is mapped. */
static void a_broken_link_falls_to_tcp_if_staged_is_denied(void **state)
{
    (void)state;
#define NO_STAGED "BYWAY_PATHS=p2p,tcp BWSIM_FAULTS=drop:0-1 BYWAY_CACHE_DIR=/dev/null "
    for (int way = 0; way < 2; way++) {
        struct job *job =
            join(2, true, way ? NO_STAGED "BYWAY_PROBE=never" : NO_STAGED "BYWAY_PROBE=always");
        job_run(job, EVERY_RANK, exchange_over_tcp);
        job_end(job);
        assert_int_equal(job_said(job, "using tcp, not p2p"), 1);
    }
}

static struct sockaddr_in *listeners;

static void give_away_the_port(struct rank *rank)
{
    const struct bw_ip_endpoint *listener = &rank->group->infos[rank->rank].addresses.endpoints[0];
    CHECK(rank->group->infos[rank->rank].addresses.count == 1 &&
          bw_ip_endpoint_is_loopback(listener));
    listeners[rank->rank] =
        (struct sockaddr_in){AF_INET, htons(listener->port), {htonl(INADDR_LOOPBACK)}};
}

static void swap_among_four(struct rank *rank)
{
    expect_members(rank, rank->group, "0 1 2 3");
}

static void strangers_do_not_hold_up_a_running_job(void **state)
{
    (void)state;
    static int strangers[600];
    char garbage[300];
    listeners = shared_memory(4 * sizeof *listeners);
    struct job *job = join(4, false, TCP PATIENT);
    job_run(job, EVERY_RANK, give_away_the_port);
    for (size_t i = 0; i < BW_COUNT(strangers); i++) {
        size_t bytes = i % 7 ? 0 : i / 2;
        memset(garbage, (int)i, sizeof garbage);
        strangers[i] = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        assert_false(
            connect(strangers[i], (struct sockaddr *)&listeners[i % 2], sizeof *listeners));
        assert_int_equal(send(strangers[i], garbage, bytes, MSG_NOSIGNAL), bytes);
    }
    job_run(job, EVERY_RANK, swap_among_four);
    job_end(job);
    for (size_t i = 0; i < BW_COUNT(strangers); i++)
        close(strangers[i]);
    assert_int_equal(job_said(job, "byway:"), 0);
}

static struct rlimit descriptors;

static void run_out_of_descriptors(struct rank *rank)
{
    (void)rank;
    CHECK(!getrlimit(RLIMIT_NOFILE, &descriptors));
    /* poll() refuses a list that is longer than the limit. */
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){8, descriptors.rlim_max}));
    while (dup(STDERR_FILENO) >= 0)
        ;
}

static void call_the_starved_rank(struct rank *rank)
{
    char byte;
    if (rank->rank == 1) {
        CHECK_OK(byway_recv(rank->group, &byte, 1, 0, NULL, &request));
        CHECK_FAILS(byway_wait(request), BYWAY_ERR_SYSTEM, "rank 0 cannot accept a connection");
    }
    rank_barrier(rank);
    CHECK_FAILS(byway_group_status(rank->group), BYWAY_ERR_SYSTEM, "raise `ulimit -n`");
    CHECK(rank->rank || !setrlimit(RLIMIT_NOFILE, &descriptors));
}

/* Rank 0 has enough descriptors for itself, but not one for each of the others. */
static void meet_in_too_small_a_room(struct rank *rank)
{
    byway_group *group;
    if (rank->rank) {
        CHECK(byway_group_create(&rank->options, &group) != BYWAY_OK);
        return;
    }
    int lowest_free = dup(STDERR_FILENO);
    CHECK(!getrlimit(RLIMIT_NOFILE, &descriptors));
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){lowest_free + 20, descriptors.rlim_max}));
    CHECK_FAILS(byway_group_create(&rank->options, &group), BYWAY_ERR_SYSTEM,
                "rank 0 cannot accept a connection");
    CHECK(!setrlimit(RLIMIT_NOFILE, &descriptors));
}

static void a_rank_without_descriptors_says_so_to_all(void **state)
{
    (void)state;
    struct job *job = join(2, false, TCP PATIENT);
    job_run(job, 0, run_out_of_descriptors);
    job_run(job, EVERY_RANK, call_the_starved_rank);
    job_end(job);
    job = job_start(&(struct job_options){.ranks = 16, .environment = TCP});
    job_run(job, EVERY_RANK, meet_in_too_small_a_room);
    job_end(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(set_up_does_not_connect_every_pair),
        JOB_TEST(a_loss_reaches_ranks_without_a_link_to_it),
        JOB_TEST(the_ring_closes_where_ranks_have_left),
        JOB_TEST(a_first_call_to_a_rank_that_has_left_fails),
        JOB_TEST(a_quick_rank_does_not_fail_the_slower_ones),
        JOB_TEST(every_wait_ends_with_its_cause),
        JOB_TEST(a_death_ends_a_wait_on_a_stream),
        JOB_TEST(one_rank_s_rule_binds_both_ends),
        JOB_TEST(a_broken_link_falls_to_tcp_if_staged_is_denied),
        JOB_TEST(strangers_do_not_hold_up_a_running_job),
        JOB_TEST(a_rank_without_descriptors_says_so_to_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
