/*
 * Hosts with many NICs, in a guest of 17 rails. Soft-RoCE devices have no place in the PCIe tree,
 * so the linker's --wrap gives each an address and a distance.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/rdma/flow.h"
#include "transport/link/rdma/verbs.h"

/* Rail n joins rxe(2n) to rxe(2n+1). Arrays are by rank. */
static struct {
    int rails;        /* the ranks get one end each of so many; 0: both get every device */
    int near_rail[2]; /* under the GPU's switch; others of its four share its NUMA node */
    bool has_cpu_link;
} host;
static int own_rank;

char *__real_realpath(const char *path, char *resolved);
char *__wrap_realpath(const char *path, char *resolved);
enum bw_pcie __wrap_bw_wiring_to_nic(const struct bw_config *config, const struct bw_gpu_id *gpu,
                                     const char *bus_id);

char *__wrap_realpath(const char *path, char *resolved)
{
    const char *name = strstr(path, "/infiniband/rxe");
    if (!name)
        return __real_realpath(path, resolved);
    sprintf(resolved, "/0000:%02lx:00.0", strtoul(name + strlen("/infiniband/rxe"), NULL, 10));
    return resolved;
}

enum bw_pcie __wrap_bw_wiring_to_nic(const struct bw_config *config, const struct bw_gpu_id *gpu,
                                     const char *bus_id)
{
    (void)config;
    (void)gpu;
    int rail = (int)strtol(bus_id + strlen("0000:"), NULL, 16) / 2;
    int near = host.near_rail[own_rank];
    return rail == near ? BW_PCIE_PIX : rail / 4 == near / 4 ? BW_PCIE_NODE : BW_PCIE_SYS;
}

static void take_devices(int rank)
{
    char list[256] = "=";
    own_rank = rank;
    for (int rail = 0; rail < host.rails; rail++)
        sprintf(list + strlen(list), "%srxe%d", rail ? "," : "", 2 * rail + rank);
    if (host.rails)
        setenv("NCCL_IB_HCA", list, 1);
}

static void link_to_cpu(struct rank *rank)
{
    rank->device->id.has_cpu_link = host.has_cpu_link;
}

static struct job *start(void)
{
    return pair_start_after(
        &(struct job_options){2, .gpu = true, .before = take_devices,
                              .environment = "BYWAY_LOG=info BWSIM_GPUDIRECT=dmabuf"},
        link_to_cpu);
}

static void expect_direct(struct rank *rank)
{
    (void)rank;
    CHECK(here.endpoint->gpudirect);
}

static void expect_pinned(struct rank *rank)
{
    (void)rank;
    CHECK(!here.endpoint->gpudirect);
}

static void find_last_device(struct rank *rank)
{
    (void)rank;
    const struct bw_verbs *verbs = (const struct bw_verbs *)here.nics;
    unsigned near = 0;
    for (unsigned i = 0; i < verbs->count; i++)
        near += verbs->ports[i].is_near && verbs->ports[i].index == i;
    CHECK(verbs->count == 32 && near == 2);
    CHECK(here.facts.port == 32); /* rxe8, which is listed last but one */
    CHECK(here.facts.mb_per_s == 2 * 125 * verbs->ports[0].facts.gbit_per_s && here.facts.mb_per_s);
}

static void of_too_many_ports_the_nearest_are_kept(void **state)
{
    (void)state;
    host = (__typeof__(host)){0, {4, 4}};
    struct job *job = start();
    job_run(job, EVERY_RANK, find_last_device);
    job_run(job, EVERY_RANK, pair_connect);
    job_run(job, EVERY_RANK, expect_direct);
    flow_run(job, BW_MIB);
    pair_end(job);
    assert_int_equal(job_said(job, "using the nearest and fastest 32 of 34 RDMA ports"), 2);
}

static void gpus_of_one_rail_use_it_directly_and_a_far_spare_without(void **state)
{
    (void)state;
    host = (__typeof__(host)){8, {5, 5}};
    struct job *job = start();
    job_run(job, EVERY_RANK, pair_connect);
    job_run(job, EVERY_RANK, expect_direct);
    flow_begin(job);
    flow_await(BW_MIB);
    rail_cut(5, NO_CARRIER);
    job_await(job, "the rail rxe10 - rxe11 was lost", 1);
    flow_await(BW_MIB);
    flow_stop(job);
    job_run(job, EVERY_RANK, expect_pinned);
    pair_end(job);
}

static void gpus_of_different_rails_cross_inside_a_host(void **state)
{
    (void)state;
    host = (__typeof__(host)){8, {2, 5}};
    struct job *job = start();
    job_run(job, EVERY_RANK, pair_connect);
    job_run(job, EVERY_RANK, expect_pinned);
    flow_run(job, BW_MIB);
    pair_end(job);
    assert_int_equal(job_said(job, ": rail "), 2);
    assert_int_equal(job_said(job, ": rail rxe4 - rxe5"), 1);
    assert_int_equal(job_said(job, ": rail rxe10 - rxe11"), 1);
}

static void a_link_to_the_cpu_makes_its_nics_near(void **state)
{
    (void)state;
    for (int linked = 0; linked < 2; linked++) {
        host = (__typeof__(host)){2, {3, 3}, linked};
        struct job *job = start();
        job_run(job, EVERY_RANK, pair_connect);
        job_run(job, EVERY_RANK, linked ? expect_direct : expect_pinned);
        pair_end(job);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        RAILS_TEST(of_too_many_ports_the_nearest_are_kept),
        RAILS_TEST(gpus_of_one_rail_use_it_directly_and_a_far_spare_without),
        RAILS_TEST(gpus_of_different_rails_cross_inside_a_host),
        RAILS_TEST(a_link_to_the_cpu_makes_its_nics_near),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
