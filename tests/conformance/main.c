/*
 * The conformance suite: one list of cases, for every vendor and path, simulated or real.
 *
 *     conformance host|gpu|mixed processes|threads RANKS PATH [ONLY | -SKIPPED]
 *
 * PATH is the path that ranks 0 and 1 must turn out to use; with "p2p,tcp", rank 0 must also reach
 * the last rank over the second. The last argument is a glob of names. With `mixed`, rank 0 alone
 * has no GPU. TEST_HOST_SIZE puts that many ranks on each of several hosts.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/conformance/cases.h"
#include "tests/support/cases.h"
#include "tests/support/hosts.h"

static struct job_options options;
static struct job *job;
static const char *expected_path;
static const char *path_to_last; /* or NULL */

static void check_path(struct rank *rank)
{
    CHECK(!strcmp(byway_path_name(path_to(rank, rank->peer)), expected_path));
    CHECK(!path_to_last || !strcmp(byway_path_name(path_to(rank, rank->ranks - 1)), path_to_last));
    byway_reason reason = BYWAY_REASON_INIT;
    CHECK_OK(byway_group_reason(rank->group, rank->peer, BYWAY_PATH_P2P, &reason));
    CHECK(!options.without_gpu || !strcmp(reason.code, "no-gpu"));
}

static void joins_over_the_expected_path(void **state)
{
    (void)state;
    job = job_join(&options);
    job_run(job, 0, check_path);
}

static void run_case(void **state)
{
    assert_non_null(job);
    job_run(job, EVERY_RANK, *(step_fn **)*state);
}

static void leaves_without_a_warning(void **state)
{
    (void)state;
    assert_non_null(job);
    job_run(job, EVERY_RANK, leave_cleanly);
    job_end(job);
    /* In the emulated guest, a large message can take long enough for a warning. */
    int slow = getenv("SOFTROCE_VM_RESET") ? job_said(job, " has waited ") : 0;
    assert_int_equal(job_said(job, "byway:"), slow);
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
    char *paths = argv[4];
    expected_path = strsep(&paths, ",");
    path_to_last = paths;
    if (options.gpu && !machine_has_gpu())
        return SKIPPED;
    const char *host_size = getenv("TEST_HOST_SIZE");
    if (host_size && !hosts_make((int)strtol(host_size, NULL, 10)))
        return SKIPPED;
    options.before = host_size ? hosts_enter : NULL;
    static struct step_case cases[] = {CASES(STEP_CASE){"past_4_gib", past_4_gib, false}};
    const char *choice = argc > 5 ? argv[5] : "-past_4_gib";
    struct CMUnitTest tests[BW_COUNT(cases) + 2] = {cmocka_unit_test(joins_over_the_expected_path)};
    size_t count = 1 + choose_cases(cases, BW_COUNT(cases), choice,
                                    options.gpu && !options.without_gpu, run_case, tests + 1);
    tests[count++] = (struct CMUnitTest)cmocka_unit_test(leaves_without_a_warning);
    return _cmocka_run_group_tests("conformance", tests, count, NULL, job_teardown) != 0;
}
