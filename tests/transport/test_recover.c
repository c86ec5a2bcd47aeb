/* test_recover [ROUNDS [GLOB]]: byway_group_recover(), on three hosts of two ranks. With ROUNDS, in
 * which ranks are killed at random, it also runs the rest of the tests that wait out a deadline. */
#include <sched.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "tests/support/folder.h"
#include "tests/support/hosts.h"
#include "tests/support/regroup.h"
#include "transport/group/group.h"

#define RANKS 6

/* In seconds. A test waits it out only for ranks that stay silent. */
#define BRIEF 1.5

static int rounds = 8;

static struct plan {
    char members[4 * RANKS]; /* of the group that is to form */
    const char *refusal;     /* what the ranks outside it are told */
    byway_group_options options;
    atomic_bool all_killed;
    unsigned port;
} * plan;

/* A rank's own: the job's number of each rank of its group. */
static _Thread_local int names[JOB_RANKS] = {0, 1, 2, 3, 4, 5, 6, 7};

static struct job *start(struct job_options options)
{
    plan = shared_memory(sizeof *plan);
    plan->options = (byway_group_options)BYWAY_GROUP_OPTIONS_INIT;
    plan->options.timeouts.connect = plan->options.timeouts.peer = 1000;
    options.ranks = options.ranks ? options.ranks : RANKS;
    return job_join(&options);
}

static void expect(const char *members, const char *refusal)
{
    bw_text_copy(plan->members, sizeof plan->members, members);
    plan->refusal = refusal;
}

static void adopt(struct rank *rank, byway_group *group)
{
    byway_group_destroy(rank->group);
    rank->group = group;
    for (int i = 0; i < byway_group_size(group); i++)
        names[i] = names[byway_group_parent_rank(group, i)];
}

static bool has_members(const byway_group *group)
{
    char found[4 * RANKS] = "";
    for (int i = 0; i < byway_group_size(group); i++)
        bw_text_append(found, sizeof found, "%s%d", i ? " " : "", names[i]);
    return !strcmp(found, plan->members);
}

static void recover(struct rank *rank)
{
    byway_group *group = NULL;
    byway_status status = byway_group_recover(rank->group, &plan->options, &group);
    if (!strchr(plan->members, '0' + rank->rank)) {
        CHECK_FAILS(status, BYWAY_ERR_PEER, plan->refusal);
        CHECK(!group);
        return;
    }
    CHECK_OK(status);
    CHECK(byway_group_status(rank->group) != BYWAY_OK);
    adopt(rank, group);
    CHECK(has_members(group));
    CHECK(byway_group_parent_rank(group, byway_group_size(group)) == -1);
    expect_members(rank, group, plan->members);
}

static void kill_all(struct job *job, const char *ranks)
{
    for (; *ranks; ranks++)
        job_signal(job, *ranks - '0', SIGKILL);
}

static void enter_container(int rank)
{
    (void)rank;
    CHECK(!unshare(CLONE_NEWNET));
    unsetenv("BYWAY_IFNAME");
}

/* Neither survivor of the first loss is among a majority of the six. */
static void lose_ranks_until_one_is_left(struct job_options options)
{
    struct job *job = start(options);
    kill_all(job, "0135");
    expect("2 4", NULL);
    job_run(job, EVERY_RANK, recover);
    job_run(job, EVERY_RANK, recover); /* a healthy group too */
    kill_all(job, "2");
    expect("4", NULL);
    job_run(job, EVERY_RANK, recover);
    job_end(job);
    assert_int_equal(job_said(job, "may be alive"), 0);
}

static void ranks_that_have_exited_do_not_count(void **state)
{
    (void)state;
    char folder[] = "/tmp/byway-test-XXXXXX";
    lose_ranks_until_one_is_left((struct job_options){.gpu = true, .without_gpu = 2});
    lose_ranks_until_one_is_left((struct job_options){.before = hosts_enter});
    assert_non_null(mkdtemp(folder));
    setenv("BYWAY_SOCKET_DIR", folder, 1);
    lose_ranks_until_one_is_left((struct job_options){.before = enter_container});
    /* A rank that has yet to call has no socket there, but is not silent. */
    struct job *job = start((struct job_options){.ranks = 2, .before = enter_container});
    plan->options.timeouts.peer = BRIEF;
    expect("0 1", NULL);
    job_begin(job, 0, recover);
    bw_wait_fds(NULL, 0, bw_after((bw_time)(1.2 * BRIEF * BW_SECOND)));
    job_run(job, 1, recover);
    job_finish(job, 0);
    job_end(job);
    unsetenv("BYWAY_SOCKET_DIR");
    remove_folder(folder, 0);
}

