/*
 * A stand-in for NVML, over the simulated machine. Like the real one it ignores the masks, needs
 * nvmlInit first, writes addresses with a long domain in upper case, and refuses short buffers.
 * Neighbours share a PCIe switch, and the two halves of the machine are two NUMA nodes.
 */
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "tests/sim/machine.h"
#include "topology/live/nvml_api.h"

#define SWITCH_LINKS 18
#define MB_PER_S 25000
#define CORES_PER_NODE 8

#define DECLARE(name, parameters) __attribute__((visibility("default"))) unsigned name parameters;
BW_NVML_FUNCTIONS(DECLARE)

/* A handle is an address in one of these. */
struct nvmlDevice_st {
    char unused;
};
static struct nvmlDevice_st gpus[BW_SIM_MAX_GPUS], instances[BW_SIM_MAX_GPUS];

static atomic_int users; /* a count only; it orders nothing */

static int position_in(const struct nvmlDevice_st *handles, bw_nvml_device device)
{
    for (int i = 0; i < bw_sim_machine()->counts[BYWAY_VENDOR_NVIDIA]; i++)
        if (device == &handles[i])
            return i;
    return -1;
}

#define REQUIRE(condition, error)               \
    do {                                        \
        if (users == 0)                         \
            return BW_NVML_ERROR_UNINITIALIZED; \
        if (!(condition))                       \
            return BW_NVML_ERROR_##error;       \
    } while (0)

#define REQUIRE_GPU(device) REQUIRE(position_in(gpus, device) >= 0, INVALID_ARGUMENT)

static unsigned give(bw_nvml_device device, unsigned *out, unsigned value)
{
    REQUIRE_GPU(device);
    *out = value;
    return BW_NVML_SUCCESS;
}

static unsigned give_text(char *out, unsigned size, const char *text)
{
    REQUIRE(strlen(text) < size, INSUFFICIENT_SIZE);
    snprintf(out, size, "%s", text);
    return BW_NVML_SUCCESS;
}

unsigned nvmlInit_v2(void)
{
    if (bw_sim_machine()->counts[BYWAY_VENDOR_NVIDIA] == 0)
        return BW_NVML_ERROR_DRIVER_NOT_LOADED;
    users++;
    return BW_NVML_SUCCESS;
}

unsigned nvmlShutdown(void)
{
    REQUIRE(true, UNINITIALIZED);
    users--;
    return BW_NVML_SUCCESS;
}

unsigned nvmlDeviceGetCount_v2(unsigned *count)
{
    return give(&gpus[0], count, (unsigned)bw_sim_machine()->counts[BYWAY_VENDOR_NVIDIA]);
}

/* Backwards, since NVML promises no order and Byway must not rely on one. */
unsigned nvmlDeviceGetHandleByIndex_v2(unsigned index, bw_nvml_device *device)
{
    unsigned count = (unsigned)bw_sim_machine()->counts[BYWAY_VENDOR_NVIDIA];
    REQUIRE(index < count, INVALID_ARGUMENT);
    *device = &gpus[count - 1 - index];
    return BW_NVML_SUCCESS;
}

/* Only the NCCL library calls these two. */
__attribute__((visibility("default"))) unsigned
nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, bw_nvml_device *device);
__attribute__((visibility("default"))) unsigned nvmlDeviceGetIndex(bw_nvml_device device,
                                                                   unsigned *index);

unsigned nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, bw_nvml_device *device)
{
    *device = NULL;
    for (int i = 0; i < bw_sim_machine()->counts[BYWAY_VENDOR_NVIDIA]; i++) {
        const struct bw_sim_gpu *gpu = &bw_sim_machine()->gpus[i];
        char own[32];
        snprintf(own, sizeof own, "%04X:%02X:00.0", gpu->domain, gpu->bus);
        if (!strcmp(own, bus_id))
            *device = &gpus[i];
    }
    REQUIRE_GPU(*device);
    return BW_NVML_SUCCESS;
}

unsigned nvmlDeviceGetIndex(bw_nvml_device device, unsigned *index)
{
    return give(device, index,
                bw_sim_machine()->counts[BYWAY_VENDOR_NVIDIA] - 1 - position_in(gpus, device));
}

