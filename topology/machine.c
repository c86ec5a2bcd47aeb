#include "topology/machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config/array.h"

static const unsigned pci_vendors[] = {
    [BYWAY_VENDOR_NVIDIA] = 0x10de,
    [BYWAY_VENDOR_AMD] = 0x1002,
    [BYWAY_VENDOR_INTEL] = 0x8086,
};

byway_vendor bw_vendor_of_pci(unsigned pci_vendor)
{
    for (unsigned vendor = 0; vendor < BW_COUNT(pci_vendors); vendor++)
        if (pci_vendors[vendor] == pci_vendor)
            return (byway_vendor)vendor;
    return BYWAY_VENDOR_NONE;
}

bool bw_is_gpu_class(byway_vendor vendor, unsigned pci_class)
{
    /* Intel's "processing accelerators" are NPUs and FPGAs. */
    if (pci_class == 0x1200)
        return vendor != BYWAY_VENDOR_INTEL;
    if (pci_class == 0x0300)
        return vendor != BYWAY_VENDOR_NONE;
    return pci_class == 0x0302 || pci_class == 0x0380;
}

void bw_gpu_set_uuid(struct bw_gpu *gpu, const char *prefix, const char *uuid)
{
    char text[sizeof gpu->id.uuid];
    snprintf(text, sizeof text, "%s%s", strncmp(uuid, prefix, strlen(prefix)) ? prefix : "", uuid);
    if (text[strspn(text, "GPU-0")])
        BW_SET_TEXT(gpu->id.uuid, text);
}

void bw_machine_clear(struct bw_machine *machine)
{
    for (size_t i = 0; i < BW_MASK_COUNT; i++)
        free(machine->masks[i]);
    bw_findings_clear(&machine->findings);
    free(machine->nodes);
    free(machine->gpus);
    free(machine->nics);
    free(machine->edges);
    free(machine->probed);
    free(machine->pairs);
    memset(machine, 0, sizeof *machine);
}

static byway_status check_room(size_t count, int limit, const char *what)
{
    if (count < (size_t)limit)
        return BYWAY_OK;
    return bw_fail(BYWAY_ERR_CONFIG, "there are more %s than the limit of %d", what, limit);
}

byway_status bw_machines_add(struct bw_machines *hosts, struct bw_machine **machine)
{
    if (hosts->count == BW_HOSTS_MAX)
        return bw_fail(BYWAY_ERR_CONFIG, "there are more than %d hosts", BW_HOSTS_MAX);
    *machine = BW_PUSH(hosts->items, hosts->count);
    return *machine ? BYWAY_OK : bw_fail_memory();
}

void bw_machines_clear(struct bw_machines *hosts)
{
    for (size_t i = 0; i < hosts->count; i++)
        bw_machine_clear(&hosts->items[i]);
    free(hosts->items);
    *hosts = (struct bw_machines){0};
}

byway_status bw_machine_add_node(struct bw_machine *machine, enum bw_node_kind kind, int parent,
                                 const char *bus_id, int *node)
{
    size_t depth = 0;
    for (int above = parent; above >= 0; above = machine->nodes[above].parent)
        depth++;
    BW_TRY(check_room(depth, BW_TREE_DEPTH_MAX, "levels of PCIe bridges"));
    BW_TRY(check_room(machine->node_count, BW_NODES_MAX, "PCIe devices"));
    struct bw_node made = {.kind = kind, .parent = parent, .numa = -1, .package = -1};
    BW_SET_TEXT(made.bus_id, bus_id);
    struct bw_node *added = BW_PUSH(machine->nodes, machine->node_count);
    if (!added)
        return BYWAY_ERR_NO_MEMORY;
    *added = made;
    *node = (int)machine->node_count - 1;
    return BYWAY_OK;
}

byway_status bw_machine_add_gpu(struct bw_machine *machine, byway_vendor vendor, int node, int *gpu)
{
    BW_TRY(check_room(machine->gpu_count, BW_GPUS_MAX, "GPUs"));
    int partition = 0;
    for (size_t i = 0; i < machine->gpu_count; i++)
        partition += machine->gpus[i].node == node;
    struct bw_gpu *added = BW_PUSH(machine->gpus, machine->gpu_count);
    if (!added)
        return BYWAY_ERR_NO_MEMORY;
    added->id = (struct bw_gpu_id){.vendor = vendor, .ordinal = -1, .partition = partition};
    BW_SET_TEXT(added->id.bus_id, machine->nodes[node].bus_id);
    added->node = node;
    added->order = -1;
    *gpu = (int)machine->gpu_count - 1;
    return BYWAY_OK;
}

byway_status bw_machine_add_nic(struct bw_machine *machine, const char *name, int node, int *nic)
{
    BW_TRY(check_room(machine->nic_count, BW_NICS_MAX, "NICs"));
    struct bw_nic *added = BW_PUSH(machine->nics, machine->nic_count);
    if (!added)
        return BYWAY_ERR_NO_MEMORY;
    BW_SET_TEXT(added->name, name);
    added->node = node;
    *nic = (int)machine->nic_count - 1;
    return BYWAY_OK;
}

byway_status bw_machine_add_edge(struct bw_machine *machine, struct bw_edge edge)
{
    if (edge.a == edge.b)
        return BYWAY_OK;
    BW_TRY(check_room(machine->edge_count, 4 * BW_GPUS_MAX * BW_GPUS_MAX, "links"));
    struct bw_edge *added = BW_PUSH(machine->edges, machine->edge_count);
    if (!added)
        return BYWAY_ERR_NO_MEMORY;
    *added = edge;
    return BYWAY_OK;
}