static void leave(struct rank *rank)
{
    byway_group_discard(rank->group);
    rank->group = NULL;
}

static void nor_do_threads_that_have_freed_the_group(void **state)
{
    (void)state;
    struct job *job = start((struct job_options){.ranks = 3, .threads = true});
    for (int gone = 0; gone < 2; gone++) {
        job_run(job, gone, leave);
        expect(gone ? "2" : "1 2", NULL);
        for (int rank = gone + 1; rank < 3; rank++)
            job_begin(job, rank, recover);
        job_finish(job, EVERY_RANK);
    }
    job_end(job);
}

static void a_late_rank_is_waited_for_and_may_lead(void **state)
{
    (void)state;
    struct job *job = start((struct job_options){.ranks = 4});
    kill_all(job, "2");
    expect("0 1 3", NULL);
    job_begin(job, 1, recover);
    job_begin(job, 3, recover);
    bw_wait_fds(NULL, 0, bw_after(400 * BW_MS)); /* so that rank 1 leads first */
    job_begin(job, 0, recover);
    job_finish(job, EVERY_RANK);
    job_end(job);
}

static void keep_only_a_copy(struct rank *rank)
{
    byway_group *copy;
    CHECK_OK(byway_group_shrink(rank->group, NULL, 0, NULL, &copy));
    adopt(rank, copy);
}

/* No control link joins the two, and the others have freed every group of the recovery. */
static void a_rank_that_is_too_late_is_left_out(void **state)
{
    (void)state;
    struct job *job = start((struct job_options){.ranks = 6, .environment = "BYWAY_PATHS=tcp"});
    kill_all(job, "0245");
    plan->options.timeouts.connect = BRIEF;
    expect("1", "has been left out");
    job_run(job, 1, recover);
    job_run(job, 1, keep_only_a_copy);
    job_run(job, 3, recover);
    job_end(job);
    assert_int_equal(job_said(job, "rank 3 did not come before the `connect` deadline"), 1);
}

/* Ranks 0 and 1 stop as leader and follower. Rank 1 has no link to any rank that goes on. */
static void stopped_ranks_do_not_go_on_after_the_others_have_finished(void **state)
{
    (void)state;
    struct job *job = start((struct job_options){.ranks = 8, .environment = "BYWAY_PATHS=tcp"});
    kill_all(job, "2");
    expect("3 4 5 6 7", "has been left out");
    for (int rank = 0; rank < 2; rank++)
        job_begin(job, rank, recover);
    bw_wait_fds(NULL, 0, bw_after(100 * BW_MS));
    for (int rank = 0; rank < 2; rank++)
        job_signal(job, rank, SIGSTOP);
    plan->options.timeouts.peer = BRIEF;
    job_run(job, EVERY_RANK, recover);
    job_end(job);
    for (int rank = 0; rank < 2; rank++)
        job_signal(job, rank, SIGCONT);
    job_finish(job, EVERY_RANK);
    job_end(job);
}

static void mend(void)
{
    for (int host = 0; host < RANKS / 2; host++)
        assert_true(hosts_plug(host, HOSTS_SWITCH));
}

/* Host 0 is cut off, and neither side sees who has died on the other. */
static void partition(const char *killed, const char *members)
{
    struct job *job = start((struct job_options){.before = hosts_enter});
    assert_true(hosts_plug(0, HOSTS_SPARE));
    kill_all(job, killed);
    plan->options.timeouts.peer = BRIEF;
    expect(members, "too few ranks");
    job_run(job, EVERY_RANK, recover);
    mend();
    plan->options.timeouts.peer = 1000;
    expect(*members ? members : "0 1 4 5", "has been left out");
    for (int rank = 0; rank < RANKS; rank++)
        if (!strchr(members, '0' + rank))
            job_begin(job, rank, recover);
    job_finish(job, EVERY_RANK);
    job_end(job);
}

