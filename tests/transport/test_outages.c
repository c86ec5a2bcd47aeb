/* A job outlives resets, firewalls and outages between its hosts, and still names a lost rank. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/buffer.h"
#include "tests/support/hosts.h"
#include "tests/support/regroup.h"
#include "transport/group/group.h"

#define SETTINGS "BYWAY_LOG=info " PATIENT
#define SHORT_PEER "BYWAY_LOG=info BYWAY_TIMEOUT_PEER=1"

#define RULE(rule)                                                                     \
    "nft 'add table inet t; add chain inet t c {type filter hook input priority 0;}; " \
    "add rule inet t c " rule "'"
#define REJECT RULE("tcp flags & rst == 0 reject with tcp reset")
#define NO_RULES "nft flush ruleset"

#define RESUMED "has resumed"
#define KEEPS_TRYING "keeps trying"

static struct shared {
    atomic_bool enough;
    atomic_uint rounds;
} * shared;

static struct buffer out;
static struct buffer in;
static byway_request request;

static struct job *join(int ranks, const char *environment)
{
    shared = shared_memory(sizeof *shared);
    return job_join(
        &(struct job_options){.ranks = ranks, .environment = environment, .before = hosts_enter});
}

static void on_host(int rank, const char *command)
{
    assert_true(hosts_run(rank, command));
}

static void pass_time(bw_time duration)
{
    bw_wait_fds(NULL, 0, bw_after(duration));
}

static int restore(void **state)
{
    job_teardown(state);
    return !hosts_run(0, NO_RULES) || !hosts_run(1, NO_RULES "; ip link set eth1 up");
}

static void wait_for(byway_status posted)
{
    CHECK_OK(posted);
    CHECK_OK(byway_wait(request));
}

static void make_buffers(struct rank *rank)
{
    out = buffer_make(rank, HOST, 3 * BW_MIB + 5, 0);
    in = buffer_make(rank, HOST, out.bytes, 0);
}

/* Over both of the pair's endpoints. */
static void move_data(struct rank *rank)
{
    static uint64_t seed;
    exchange(&out, &in, seed += 4);
    buffer_fill(&in, seed + 2 + rank->rank);
    wait_for(
        byway_broadcast(rank->group, in.data, in.data, in.bytes, BYWAY_UINT8, 1, NULL, &request));
    buffer_check(&in, seed + 3);
}

static void be_well(struct rank *rank)
{
    CHECK_OK(byway_group_status(rank->group));
}

/* The first rounds also connect a pair and leave a group, when connections may just then break.
 * A rendezvous is not resumed, so the groups are made beforehand. */
#define GROUPS 8
static byway_group *groups[GROUPS];

static void split_often(struct rank *rank)
{
    for (int i = 0; i < GROUPS; i++)
        CHECK_OK(byway_group_split(rank->group, 0, 0, NULL, &groups[i]));
}

static void work_until_enough(struct rank *rank)
{
    for (int round = 0, done = 0; !done || round < GROUPS; round++) {
        if (round < GROUPS) {
            expect_members(rank, groups[round], "0 1");
            CHECK_OK(byway_group_destroy(groups[round]));
        }
        move_data(rank);
        done = shared->enough;
        wait_for(
            byway_all_reduce(rank->group, &done, &done, 1, BYWAY_INT32, BYWAY_MIN, NULL, &request));
        shared->rounds += rank->rank;
    }
}

/* Resets come from both hosts at once, and so close together that they also strike resumptions. */
static void resets_lose_and_repeat_no_byte(void **state)
{
    struct job *job = join(2, ((const struct job_options *)*state)->environment);
    job_run(job, EVERY_RANK, make_buffers);
    job_run(job, EVERY_RANK, split_often);
    while (!job_said(job, "more sockets"))
        job_run(job, EVERY_RANK, move_data);
    job_begin(job, EVERY_RANK, work_until_enough);
    for (int i = 0; i < 12 || (shared->rounds < GROUPS && i < 200); i++) {
        on_host(i % 2, HOSTS_RESET " & " HOSTS_RESET "; wait");
        pass_time(i % 4 * 10 * BW_MS);
    }
    shared->enough = true;
    job_finish(job, EVERY_RANK);
    job_end(job);
    assert_true(job_said(job, RESUMED));
}

/* The firewall answers every dial as if the process had gone. */
static void a_rejecting_firewall_is_no_death(void **state)
{
    (void)state;
    struct job *job = join(2, SETTINGS);
    job_run(job, EVERY_RANK, make_buffers);
    job_run(job, EVERY_RANK, move_data);
    on_host(1, REJECT);
    job_begin(job, EVERY_RANK, move_data);
    job_await(job, "Connection refused", 1);
    pass_time(500 * BW_MS); /* longer than a broken endpoint waits for a cause */
    on_host(1, NO_RULES);
    job_finish(job, EVERY_RANK);
    job_run(job, EVERY_RANK, be_well);
    job_end(job);
}

