/* Groups that come from groups: split, shrink and grow. */
#include <signal.h>
#include <unistd.h>

#include "tests/support/regroup.h"

#define REFUSED(call, text) CHECK_FAILS(call, BYWAY_ERR_ARGUMENT, text)

static const char *const both_ways[] = {PATIENT, PATIENT " BYWAY_PATHS=tcp"};

static void replace_group(struct rank *rank, byway_group *group)
{
    byway_group_destroy(rank->group);
    rank->group = group;
}

static void split_in_several_ways(struct rank *rank)
{
    static const char *const halves[] = {"4 2 0", "3 1"};
    byway_group *half;
    byway_group *other = rank->group;
    CHECK_OK(byway_group_split(rank->group, rank->rank % 2, -rank->rank, NULL, &half));
    /* Equal keys keep the order, and one rank stays out. */
    CHECK_OK(byway_group_split(rank->group, rank->rank ? 7 : BYWAY_NO_COLOUR, 0, NULL, &other));
    CHECK((other == NULL) == (rank->rank == 0));
    if (other)
        expect_members(rank, other, "1 2 3 4");
    CHECK_OK(byway_group_destroy(other));
    expect_members(rank, rank->group, "0 1 2 3 4");
    CHECK(byway_group_parent_rank(half, byway_group_rank(half)) == rank->rank);
    CHECK(byway_group_parent_rank(rank->group, 0) == -1);
    CHECK(byway_group_gpu(half) == byway_group_gpu(rank->group));
    replace_group(rank, half);
    expect_members(rank, half, halves[rank->rank % 2]);
    CHECK_OK(byway_group_split(half, rank->rank, 0, NULL, &other));
    CHECK(byway_group_size(other) == 1);
    replace_group(rank, other);
}

static void a_split_orders_by_key_and_outlives_its_parent(void **state)
{
    (void)state;
    for (int way = 0; way < 3; way++) {
        struct job *job = job_join(
            &(struct job_options){.ranks = 5, .gpu = way == 2, .environment = both_ways[way % 2]});
        job_run(job, EVERY_RANK, split_in_several_ways);
        job_end(job);
        assert_int_equal(job_said(job, "byway:"), 0);
    }
}

static void shrink_by_the_lost_rank(struct rank *rank)
{
    byway_group *group;
    CHECK(await_failure(rank->group) == BYWAY_ERR_PEER);
    int lost = byway_group_lost_rank(rank->group);
    CHECK(lost == 0);
    CHECK_OK(byway_group_shrink(rank->group, &lost, 1, NULL, &group));
    replace_group(rank, group);
    expect_members(rank, group, "1 2 3 4 5");
    CHECK(byway_group_lost_rank(group) == -1);
}

static void a_shrink_needs_no_help_from_rank_0(void **state)
{
    (void)state;
    for (int way = 0; way < 3; way++) {
        struct job *job = job_join(&(struct job_options){
            .ranks = 6, .environment = way < 2 ? both_ways[way] : "BYWAY_TIMEOUT_PEER=2"});
        job_signal(job, 0, way < 2 ? SIGKILL : SIGSTOP);
        job_run(job, EVERY_RANK, shrink_by_the_lost_rank);
        job_end(job);
    }
}

static void shrink_again_and_again(struct rank *rank)
{
    static const int lists[2][3] = {{1, 2, 1}, {2, 1, 2}};
    byway_group *group;
    if (rank->rank == 0 || rank->rank == 3) {
        CHECK_OK(byway_group_shrink(rank->group, lists[rank->rank % 2], 3, NULL, &group));
        expect_members(rank, group, "0 3");
        CHECK_OK(byway_group_destroy(group));
    }
    expect_members(rank, rank->group, "0 1 2 3");
    rank_barrier(rank);
    CHECK_OK(byway_group_abort(rank->group));
    for (int turn = 0; turn < 3; turn++) {
        CHECK_OK(byway_group_shrink(rank->group, NULL, 0, NULL, &group));
        expect_members(rank, group, "0 1 2 3");
        CHECK_OK(byway_group_destroy(group));
    }
}

static void shrinking_by_nobody_rebuilds_a_failed_group(void **state)
{
    (void)state;
    for (int way = 0; way < 3; way++) {
        struct job *job = job_join(
            &(struct job_options){.ranks = 4, .gpu = way == 2, .environment = both_ways[way % 2]});
        job_run(job, EVERY_RANK, shrink_again_and_again);
        job_end(job);
    }
}

static void shrink_alone(struct rank *rank)
{
    byway_group_options options = BYWAY_GROUP_OPTIONS_INIT;
    byway_group *group;
    options.timeouts.connect = 0.01;
    CHECK(byway_group_shrink(rank->group, NULL, 0, &options, &group) == BYWAY_ERR_TIMEOUT);
}

