/*
 * The agents' conformance suite: one list of cases, for every vendor and path, simulated or real.
 *
 *     conformance host|gpu|mixed processes|threads RANKS PATH [ONLY | -SKIPPED]
 *
 * Each rank has an agent, and connects it to the other of its pair, or if it has none to itself.
 * PATH is the path that ranks 0 and 1 must turn out to use. The last argument is a glob of names.
 * With `mixed`, rank 0 alone has no GPU.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/agent/cases.h"
#include "tests/support/cases.h"

static struct job_options options;
static struct job *job;
static const char *expected_path;
static int warnings;

static void check_path(struct rank *rank)
{
    byway_peer *peer = peers[rank->rank];
    byway_reason reason = BYWAY_REASON_INIT;
    byway_path path;
    CHECK_OK(byway_peer_status(peer));
    CHECK(rank->rank > 1 || is_over(peer, expected_path));
    CHECK_OK(byway_peer_path(peer, &path));
    CHECK_OK(byway_peer_reason(peer, path, &reason));
    CHECK(reason.verdict == BYWAY_VERDICT_PROVED);
}

static void connects_over_the_expected_path(void **state)
{
    (void)state;
    job = agents_join(&options);
    job_run(job, EVERY_RANK, check_path);
}

static void run_case(void **state)
{
    assert_non_null(job);
    job_run(job, EVERY_RANK, *(step_fn **)*state);
    /* It comes last, since a connection gives this warning only once. */
    if (*(step_fn **)*state == every_kind_of_memory)
        warnings = job_said(job, "using host memory for a region");
}

static void has_nothing_left(struct rank *rank)
{
    expect_no_notification(rank);
    check_path(rank);
}

static void leaves_without_a_warning(void **state)
{
    (void)state;
    assert_non_null(job);
    job_run(job, EVERY_RANK, has_nothing_left);
    job_run(job, 0, agent_disconnect);
    agents_end(job);
    assert_int_equal(job_said(job, "byway:"), warnings + job_said(job, "no kernel loads"));
}

int main(int argc, char **argv)
{
    if (argc < 5)
        return 2;
    options = (struct job_options){
        .gpu = strcmp(argv[1], "host") != 0,
        .without_gpu = !strcmp(argv[1], "mixed"),
        .threads = !strcmp(argv[2], "threads"),
        .ranks = (int)strtol(argv[3], NULL, 10),
    };
    expected_path = argv[4];
    if (options.gpu && !machine_has_gpu())
        return SKIPPED;
    static struct step_case cases[] = {CASES(STEP_CASE)};
    struct CMUnitTest tests[BW_COUNT(cases) + 2] = {
        cmocka_unit_test(connects_over_the_expected_path)};
    size_t count = 1 + choose_cases(cases, BW_COUNT(cases), argc > 5 ? argv[5] : "*",
                                    options.gpu && !options.without_gpu, run_case, tests + 1);
    tests[count++] = (struct CMUnitTest)cmocka_unit_test(leaves_without_a_warning);
    return _cmocka_run_group_tests("agents", tests, count, NULL, job_teardown) != 0;
}
