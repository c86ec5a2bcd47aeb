/* test_scale RANKS: a group that large forms over `tcp` and works, and its ranks keep little memory
 * for each peer. */
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/regroup.h"

#define FEW 16
#define FOR_A_PEER (7 * BW_KIB / 2)
#define FOR_A_RANK (4 * BW_MIB) /* of up to 1,024 */

static int many;

/* Resident, and of no file. */
static int64_t private_bytes(void)
{
    char text[128] = "";
    char *rest = text;
    int64_t pages[3];
    FILE *file = fopen("/proc/self/statm", "re");
    CHECK(file && fgets(text, sizeof text, file) && !fclose(file));
    for (size_t i = 0; i < BW_COUNT(pages); i++)
        pages[i] = strtoll(rest, &rest, 10);
    return (pages[1] - pages[2]) * sysconf(_SC_PAGESIZE);
}

static _Noreturn void be_rank(byway_group_options options, int64_t *taken)
{
    byway_group *group;
    byway_request request;
    int64_t sum;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    mallopt(M_PERTURB, 0); /* meson sets it, and it touches every page */
    int64_t before = private_bytes();
    CHECK_OK(byway_group_create(&options, &group));
    *taken = private_bytes() - before;
    CHECK_OK(byway_all_reduce(group, &(int64_t){options.rank}, &sum, 1, BYWAY_INT64, BYWAY_SUM,
                              NULL, &request));
    CHECK_OK(byway_wait(request));
    CHECK(sum == (int64_t)options.ranks * (options.ranks - 1) / 2);
    CHECK_OK(byway_group_destroy(group));
    _exit(0);
}

/* Returns what a rank takes on average. */
static int64_t form(int ranks)
{
    int64_t *taken = shared_memory(ranks * sizeof *taken);
    int64_t total = 0;
    byway_id id;
    assert_int_equal(byway_id_create(&id), BYWAY_OK);
    for (int rank = 0; rank < ranks; rank++) {
        pid_t pid = fork();
        if (!pid)
            be_rank((byway_group_options){sizeof(byway_group_options), &id, rank, ranks,
                                          BYWAY_GPU_NONE},
                    &taken[rank]);
        assert_true(pid > 0);
    }
    for (int status; wait(&status) > 0;)
        assert_int_equal(status, 0);
    for (int rank = 0; rank < ranks; rank++) {
        assert_in_range(taken[rank], 1, FOR_A_RANK);
        total += taken[rank];
    }
    print_message("%d ranks take %d KiB each\n", ranks, (int)(total / ranks / BW_KIB));
    return total / ranks;
}

static void a_rank_keeps_little_for_each_peer(void **state)
{
    (void)state;
    int64_t few = form(FEW);
    assert_in_range((form(many) - few) / (many - FEW), 1, FOR_A_PEER);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_rank_keeps_little_for_each_peer)};
    struct rlimit files;
    many = argc == 2 ? (int)strtol(argv[1], NULL, 10) : 0;
    if (many <= FEW || getrlimit(RLIMIT_NOFILE, &files))
        return 2;
    files.rlim_cur = files.rlim_max;
    if (setrlimit(RLIMIT_NOFILE, &files) || files.rlim_cur < 3 * (rlim_t)many) {
        printf("skipped: `ulimit -n` is too low for %d ranks\n", many);
        return SKIPPED;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
