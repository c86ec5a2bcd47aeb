/* The sysfs sources, on a made-up tree: two GPUs under the two ports of a switch. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/folder.h"
#include "tests/topology/testing.h"
#include "topology/files/files.h"
#include "topology/live/live.h"
#include "topology/tree.h"
#include "topology/wiring.h"
#include "transport/survey/assess.h"

#define DEVICES "sys/bus/pci/devices/"
#define PORT "0000:15:01.0"
#define GPU "0000:17:00.0"

static char root[PATH_MAX / 2];
static struct bw_survey survey;
static struct bw_machine *const machine = &survey.machine;

/* Makes the folders above it. */
static const char *path_of(const char *folder, const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/%s", root, folder, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    return path;
}

static void put_bytes(const char *folder, const char *name, const void *bytes, size_t length)
{
    FILE *file = fopen(path_of(folder, name), "we");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, length, file), length);
    fclose(file);
}

static void put(const char *folder, const char *name, const char *text)
{
    put_bytes(folder, name, text, strlen(text));
}

static void put_link(const char *folder, const char *width, const char *max_width)
{
    put(folder, "current_link_width", width);
    put(folder, "max_link_width", max_width);
    put(folder, "current_link_speed", "2.5 GT/s PCIe\n");
    put(folder, "max_link_speed", "16.0 GT/s PCIe\n");
}

/* ACS is the second extended capability. */
static void put_config(unsigned char control, size_t readable)
{
    unsigned char config[4096] = {[0x100] = 0x01, [0x102] = 0x81, [0x103] = 0x14, [0x148] = 0x0d};
    config[0x14e] = control;
    put_bytes(DEVICES PORT, "config", config, readable);
}

static int add(enum bw_node_kind kind, int parent, const char *bus_id)
{
    int node = -1, gpu;
    assert_int_equal(bw_machine_add_node(machine, kind, parent, bus_id, &node), BYWAY_OK);
    machine->nodes[node].pci_vendor = 0x10de;
    if (kind == BW_NODE_DEVICE)
        assert_int_equal(bw_machine_add_gpu(machine, BYWAY_VENDOR_NVIDIA, node, &gpu), BYWAY_OK);
    return node;
}

