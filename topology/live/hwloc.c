/*
 * The PCIe tree and the CPUs, from libhwloc, in the shape of its XML. Its own export is not used:
 * that replaces the error handler of the application's libxml2 with one in a plugin.
 */
#include <hwloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "topology/files/files.h"
#include "topology/live/live.h"

static void configure_hwloc(hwloc_topology_t topology)
{
    /* The first two can hang, and x86 moves this thread from core to core. pci only adds names to
     * what Linux lists, through a library that leaks. The vendors' libraries are asked directly. */
    static const char *const unwanted[] = {"gl",   "opencl", "x86",  "pci",
                                           "cuda", "nvml",   "rsmi", "levelzero"};
    for (size_t i = 0; i < BW_COUNT(unwanted); i++)
        hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unwanted[i]);
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_BRIDGE, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
}

static struct bw_xml *describe_pci(const char *type, const struct hwloc_pcidev_attr_s *pci)
{
    char bus_id[BW_BUS_ID_MAX], kind[32], speed[32];
    bw_format_bus_id(pci->domain, pci->bus, pci->dev, pci->func, bus_id);
    snprintf(kind, sizeof kind, "%04x [%04x:%04x]", pci->class_id, pci->vendor_id, pci->device_id);
    /* "%f" would follow the application's locale. */
    double rounded = pci->linkspeed > 0 && pci->linkspeed < 1e6 ? pci->linkspeed * 1e6 + 0.5 : 0;
    unsigned long long millionths = (unsigned long long)rounded;
    snprintf(speed, sizeof speed, "%llu.%06llu", millionths / 1000000, millionths % 1000000);
    return bw_xml_make("object", (const char *[]){"type", type, "pci_busid", bus_id, "pci_type",
                                                  kind, "pci_link_speed", speed, NULL});
}

static struct bw_xml *describe_place(const char *type, hwloc_obj_t object)
{
    char index[16], *cores = NULL, *nodes = NULL;
    struct bw_xml *element = NULL;
    snprintf(index, sizeof index, "%u", object->os_index);
    if (hwloc_bitmap_asprintf(&cores, object->complete_cpuset) >= 0 &&
        hwloc_bitmap_asprintf(&nodes, object->nodeset) >= 0)
        element = bw_xml_make("object", (const char *[]){"type", type, "os_index", index, "cpuset",
                                                         cores, "nodeset", nodes, NULL});
    free(cores);
    free(nodes);
    return element;
}

/* The filters leave only these kinds of object. NULL if there is no memory. */
static struct bw_xml *describe(hwloc_obj_t object)
{
    const char *type = hwloc_obj_type_string(object->type);
    if (object->type == HWLOC_OBJ_PCI_DEVICE)
        return describe_pci(type, &object->attr->pcidev);
    if (object->type != HWLOC_OBJ_BRIDGE)
        return describe_place(type, object);
    if (object->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI)
        return describe_pci(type, &object->attr->bridge.upstream.pci);
    return bw_xml_make("object", (const char *[]){"type", type, "bridge_type", "0-1", NULL});
}

/* Even after an error, the caller frees what is at *link. */
static byway_status copy_tree(hwloc_topology_t topology, hwloc_obj_t object, struct bw_xml *parent,
                              struct bw_xml **link)
{
    struct bw_xml *element = *link = describe(object);
    if (!element)
        return bw_fail_memory();
    element->parent = parent;
    link = &element->children;
    const char *model = hwloc_obj_get_info_by_name(object, "PCIDevice");
    if (model) {
        *link = bw_xml_make("info", (const char *[]){"name", "PCIDevice", "value", model, NULL});
        if (!*link)
            return bw_fail_memory();
        (*link)->parent = element;
        link = &(*link)->next;
    }
    for (hwloc_obj_t child = NULL; (child = hwloc_get_next_child(topology, object, child));) {
        BW_TRY(copy_tree(topology, child, element, link));
        link = &(*link)->next;
    }
    return BYWAY_OK;
}

/* Clusters set HWLOC_XMLFILE for every program, often to a file without the PCI devices. */
static byway_status read_loaded(const char *root, hwloc_topology_t topology,
                                struct bw_machine *machine)
{
    if (hwloc_topology_load(topology) != 0)
        return bw_fail_errno("it cannot list the machine");
    struct bw_xml *top = NULL;
    byway_status status = copy_tree(topology, hwloc_get_root_obj(topology), NULL, &top);
    if (status == BYWAY_OK && getenv("HWLOC_XMLFILE") && !hwloc_get_next_pcidev(topology, NULL))
        status = bw_live_pci_tree(root, top);
    if (status == BYWAY_OK)
        status = bw_hwloc_read(top, machine);
    bw_xml_free(top);
    return status;
}

/* hwloc unloads its plugins with its last topology. */
static void keep_plugins(void)
{
    static hwloc_topology_t kept;
    hwloc_topology_init(&kept);
}

byway_status bw_live_hwloc(const char *root, struct bw_machine *machine)
{
    /* Reading a file sets that handler too, so the plugin must outlive this call. */
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (getenv("HWLOC_XMLFILE"))
        pthread_once(&once, keep_plugins);
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return bw_fail_errno("it does not start");
    configure_hwloc(topology);
    byway_status status = read_loaded(root, topology, machine);
    hwloc_topology_destroy(topology);
    return status;
}