unsigned nvmlDeviceGetName(bw_nvml_device device, char *name, unsigned size)
{
    int instance = position_in(instances, device);
    int gpu = instance >= 0 ? instance : position_in(gpus, device);
    REQUIRE(gpu >= 0, INVALID_ARGUMENT);
    char text[96];
    snprintf(text, sizeof text, "%s%s", bw_sim_machine()->gpus[gpu].name,
             instance >= 0 ? " MIG 1g.16gb" : "");
    return give_text(name, size, text);
}

unsigned nvmlDeviceGetUUID(bw_nvml_device device, char *uuid, unsigned size)
{
    int instance = position_in(instances, device);
    if (instance >= 0)
        return give_text(uuid, size, bw_sim_machine()->gpus[instance].mig_uuid.text);
    REQUIRE_GPU(device);
    return give_text(uuid, size, bw_sim_machine()->gpus[position_in(gpus, device)].uuid.text);
}

unsigned nvmlDeviceGetPciInfo_v3(bw_nvml_device device, struct bw_nvml_pci *pci)
{
    REQUIRE_GPU(device);
    const struct bw_sim_gpu *gpu = &bw_sim_machine()->gpus[position_in(gpus, device)];
    *pci = (struct bw_nvml_pci){.domain = gpu->domain, .bus = gpu->bus};
    snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, "%04X:%02X:00.0", gpu->domain, gpu->bus);
    snprintf(pci->busId, sizeof pci->busId, "%08X:%02X:00.0", gpu->domain, gpu->bus);
    return BW_NVML_SUCCESS;
}

/* The halves are cut between switches, so two GPUs make one node. */
static int numa_of(bw_nvml_device device)
{
    int switches = (bw_sim_machine()->counts[BYWAY_VENDOR_NVIDIA] + 1) / 2;
    return position_in(gpus, device) / 2 >= (switches + 1) / 2;
}

static unsigned give_mask(bw_nvml_device device, unsigned words, unsigned long *mask, int bits)
{
    REQUIRE(position_in(gpus, device) >= 0 && words > 0, INVALID_ARGUMENT);
    memset(mask, 0, words * sizeof *mask);
    mask[0] = ((1UL << bits) - 1) << (bits * numa_of(device));
    return BW_NVML_SUCCESS;
}

unsigned nvmlDeviceGetCpuAffinity(bw_nvml_device device, unsigned words, unsigned long *mask)
{
    return give_mask(device, words, mask, CORES_PER_NODE);
}

unsigned nvmlDeviceGetMemoryAffinity(bw_nvml_device device, unsigned words, unsigned long *mask,
                                     unsigned scope)
{
    REQUIRE(scope == BW_NVML_AFFINITY_SCOPE_NODE, NOT_SUPPORTED);
    return give_mask(device, words, mask, 1);
}

unsigned nvmlDeviceGetPerformanceState(bw_nvml_device device, unsigned *state)
{
    return give(device, state, 0);
}

unsigned nvmlDeviceGetCurrPcieLinkGeneration(bw_nvml_device device, unsigned *generation)
{
    return give(device, generation, 4);
}

unsigned nvmlDeviceGetMaxPcieLinkGeneration(bw_nvml_device device, unsigned *generation)
{
    return give(device, generation, 4);
}

unsigned nvmlDeviceGetCurrPcieLinkWidth(bw_nvml_device device, unsigned *width)
{
    return give(device, width, 16);
}

unsigned nvmlDeviceGetMaxPcieLinkWidth(bw_nvml_device device, unsigned *width)
{
    return give(device, width, 16);
}

unsigned nvmlDeviceGetTopologyCommonAncestor(bw_nvml_device a, bw_nvml_device b, unsigned *level)
{
    REQUIRE(position_in(gpus, b) >= 0 && a != b, INVALID_ARGUMENT);
    if (position_in(gpus, a) / 2 == position_in(gpus, b) / 2)
        return give(a, level, BW_NVML_TOPOLOGY_SINGLE);
    return give(a, level,
                numa_of(a) == numa_of(b) ? BW_NVML_TOPOLOGY_NODE : BW_NVML_TOPOLOGY_SYSTEM);
}