/* A rank may first hear of the attempt that it has missed. */
static void shrink_together(struct rank *rank)
{
    byway_group *group;
    if (byway_group_shrink(rank->group, NULL, 0, NULL, &group) != BYWAY_OK) {
        CHECK(rank->rank && error_says("did not join"));
        CHECK_OK(byway_group_shrink(rank->group, NULL, 0, NULL, &group));
    }
    expect_members(rank, group, "0 1");
    CHECK_OK(byway_group_destroy(group));
}

static void a_shrink_that_one_rank_missed_does_not_spoil_the_next(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){.ranks = 2});
    for (int turn = 0; turn < 4; turn++) {
        for (int again = 0; again <= turn / 2; again++)
            job_run(job, turn % 2, shrink_alone);
        job_run(job, EVERY_RANK, shrink_together);
    }
    job_end(job);
}

static void miss_one_of_the_dead(struct rank *rank)
{
    byway_group *group;
    CHECK_FAILS(byway_group_shrink(rank->group, (int[]){1}, 1, NULL, &group), BYWAY_ERR_PEER,
                "rank 2 (rank 3 of the parent) exited or was killed");
    CHECK(byway_group_lost_rank(rank->group) == 3);
    CHECK_OK(byway_group_shrink(rank->group, (int[]){1, 3}, 2, NULL, &group));
    expect_members(rank, group, "0 2 4");
    replace_group(rank, group);
}

static void a_shrink_names_a_dead_rank_that_its_list_lacks(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){.ranks = 5, .environment = PATIENT});
    job_signal(job, 1, SIGKILL);
    job_signal(job, 3, SIGKILL);
    job_run(job, EVERY_RANK, miss_one_of_the_dead);
    job_end(job);
}

/* Rank 3 begins with another list than rank 0, as it would if it had named another rank first. */
static void shrink_by_each_lost_rank(struct rank *rank)
{
    byway_group *group;
    CHECK(await_failure(rank->group) == BYWAY_ERR_PEER);
    int lost[3] = {rank->rank == 3 ? 5 : byway_group_lost_rank(rank->group)};
    for (int count = 1; byway_group_shrink(rank->group, lost, count, NULL, &group); count++) {
        CHECK(count < 3);
        lost[count] = byway_group_lost_rank(rank->group);
    }
    expect_members(rank, group, "0 2 3");
    replace_group(rank, group);
}

static void failed_shrinks_lead_every_rank_to_the_same_list(void **state)
{
    (void)state;
    for (int way = 0; way < 2; way++) {
        struct job *job =
            job_join(&(struct job_options){.ranks = 6, .environment = both_ways[way]});
        for (const int *rank = (const int[]){1, 4, 5, 0}; *rank; rank++)
            job_signal(job, *rank, SIGKILL);
        job_run(job, EVERY_RANK, shrink_by_each_lost_rank);
        job_end(job);
    }
}

static void shrink_and_die(struct rank *rank)
{
    byway_group *group;
    CHECK_OK(byway_group_shrink(rank->group, NULL, 0, NULL, &group));
    _exit(0);
}

static void a_rank_that_dies_as_it_returns_fails_no_other_rank_s_call(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){.ranks = 16});
    job_begin(job, EVERY_RANK, shrink_and_die);
    for (int rank = 0; rank < 16; rank++)
        assert_int_equal(job_await_exit(job, rank), 0);
}

static void join_with_little_patience(struct rank *rank)
{
    byway_group *group;
    byway_group_options options = BYWAY_GROUP_OPTIONS_INIT;
    options.timeouts.connect = 1;
    options.timeouts.operation = 15; /* so it warns after 1.5 s */
    CHECK_OK(byway_group_split(rank->group, 0, 0, &options, &group));
    replace_group(rank, group);
}

static void split_in_one(struct rank *rank)
{
    byway_group *group;
    byway_group_options options = BYWAY_GROUP_OPTIONS_INIT;
    options.timeouts.connect = 1000;
    CHECK_OK(byway_group_split(rank->group, 0, 0, &options, &group));
    expect_members(rank, rank->group, "0 1");
    CHECK_OK(byway_group_destroy(group));
}

static void a_late_split_is_waited_for_past_the_connect_deadline(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){.ranks = 2});
    job_run(job, EVERY_RANK, join_with_little_patience);
    job_begin(job, 0, split_in_one);
    job_await(job, "in byway_group_split(): rank 1 is alive", 1);
    job_run(job, 1, split_in_one);
    job_finish(job, 0);
    job_end(job);
}

static void give_different_lists(struct rank *rank)
{
    byway_group *group;
    byway_group_options options = BYWAY_GROUP_OPTIONS_INIT;
    options.timeouts.connect = 0.5;
    if (rank->rank < 2)
        CHECK_FAILS(byway_group_shrink(rank->group, (int[]){2 + rank->rank}, 1, &options, &group),
                    BYWAY_ERR_TIMEOUT, "with the same list");
    expect_members(rank, rank->group, "0 1 2 3");
}

