/* Discovery runs in the application's process, and leaves its other libraries as they were. */
#include <stdio.h>
#include <stdlib.h>

#include "device/library.h"
#include "tests/topology/testing.h"
#include "topology/live/live.h"

#define SETS                                                                 \
    "os_index=\"0\" cpuset=\"0x1\" complete_cpuset=\"0x1\" nodeset=\"0x1\" " \
    "complete_nodeset=\"0x1\""

static struct libxml {
    void (*set_handler)(void *context, void (*handler)(void *, const char *, ...));
    void *(*parse)(const char *text, int length);
} libxml;

static void count_complaint(void *count, const char *format, ...)
{
    (void)format;
    ++*(int *)count;
}

static void discover_beside_libxml(int *complaints, struct bw_machine *machine)
{
    static const struct bw_entry_point entries[] = {
        {"xmlSetGenericErrorFunc", offsetof(struct libxml, set_handler)},
        {"xmlParseMemory", offsetof(struct libxml, parse)},
    };
    if (!bw_library_bind("libxml2.so.2", entries, BW_COUNT(entries), &libxml))
        skip();
    libxml.set_handler(complaints, count_complaint);
    assert_int_equal(bw_live_hwloc("/", machine), BYWAY_OK);
    assert_null(libxml.parse("<a", 2));
}

static void libxml_keeps_the_applications_error_handler(void **state)
{
    (void)state;
    int complaints = 0;
    struct bw_machine machine = {0};
    discover_beside_libxml(&complaints, &machine);
    assert_true(complaints > 0);
    bw_machine_clear(&machine);
}

/* hwloc then takes the handler, which must not be unloaded. */
static void libxml_survives_a_machine_from_a_file(void **state)
{
    (void)state;
    char path[32];
    FILE *file = tmpfile();
    fputs("<?xml version=\"1.0\"?>\n<topology version=\"2.0\">\n"
          "<object type=\"Machine\" " SETS ">\n"
          "<object type=\"NUMANode\" " SETS "/>\n<object type=\"PU\" " SETS "/>\n"
          "<object type=\"PCIDev\" pci_busid=\"0000:17:00.0\" pci_link_speed=\"15.753846\" "
          "pci_type=\"0302 [10de:20b0] [0000:0000] a1\"/>\n</object>\n</topology>\n",
          file);
    fflush(file);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    setenv("HWLOC_XMLFILE", path, 1);
    struct bw_machine machine = {0};
    discover_beside_libxml(&(int){0}, &machine);
    unsetenv("HWLOC_XMLFILE");
    assert_int_equal(machine.gpu_count, 1);
    const struct bw_node *node = &machine.nodes[machine.gpus[0].node];
    assert_string_equal(node->bus_id, "0000:17:00.0");
    assert_float_equal(node->link.gb_per_s, 15.753846, 1e-5);
    assert_int_equal(machine.nodes[node->parent].numa, 0);
    bw_machine_clear(&machine);
    fclose(file);
}

static int ports_up(const struct bw_machine *machine)
{
    int up = 0;
    for (size_t i = 0; i < machine->gpu_count; i++)
        up += machine->gpus[i].id.vendor == BYWAY_VENDOR_INTEL ? machine->gpus[i].ports.up : 0;
    return up;
}

/* The loader is the stand-in, whose four tiles have a port each. */
static void a_rank_does_not_use_sysman(void **state)
{
    (void)state;
    struct bw_config config = {0};
    struct bw_machine machine = {0};
    setenv("ZES_ENABLE_SYSMAN", "1", 1);
    assert_int_equal(bw_machine_discover_wiring(&config, BYWAY_VENDOR_INTEL, &machine), BYWAY_OK);
    assert_true(machine.edge_count > 0);
    assert_int_equal(ports_up(&machine), 0);
    bw_live_xelink_ports(&machine);
    assert_int_equal(ports_up(&machine), 4);
    bw_machine_clear(&machine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(libxml_keeps_the_applications_error_handler),
        cmocka_unit_test(libxml_survives_a_machine_from_a_file),
        cmocka_unit_test(a_rank_does_not_use_sysman),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