static int set_up(void **state)
{
    (void)state;
    snprintf(root, sizeof root, "%s/byway-sysfs-XXXXXX",
             getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    assert_non_null(mkdtemp(root));
    int top = add(BW_NODE_SWITCH, -1, "0000:14:00.0");
    add(BW_NODE_DEVICE, add(BW_NODE_PORT, top, PORT), GPU);
    add(BW_NODE_DEVICE, add(BW_NODE_PORT, top, "0000:15:02.0"), "0000:18:00.0");
    put(DEVICES PORT, "vendor", "0x10de\n");
    put(DEVICES GPU, "vendor", "0x10de\n");
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    bw_survey_clear(&survey);
    return remove_folder(root, 0) ? 0 : -1;
}

static bool has(const struct bw_findings *findings, const char *code)
{
    for (size_t i = 0; i < findings->count; i++)
        if (strcmp(findings->items[i].code, code) == 0)
            return true;
    return false;
}

static void discover(void)
{
    bw_findings_clear(&survey.findings);
    assert_int_equal(bw_live_pcie(root, machine), BYWAY_OK);
    assert_int_equal(bw_machine_finish(machine), BYWAY_OK);
    bw_assess_hardware(&survey);
}

static void a_narrow_link_is_a_fault_unless_the_slot_is_narrow(void **state)
{
    (void)state;
    put_link(DEVICES GPU, "8\n", "16\n");
    put_link(DEVICES PORT, "8\n", "16\n");
    discover();
    assert_true(has(&survey.findings, "pcie-narrow"));
    assert_false(has(&survey.findings, "pcie-slow"));
    assert_int_equal((int)machine->nodes[machine->gpus[0].node].link.gb_per_s, 15);

    put_link(DEVICES PORT, "8\n", "8\n");
    discover();
    assert_false(has(&survey.findings, "pcie-narrow"));
}

static void acs_and_the_iommu_become_suspects(void **state)
{
    (void)state;
    struct bw_wiring wiring;
    put_config(0x1d, 64);
    discover();
    assert_true(has(&machine->findings, "acs-unknown"));
    assert_false(has(&survey.findings, "acs-redirect"));

    put_config(0x11, 4096);
    put(DEVICES GPU, "iommu_group/type", "identity\n");
    discover();
    bw_machine_wiring(machine, 0, 1, &wiring);
    assert_string_equal(wiring.suspect, "");

    put_config(0x1d, 4096);
    put(DEVICES GPU, "iommu_group/type", "DMA-FQ\n");
    discover();
    bw_machine_wiring(machine, 0, 1, &wiring);
    assert_string_equal(wiring.suspect,
                        "ACS redirect is on at " PORT ", and the IOMMU translates for " GPU);
    assert_true(has(&survey.findings, "acs-redirect"));
}

static void another_device_at_a_gpus_address_is_not_joined(void **state)
{
    (void)state;
    put(DEVICES GPU, "vendor", "0x1af4\n");
    put_link(DEVICES GPU, "1\n", "4\n");
    discover();
    assert_int_equal(machine->nodes[machine->gpus[0].node].link.width, 0);
}

static void nics_go_by_their_rdma_names(void **state)
{
    (void)state;
    static const char device[] = "../../../bus/pci/devices/0000:19:00.0";
    put(DEVICES "0000:19:00.0", "vendor", "0x15b3\n");
    put(DEVICES "0000:19:00.0", "numa_node", "1\n");
    put("sys/class/infiniband/mlx5_0", "ports/1/state", "4: ACTIVE\n");
    put("sys/class/infiniband/mlx5_0", "ports/1/rate", "200 Gb/sec (4X HDR)\n");
    put("sys/class/infiniband_verbs/uverbs0", "ibdev", "mlx5_0\n");
    put("sys/class/net/docker0", "operstate", "up\n");
    assert_int_equal(symlink(device, path_of("sys/class/infiniband/mlx5_0", "device")), 0);
    assert_int_equal(symlink(device, path_of("sys/class/net/ib0", "device")), 0);
    assert_int_equal(bw_live_nics(root, machine), BYWAY_OK);
    discover();
    assert_int_equal(machine->nic_count, 1);
    const struct bw_nic *nic = &machine->nics[0];
    assert_string_equal(nic->name, "mlx5_0");
    assert_true(nic->rdma && nic->up == BW_YES && nic->gbit_per_s == 200);
    assert_int_equal(bw_tree_cpu(machine, nic->node)->numa, 1);
    assert_true(has(&machine->findings, "verbs-unusable"));
}

#define SWITCH "sys/devices/pci0000:10/0000:10:01.0/0000:14:00.0/"
#define SETS(cores, nodes)                                                 \
    " cpuset=\"" cores "\" complete_cpuset=\"" cores "\" nodeset=\"" nodes \
    "\" complete_nodeset=\"" nodes "\""
#define PACKAGE(number, bit)                                                         \
    "<object type=\"Package\" os_index=\"" number                                    \
    "\"" SETS(bit, bit) ">\n"                                                        \
                        "<object type=\"NUMANode\" os_index=\"" number               \
                        "\"" SETS(bit, bit) "/>\n"                                   \
                                            "<object type=\"PU\" os_index=\"" number \
                                            "\"" SETS(bit, bit) "/>\n</object>\n"

static void put_device(const char *folder, const char *vendor, const char *pci_class,
                       const char *cores)
{
    char target[PATH_MAX];
    put(folder, "vendor", vendor);
    put(folder, "class", pci_class);
    put(folder, "local_cpus", cores);
    snprintf(target, sizeof target, "%s/%s", root, folder);
    assert_int_equal(symlink(target, path_of(DEVICES, strrchr(folder, '/') + 1)), 0);
}

static void a_file_of_hwlocs_without_devices_gets_those_of_sysfs(void **state)
{
    (void)state;
    bw_machine_clear(machine);
    put_device("sys/devices/pci0000:10/0000:10:01.0", "0x8086", "0x060400", "00000000,00000001");
    put_device("sys/devices/pci0000:10/0000:10:01.0/0000:14:00.0", "0x1000", "0x060400", "1");
    put_device(SWITCH "0000:15:03.0", "0x1000", "0x060400", "1");
    put_device(SWITCH "0000:15:04.0", "0x1000", "0x060400", "1");
    put_device(SWITCH "0000:15:03.0/0000:18:00.0", "0x10de", "0x030200", "1");
    put_device(SWITCH "0000:15:04.0/0000:19:00.0", "0x15b3", "0x020700", "1");
    put_device("sys/devices/pci0000:20/0000:20:00.0", "0x15b3", "0x020700", "1");
    put_device("sys/devices/pci0000:80/0000:80:00.0", "0x15b3", "0x020700", "00000000,00000002");
    put(".", "cpus.xml",
        "<?xml version=\"1.0\"?>\n<topology version=\"2.0\">\n<object type=\"Machine\"" SETS(
            "0x3", "0x3") ">\n" PACKAGE("0", "0x1") PACKAGE("1", "0x2") "</object>\n</topology>\n");
    setenv("HWLOC_XMLFILE", path_of(".", "cpus.xml"), 1);
    assert_int_equal(bw_live_hwloc(root, machine), BYWAY_OK);
    unsetenv("HWLOC_XMLFILE");
    assert_int_equal(machine->gpu_count, 1);
    assert_int_equal(machine->nic_count, 3);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(bw_tree_distance(machine, machine->gpus[0].node, machine->nics[i].node),
                         ((enum bw_pcie[]){BW_PCIE_PIX, BW_PCIE_NODE, BW_PCIE_SYS})[i]);
}

static void an_amd_gpu_without_its_render_node_is_unreachable(void **state)
{
    (void)state;
    put("nodes/1", "properties", "simd_count 64\nlocation_id 25344\ndrm_render_minor 128\n");
    put("nodes/2", "properties", "simd_count 64\nlocation_id 33536\ndrm_render_minor 129\n");
    put(".", "renderD129", "");
    assert_int_equal(bw_kfd_read(root, root, machine), BYWAY_OK);
    assert_int_equal(machine->gpu_count, 4);
    assert_true(machine->gpus[2].unreachable);
    assert_false(machine->gpus[3].unreachable);
}

#define ON_TREE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_TREE(a_narrow_link_is_a_fault_unless_the_slot_is_narrow),
        ON_TREE(acs_and_the_iommu_become_suspects),
        ON_TREE(another_device_at_a_gpus_address_is_not_joined),
        ON_TREE(nics_go_by_their_rdma_names),
        ON_TREE(a_file_of_hwlocs_without_devices_gets_those_of_sysfs),
        ON_TREE(an_amd_gpu_without_its_render_node_is_unreachable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
