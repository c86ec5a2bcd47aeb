/* One rank of three has no RDMA device or library, cannot open one, or may pin too little. */
#include <glob.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>

#include "tests/rdma/group.h"
#include "transport/survey/survey.h"

#define ODD_ONE 2

static void take_own_mounts(void)
{
    CHECK(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
}

static void hide(const char *folder)
{
    take_own_mounts();
    CHECK(!mount("none", folder, "tmpfs", 0, NULL));
}

static void without_devices(int rank)
{
    take_rail_ends(rank);
    if (rank == ODD_ONE)
        hide("/sys/class/infiniband");
}

static void without_access(int rank)
{
    take_rail_ends(rank);
    if (rank == ODD_ONE)
        hide("/dev/infiniband");
}

static void without_the_library(int rank)
{
    take_rail_ends(rank);
    if (rank != ODD_ONE)
        return;
    glob_t files;
    CHECK(!glob("/usr/lib/*/libibverbs.so.1", 0, NULL, &files));
    take_own_mounts();
    for (size_t i = 0; i < files.gl_pathc; i++)
        CHECK(!mount("/dev/null", files.gl_pathv[i], NULL, MS_BIND, NULL));
    globfree(&files);

    static struct bw_survey survey; /* what topo-show prints */
    CHECK(bw_survey_open(NULL, NULL, &survey) == BYWAY_OK);
    CHECK(bw_survey_assess(&survey, NULL) == BYWAY_OK);
    size_t said = 0;
    for (size_t i = 0; i < survey.findings.count; i++)
        said += !strcmp(survey.findings.items[i].code, "no-libibverbs");
    CHECK(said == 1);
    bw_survey_clear(&survey);
}

static void with_a_low_limit(int rank)
{
    take_rail_ends(rank);
    if (rank == ODD_ONE)
        limit_memlock(64 * BW_KIB);
}

static void expect_tcp_for_its_pairs(void (*before)(int rank), const char *cause)
{
    struct job *job = run_over("rdma tcp tcp", 3, before);
    assert_int_equal(job_said(job, "using tcp, not rdma"), 1);
    assert_true(job_said(job, cause) > 0);
}

static void it_has_no_device(void **state)
{
    (void)state;
    expect_tcp_for_its_pairs(without_devices, "has no RDMA device");
}

static void it_cannot_open_one(void **state)
{
    (void)state;
    expect_tcp_for_its_pairs(without_access, "access to /dev/infiniband");
}

static void it_has_no_libibverbs(void **state)
{
    (void)state;
    expect_tcp_for_its_pairs(without_the_library, "libibverbs does not load; install it");
}

static void its_memlock_limit_is_64_kib(void **state)
{
    (void)state;
    expect_tcp_for_its_pairs(with_a_low_limit, "the memlock limit of 64 KiB is too low for rxe0; "
                                               "raise it with `ulimit -l unlimited`");
}

static void with_the_usual_limit(int rank)
{
    take_rail_ends(rank);
    limit_memlock(8 * BW_MIB);
}

static void a_limit_of_8_mib_only_shrinks_the_rings(void **state)
{
    (void)state;
    assert_int_equal(job_said(run_over("rdma", 2, with_the_usual_limit), "not rdma"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RAILS_TEST(it_has_no_device),
        RAILS_TEST(it_cannot_open_one),
        RAILS_TEST(it_has_no_libibverbs),
        RAILS_TEST(its_memlock_limit_is_64_kib),
        RAILS_TEST(a_limit_of_8_mib_only_shrinks_the_rings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