static void name_the_silence(struct rank *rank)
{
    CHECK_FAILS(await_failure(rank->group), BYWAY_ERR_PEER, "or cut off");
    CHECK(byway_group_lost_rank(rank->group) == rank->peer);
    CHECK(rank->rank || error_says("a new one is refused"));
}

static void one_that_goes_on_rejecting_is_named_at_the_peer_deadline(void **state)
{
    (void)state;
    struct job *job = join(2, SHORT_PEER);
    on_host(1, REJECT);
    job_run(job, EVERY_RANK, name_the_silence);
    job_end(job);
}

static void send_a_control_message(struct rank *rank)
{
    CHECK_OK(bw_mux_send(rank->group->peers[1].control.channel, BW_SIGNAL(RETIRED)));
}

static void name_the_exit(struct rank *rank)
{
    CHECK_FAILS(await_failure(rank->group), BYWAY_ERR_PEER, "exited or was killed");
    CHECK(byway_group_lost_rank(rank->group) == 1);
}

/* Unread input makes the exit a reset. The `peer` deadline is out of reach. */
static void an_exit_that_resets_its_connection_is_named(void **state)
{
    (void)state;
    for (int drops_dials = 0; drops_dials < 2; drops_dials++) {
        struct job *job = join(2, SETTINGS);
        if (drops_dials)
            on_host(1, RULE("tcp flags syn drop"));
        job_signal(job, 1, SIGSTOP);
        job_run(job, 0, send_a_control_message);
        job_signal(job, 1, SIGKILL);
        job_run(job, 0, name_the_exit);
        job_end(job);
    }
}

/* The firewall starts after the connections, so it knows none of them. */
static void a_connection_that_a_firewall_has_forgotten_is_made_again(void **state)
{
    (void)state;
    struct job *job = join(2, SETTINGS);
    job_run(job, EVERY_RANK, make_buffers);
    job_run(job, EVERY_RANK, move_data);
    if (!hosts_run(0, "echo 0 >/proc/sys/net/netfilter/nf_conntrack_tcp_loose && " RULE(
                          "ct state invalid drop"))) {
        print_message("this kernel does not track connections\n");
        skip();
    }
    job_run(job, EVERY_RANK, exchange_some);
    job_end(job);
    assert_true(job_said(job, RESUMED));
}

static void a_first_connection_waits_for_the_network(void **state)
{
    (void)state;
    static const char *const outages[][2] = {{"ip link set eth1 down", "ip link set eth1 up"},
                                             {REJECT, NO_RULES}};
    for (size_t i = 0; i < BW_COUNT(outages); i++) {
        struct job *job = join(2, SETTINGS);
        on_host(!i, outages[i][0]);
        job_begin(job, EVERY_RANK, exchange_some);
        pass_time(600 * BW_MS);
        on_host(!i, outages[i][1]);
        job_finish(job, EVERY_RANK);
        job_end(job);
    }
}

/* Rank 1's HELLO cannot leave, so its socket stalls, and rank 0 calls that closed. Closing it sends
 * the HELLO after all, with the FIN. */
static void a_late_hello_does_not_take_the_place_of_its_repetition(void **state)
{
    (void)state;
    struct job *job = join(2, SETTINGS);
    on_host(1, "nft 'add table inet t; add chain inet t c {type filter hook output priority 0;}; "
               "add rule inet t c tcp flags & fin == 0 ip length > 250 drop'");
    job_begin(job, EVERY_RANK, exchange_some);
    job_await(job, "a socket that has ended", 1);
    pass_time(100 * BW_MS);
    on_host(1, NO_RULES);
    job_finish(job, EVERY_RANK);
    job_end(job);
}

static void post_a_first_send(struct rank *rank)
{
    CHECK_OK(byway_send(rank->group, "x", 1, 0, NULL, &request));
    pass_time(50 * BW_MS);
}

static void finish_the_first_send(struct rank *rank)
{
    char byte = 0;
    wait_for(rank->rank ? BYWAY_OK : byway_recv(rank->group, &byte, 1, 1, NULL, &request));
    CHECK(rank->rank || byte == 'x');
}

static void a_first_connection_outlasts_a_suspension(void **state)
{
    (void)state;
    struct job *job = join(2, SHORT_PEER);
    job_signal(job, 0, SIGSTOP);
    job_run(job, 1, post_a_first_send);
    job_signal(job, 1, SIGSTOP);
    pass_time(1100 * BW_MS);
    job_signal(job, 1, SIGCONT);
    pass_time(50 * BW_MS);
    job_signal(job, 0, SIGCONT);
    job_run(job, EVERY_RANK, finish_the_first_send);
    job_end(job);
}

static void leave(struct rank *rank)
{
    CHECK_OK(byway_group_destroy(rank->group));
    rank->group = NULL;
}