static void the_majority_of_a_partition_goes_on(void **state)
{
    (void)state;
    partition("5", "2 3 4");
}

static void if_neither_side_has_a_quorum_they_can_try_again(void **state)
{
    (void)state;
    partition("23", "");
}

static void a_minority_does_not_go_on_after_the_majority_has_finished(void **state)
{
    (void)state;
    struct job *job = start((struct job_options){.before = hosts_enter});
    assert_true(hosts_plug(0, HOSTS_SPARE));
    plan->options.timeouts.peer = BRIEF;
    expect("2 3 4 5", "too few ranks");
    job_run(job, EVERY_RANK, recover);
    kill_all(job, "02345"); /* so rank 1 has only heard the verdict */
    mend();
    plan->refusal = "too few ranks";
    job_run(job, 1, recover);
    job_end(job);
}

static void of_two_halves_the_one_with_the_lowest_rank_goes_on(void **state)
{
    (void)state;
    struct job *job = start((struct job_options){.before = hosts_enter});
    kill_all(job, "01");
    assert_true(hosts_plug(2, HOSTS_SPARE));
    plan->options.timeouts.peer = BRIEF;
    expect("2 3", "too few ranks");
    job_run(job, EVERY_RANK, recover);
    mend();
    job_end(job);
}

static void need_firewall(void)
{
    if (!hosts_run(0, HOSTS_REJECT " && " HOSTS_ADMIT)) {
        print_message("it needs nft(8)\n");
        skip();
    }
}

static void a_firewall_s_refusals_are_no_exits(void **state)
{
    (void)state;
    need_firewall();
    struct job *job = start((struct job_options){.before = hosts_enter});
    assert_true(hosts_run(0, HOSTS_REJECT));
    plan->options.timeouts.peer = BRIEF;
    expect("2 3 4 5", "too few ranks");
    job_run(job, EVERY_RANK, recover);
    assert_true(hosts_run(0, HOSTS_ADMIT));
    job_end(job);
}

static void tell_port(struct rank *rank)
{
    const struct bw_address_list *addresses = &rank->group->infos[rank->rank].addresses;
    for (unsigned i = 0; i < addresses->count; i++)
        if (!bw_ip_endpoint_is_loopback(&addresses->endpoints[i]))
            plan->port = addresses->endpoints[i].port;
}

/* As when a firewall comes or goes between two of the leader's dials. Rank 3 is no neighbour of the
 * leader, and its own neighbours are refused nothing. The quota lasts for about ten dials. */
static void a_refusal_of_one_rank_alone_is_no_exit(void **state)
{
    (void)state;
    char rule[256];
    need_firewall();
    struct job *job = start((struct job_options){.before = hosts_enter});
    job_run(job, 3, tell_port);
    snprintf(rule, sizeof rule,
             "nft 'add table inet t; add chain inet t o {type filter hook output priority 0;}; "
             "add rule inet t o tcp dport %u quota until 600 bytes reject with tcp reset'",
             plan->port);
    assert_true(hosts_run(0, rule));
    expect("0 1 2 3 4 5", NULL);
    job_run(job, EVERY_RANK, recover);
    assert_true(hosts_run(0, HOSTS_ADMIT));
    job_end(job);
}

/* Hosts 0 and 1 each have a leader, and each would have a majority with host 2. */
static void two_leaders_that_cannot_meet_form_one_group(void **state)
{
    (void)state;
    struct job *job = start((struct job_options){.before = hosts_enter});
    assert_true(hosts_plug(0, HOSTS_ISOLATED) && hosts_plug(1, HOSTS_ISOLATED));
    plan->options.timeouts.peer = BRIEF;
    expect("0 1 4 5", "");
    job_run(job, EVERY_RANK, recover);
    mend();
    job_end(job);
}

