/* A rank's pinned FIFOs lie on its GPU's NUMA node, unless the user has set a memory policy. */
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/buffer.h"
#include "tests/support/hosts.h"

#define DEVICES "/sys/bus/pci/devices"

static bool expects_placement;

static void put_gpu_on_node_0(const struct rank *rank)
{
    char path[128];
    snprintf(path, sizeof path, DEVICES "/%s", rank->device->id.bus_id);
    mkdir(path, 0755);
    snprintf(path, sizeof path, DEVICES "/%s/numa_node", rank->device->id.bus_id);
    FILE *file = fopen(path, "w");
    CHECK(file && fputs("0\n", file) >= 0 && !fclose(file));
}

static void look_at_mappings(struct rank *rank)
{
    char line[1024];
    int placed = 0;
    byway_group *group;
    put_gpu_on_node_0(rank);
    CHECK_OK(byway_group_split(rank->group, 0, 0, NULL, &group));
    FILE *maps = fopen("/proc/self/numa_maps", "r");
    CHECK(maps);
    while (fgets(line, sizeof line, maps))
        placed += strstr(line, "memfd:byway") && strstr(line, " prefer:0 ");
    fclose(maps);
    CHECK(expects_placement ? placed >= 2 : placed == 0);
    CHECK_OK(byway_group_destroy(group));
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
    if (!become_root() || unshare(CLONE_NEWNS) || mount("none", DEVICES, "tmpfs", 0, NULL)) {
        perror("SKIPPED: it needs a mount namespace, for a sysfs of its own");
        return SKIPPED;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
