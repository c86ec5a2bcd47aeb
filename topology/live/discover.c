/* Running the live sources, in order. */
#include <stdlib.h>
#include <unistd.h>

#include "topology/files/files.h"
#include "topology/live/live.h"
#include "topology/masks.h"

#define KFD_FOLDER "/sys/devices/virtual/kfd/kfd/topology"

/* A source that breaks costs its own facts and no more. */
static byway_status tolerate(struct bw_machine *machine, const char *source, byway_status status)
{
    if (status == BYWAY_OK || status == BYWAY_ERR_NO_MEMORY)
        return status;
    bw_findings_add(&machine->findings, BW_WARNING, "source-failed",
                    "What it would have told is shown as unknown.", "%s: %s", source,
                    byway_last_error());
    return BYWAY_OK;
}

static byway_status read_kfd(struct bw_machine *machine)
{
    for (size_t i = 0; i < machine->gpu_count; i++)
        if (machine->gpus[i].id.vendor == BYWAY_VENDOR_AMD)
            machine->gpus[i].unreachable = true;
    /* ROCm's own way to be given a machine, whose GPUs then need no device files. */
    const char *model = getenv("HSA_MODEL_TOPOLOGY");
    if (model)
        return bw_kfd_read(model, NULL, machine);
    return access(KFD_FOLDER, F_OK) == 0 ? bw_kfd_read(KFD_FOLDER, "/dev/dri", machine) : BYWAY_OK;
}

/* BYWAY_VENDOR_NONE asks every vendor. */
static byway_status read_gpus(byway_vendor vendor, struct bw_machine *machine)
{
    BW_SET_TEXT(machine->source, "live");
    BW_TRY(tolerate(machine, "hwloc", bw_live_hwloc("/", machine)));
    if (!vendor || vendor == BYWAY_VENDOR_NVIDIA)
        BW_TRY(tolerate(machine, "NVML", bw_live_nvml(machine)));
    if (!vendor || vendor == BYWAY_VENDOR_AMD)
        BW_TRY(tolerate(machine, "KFD", read_kfd(machine)));
    if (!vendor || vendor == BYWAY_VENDOR_INTEL)
        BW_TRY(tolerate(machine, "Level Zero", bw_live_level_zero(machine)));
    return BYWAY_OK;
}

/* Images often set NCCL_TOPO_FILE to a file that a container lacks, and NCCL carries on. */
static byway_status apply_hints(const struct bw_config *config, struct bw_machine *machine)
{
    const char *path = config->topology_file ? config->topology_file : config->nccl_topology_file;
    byway_status status = path ? bw_live_hints(path, machine) : BYWAY_OK;
    if (status != BYWAY_ERR_CONFIG)
        return status;
    if (config->topology_file)
        return bw_fail(status, "BYWAY_TOPOLOGY: %s", byway_last_error());
    bw_log(BW_LOG_WARN, "ignoring NCCL_TOPO_FILE: %s", byway_last_error());
    return BYWAY_OK;
}

static byway_status complete(const struct bw_config *config, struct bw_machine *machine)
{
    BW_TRY(tolerate(machine, "sysfs", bw_live_pcie("/", machine)));
    BW_TRY(apply_hints(config, machine));
    return bw_machine_finish(machine);
}

byway_status bw_machine_discover_wiring(const struct bw_config *config, byway_vendor vendor,
                                        struct bw_machine *machine)
{
    BW_TRY(read_gpus(vendor, machine));
    return complete(config, machine);
}

/* Where HIP is not installed, its variables are applied to KFD's list. */
static byway_status number_amd_gpus(struct bw_machine *machine)
{
    int ordinals[BW_GPUS_MAX];
    struct bw_findings unused = {0};
    bw_masks_evaluate(machine, ordinals, &unused);
    bw_findings_clear(&unused);
    for (size_t i = 0; i < machine->gpu_count; i++)
        if (machine->gpus[i].id.vendor == BYWAY_VENDOR_AMD && !machine->gpus[i].openable)
            machine->gpus[i].id.ordinal = ordinals[i];
    return BYWAY_OK;
}

byway_status bw_machine_discover(const struct bw_config *config, struct bw_machine *machine)
{
    char host[256] = "";
    BW_TRY(bw_masks_from_environment(machine));
    BW_TRY(read_gpus(BYWAY_VENDOR_NONE, machine));
    bw_live_xelink_ports(machine);
    BW_TRY(tolerate(machine, "the GPU runtime", bw_live_runtime(machine)));
    BW_TRY(tolerate(machine, "sysfs", bw_live_nics("/", machine)));
    if (gethostname(host, sizeof host - 1) == 0)
        BW_SET_TEXT(machine->host, host);
    BW_TRY(complete(config, machine));
    return number_amd_gpus(machine);
}