static void give_a_bad_policy(struct rank *rank)
{
    byway_group *group;
    byway_group_options options = plan->options;
    options.policy_file = rank->rank == 1 ? "/nonexistent.yaml" : NULL;
    CHECK_FAILS(byway_group_recover(rank->group, &options, &group), BYWAY_ERR_CONFIG,
                "/nonexistent.yaml");
}

/* Rank 2 is left out of that group, but not of the next. */
static void all_hear_why_the_group_cannot_form(void **state)
{
    (void)state;
    struct job *job = start((struct job_options){.ranks = 3});
    plan->options.timeouts.connect = BRIEF;
    job_begin(job, 1, give_a_bad_policy);
    job_run(job, 0, give_a_bad_policy);
    job_finish(job, 1);
    plan->options.timeouts.connect = 1000;
    expect("0 1 2", NULL);
    job_run(job, EVERY_RANK, recover);
    job_end(job);
}

static bool all_are_killed(void *unused)
{
    (void)unused;
    return plan->all_killed;
}

/* A death can come too late for a recovery, or leave a group that only some ranks have. */
static void recover_until_the_dead_are_gone(struct rank *rank)
{
    do {
        byway_group *group;
        CHECK_OK(byway_group_recover(rank->group, &plan->options, &group));
        adopt(rank, group);
        CHECK(bw_wait_until(all_are_killed, NULL, bw_after(60 * BW_SECOND)));
    } while (!has_members(rank->group));
    expect_members(rank, rank->group, plan->members);
}

/* The first two rounds kill nobody, and show how long a recovery takes on this machine. */
static void ranks_die_during_it(void **state)
{
    (void)state;
    bw_time lengths[2] = {0};
    for (int round = 0; round < rounds + 2; round++) {
        struct job *job = start((struct job_options){.before = round % 2 ? hosts_enter : NULL});
        int victims[2] = {round % 4 < 2 ? 0 : 1 + (int)randombytes_uniform(RANKS - 1),
                          (int)randombytes_uniform(RANKS)};
        int deaths = round < 2 ? 0 : 1 + (victims[0] != victims[1]);
        for (int rank = 0; rank < RANKS; rank++)
            if (!deaths || (rank != victims[0] && rank != victims[1]))
                bw_text_append(plan->members, sizeof plan->members, "%s%d",
                               *plan->members ? " " : "", rank);
        bw_time begun = bw_now();
        job_begin(job, EVERY_RANK, recover_until_the_dead_are_gone);
        for (int i = 0; i < deaths; i++) {
            bw_wait_fds(NULL, 0, bw_after(lengths[round % 2] * randombytes_uniform(1000) / 1000));
            job_signal(job, victims[i], SIGKILL);
        }
        plan->all_killed = true;
        job_finish(job, EVERY_RANK);
        if (!deaths)
            lengths[round] = bw_now() - begun;
        job_end(job);
        job_forget(job);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(ranks_that_have_exited_do_not_count),
        JOB_TEST(nor_do_threads_that_have_freed_the_group),
        JOB_TEST(a_late_rank_is_waited_for_and_may_lead),
        JOB_TEST(ranks_die_during_it),
        JOB_TEST(stopped_ranks_do_not_go_on_after_the_others_have_finished),
        JOB_TEST(the_majority_of_a_partition_goes_on),
        JOB_TEST(a_refusal_of_one_rank_alone_is_no_exit),
        JOB_TEST(a_rank_that_is_too_late_is_left_out),
        JOB_TEST(if_neither_side_has_a_quorum_they_can_try_again),
        JOB_TEST(a_minority_does_not_go_on_after_the_majority_has_finished),
        JOB_TEST(of_two_halves_the_one_with_the_lowest_rank_goes_on),
        JOB_TEST(a_firewall_s_refusals_are_no_exits),
        JOB_TEST(two_leaders_that_cannot_meet_form_one_group),
        JOB_TEST(all_hear_why_the_group_cannot_form),
    };
    rounds = argc > 1 ? (int)strtol(argv[1], NULL, 10) : rounds;
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    size_t count = argc > 1 ? BW_COUNT(tests) : 7;
    return hosts_make(2) ? _cmocka_run_group_tests("recover", tests, count, NULL, NULL) : SKIPPED;
}
