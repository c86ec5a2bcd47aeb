/* Control traffic once every pair has a link: it stays small, and still names every fault. The
 * program is linked with --wrap=sendmsg, to count control messages, and to lose or delay them. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/regroup.h"
#include "transport/monitor/receive.h"
#include "transport/path/net/state.h"

#define RANKS JOB_RANKS
#define TCP "BYWAY_PATHS=tcp "
#define BEATS_OF_50_MS "BYWAY_TIMEOUT_STALL=0.4 "

/* Of rank 0, which has the most: its children in the tree, and the last rank. */
#define NEIGHBOURS 6

/* Neither in the ring nor in the tree are these two neighbours. */
#define ONE 5
#define OTHER 11

enum saying {
    HEARTBEAT,
    QUESTION, /* a heartbeat that asks for one */
    NOTICE,
    SAYINGS,
};

static struct shared {
    atomic_uint sent[RANKS][256]; /* by step */
    atomic_uint most_on_a_link[RANKS];
    atomic_bool slow_notices;
    pid_t pids[RANKS];
    atomic_bool said[RANKS][RANKS][SAYINGS]; /* by sender and receiver */
} * shared;

static int own_rank = -1;
static atomic_uint heartbeats[1024]; /* by descriptor */
static atomic_uint questions;
static atomic_int cut_link = -1;
static atomic_int last_link;