/* Directly wired GPUs have one link to each of the others. */
static unsigned check_link(bw_nvml_device device, unsigned link)
{
    const struct bw_sim_machine *machine = bw_sim_machine();
    unsigned count =
        machine->link == BW_SIM_NVSWITCH ? SWITCH_LINKS : machine->counts[BYWAY_VENDOR_NVIDIA] - 1U;
    REQUIRE_GPU(device);
    REQUIRE(machine->link != BW_SIM_PCIE && !machine->mig, NOT_SUPPORTED);
    REQUIRE(link < count, INVALID_ARGUMENT);
    return BW_NVML_SUCCESS;
}

static unsigned give_for_link(bw_nvml_device device, unsigned link, unsigned *out, unsigned value)
{
    unsigned result = check_link(device, link);
    return result ? result : give(device, out, value);
}

/* A machine with switches answers as recent GPUs do, by link, and the other as older ones do. */
unsigned nvmlDeviceGetFieldValues(bw_nvml_device device, int count, struct bw_nvml_field *fields)
{
    REQUIRE_GPU(device);
    bool recent = bw_sim_machine()->link == BW_SIM_NVSWITCH;
    unsigned speed =
        recent ? BW_NVML_FI_DEV_NVLINK_GET_SPEED : BW_NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON;
    for (struct bw_nvml_field *field = fields; field < fields + count; field++) {
        bool is_state = recent && field->fieldId == BW_NVML_FI_DEV_NVLINK_GET_STATE;
        field->nvmlReturn = is_state || field->fieldId == speed
                                ? give_for_link(device, field->scopeId, &field->value.uiVal,
                                                is_state ? 1 : MB_PER_S)
                                : BW_NVML_ERROR_NOT_SUPPORTED;
    }
    return BW_NVML_SUCCESS;
}

unsigned nvmlDeviceGetNvLinkState(bw_nvml_device device, unsigned link, unsigned *active)
{
    return give_for_link(device, link, active, 1);
}

unsigned nvmlDeviceGetNvLinkCapability(bw_nvml_device device, unsigned link, unsigned capability,
                                       unsigned *has)
{
    return give_for_link(device, link, has, capability == BW_NVML_NVLINK_CAP_P2P_SUPPORTED);
}

unsigned nvmlDeviceGetNvLinkRemoteDeviceType(bw_nvml_device device, unsigned link, unsigned *type)
{
    bool switched = bw_sim_machine()->link == BW_SIM_NVSWITCH;
    return give_for_link(device, link, type,
                         switched ? BW_NVML_NVLINK_DEVICE_TYPE_SWITCH
                                  : BW_NVML_NVLINK_DEVICE_TYPE_GPU);
}

unsigned nvmlDeviceGetNvLinkRemotePciInfo_v2(bw_nvml_device device, unsigned link,
                                             struct bw_nvml_pci *pci)
{
    unsigned result = check_link(device, link);
    if (result)
        return result;
    if (bw_sim_machine()->link == BW_SIM_DIRECT)
        return nvmlDeviceGetPciInfo_v3(&gpus[link + ((int)link >= position_in(gpus, device))], pci);
    *pci = (struct bw_nvml_pci){.busId = "FFFFFFFF:FF:FF.0"};
    return BW_NVML_SUCCESS;
}

unsigned nvmlDeviceGetMigMode(bw_nvml_device device, unsigned *current, unsigned *pending)
{
    *pending = bw_sim_machine()->mig;
    return give(device, current, *pending);
}

unsigned nvmlDeviceGetMaxMigDeviceCount(bw_nvml_device device, unsigned *count)
{
    return give(device, count, 7);
}

/* The one instance is not in the first slot. */
unsigned nvmlDeviceGetMigDeviceHandleByIndex(bw_nvml_device device, unsigned index,
                                             bw_nvml_device *instance)
{
    REQUIRE_GPU(device);
    REQUIRE(bw_sim_machine()->mig && index == 1, NOT_FOUND);
    *instance = &instances[position_in(gpus, device)];
    return BW_NVML_SUCCESS;
}

unsigned nvmlDeviceGetGpuInstanceId(bw_nvml_device instance, unsigned *id)
{
    REQUIRE(position_in(instances, instance) >= 0, NOT_SUPPORTED);
    *id = 1;
    return BW_NVML_SUCCESS;
}

unsigned nvmlDeviceGetComputeInstanceId(bw_nvml_device instance, unsigned *id)
{
    REQUIRE(position_in(instances, instance) >= 0, NOT_SUPPORTED);
    *id = 0;
    return BW_NVML_SUCCESS;
}
