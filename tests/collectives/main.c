/*
 * The collectives' suite: one list of cases, for every vendor and path, simulated or real.
 *
 *     collectives host|gpu|mixed processes|threads RANKS[,RANKS]... PATHS [ONLY | -SKIPPED]
 *
 * With `mixed`, odd ranks have no GPU. PATHS is what rank 0's pairs must turn out to use, such as
 * "p2p,staged". The last argument is a glob of names. TEST_HOST_SIZE puts that many ranks
 * on each host.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/collectives/cases.h"
#include "tests/support/cases.h"
#include "tests/support/hosts.h"

static struct job_options options;
static struct job *job;
static bool mixed;
static const char *expected_paths;

static void join(struct rank *rank)
{
    if (mixed && rank->rank % 2) {
        rank->device->ops->stream_destroy(rank->device, rank->stream);
        rank->device->ops->leave(rank->device);
        rank->device->ops->close(rank->device);
        rank->device = NULL;
        rank->options.gpu = BYWAY_GPU_NONE;
        rank->on_stream = (byway_op_options)BYWAY_OP_OPTIONS_INIT;
    }
    rank_join(rank);
}

static void check_paths(struct rank *rank)
{
    bool used[BYWAY_PATH_TCP + 1] = {0};
    for (int peer = 1; peer < rank->ranks; peer++)
        used[path_to(rank, peer)] = true;
    for (byway_path path = 0; rank->ranks > 1 && path < BW_COUNT(used); path++)
        CHECK(used[path] == (strstr(expected_paths, byway_path_name(path)) != NULL));
}

static void joins_over_the_expected_paths(void **state)
{
    (void)state;
    job = job_start(&options);
    job_run(job, EVERY_RANK, join);
    job_run(job, 0, check_paths);
}

static void run_case(void **state)
{
    assert_non_null(job);
    job_run(job, EVERY_RANK, *(step_fn **)*state);
}

static void leaves_cleanly(void **state)
{
    (void)state;
    assert_non_null(job);
    job_run(job, EVERY_RANK, leave_cleanly);
    job_end(job);
}

int main(int argc, char **argv)
{
    if (argc < 5)
        return 2;
    mixed = !strcmp(argv[1], "mixed");
    options.gpu = mixed || !strcmp(argv[1], "gpu");
    options.threads = !strcmp(argv[2], "threads");
    expected_paths = argv[4];
    if (options.gpu && !machine_has_gpu())
        return SKIPPED;
    const char *host_size = getenv("TEST_HOST_SIZE");
    if (host_size && !hosts_make((int)strtol(host_size, NULL, 10)))
        return SKIPPED;
    options.before = host_size ? hosts_enter : NULL;
    static struct step_case cases[] = {CASES(STEP_CASE){"past_4_gib", past_4_gib, false},
                                       {"long_registered_buffers", long_registered_buffers, true}};
    const char *choice = argc > 5 ? argv[5] : "-@(past_4_gib|long_*)";
    struct CMUnitTest tests[BW_COUNT(cases) + 2] = {
        cmocka_unit_test(joins_over_the_expected_paths)};
    size_t count = 1 + choose_cases(cases, BW_COUNT(cases), choice, options.gpu && !mixed, run_case,
                                    tests + 1);
    tests[count++] = (struct CMUnitTest)cmocka_unit_test(leaves_cleanly);
    int failures = 0;
    for (char *rest = argv[3], *ranks; !failures && (ranks = strsep(&rest, ","));) {
        options.ranks = (int)strtol(ranks, NULL, 10);
        print_message("%d ranks\n", options.ranks);
        failures = _cmocka_run_group_tests("collectives", tests, count, NULL, job_teardown);
    }
    return failures != 0;
}