static void send_and_leave(struct rank *rank)
{
    wait_for(byway_send(rank->group, "x", 1, 1, NULL, &request));
    leave(rank);
}

static bool has_seen_it_leave(void *group)
{
    return atomic_load(&((byway_group *)group)->peers[0].left);
}

static void see_it_leave(struct rank *rank)
{
    CHECK(bw_wait_until(has_seen_it_leave, rank->group, bw_after(60 * BW_SECOND)));
    be_well(rank);
}

static void take_the_last_message(struct rank *rank)
{
    char byte = 0;
    wait_for(byway_recv(rank->group, &byte, 1, 0, NULL, &request));
    CHECK(byte == 'x');
}

/* Rank 0's last message, or just its goodbye, meets the reset. */
static void a_rank_that_leaves_first_delivers_what_it_has_sent(void **state)
{
    (void)state;
    for (int sends = 0; sends < 2; sends++) {
        struct job *job = join(2, SETTINGS);
        job_run(job, EVERY_RANK, exchange_some);
        on_host(1, REJECT);
        job_begin(job, 0, sends ? send_and_leave : leave);
        job_await(job, KEEPS_TRYING, 1);
        pass_time(sends ? 0 : 600 * BW_MS); /* longer than a failed group waits for its notices */
        on_host(1, NO_RULES);
        job_finish(job, 0);
        job_let_go(job, 0);
        job_run(job, 1, see_it_leave);
        if (sends)
            job_run(job, 1, take_the_last_message);
        job_end(job);
    }
}

static void meet_the_opposite_rank(struct rank *rank)
{
    char byte = 0;
    wait_for(rank->rank == 1 ? byway_send(rank->group, "x", 1, 3, NULL, &request)
                             : byway_recv(rank->group, &byte, 1, 1, NULL, &request));
}

/* Ranks 1 and 3 are no neighbours, and those of rank 1 can tell nobody of its exit. */
static void a_goodbye_does_not_wait_for_a_rank_that_has_exited(void **state)
{
    (void)state;
    struct job *job = join(4, SETTINGS);
    job_begin(job, 1, meet_the_opposite_rank);
    job_run(job, 3, meet_the_opposite_rank);
    job_finish(job, 1);
    for (int rank = 0; rank < 3; rank++)
        job_signal(job, rank, SIGSTOP);
    job_run(job, 3, send_a_control_message);
    job_signal(job, 1, SIGKILL);
    job_await(job, "rank 3 keeps trying to connect to rank 1", 1);
    job_run(job, 3, leave);
    for (int rank = 0; rank < 3; rank += 2)
        job_signal(job, rank, SIGKILL);
    job_end(job);
}

static void be_reset_while_forming(struct rank *rank)
{
    byway_group *group;
    CHECK(byway_group_create(&rank->options, &group) == BYWAY_ERR_PEER);
    CHECK(error_says("was reset while the group was forming") && !error_says("was killed"));
}

/* Rank 2 never comes. */
static void a_reset_of_a_rendezvous_is_not_called_a_death(void **state)
{
    (void)state;
    struct job *job = job_start(&(struct job_options){
        .ranks = 3, .environment = PATIENT " BYWAY_LOG=debug", .before = hosts_enter});
    for (int rank = 0; rank < 2; rank++)
        job_begin(job, rank, be_reset_while_forming);
    job_await(job, "rank 1 of 3 has come", 1);
    on_host(1, HOSTS_RESET);
    job_finish(job, EVERY_RANK);
    job_end(job);
}

#define TEST(name) cmocka_unit_test_teardown(name, restore)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST_WITH("resets, with workers", resets_lose_and_repeat_no_byte,
                      .environment = SETTINGS " NCCL_SOCKET_NTHREADS=2 NCCL_NSOCKS_PERTHREAD=1"),
        JOB_TEST_WITH("resets, without workers", resets_lose_and_repeat_no_byte,
                      .environment = SETTINGS " NCCL_NSOCKS_PERTHREAD=2"),
        TEST(a_rejecting_firewall_is_no_death),
        TEST(one_that_goes_on_rejecting_is_named_at_the_peer_deadline),
        TEST(an_exit_that_resets_its_connection_is_named),
        TEST(a_connection_that_a_firewall_has_forgotten_is_made_again),
        TEST(a_first_connection_waits_for_the_network),
        TEST(a_late_hello_does_not_take_the_place_of_its_repetition),
        TEST(a_first_connection_outlasts_a_suspension),
        TEST(a_rank_that_leaves_first_delivers_what_it_has_sent),
        TEST(a_goodbye_does_not_wait_for_a_rank_that_has_exited),
        TEST(a_reset_of_a_rendezvous_is_not_called_a_death),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
    if (!hosts_make(1) || !hosts_can_reset())
        return SKIPPED;
    if (!hosts_run(0, REJECT " && " NO_RULES)) {
        printf("skipped: it needs nft(8), and a kernel whose rules can reject\n");
        return SKIPPED;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
