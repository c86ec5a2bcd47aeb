/* The XML that NCCL and RCCL dump, and take as hints: <cpu> holds nested <pci>, a level for each
 * switch, and a <pci> holds <gpu> or <nic>. */
#include <string.h>

#include "topology/cores.h"
#include "topology/files/files.h"
#include "topology/tree.h"

#define CLASS_BRIDGE 0x0604
#define CLASS_NVSWITCH 0x068000

static struct bw_xml *child_named(const struct bw_xml *element, const char *name)
{
    struct bw_xml *child = element->children;
    while (child && !bw_xml_is(child, name))
        child = child->next;
    return child;
}

/* Classes are written with or without their last byte. */
static unsigned class_of(const struct bw_xml *pci)
{
    int number = bw_xml_number(pci, "class", 16);
    return number < 0 ? 0 : (unsigned)(number > 0xffff ? number >> 8 : number);
}

/* The file does not tell a NUMA node's host bridges apart, so each <cpu> gets one, as in NCCL. */
static byway_status read_cpu(struct bw_xml *element, struct bw_machine *machine)
{
    int cpu;
    BW_TRY(bw_machine_add_node(machine, BW_NODE_CPU, -1, "", &cpu));
    struct bw_node *node = &machine->nodes[cpu];
    node->numa = bw_xml_number(element, "numaid", 10);
    hwloc_bitmap_t cores = bw_cores_parse(bw_xml_get(element, "affinity"));
    if (!cores)
        return bw_fail_memory();
    bw_cores_format(cores, node->cores, sizeof node->cores);
    hwloc_bitmap_free(cores);
    return bw_machine_add_node(machine, BW_NODE_HOST_BRIDGE, cpu, "", &element->mark);
}

/* What a <pci> stands for when it does not say. */
static byway_status infer_device(const struct bw_xml *pci, struct bw_machine *machine)
{
    unsigned pci_class = class_of(pci);
    int pci_vendor = machine->nodes[pci->mark].pci_vendor, added;
    byway_vendor vendor = bw_vendor_of_pci((unsigned)pci_vendor);
    if (child_named(pci, "gpu") || child_named(pci, "nic"))
        return BYWAY_OK;
    if ((vendor || !pci_vendor) && bw_is_gpu_class(vendor, pci_class))
        return bw_machine_add_gpu(machine, vendor, pci->mark, &added);
    if (pci_class >> 8 != 0x02)
        return BYWAY_OK;
    BW_TRY(bw_machine_add_nic(machine, "", pci->mark, &added));
    machine->nics[added].rdma = pci_class == BW_PCI_INFINIBAND;
    return BYWAY_OK;
}

/* Partitions repeat their device's address, and some files repeat a switch for each of its ports.
 */
static int node_seen_before(const struct bw_machine *machine, enum bw_node_kind kind, int parent,
                            const char *bus_id)
{
    for (size_t i = machine->node_count; i-- > 0;) {
        const struct bw_node *node = &machine->nodes[i];
        if (node->kind == kind && (kind == BW_NODE_DEVICE || node->parent == parent) &&
            strcmp(node->bus_id, bus_id) == 0)
            return (int)i;
    }
    return -1;
}

static byway_status read_pci(struct bw_xml *pci, struct bw_machine *machine)
{
    char bus_id[BW_BUS_ID_MAX];
    BW_TRY(bw_xml_bus_id(pci, "busid", bus_id));
    bool bridges = child_named(pci, "pci") || class_of(pci) == CLASS_BRIDGE;
    enum bw_node_kind kind = bridges ? BW_NODE_SWITCH : BW_NODE_DEVICE;
    pci->mark = node_seen_before(machine, kind, pci->parent->mark, bus_id);
    if (pci->mark < 0)
        BW_TRY(bw_machine_add_node(machine, kind, pci->parent->mark, bus_id, &pci->mark));
    struct bw_node *node = &machine->nodes[pci->mark];
    int pci_vendor = bw_xml_number(pci, "vendor", 16);
    int width = bw_xml_number(pci, "link_width", 10);
    node->pci_vendor = pci_vendor < 0 || pci_vendor >= 0xffff ? 0 : pci_vendor;
    node->link.speed = bw_leading_number(bw_xml_get(pci, "link_speed"));
    node->link.width = width < 0 || width > 32 ? 0 : width;
    node->link.gb_per_s = bw_pcie_bandwidth(node->link.speed, node->link.width);
    return bridges ? BYWAY_OK : infer_device(pci, machine);
}

static byway_status read_gpu(struct bw_xml *element, struct bw_machine *machine)
{
    if (!bw_xml_is(element->parent, "pci"))
        return bw_fail(BYWAY_ERR_CONFIG, "line %u: <gpu> is not inside a <pci>", element->line);
    int node = element->parent->mark, added;
    byway_vendor vendor = bw_vendor_of_pci((unsigned)machine->nodes[node].pci_vendor);
    if (*bw_xml_get(element, "gcn"))
        vendor = BYWAY_VENDOR_AMD;
    else if (!vendor && *bw_xml_get(element, "sm"))
        vendor = BYWAY_VENDOR_NVIDIA;
    BW_TRY(bw_machine_add_gpu(machine, vendor, node, &added));
    struct bw_gpu *gpu = &machine->gpus[added];
    if (strncmp(bw_xml_get(element, "gcn"), "gfx", 3) == 0)
        BW_SET_TEXT(gpu->id.name, bw_xml_get(element, "gcn"));
    /* NCCL's `dev` is NVML's index, which says nothing of CUDA's order. */
    if (vendor == BYWAY_VENDOR_AMD)
        gpu->order = bw_xml_number(element, "dev", 10);
    /* A dump has the GPU's number and model, and every link that the driver reported. Where a hint
     * lists no link, the library asks the driver, so the file does not tell. */
    bool dumped =
        *bw_xml_get(element, "dev") && (*bw_xml_get(element, "sm") || *bw_xml_get(element, "gcn"));
    gpu->fabric_known = dumped || child_named(element, "nvlink") || child_named(element, "xgmi");
    element->mark = gpu->id.partition;
    return BYWAY_OK;
}

