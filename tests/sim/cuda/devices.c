/* Initialising the driver, and describing its devices. A CUdevice is its ordinal. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/cuda/driver.h"

#define DRIVER_VERSION 12000
#define DEFAULT_QUEUES 8

static int visible[BW_SIM_MAX_GPUS];
static int visible_count;
static int init_result;

static int count_queues(void)
{
    const char *text = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
    long count = text ? strtol(text, NULL, 10) : 0;
    return count < 1 ? DEFAULT_QUEUES : (int)bw_min(count, BW_SIM_MAX_QUEUES);
}

static int set_up(void)
{
    BW_SIM_TRY(bw_sim_apply_mask(visible, &visible_count));
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    for (int gpu = 0; gpu < BW_SIM_MAX_GPUS; gpu++)
        bw_sim_context_of(gpu)->synchronous = blocking && !strcmp(blocking, "1");
    return bw_sim_start(count_queues());
}

static void set_up_and_remember(void)
{
    init_result = set_up();
}

int cuInit(unsigned flags)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (flags)
        return BW_CUDA_ERROR_INVALID_VALUE;
    pthread_once(&once, set_up_and_remember);
    return init_result ? init_result : bw_sim_started();
}

int bw_sim_gpu_of(int ordinal, int *gpu)
{
    BW_SIM_TRY(bw_sim_started());
    if (ordinal < 0 || ordinal >= visible_count)
        return BW_CUDA_ERROR_INVALID_DEVICE;
    *gpu = visible[ordinal];
    return BW_CUDA_SUCCESS;
}

int bw_sim_ordinal_of(int gpu)
{
    for (int ordinal = 0; ordinal < visible_count; ordinal++)
        if (visible[ordinal] == gpu)
            return ordinal;
    return -1;
}

int cuDriverGetVersion(int *version)
{
    *version = DRIVER_VERSION;
    return BW_CUDA_SUCCESS;
}

int cuGetErrorName(int result, const char **name)
{
#define ENTRY(constant, value) {#constant, (value)},
    static const struct {
        const char *name;
        int value;
    } constants[] = {BW_CUDA_CONSTANTS(ENTRY) BW_CUDA_EXTRA_CONSTANTS(ENTRY)};
#undef ENTRY
    for (size_t i = 0; i < BW_COUNT(constants); i++) {
        *name = constants[i].name;
        if (constants[i].value == result && strncmp(*name, "CUDA_", strlen("CUDA_")) == 0)
            return BW_CUDA_SUCCESS;
    }
    *name = NULL;
    return BW_CUDA_ERROR_INVALID_VALUE;
}

int cuDeviceGetCount(int *count)
{
    BW_SIM_TRY(bw_sim_started());
    *count = visible_count;
    return BW_CUDA_SUCCESS;
}

int cuDeviceGet(int *device, int ordinal)
{
    int gpu = 0;
    BW_SIM_TRY(bw_sim_gpu_of(ordinal, &gpu));
    *device = ordinal;
    return BW_CUDA_SUCCESS;
}

static int describe(int device, const struct bw_sim_gpu **description)
{
    int gpu = 0;
    BW_SIM_TRY(bw_sim_gpu_of(device, &gpu));
    *description = &bw_sim_machine()->gpus[gpu];
    return BW_CUDA_SUCCESS;
}

int cuDeviceGetName(char *name, int size, int device)
{
    const struct bw_sim_gpu *gpu = NULL;
    BW_SIM_TRY(describe(device, &gpu));
    snprintf(name, size, "%s%s", gpu->name, bw_sim_machine()->mig ? " MIG 1g.16gb" : "");
    return BW_CUDA_SUCCESS;
}

int cuDeviceGetUuid_v2(struct bw_cu_uuid *uuid, int device)
{
    const struct bw_sim_gpu *gpu = NULL;
    BW_SIM_TRY(describe(device, &gpu));
    memcpy(uuid->bytes, bw_sim_machine()->mig ? gpu->mig_uuid.bytes : gpu->uuid.bytes,
           sizeof uuid->bytes);
    return BW_CUDA_SUCCESS;
}

/* In upper case, unlike sysfs. */
int cuDeviceGetPCIBusId(char *bus_id, int size, int device)
{
    const struct bw_sim_gpu *gpu = NULL;
    BW_SIM_TRY(describe(device, &gpu));
    snprintf(bus_id, size, "%04X:%02X:00.0", gpu->domain, gpu->bus);
    return BW_CUDA_SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    int gpu = 0;
    BW_SIM_TRY(bw_sim_gpu_of(device, &gpu));
    if (attribute == BW_CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS ||
        attribute == BW_CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)
        *value = 1;
    else if (attribute == BW_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING)
        *value = 0; /* none, as before Hopper */
    else if (attribute == BW_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        *value = 128;
    else if (attribute == BW_CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)
        *value = (bw_sim_machine()->faults[gpu][gpu] & BW_SIM_TIME_LIMIT) != 0;
    else if (attribute == BW_CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)
        *value = bw_sim_machine()->faults[gpu][gpu] & BW_SIM_EXCLUSIVE
                     ? BW_CU_COMPUTEMODE_EXCLUSIVE_PROCESS
                     : 0;
    else if (attribute == BW_CU_DEVICE_ATTRIBUTE_MPS_ENABLED)
        *value = (bw_sim_machine()->faults[gpu][gpu] & BW_SIM_MPS) != 0;
    else
        return BW_CUDA_ERROR_INVALID_VALUE;
    return BW_CUDA_SUCCESS;
}

int cuDeviceCanAccessPeer(int *can, int device, int peer_device)
{
    int gpu = 0;
    int peer = 0;
    BW_SIM_TRY(bw_sim_gpu_of(device, &gpu));
    BW_SIM_TRY(bw_sim_gpu_of(peer_device, &peer));
    *can = bw_sim_advertises_peer(gpu, peer);
    return BW_CUDA_SUCCESS;
}