byway_status bw_machine_claim_gpu(struct bw_machine *machine, byway_vendor vendor,
                                  const char *bus_id, int partition, int *gpu)
{
    int node = -1;
    for (size_t i = 0; i < machine->gpu_count; i++) {
        const struct bw_gpu *known = &machine->gpus[i];
        if (known->id.vendor != vendor || !*bus_id || strcmp(known->id.bus_id, bus_id) != 0)
            continue;
        node = known->node;
        if (known->id.partition == partition) {
            *gpu = (int)i;
            return BYWAY_OK;
        }
    }
    if (node < 0) {
        BW_TRY(bw_machine_add_node(machine, BW_NODE_DEVICE, -1, bus_id, &node));
        machine->nodes[node].pci_vendor = (int)pci_vendors[vendor];
    }
    BW_TRY(bw_machine_add_gpu(machine, vendor, node, gpu));
    machine->gpus[*gpu].id.partition = partition;
    return BYWAY_OK;
}

byway_status bw_machine_place(struct bw_machine *machine, int node, int numa, const char *cores)
{
    if (machine->nodes[node].parent >= 0 || (numa < 0 && !*cores))
        return BYWAY_OK;
    int cpu = (int)machine->node_count - 1;
    while (cpu >= 0 &&
           !(machine->nodes[cpu].kind == BW_NODE_CPU && machine->nodes[cpu].numa == numa &&
             strcmp(machine->nodes[cpu].cores, cores) == 0))
        cpu--;
    if (cpu < 0) {
        BW_TRY(bw_machine_add_node(machine, BW_NODE_CPU, -1, "", &cpu));
        machine->nodes[cpu].numa = numa;
        BW_SET_TEXT(machine->nodes[cpu].cores, cores);
    }
    machine->nodes[node].parent = cpu;
    return BYWAY_OK;
}

int bw_machine_gpu_at(const struct bw_machine *machine, const char *bus_id)
{
    for (size_t i = 0; *bus_id && i < machine->gpu_count; i++)
        if (strcmp(machine->gpus[i].id.bus_id, bus_id) == 0)
            return (int)i;
    return -1;
}

int bw_machine_device_at(const struct bw_machine *machine, const char *bus_id)
{
    for (size_t i = 0; *bus_id && i < machine->node_count; i++)
        if (machine->nodes[i].kind == BW_NODE_DEVICE &&
            strcmp(machine->nodes[i].bus_id, bus_id) == 0)
            return (int)i;
    return -1;
}

int bw_bus_id_compare(const char *a, const char *b)
{
    size_t lengths[2] = {*a ? strlen(a) : SIZE_MAX, *b ? strlen(b) : SIZE_MAX};
    if (lengths[0] != lengths[1])
        return lengths[0] < lengths[1] ? -1 : 1;
    return strcmp(a, b);
}

static int compare_gpus(const void *left, const void *right, void *gpus)
{
    int i = *(const int *)left, j = *(const int *)right;
    const struct bw_gpu *a = (struct bw_gpu *)gpus + i, *b = (struct bw_gpu *)gpus + j;
    int by_address = bw_bus_id_compare(a->id.bus_id, b->id.bus_id);
    if (by_address)
        return by_address;
    return a->id.partition != b->id.partition ? a->id.partition - b->id.partition : i - j;
}

byway_status bw_machine_sort(struct bw_machine *machine)
{
    size_t count = machine->gpu_count;
    if (count == 0)
        return BYWAY_OK;
    struct bw_gpu *before = malloc(count * sizeof *before);
    if (!before)
        return bw_fail_memory();
    memcpy(before, machine->gpus, count * sizeof *before);
    int old_of[BW_GPUS_MAX], new_of[BW_GPUS_MAX];
    for (size_t i = 0; i < count; i++)
        old_of[i] = (int)i;
    qsort_r(old_of, count, sizeof *old_of, compare_gpus, before);
    for (size_t i = 0; i < count; i++) {
        machine->gpus[i] = before[old_of[i]];
        new_of[old_of[i]] = (int)i;
    }
    free(before);
    for (size_t i = 0; i < machine->edge_count; i++) {
        struct bw_edge *edge = &machine->edges[i];
        edge->a = new_of[edge->a];
        edge->b = edge->b == BW_FABRIC_SWITCH ? edge->b : new_of[edge->b];
    }
    return BYWAY_OK;
}

/* Where the trial of a pair is, or would go. */
static size_t trial_position(const struct bw_machine *machine, int a, int b, bool *found)
{
    size_t low = 0, high = machine->probed_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        const struct bw_probed *probed = &machine->probed[middle];
        if (probed->a < a || (probed->a == a && probed->b < b))
            low = middle + 1;
        else
            high = middle;
    }
    *found =
        low < machine->probed_count && machine->probed[low].a == a && machine->probed[low].b == b;
    return low;
}

const struct bw_trial *bw_machine_trial(const struct bw_machine *machine, int a, int b)
{
    bool found;
    size_t at = trial_position(machine, a < b ? a : b, a < b ? b : a, &found);
    return found ? &machine->probed[at].trial : NULL;
}

byway_status bw_machine_record(struct bw_machine *machine, int a, int b,
                               const struct bw_trial *trial)
{
    struct bw_probed probed = {a < b ? a : b, a < b ? b : a, *trial};
    bool found;
    size_t at = trial_position(machine, probed.a, probed.b, &found);
    if (!found) {
        if (!BW_PUSH(machine->probed, machine->probed_count))
            return BYWAY_ERR_NO_MEMORY;
        memmove(&machine->probed[at + 1], &machine->probed[at],
                (machine->probed_count - 1 - at) * sizeof probed);
    }
    machine->probed[at] = probed;
    return BYWAY_OK;
}
