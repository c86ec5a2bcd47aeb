/* Starting the runtime, errors, each thread's current device, and describing the devices. */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/hip/runtime.h"

#define DEFAULT_QUEUES 4

/* A queue has 16,384 packets, but every stream value is a kernel, whose arguments run out sooner.
 */
#define STREAM_ENTRIES 2048

static int visible[BW_SIM_MAX_GPUS];
static int visible_count;
static int queues;
static int start_result;

static _Thread_local int current;
static _Thread_local int last_error;

int bw_sim_hip_result(int result)
{
    if (result != BW_hipSuccess && result != BW_hipErrorNotReady)
        last_error = result;
    return result;
}

hipError_t hipGetLastError(void)
{
    int result = last_error;
    last_error = BW_hipSuccess;
    return result;
}

const char *hipGetErrorName(hipError_t result)
{
#define ENTRY(constant, value) {#constant, (value)},
    static const struct {
        const char *name;
        int value;
    } constants[] = {BW_HIP_CONSTANTS(ENTRY) BW_HIP_EXTRA_CONSTANTS(ENTRY)};
    for (size_t i = 0; i < BW_COUNT(constants); i++)
        if (constants[i].value == (int)result && strstr(constants[i].name, "hipError"))
            return constants[i].name;
    return result ? "hipErrorUnknown" : "hipSuccess";
}

int bw_sim_hip_version(void)
{
    int major = bw_sim_machine()->rocm;
    return BW_ROCM(major, major == 7 ? 0 : 2);
}

hipError_t hipRuntimeGetVersion(int *version)
{
    *version = bw_sim_hip_version();
    return BW_hipSuccess;
}

int bw_sim_hip_queues(void)
{
    return queues;
}

static void set_up(void)
{
    const char *text = getenv("GPU_MAX_HW_QUEUES");
    long wanted = text ? strtol(text, NULL, 10) : 0;
    queues = wanted < 1 ? DEFAULT_QUEUES : (int)bw_min(wanted, BW_SIM_MAX_QUEUES / 2);
    visible_count = bw_sim_hip_apply_masks(visible);
    for (int i = 0; i < visible_count; i++) {
        bw_sim_context_of(visible[i])->serial = true;
        bw_sim_context_of(visible[i])->one_ring = true;
        bw_sim_context_of(visible[i])->entries = STREAM_ENTRIES;
    }
    start_result = visible_count ? bw_sim_start(2 * queues) : BW_hipErrorNoDevice;
}

static int start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    return start_result ? start_result : bw_sim_started();
}

hipError_t hipInit(unsigned flags)
{
    return bw_sim_hip_result(flags ? BW_hipErrorInvalidValue : start());
}

int bw_sim_hip_gpu_of(int ordinal, int *gpu)
{
    BW_SIM_TRY(start());
    if (ordinal < 0 || ordinal >= visible_count)
        return BW_hipErrorInvalidDevice;
    *gpu = visible[ordinal];
    return BW_hipSuccess;
}

int bw_sim_hip_ordinal_of(int gpu)
{
    for (int ordinal = 0; ordinal < visible_count; ordinal++)
        if (visible[ordinal] == gpu)
            return ordinal;
    return -1;
}

int bw_sim_hip_current(struct bw_sim_context **context)
{
    int gpu = 0;
    BW_SIM_TRY(bw_sim_hip_gpu_of(current, &gpu));
    *context = bw_sim_context_of(gpu);
    if (!atomic_load(&(*context)->created))
        BW_SIM_TRY(bw_sim_context_open(gpu));
    return atomic_load(&(*context)->error);
}

hipError_t hipGetDeviceCount(int *count)
{
    *count = 0;
    HIP_TRY(start());
    *count = visible_count;
    return BW_hipSuccess;
}

hipError_t hipGetDevice(int *ordinal)
{
    HIP_TRY(start());
    *ordinal = current;
    return BW_hipSuccess;
}

hipError_t hipSetDevice(int ordinal)
{
    HIP_TRY(bw_sim_hip_gpu_of(ordinal, &(int){0}));
    current = ordinal;
    return BW_hipSuccess;
}

hipError_t hipDeviceGetName(char *name, int size, int ordinal)
{
    int gpu = 0;
    HIP_TRY(bw_sim_hip_gpu_of(ordinal, &gpu));
    snprintf(name, size, "%s", bw_sim_machine()->gpus[gpu].name);
    return BW_hipSuccess;
}

/* ROCm 5 always says function 0. */
hipError_t hipDeviceGetPCIBusId(char *bus_id, int size, int ordinal)
{
    int gpu = 0;
    HIP_TRY(bw_sim_hip_gpu_of(ordinal, &gpu));
    struct bw_sim_amd_identity identity = bw_sim_amd_identity(gpu);
    snprintf(bus_id, size, "%04x:%02x:00.%x", bw_sim_machine()->gpus[gpu].domain, identity.bus,
             bw_sim_machine()->rocm > 5 ? identity.function : 0);
    return BW_hipSuccess;
}

hipError_t hipDeviceGetUuid(hipUUID *uuid, int ordinal)
{
    int gpu = 0;
    char digits[sizeof uuid->bytes + 1];
    HIP_TRY(bw_sim_hip_gpu_of(ordinal, &gpu));
    snprintf(digits, sizeof digits, "%016" PRIx64, bw_sim_amd_identity(gpu).unique_id);
    memcpy(uuid->bytes, digits, sizeof uuid->bytes);
    return BW_hipSuccess;
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int ordinal)
{
    HIP_TRY(bw_sim_hip_gpu_of(ordinal, &(int){0}));
    if ((int)attribute != BW_hipDeviceAttributeMultiprocessorCount)
        return bw_sim_hip_result(BW_hipErrorInvalidValue);
    *value = 104;
    return BW_hipSuccess;
}

hipError_t hipDeviceCanAccessPeer(int *can, int ordinal, int peer_ordinal)
{
    int gpu = 0;
    int peer = 0;
    HIP_TRY(bw_sim_hip_gpu_of(ordinal, &gpu));
    HIP_TRY(bw_sim_hip_gpu_of(peer_ordinal, &peer));
    *can = bw_sim_advertises_peer(gpu, peer);
    return BW_hipSuccess;
}

/* There is no limit on the number of peers. */
hipError_t hipDeviceEnablePeerAccess(int peer_ordinal, unsigned flags)
{
    struct bw_sim_context *context = NULL;
    int peer = 0;
    HIP_TRY(flags ? BW_hipErrorInvalidValue : bw_sim_hip_current(&context));
    HIP_TRY(bw_sim_hip_gpu_of(peer_ordinal, &peer));
    HIP_TRY(bw_sim_check_peer(context->gpu, peer) ? BW_hipErrorInvalidDevice : BW_hipSuccess);
    bool already = atomic_fetch_or(&context->peers, 1U << peer) & 1U << peer;
    return bw_sim_hip_result(already ? BW_hipErrorPeerAccessAlreadyEnabled : BW_hipSuccess);
}
