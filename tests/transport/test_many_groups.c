/* Groups share the process's threads, listening sockets and control connections, and yet each is
 * authenticated, and ends or fails, by itself. */
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/buffer.h"
#include "tests/support/holdings.h"
#include "tests/support/regroup.h"
#include "transport/bootstrap/dial.h"
#include "transport/group/group.h"
#include "transport/group/progress_wake.h"

#define GROUPS 40

static byway_group *groups[GROUPS];

/* With a new id, and so with another secret. */
static byway_group *create_unrelated(struct rank *rank)
{
    byway_group_options options = rank->options;
    byway_group *group;
    byway_request request;
    byway_id id = {0};
    options.id = &id;
    if (!rank->rank)
        CHECK_OK(byway_id_create(&id));
    CHECK_OK(byway_broadcast(rank->group, &id, &id, sizeof id, BYWAY_UINT8, 0, NULL, &request));
    CHECK_OK(byway_wait(request));
    CHECK_OK(byway_group_create(&options, &group));
    return group;
}

static void make_groups(struct rank *rank)
{
    for (int i = 0; i < GROUPS; i++) {
        if (i % 2)
            groups[i] = create_unrelated(rank);
        else
            CHECK_OK(byway_group_split(rank->group, 0, 0, NULL, &groups[i]));
    }
}

static void destroy_groups(struct rank *rank)
{
    (void)rank;
    for (int i = 0; i < GROUPS; i++)
        byway_group_destroy(groups[i]);
}

static void leave(struct rank *rank)
{
    CHECK_OK(byway_group_destroy(rank->group));
    rank->group = NULL;
}

static void count_what_groups_cost(struct rank *rank)
{
    struct holdings none = holdings_now();
    rank_join(rank);
    byway_group_destroy(create_unrelated(rank)); /* so that the first group has connected */
    struct holdings allowed = holdings_now();
    allowed.mappings = INT_MAX;
    allowed.descriptors += 4; /* for the first group's own traffic over tcp */
    make_groups(rank);
    CHECK(holdings_are_within(allowed));
    for (int i = 0; i < GROUPS; i++)
        expect_members(rank, groups[i], "0 1 2");
    if (groups[0]->any_remote) /* its data has a socket for each peer */
        allowed.descriptors += GROUPS * (rank->ranks - 1);
    CHECK(holdings_are_within(allowed));
    destroy_groups(rank);
    leave(rank);
    CHECK(holdings_are_within(none));
}

static void a_group_takes_no_thread_or_descriptor(void **state)
{
    struct job *job = job_start(*state);
    job_run(job, EVERY_RANK, count_what_groups_cost);
    job_end(job);
}

static void name_rank_1(struct rank *rank)
{
    for (int i = 0; i < GROUPS; i++) {
        CHECK(await_failure(groups[i]) == BYWAY_ERR_PEER);
        CHECK(byway_group_lost_rank(groups[i]) == 1);
    }
    destroy_groups(rank);
    byway_group_destroy(rank->group);
    rank->group = NULL;
}

static void lose_rank_1(const struct job_options *options, int signal)
{
    struct job *job = job_join(options);
    job_run(job, EVERY_RANK, make_groups);
    job_signal(job, 1, signal);
    job_run(job, EVERY_RANK, name_rank_1);
    if (signal != SIGKILL)
        job_signal(job, 1, SIGKILL);
    job_end(job);
}

static void a_death_is_named_in_every_group(void **state)
{
    lose_rank_1(*state, SIGKILL);
}

static void a_freeze_is_named_in_every_group(void **state)
{
    (void)state;
    lose_rank_1(&(struct job_options){.ranks = 3, .environment = "BYWAY_TIMEOUT_PEER=3"}, SIGSTOP);
}

/* The first group is the one whose handshake made the connections. */
static void end_all_but_the_last(struct rank *rank)
{
    make_groups(rank);
    leave(rank);
    for (int i = 0; i < GROUPS - 1; i++) {
        if (i % 3 == 0 && rank->rank == i / 3 % rank->ranks)
            CHECK_OK(byway_group_abort(groups[i]));
        if (i % 3 == 0)
            CHECK(await_failure(groups[i]) != BYWAY_OK);
        CHECK(byway_group_destroy(groups[i]) == BYWAY_OK || i % 3 == 0);
        expect_members(rank, groups[GROUPS - 1], "0 1 2");
    }
    rank->group = groups[GROUPS - 1];
}

static void one_group_s_end_spares_the_others(void **state)
{
    struct job *job = job_join(*state);
    job_run(job, EVERY_RANK, end_all_but_the_last);
    job_end(job);
}

/* It makes no call, so the proxy thread has to do the work. */
static bool is_done(void *end)
{
    return bw_load(&((struct bw_end *)end)->mine->done) > 0;
}

static void await_unattended(struct rank *rank, byway_group *group, enum bw_role role)
{
    CHECK(bw_wait_until(is_done, &group->peers[rank->peer].ends[role], bw_after(60 * BW_SECOND)));
}

