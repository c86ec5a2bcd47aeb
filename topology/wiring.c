#include "topology/wiring.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "topology/live/live.h"
#include "topology/tree.h"

/* The live machine as one vendor's sources and one hints file show it. Kept for good. */
struct discovery {
    struct discovery *next;
    byway_vendor vendor;
    struct bw_machine machine;
    char hints[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct discovery *discoveries;

int bw_machine_find(const struct bw_machine *machine, const struct bw_gpu_id *id)
{
    char bus_id[BW_BUS_ID_MAX] = "";
    bw_parse_bus_id(id->bus_id, bus_id);
    int by_address = -1;
    for (size_t i = 0; i < machine->gpu_count; i++) {
        const struct bw_gpu_id *known = &machine->gpus[i].id;
        if (known->vendor != id->vendor)
            continue;
        /* CUDA does not tell "MIG-" from "GPU-", and AMD's partitions may share a UUID. */
        if (id->vendor == BYWAY_VENDOR_NVIDIA && strlen(id->uuid) > 4 && strlen(known->uuid) > 4 &&
            strcasecmp(known->uuid + 4, id->uuid + 4) == 0)
            return (int)i;
        if (*bus_id && strcmp(known->bus_id, bus_id) == 0 && known->partition == id->partition)
            by_address = (int)i;
    }
    return by_address;
}

void bw_machine_wiring(const struct bw_machine *machine, int a, int b, struct bw_wiring *wiring)
{
    const struct bw_edge *pair = bw_machine_pair(machine, a, b);
    memset(wiring, 0, sizeof *wiring);
    wiring->link = pair->link;
    wiring->pcie = pair->pcie;
    wiring->hops = pair->hops;
    if (a != b && (pair->link <= BW_LINK_PCIE || (pair->link == BW_LINK_NVLINK && pair->hops > 1)))
        bw_tree_suspect(machine, machine->gpus[a].node, machine->gpus[b].node, wiring->suspect,
                        sizeof wiring->suspect);
}

static byway_status discover_once(const struct bw_config *config, byway_vendor vendor,
                                  const struct bw_machine **machine)
{
    const char *hints = config->topology_file ? config->topology_file : config->nccl_topology_file;
    hints = hints ? hints : "";
    struct discovery *found = discoveries;
    while (found && (found->vendor != vendor || strcmp(found->hints, hints) != 0))
        found = found->next;
    if (!found) {
        found = calloc(1, sizeof *found + strlen(hints) + 1);
        if (!found)
            return bw_fail_memory();
        byway_status status = bw_machine_discover_wiring(config, vendor, &found->machine);
        if (status != BYWAY_OK) {
            bw_machine_clear(&found->machine);
            free(found);
            return status;
        }
        memcpy(found->hints, hints, strlen(hints) + 1);
        found->vendor = vendor;
        found->next = discoveries;
        discoveries = found;
    }
    *machine = &found->machine;
    return BYWAY_OK;
}

byway_status bw_wiring_between(const struct bw_config *config, const struct bw_gpu_id *a,
                               const struct bw_gpu_id *b, struct bw_wiring *wiring)
{
    memset(wiring, 0, sizeof *wiring);
    if (!a->vendor || !b->vendor || bw_gpu_same(a, b))
        return BYWAY_OK;
    const struct bw_machine *machine = NULL;
    pthread_mutex_lock(&lock);
    byway_status status =
        discover_once(config, a->vendor == b->vendor ? a->vendor : BYWAY_VENDOR_NONE, &machine);
    pthread_mutex_unlock(&lock);
    if (status != BYWAY_OK)
        return status == BYWAY_ERR_CONFIG ? status : BYWAY_OK;
    int from = bw_machine_find(machine, a), to = bw_machine_find(machine, b);
    if (from >= 0 && to >= 0)
        bw_machine_wiring(machine, from, to, wiring);
    /* Two instances of one GPU, of which NVML may show this process neither. */
    if (from >= 0 && from == to)
        *wiring = (struct bw_wiring){.link = BW_LINK_ON_PACKAGE, .pcie = BW_PCIE_PIX};
    return BYWAY_OK;
}

/* The GPU's position in the live machine, or -1. */
static int locate(const struct bw_config *config, const struct bw_gpu_id *gpu,
                  const struct bw_machine **machine)
{
    pthread_mutex_lock(&lock);
    byway_status status = discover_once(config, gpu->vendor, machine);
    pthread_mutex_unlock(&lock);
    return status == BYWAY_OK ? bw_machine_find(*machine, gpu) : -1;
}

enum bw_pcie bw_wiring_to_nic(const struct bw_config *config, const struct bw_gpu_id *gpu,
                              const char *bus_id)
{
    const struct bw_machine *machine = NULL;
    int from = locate(config, gpu, &machine);
    int to = from < 0 ? -1 : bw_machine_device_at(machine, bus_id);
    return to < 0 ? BW_PCIE_UNKNOWN : bw_tree_distance(machine, machine->gpus[from].node, to);
}

int bw_wiring_place(const struct bw_config *config, const struct bw_gpu_id *gpu, unsigned count)
{
    const struct bw_machine *machine = NULL;
    int position = locate(config, gpu, &machine);
    return position < 0 ? -1 : (int)((size_t)position * count / machine->gpu_count);
}
