/* <byway/topology.h> through the shared library, on three simulated GPUs with 0-2 broken. */
#include <byway/byway.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/topology/testing.h"

static int open_topology(void **state)
{
    return byway_topology_open(NULL, (byway_topology **)state);
}

static int close_topology(void **state)
{
    byway_topology_close(*state);
    return 0;
}

static int index_of(const byway_topology *topology, const char *name)
{
    int index = -1;
    assert_int_equal(byway_topology_find(topology, name, &index), BYWAY_OK);
    return index;
}

static byway_verdict p2p_verdict(byway_topology *topology, int a, int b)
{
    byway_reason reason = BYWAY_REASON_INIT;
    assert_int_equal(byway_topology_reason(topology, a, b, BYWAY_PATH_P2P, &reason), BYWAY_OK);
    assert_true(strlen(reason.code) > 0 && strlen(reason.why) > 0);
    return reason.verdict;
}

static void is_p2p_safe_here(void **state)
{
    byway_topology *topology = *state;
    int first = index_of(topology, "ordinal:0"), second = index_of(topology, "ordinal:1");
    int third = index_of(topology, "ordinal:2");
    assert_int_equal(p2p_verdict(topology, first, third), BYWAY_VERDICT_ALLOWED);
    assert_int_equal(byway_topology_probe(topology, third, first), BYWAY_OK);
    assert_int_equal(byway_topology_probe(topology, first, second), BYWAY_OK);
    assert_int_equal(p2p_verdict(topology, first, third), BYWAY_VERDICT_FAILED);
    assert_int_equal(p2p_verdict(topology, second, first), BYWAY_VERDICT_PROVED);

    byway_pair_info pair = BYWAY_PAIR_INFO_INIT;
    assert_int_equal(byway_topology_pair(topology, first, third, &pair), BYWAY_OK);
    assert_string_equal(pair.link, "nvlink");
    assert_int_equal(pair.hops, 1);
    assert_int_equal(pair.paths[0], BYWAY_PATH_STAGED);

    byway_gpu_info gpu = BYWAY_GPU_INFO_INIT;
    assert_int_equal(byway_topology_gpu(topology, third, &gpu), BYWAY_OK);
    assert_int_equal(gpu.ordinal, 2);
    assert_int_equal(index_of(topology, gpu.uuid), third);
}

static void bad_arguments_are_named(void **state)
{
    byway_topology *topology = *state, *other = NULL;
    byway_pair_info pair = BYWAY_PAIR_INFO_INIT, unset = {0};
    byway_reason reason = BYWAY_REASON_INIT;
    byway_topology_options options = BYWAY_TOPOLOGY_OPTIONS_INIT;
    assert_int_equal(byway_topology_gpu_count(NULL), -1);
    assert_int_equal(byway_topology_pair(NULL, 0, 1, &pair), BYWAY_ERR_ARGUMENT);
    assert_int_equal(byway_topology_pair(topology, 0, 99, &pair), BYWAY_ERR_ARGUMENT);
    assert_non_null(strstr(byway_last_error(), "no GPU 99"));
    assert_int_equal(byway_topology_pair(topology, 0, 1, &unset), BYWAY_ERR_ARGUMENT);
    assert_int_equal(byway_topology_reason(topology, 0, 1, 9, &reason), BYWAY_ERR_ARGUMENT);
    assert_int_equal(byway_topology_probe(topology, -1, 0), BYWAY_ERR_ARGUMENT);
    options.input = "/nonexistent";
    assert_int_equal(byway_topology_open(&options, &other), BYWAY_ERR_CONFIG);
    assert_null(other);
}

static void each_host_of_a_file_can_be_opened(void **state)
{
    static const char text[] = "<system><cpu host_hash='1'/><cpu host_hash='2'>"
                               "<pci busid='0000:17:00.0'><gpu/></pci></cpu></system>";
    char path[32];
    int fd = memfd_create("hosts", 0);
    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    byway_topology *topology;
    byway_topology_options options = BYWAY_TOPOLOGY_OPTIONS_INIT;
    for (options.input = path; options.host < 2; options.host++) {
        assert_int_equal(byway_topology_open(&options, &topology), BYWAY_OK);
        assert_int_equal(byway_topology_host_count(topology), 2);
        assert_int_equal(byway_topology_gpu_count(topology), options.host);
        byway_topology_close(topology);
    }
    assert_int_equal(byway_topology_open(&options, &topology), BYWAY_ERR_ARGUMENT);
    assert_int_equal(byway_topology_host_count(*state), 1);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(is_p2p_safe_here),
        cmocka_unit_test(bad_arguments_are_named),
        cmocka_unit_test(each_host_of_a_file_can_be_opened),
    };
    unsetenv("CUDA_VISIBLE_DEVICES");
    return cmocka_run_group_tests(tests, open_topology, close_topology);
}