static void exchange_unattended(struct rank *rank, byway_group *group)
{
    struct buffer out = buffer_make(rank, HOST, 8 * BW_MIB, 0); /* more than a FIFO holds */
    struct buffer in = buffer_make(rank, HOST, out.bytes, 0);
    byway_request requests[2];
    buffer_fill(&out, 1 + rank->rank);
    buffer_fill(&in, 0);
    CHECK_OK(byway_send(group, out.data, out.bytes, rank->peer, NULL, &requests[0]));
    CHECK_OK(byway_recv(group, in.data, in.bytes, rank->peer, NULL, &requests[1]));
    await_unattended(rank, group, BW_SENDER);
    await_unattended(rank, group, BW_RECEIVER);
    CHECK_OK(byway_wait(requests[0]));
    CHECK_OK(byway_wait(requests[1]));
    buffer_check(&in, 1 + rank->peer);
    buffer_free(&out);
    buffer_free(&in);
}

/* Two groups have a receive whose peer never sends, and the lock of the first stays taken. */
static void pass_stuck_groups(struct rank *rank)
{
    byway_group *own[3];
    char never[2];
    for (int i = 0; i < 3; i++)
        CHECK_OK(byway_group_split(rank->group, 0, 0, NULL, &own[i]));
    for (int i = 0; i < 2; i++)
        CHECK_OK(byway_recv(own[i], &never[i], 1, rank->peer, NULL, NULL));
    bw_lock(&own[0]->lock);
    bw_progress_hurry(own[0]);
    exchange_unattended(rank, own[2]);
    CHECK_OK(byway_group_destroy(own[2]));
    bw_unlock(&own[0]->lock);
    rank_barrier(rank);

    for (int i = 0; i < 2; i++) {
        if (rank->rank == i)
            CHECK_OK(byway_group_abort(own[i]));
        await_unattended(rank, own[i], BW_RECEIVER);
        CHECK(byway_group_destroy(own[i]) != BYWAY_OK);
    }
}

static void a_stuck_group_holds_up_no_other(void **state)
{
    struct job *job = job_join(*state);
    job_run(job, EVERY_RANK, pass_stuck_groups);
    job_end(job);
}

static byway_status go_on(void *unused)
{
    (void)unused;
    return BYWAY_OK;
}

static byway_status try_key(const struct bw_access *access, const struct bw_address_list *addresses)
{
    int fd = -1;
    struct bw_limit limit = {bw_after(60 * BW_SECOND), -1, go_on};
    byway_status status = bw_dial(access, addresses, BW_WAY_ANY, &limit, &fd);
    bw_socket_close(&fd);
    return status;
}

static void try_each_other_s_listeners(struct rank *rank)
{
    byway_group *other = create_unrelated(rank);
    struct bw_access access = other->control.access;
    struct bw_address_list addresses = other->infos[rank->peer].addresses;
    const struct bw_address_list *first = &rank->group->infos[rank->peer].addresses;
    CHECK(addresses.endpoints[0].port == first->endpoints[0].port);
    CHECK_OK(try_key(&access, &addresses));
    CHECK(try_key(&access, first) != BYWAY_OK);
    CHECK(try_key(&rank->group->control.access, &addresses) != BYWAY_OK);
    rank_barrier(rank);
    CHECK_OK(byway_group_destroy(other));
    rank_barrier(rank);
    CHECK_FAILS(try_key(&access, &addresses), BYWAY_ERR_PEER, "has left the group");
}

static void a_secret_opens_only_its_own_group(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){.ranks = 2});
    job_run(job, EVERY_RANK, try_each_other_s_listeners);
    job_end(job);
}

static void make_a_group_in_a_child(struct rank *rank)
{
    int status;
    pid_t child = fork();
    if (!child) {
        byway_group *own[2];
        bool well = byway_group_create_all(NULL, 2, NULL, own) == BYWAY_OK &&
                    byway_group_abort(own[0]) == BYWAY_OK &&
                    await_failure(own[1]) == BYWAY_ERR_PEER;
        _exit(!well);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    expect_members(rank, rank->group, "0 1");
}

static void a_forked_child_starts_afresh(void **state)
{
    (void)state;
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    print_message("a sanitizer's locks do not survive the fork of a process that has threads\n");
    skip();
#endif
    struct job *job = job_join(&(struct job_options){.ranks = 2});
    job_run(job, EVERY_RANK, make_a_group_in_a_child);
    job_end(job);
}

#define BOTH_WAYS(name)                                              \
    JOB_TEST_WITH(#name ", local", name, 3, .environment = PATIENT), \
        JOB_TEST_WITH(#name ", tcp", name, 3, .environment = PATIENT " BYWAY_PATHS=tcp")

int main(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_WAYS(a_group_takes_no_thread_or_descriptor),
        BOTH_WAYS(a_death_is_named_in_every_group),
        BOTH_WAYS(one_group_s_end_spares_the_others),
        JOB_TEST_WITH("a stuck group, processes", a_stuck_group_holds_up_no_other, 2,
                      .environment = PATIENT),
        JOB_TEST_WITH("a stuck group, threads", a_stuck_group_holds_up_no_other, 2, .threads = true,
                      .environment = PATIENT),
        JOB_TEST_WITH("a stuck group, tcp", a_stuck_group_holds_up_no_other, 2,
                      .environment = PATIENT " BYWAY_PATHS=tcp"),
        JOB_TEST(a_freeze_is_named_in_every_group),
        JOB_TEST(a_secret_opens_only_its_own_group),
        JOB_TEST(a_forked_child_starts_afresh),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