static byway_status read_net(const struct bw_xml *net, struct bw_machine *machine)
{
    const struct bw_xml *holder = net->parent->parent;
    int node = holder->mark, added;
    if (!bw_xml_is(holder, "pci")) {
        int cpu = node < 0 ? -1 : machine->nodes[node].parent;
        BW_TRY(bw_machine_add_node(machine, BW_NODE_DEVICE, bw_xml_is(holder, "cpu") ? cpu : -1, "",
                                   &node));
    }
    BW_TRY(bw_machine_add_nic(machine, bw_xml_get(net, "name"), node, &added));
    /* Sockets have port 0. */
    machine->nics[added].rdma = bw_xml_number(net, "port", 10) > 0;
    machine->nics[added].gbit_per_s = bw_leading_number(bw_xml_get(net, "speed")) / 1000;
    return BYWAY_OK;
}

/* The first GPU at or after an address, in a sorted machine. */
static size_t first_from(const struct bw_machine *machine, const char *bus_id)
{
    size_t low = 0, high = machine->gpu_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (bw_bus_id_compare(machine->gpus[middle].id.bus_id, bus_id) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static byway_status read_link(const struct bw_xml *link, int from, struct bw_machine *machine)
{
    bool xgmi = bw_xml_is(link, "xgmi") || machine->gpus[from].id.vendor == BYWAY_VENDOR_AMD;
    int count = bw_xml_number(link, "count", 10);
    struct bw_edge edge = {from, BW_FABRIC_SWITCH, BW_LINK_NVSWITCH, 1, count < 0 ? 0 : count};
    const char *target = bw_xml_get(link, "target");
    if (count == 0)
        return BYWAY_OK;
    /* A VM hides its switches behind an address of all ones. */
    if (!xgmi &&
        (bw_xml_number(link, "tclass", 16) == CLASS_NVSWITCH || strncmp(target, "fffffff", 7) == 0))
        return bw_machine_add_edge(machine, edge);
    char bus_id[BW_BUS_ID_MAX];
    BW_TRY(bw_xml_bus_id(link, "target", bus_id));
    struct bw_gpu *gpu = &machine->gpus[from];
    if (strcmp(bus_id, gpu->id.bus_id) == 0) {
        /* NVLinks that lead to their own GPU go somewhere that the VM did not reveal. */
        gpu->fabric_known &= xgmi;
        return BYWAY_OK;
    }
    edge.link = xgmi ? BW_LINK_XGMI : BW_LINK_NVLINK;
    for (size_t to = first_from(machine, bus_id);
         to < machine->gpu_count && strcmp(machine->gpus[to].id.bus_id, bus_id) == 0; to++) {
        edge.b = (int)to;
        BW_TRY(bw_machine_add_edge(machine, edge));
    }
    return BYWAY_OK;
}

static byway_status read_links(const struct bw_xml *gpu, struct bw_machine *machine)
{
    size_t from = first_from(machine, machine->nodes[gpu->parent->mark].bus_id) + (size_t)gpu->mark;
    for (const struct bw_xml *link = gpu->children; link; link = link->next)
        if (bw_xml_is(link, "nvlink") || bw_xml_is(link, "xgmi"))
            BW_TRY(read_link(link, (int)from, machine));
    return BYWAY_OK;
}

static byway_status read_element(struct bw_xml *element, struct bw_machine *machine)
{
    if (bw_xml_is(element, "cpu"))
        return read_cpu(element, machine);
    if (bw_xml_is(element, "gpu"))
        return read_gpu(element, machine);
    if (bw_xml_is(element, "net") && bw_xml_is(element->parent, "nic"))
        return read_net(element, machine);
    if (!bw_xml_is(element, "pci"))
        return BYWAY_OK;
    if (bw_xml_is(element->parent, "gpu"))
        return bw_fail(BYWAY_ERR_CONFIG, "line %u: <pci> is inside a <gpu>", element->line);
    return read_pci(element, machine);
}

byway_status bw_nccl_read(struct bw_xml *root, struct bw_machine *machine)
{
    for (struct bw_xml *element = root; element; element = bw_xml_following(element))
        BW_TRY(read_element(element, machine));
    BW_TRY(bw_machine_sort(machine));
    for (struct bw_xml *element = root; element; element = bw_xml_following(element))
        if (bw_xml_is(element, "gpu"))
            BW_TRY(read_links(element, machine));
    if (machine->gpu_count == 0 && machine->node_count > 0)
        bw_findings_add(&machine->findings, BW_NOTE, "file-lacks-devices",
                        "Lay it over the live machine with BYWAY_TOPOLOGY.",
                        "No device in this file has a GPU's class or a <gpu> element");
    return BYWAY_OK;
}