/* On one host, control connections are local sockets. */
static void note_said(int fd, enum saying saying)
{
    struct ucred peer;
    CHECK(bw_socket_peer(fd, &peer) && peer.pid);
    for (int rank = 0; rank < RANKS; rank++)
        if (shared->pids[rank] == peer.pid)
            shared->said[own_rank][rank][saying] = true;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
ssize_t __real_sendmsg(int fd, const struct msghdr *packet, int flags);
ssize_t __wrap_sendmsg(int fd, const struct msghdr *packet, int flags);

ssize_t __wrap_sendmsg(int fd, const struct msghdr *packet, int flags)
{
    const struct iovec *parts = packet->msg_iov;
    const struct bw_message_header *header = parts[0].iov_base;
    if (own_rank < 0 || packet->msg_iovlen != 2 || parts[0].iov_len != sizeof *header ||
        header->bytes != parts[1].iov_len || !header->channel)
        return __real_sendmsg(fd, packet, flags);
    if (header->step == BW_STEP_RETIRED)
        last_link = fd;
    if (fd == cut_link)
        return (ssize_t)(sizeof *header + header->bytes);
    if (header->step == BW_STEP_NOTICE && shared->slow_notices && abs(own_rank - ONE) == 1 &&
        !shared->sent[own_rank][BW_STEP_NOTICE])
        bw_wait_fds(NULL, 0, bw_after(800 * BW_MS));
    if (header->step == BW_STEP_NOTICE)
        note_said(fd, NOTICE);
    shared->sent[own_rank][header->step]++;
    if (header->step == BW_STEP_HEARTBEAT) {
        bool asks = ((const struct bw_peer_counts *)parts[1].iov_base)->asks;
        questions += asks;
        note_said(fd, HEARTBEAT);
        if (asks)
            note_said(fd, QUESTION);
        unsigned count = ++heartbeats[fd % BW_COUNT(heartbeats)];
        shared->most_on_a_link[own_rank] = bw_max(shared->most_on_a_link[own_rank], count);
    }
    return __real_sendmsg(fd, packet, flags);
}
// NOLINTEND(bugprone-reserved-identifier)

static void note_rank(int rank)
{
    own_rank = rank;
    shared->pids[rank] = getpid();
}

/* It has dialled the lower ranks, and owes each a first heartbeat. */
static bool has_used_its_links(void *unused)
{
    (void)unused;
    for (int rank = 0; rank < own_rank; rank++)
        if (!shared->said[own_rank][rank][HEARTBEAT])
            return false;
    return true;
}

static void link_every_pair(struct rank *rank)
{
    swap_names(rank->group, rank->rank, (int[JOB_RANKS]){0});
    CHECK(bw_wait_until(has_used_its_links, NULL, bw_after(60 * BW_SECOND)));
}

/* This takes too little time to come near a short deadline. */
static void link_one_to_all(struct rank *rank)
{
    byway_op_options options = {sizeof options, .batch = rank->batch};
    for (int peer = 0; peer < RANKS; peer++) {
        if ((rank->rank == ONE) == (peer == ONE))
            continue;
        CHECK_OK(byway_send(rank->group, NULL, 0, peer, &options, NULL));
        CHECK_OK(byway_recv(rank->group, NULL, 0, peer, &options, NULL));
    }
    CHECK_OK(byway_batch_post(rank->batch));
    CHECK_OK(byway_batch_wait(rank->batch));
}

static void forget_heartbeats(struct rank *rank)
{
    for (size_t fd = 0; fd < BW_COUNT(heartbeats); fd++)
        heartbeats[fd] = 0;
    shared->most_on_a_link[rank->rank] = shared->sent[rank->rank][BW_STEP_HEARTBEAT] = 0;
}

static struct job *join(const char *environment, step_fn *link)
{
    shared = shared_memory(sizeof *shared);
    struct job *job = job_join(
        &(struct job_options){.ranks = RANKS, .environment = environment, .before = note_rank});
    job_run(job, EVERY_RANK, link);
    return job;
}

static unsigned most_sent(enum bw_step step)
{
    unsigned most = 0;
    for (int rank = 0; rank < RANKS; rank++)
        most = bw_max(most, shared->sent[rank][step]);
    return most;
}

static bool has_beaten(void *rank)
{
    return shared->most_on_a_link[((struct rank *)rank)->rank] >= 20;
}

static void idle(struct rank *rank)
{
    CHECK(bw_wait_until(has_beaten, rank, bw_after(60 * BW_SECOND)));
}

/* A beat costs a rank about three heartbeats to its neighbours, a question and an answer. */
static void heartbeats_keep_to_the_neighbours(void **state)
{
    (void)state;
    struct job *job = join(TCP PATIENT " " BEATS_OF_50_MS, link_every_pair);
    unsigned beats = 0, sent = 0;
    job_run(job, EVERY_RANK, forget_heartbeats);
    job_run(job, EVERY_RANK, idle);
    job_end(job);
    for (int rank = 0; rank < RANKS; rank++) {
        beats += shared->most_on_a_link[rank];
        sent += shared->sent[rank][BW_STEP_HEARTBEAT];
    }
    assert_in_range(sent, 2 * beats, 7 * beats);
}

static void wait_for_a_late_root(struct rank *rank)
{
    byway_request request;
    uint8_t byte = 0;
    if (rank->rank == OTHER)
        rank_barrier(rank);
    CHECK_OK(byway_broadcast(rank->group, &byte, &byte, 1, BYWAY_UINT8, OTHER, NULL, &request));
    if (rank->rank == ONE) {
        forget_heartbeats(rank);
        questions = 0;
        idle(rank);
        CHECK(questions <= 3 * shared->most_on_a_link[ONE]);
    }
    if (rank->rank != OTHER)
        rank_barrier(rank);
    CHECK_OK(byway_wait(request));
}

/* Of its 15 links a rank asks, in a beat, the one that it awaits and one more. */
static void a_collective_asks_only_those_that_hold_it_up(void **state)
{
    (void)state;
    struct job *job = join(TCP PATIENT " " BEATS_OF_50_MS, link_every_pair);
    job_run(job, EVERY_RANK, wait_for_a_late_root);
    job_end(job);
}

static void enter_a_barrier(struct rank *rank)
{
    byway_request request;
    CHECK_OK(byway_barrier(rank->group, NULL, &request));
    CHECK_OK(byway_wait(request));
}

static bool all_have_flooded(void *unused)
{
    (void)unused;
    for (int rank = 0; rank < RANKS; rank++)
        if (!shared->sent[rank][BW_STEP_FLOOD])
            return false;
    return true;
}

static void wait_for_the_last(struct rank *rank)
{
    if (rank->rank == RANKS - 1)
        CHECK(bw_wait_until(all_have_flooded, NULL, bw_after(60 * BW_SECOND)));
    enter_a_barrier(rank);
}

/* The ranks all find at one tick that they are waiting. */
static void a_call_crosses_each_link_to_a_neighbour_once(void **state)
{
    (void)state;
    struct job *job = join(TCP PATIENT, link_every_pair);
    job_run(job, EVERY_RANK, wait_for_the_last);
    job_end(job);
    assert_in_range(most_sent(BW_STEP_FLOOD), 1, NEIGHBOURS);
}

static void be_alone_in_a_barrier(struct rank *rank)
{
    if (rank->rank == ONE)
        CHECK_OK(byway_barrier(rank->group, NULL, NULL));
    CHECK_FAILS(await_failure(rank->group), BYWAY_ERR_TIMEOUT, "is alive, but has not called it");
    CHECK(error_says("So it is with at least 1"));
}

static void a_roll_call_that_many_answer_gives_a_lower_bound(void **state)
{
    (void)state;
    struct job *job = join(TCP PATIENT " BYWAY_TIMEOUT_OPERATION=2", link_one_to_all);
    job_run(job, EVERY_RANK, be_alone_in_a_barrier);
    job_end(job);
}

static void name_one(struct rank *rank)
{
    CHECK(await_failure(rank->group) == BYWAY_ERR_PEER);
    CHECK(byway_group_lost_rank(rank->group) == ONE);
}

/* A failing rank closes its endpoints, so any number of peers that have yet to hear the cause may
 * ask it for a heartbeat. It answers those with its notice. */
static unsigned notices_less_answers(int rank)
{
    unsigned count = shared->sent[rank][BW_STEP_NOTICE]; /* first, since it may still be sending */
    for (int peer = 0; peer < RANKS && count; peer++)
        count -= shared->said[peer][rank][QUESTION] && shared->said[rank][peer][NOTICE];
    return count;
}

static void a_lost_rank_is_named_by_way_of_the_neighbours(void **state)
{
    (void)state;
    for (int stops = 0; stops < 2; stops++) {
        struct job *job = stops ? join(TCP "BYWAY_TIMEOUT_PEER=2", link_one_to_all)
                                : join(TCP PATIENT, link_every_pair);
        job_signal(job, ONE, stops ? SIGSTOP : SIGKILL);
        job_run(job, EVERY_RANK, name_one);
        assert_true(most_sent(BW_STEP_NOTICE) > 0);
        for (int rank = 0; rank < RANKS; rank++)
            assert_in_range(notices_less_answers(rank), 0, NEIGHBOURS);
        job_end(job);
    }
}

static bool has_told(void *unused)
{
    (void)unused;
    return shared->sent[ONE][BW_STEP_NOTICE] >= 2;
}

static void abort_and_vanish(struct rank *rank)
{
    /* A heartbeat that is still due would take the notice along. */
    bw_wait_fds(NULL, 0, bw_after(300 * BW_MS));
    if (rank->rank != ONE)
        CHECK_OK(byway_recv(rank->group, NULL, 0, ONE, NULL, NULL));
    rank_barrier(rank);
    if (rank->rank == ONE) {
        CHECK_OK(byway_group_abort(rank->group));
        CHECK(bw_wait_until(has_told, NULL, bw_after(60 * BW_SECOND)));
        _exit(0);
    }
    CHECK_FAILS(await_failure(rank->group), BYWAY_ERR_PEER, "rank 5 aborted the group");
    _exit(0);
}

/* Each rank exits as soon as it knows, so most see links and endpoints close before the notice. */
static void the_true_cause_outruns_the_exits(void **state)
{
    (void)state;
    struct job *job = join(TCP PATIENT, link_every_pair);
    shared->slow_notices = true;
    job_begin(job, EVERY_RANK, abort_and_vanish);
    for (int rank = 0; rank < RANKS; rank++)
        assert_int_equal(job_await_exit(job, rank), 0);
}

static void await_one(struct rank *rank)
{
    CHECK_OK(byway_recv(rank->group, NULL, 0, ONE, NULL, NULL));
}

static void abort_or_be_told(struct rank *rank)
{
    if (rank->rank == ONE)
        CHECK_OK(byway_group_abort(rank->group));
    else
        CHECK_FAILS(await_failure(rank->group), BYWAY_ERR_PEER, "rank 5 aborted the group");
}

/* With beats this long, only the broken endpoint makes a rank ask. */
static void the_true_cause_gets_past_stopped_neighbours(void **state)
{
    (void)state;
    struct job *job = join(TCP PATIENT " BYWAY_TIMEOUT_STALL=1000", link_every_pair);
    job_signal(job, ONE - 1, SIGSTOP);
    job_signal(job, ONE + 1, SIGSTOP);
    job_run(job, OTHER, await_one);
    job_run(job, EVERY_RANK, abort_or_be_told);
    job_end(job);
}

static void leave_but_for_two(struct rank *rank)
{
    if (rank->rank == ONE || rank->rank == OTHER)
        return;
    CHECK_OK(byway_group_destroy(rank->group));
    rank->group = NULL;
}

static void still_be_well(struct rank *rank)
{
    CHECK_OK(byway_group_status(rank->group));
}

static void the_last_two_watch_each_other(void **state)
{
    (void)state;
    for (int stops = 0; stops < 2; stops++) {
        struct job *job = join(stops ? TCP "BYWAY_TIMEOUT_PEER=2" : TCP PATIENT, link_one_to_all);
        job_run(job, EVERY_RANK, leave_but_for_two);
        job_run(job, OTHER, still_be_well);
        job_signal(job, ONE, stops ? SIGSTOP : SIGKILL);
        job_run(job, OTHER, name_one);
        job_end(job);
    }
}

/* A message that a group without GPUs ignores shows which descriptor is the link's. */
static void wait_across_a_cut(struct rank *rank)
{
    if (rank->rank == ONE) {
        CHECK_OK(bw_mux_send(rank->group->peers[OTHER].control.channel, BW_SIGNAL(RETIRED)));
        cut_link = last_link;
    }
    if (rank->rank == OTHER)
        CHECK_OK(byway_recv(rank->group, NULL, 0, ONE, NULL, NULL));
    CHECK_FAILS(await_failure(rank->group), BYWAY_ERR_PEER, "is stopped or frozen");
    CHECK(error_says("rank 5 on ") || error_says("rank 11 on "));
}

static void a_cut_between_two_ranks_is_found(void **state)
{
    (void)state;
    struct job *job = join(TCP "BYWAY_TIMEOUT_PEER=2", link_one_to_all);
    job_run(job, EVERY_RANK, wait_across_a_cut);
    job_end(job);
}

static void receive_once_too_often(struct rank *rank)
{
    byway_request request;
    if (rank->rank == ONE)
        CHECK_OK(byway_send(rank->group, NULL, 0, OTHER, NULL, &request));
    for (int i = 0; i < 2 && rank->rank == OTHER; i++)
        CHECK_OK(byway_recv(rank->group, NULL, 0, ONE, NULL, &request));
    CHECK_FAILS(await_failure(rank->group), BYWAY_ERR_TIMEOUT,
                "Rank 5 is alive: the last send that it posted for this rank is #2");
}

static void a_late_peer_is_asked_what_it_has_posted(void **state)
{
    (void)state;
    struct job *job =
        join(TCP PATIENT " BYWAY_TIMEOUT_OPERATION=2 BYWAY_TIMEOUT_STALL=4", link_one_to_all);
    job_run(job, EVERY_RANK, receive_once_too_often);
    job_end(job);
}

static void receive_from_itself(struct rank *rank)
{
    if (rank->rank == 1)
        CHECK_OK(byway_recv(rank->group, NULL, 0, 1, NULL, NULL));
    CHECK_FAILS(await_failure(rank->group), BYWAY_ERR_TIMEOUT, "it has posted no send");
}

static void a_rank_knows_what_it_has_posted_itself(void **state)
{
    (void)state;
    struct job *job = job_join(
        &(struct job_options){.ranks = 2, .environment = PATIENT " BYWAY_TIMEOUT_OPERATION=0.2"});
    job_run(job, EVERY_RANK, receive_from_itself);
    job_end(job);
}

static void find_a_misfit(struct rank *rank)
{
    bw_time earliest = bw_after(BW_NOTICE_TIME);
    bw_net_note_breakage(&rank->group->peers[1], bw_fail(BYWAY_ERR_MISMATCH, "it does not fit"));
    CHECK_FAILS(await_failure(rank->group), BYWAY_ERR_MISMATCH, "it does not fit");
    CHECK(bw_now() >= earliest);
}

static void data_that_does_not_fit_waits_for_the_hang_detectors(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){.ranks = 2, .environment = TCP PATIENT});
    job_run(job, 0, find_a_misfit);
    job_end(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(heartbeats_keep_to_the_neighbours),
        JOB_TEST(a_collective_asks_only_those_that_hold_it_up),
        JOB_TEST(a_call_crosses_each_link_to_a_neighbour_once),
        JOB_TEST(a_roll_call_that_many_answer_gives_a_lower_bound),
        JOB_TEST(a_lost_rank_is_named_by_way_of_the_neighbours),
        JOB_TEST(the_true_cause_outruns_the_exits),
        JOB_TEST(the_true_cause_gets_past_stopped_neighbours),
        JOB_TEST(the_last_two_watch_each_other),
        JOB_TEST(a_cut_between_two_ranks_is_found),
        JOB_TEST(a_late_peer_is_asked_what_it_has_posted),
        JOB_TEST(a_rank_knows_what_it_has_posted_itself),
        JOB_TEST(data_that_does_not_fit_waits_for_the_hang_detectors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
