/* First connections are made side by side: over `tcp`, or the path that BYWAY_PATHS names. */
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "tests/support/regroup.h"
#include "transport/bootstrap/listener.h"
#include "transport/bootstrap/socket.h"
#include "transport/group/group.h"

#define SETTINGS "BYWAY_IFNAME=lo " PATIENT

static bool is_stopped(int rank)
{
    return rank == 0 || rank == 9 || rank == JOB_RANKS - 1;
}

static int names[JOB_RANKS];
static byway_request requests[JOB_RANKS][2];

static void post_to_all(struct rank *rank)
{
    for (int peer = 0; peer < rank->ranks; peer++) {
        if (peer == rank->rank)
            continue;
        CHECK_OK(byway_send(rank->group, &rank->rank, sizeof(int), peer, NULL, &requests[peer][0]));
        CHECK_OK(
            byway_recv(rank->group, &names[peer], sizeof(int), peer, NULL, &requests[peer][1]));
    }
}

static void hear_from(const struct rank *rank, int peer)
{
    if (peer == rank->rank)
        return;
    CHECK_OK(byway_wait(requests[peer][0]));
    CHECK_OK(byway_wait(requests[peer][1]));
    CHECK(names[peer] == peer);
}

static void meet_those_that_run(struct rank *rank)
{
    post_to_all(rank);
    for (int peer = 0; peer < rank->ranks; peer++)
        if (!is_stopped(peer))
            hear_from(rank, peer);
}

static void meet_the_rest(struct rank *rank)
{
    if (is_stopped(rank->rank))
        post_to_all(rank);
    for (int peer = 0; peer < rank->ranks; peer++)
        if (is_stopped(peer) || is_stopped(rank->rank))
            hear_from(rank, peer);
}

/* Each rank has more peers than the connector has threads to dial with. */
static void stopped_peers_hold_up_only_their_own_connections(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){.ranks = JOB_RANKS, .environment = SETTINGS});
    for (int rank = 0; rank < JOB_RANKS; rank++)
        if (is_stopped(rank))
            job_signal(job, rank, SIGSTOP);
    job_run(job, EVERY_RANK, meet_those_that_run);
    for (int rank = 0; rank < JOB_RANKS; rank++)
        if (is_stopped(rank))
            job_signal(job, rank, SIGCONT);
    job_run(job, EVERY_RANK, meet_the_rest);
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

#define BURST 1023

static bool await_input(int fd)
{
    return bw_wait_fds(&(struct pollfd){fd, POLLIN}, 1, bw_after(60 * BW_SECOND));
}

/* The listener has accepted them all before the first one answers, as over a slow network. */
static void dial_as_many_members(struct rank *rank)
{
    static int fds[BURST];
    const struct bw_address_list *addresses = &rank->group->infos[0].addresses;
    struct bw_address address = bw_ip_endpoint_address(&addresses->endpoints[0]);
    CHECK(bw_ip_endpoint_is_loopback(&addresses->endpoints[0]));
    bw_listener_expect(rank->group->control.listener, BURST + 1);
    for (int i = 0; i < BURST; i++)
        CHECK((fds[i] = bw_socket_connect(&address)) >= 0 && await_input(fds[i]));
    for (int i = 0; i < BURST; i++) {
        struct bw_handshake handshake;
        enum bw_handshake_state state =
            bw_handshake_start(&handshake, &rank->group->control.access, addresses, true, fds[i]);
        while (state == BW_UNPROVED && await_input(fds[i]))
            state = bw_handshake_continue(&handshake, fds[i]);
        CHECK(state == BW_MEMBER);
        bw_socket_close(&fds[i]);
    }
}

static void a_burst_of_members_is_admitted(void **state)
{
    (void)state;
    struct rlimit limit;
    assert_false(getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = limit.rlim_max;
    if (limit.rlim_max < 3 * BURST || setrlimit(RLIMIT_NOFILE, &limit)) {
        print_message("`ulimit -Hn` is too low for both ends of %d connections\n", BURST);
        skip();
    }
    struct job *job = job_join(&(struct job_options){.ranks = 2, .environment = SETTINGS});
    job_run(job, 0, dial_as_many_members);
    job_end(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(stopped_peers_hold_up_only_their_own_connections),
        JOB_TEST(a_burst_of_members_is_admitted),
    };
    setenv("BYWAY_PATHS", "tcp", 0);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