static void call_wrongly(struct rank *rank)
{
    byway_group *group = NULL;
    byway_group_options options = BYWAY_GROUP_OPTIONS_INIT;
    byway_id id;
    REFUSED(byway_group_split(NULL, 0, 0, NULL, &group), "NULL");
    REFUSED(byway_group_split(rank->group, 0, 0, NULL, NULL), "NULL");
    REFUSED(byway_group_split(rank->group, -2, 0, NULL, &group), "`colour` is -2");
    REFUSED(byway_group_shrink(rank->group, NULL, 1, NULL, &group), "`excluded` is NULL");
    REFUSED(byway_group_shrink(rank->group, (int[]){4}, 1, NULL, &group), "no rank 4");
    REFUSED(byway_group_shrink(rank->group, &rank->rank, 1, NULL, &group), "is excluded");
    REFUSED(byway_group_grow(rank->group, 3, NULL, &group), "`ranks` is 3");
    options.timeouts.peer = -1;
    REFUSED(byway_group_grow(rank->group, 5, &options, &group), "`timeouts`");
    CHECK_OK(byway_group_grow_id(rank->group, &id));
    options = (byway_group_options){sizeof options, &id, 0, 5, BYWAY_GPU_NONE};
    REFUSED(byway_group_create(&options, &group), "newcomers take the new numbers");
    CHECK(!group);
    options = (byway_group_options)BYWAY_GROUP_OPTIONS_INIT;
    options.policy_file = rank->rank == 2 ? "/nonexistent.yaml" : NULL;
    CHECK_FAILS(byway_group_split(rank->group, 0, 0, &options, &group), BYWAY_ERR_CONFIG,
                "/nonexistent.yaml");
}

static void wrong_calls_leave_the_parent_as_it_was(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){.ranks = 4});
    job_run(job, EVERY_RANK, call_wrongly);
    job_run(job, EVERY_RANK, give_different_lists);
    job_end(job);
}

static void inherit_a_timeout(struct rank *rank)
{
    byway_group *group;
    byway_request request;
    rank->options.timeouts.operation = 0.3;
    rank->options.timeouts.stall = 1e-12; /* as zero, it would strike first */
    rank_join(rank);
    CHECK_OK(byway_group_split(rank->group, 0, 0, NULL, &group));
    CHECK_OK(byway_recv(group, NULL, 0, rank->rank, NULL, &request));
    CHECK_FAILS(byway_wait(request), BYWAY_ERR_TIMEOUT, "`operation` deadline");
    replace_group(rank, group);
}

static void overrule_the_options(struct rank *rank)
{
    rank->options.timeouts.connect = 1e300;
    CHECK_FAILS(byway_group_create(&rank->options, &rank->group), BYWAY_ERR_TIMEOUT, "rank 1 of 2");
}

static void timeouts_come_from_the_options_unless_a_variable_is_set(void **state)
{
    (void)state;
    struct job *job = job_start(&(struct job_options){.ranks = 1});
    job_run(job, 0, inherit_a_timeout);
    job_end(job);
    job = job_start(&(struct job_options){.ranks = 2, .environment = "BYWAY_TIMEOUT_CONNECT=0.5"});
    job_run(job, 0, overrule_the_options);
    job_end(job);
}

static byway_id *grow_id;

static void invite(struct rank *rank)
{
    rank->options.ranks = 2;
    rank_join(rank);
    if (rank->rank == 1)
        CHECK_OK(byway_group_grow_id(rank->group, grow_id));
}

static void be_turned_away(struct rank *rank)
{
    rank->options.id = grow_id;
    CHECK_FAILS(byway_group_create(&rank->options, &rank->group), BYWAY_ERR_PEER, "rank 1 on ");
}

static void a_newcomer_hears_that_the_group_has_failed(void **state)
{
    (void)state;
    grow_id = shared_memory(sizeof *grow_id);
    struct job *job = job_start(&(struct job_options){.ranks = 3, .environment = PATIENT});
    job_begin(job, 0, invite);
    job_run(job, 1, invite);
    job_finish(job, 0);
    job_begin(job, 2, be_turned_away);
    job_signal(job, 1, SIGKILL);
    job_finish(job, 2);
    job_end(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(a_split_orders_by_key_and_outlives_its_parent),
        JOB_TEST(a_shrink_needs_no_help_from_rank_0),
        JOB_TEST(shrinking_by_nobody_rebuilds_a_failed_group),
        JOB_TEST(a_shrink_that_one_rank_missed_does_not_spoil_the_next),
        JOB_TEST(a_shrink_names_a_dead_rank_that_its_list_lacks),
        JOB_TEST(failed_shrinks_lead_every_rank_to_the_same_list),
        JOB_TEST(a_rank_that_dies_as_it_returns_fails_no_other_rank_s_call),
        JOB_TEST(a_late_split_is_waited_for_past_the_connect_deadline),
        JOB_TEST(wrong_calls_leave_the_parent_as_it_was),
        JOB_TEST(timeouts_come_from_the_options_unless_a_variable_is_set),
        JOB_TEST(a_newcomer_hears_that_the_group_has_failed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
