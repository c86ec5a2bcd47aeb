/* A rank's pinned FIFOs lie on its GPU's NUMA node, unless the user has set a memory policy. */
#include <linux/mempolicy.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/buffer.h"

static bool expects_placement;

static void look_at_mappings(struct rank *rank)
{
    char line[1024];
    int placed = 0;
    FILE *maps = fopen("/proc/self/numa_maps", "r");
    (void)rank;
    CHECK(maps);
    while (fgets(line, sizeof line, maps))
        placed += strstr(line, "memfd:byway") && strstr(line, " prefer:0 ");
    fclose(maps);
    CHECK(expects_placement ? placed >= 2 : placed == 0);
}

static void run_under(int policy)
{
    unsigned long node_0 = policy != MPOL_DEFAULT;
    if (syscall(SYS_set_mempolicy, policy, &node_0, 2UL)) {
        print_message("this system allows no memory policies\n");
        skip();
    }
    expects_placement = policy == MPOL_DEFAULT;
    struct job *job = job_join(&(struct job_options){.ranks = 2, .gpu = true});
    job_run(job, EVERY_RANK, look_at_mappings);
    job_end(job);
}

static void fifos_are_placed_near_the_gpu(void **state)
{
    (void)state;
    run_under(MPOL_DEFAULT);
}

static void a_user_s_policy_is_kept(void **state)
{
    (void)state;
    run_under(MPOL_BIND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(fifos_are_placed_near_the_gpu),
        JOB_TEST(a_user_s_policy_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
