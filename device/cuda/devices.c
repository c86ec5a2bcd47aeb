/* Listing and opening GPUs, and the table of verbs. */
#include <ctype.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "device/backend.h"
#include "device/cuda/backend.h"

/* What all opens of one GPU share. It is never freed: unloading a module or releasing a context
 * waits for every stream, and making them again is slow. */
struct gpu {
    struct gpu *next;
    int ordinal;
    pthread_mutex_t lock; /* guards what follows; held while loading, which may block */
    void *context;
    unsigned long long context_id; /* a reset changes this, and not the handle */
    void *module;
    void *kernels[BW_KERNEL_COUNT];
    bool loaded;
    bool no_kernels;
};

static pthread_mutex_t gpus_lock = PTHREAD_MUTEX_INITIALIZER;
static struct gpu *gpus;

static byway_status cuda_count(int *count)
{
    int visible = 0;
    BW_TRY(bw_cuda_load());
    BW_TRY(BW_CU(cuDeviceGetCount, &visible));
    if (visible < 1)
        return bw_fail(BYWAY_ERR_NO_DEVICE, "the NVIDIA driver is installed, but finds no GPU");
    *count = visible;
    return BYWAY_OK;
}

static byway_status driver_device(int ordinal, int *handle)
{
    int count = 0;
    BW_TRY(cuda_count(&count));
    if (ordinal >= 0 && ordinal < count)
        return BW_CU(cuDeviceGet, handle, ordinal);
    const char *mask = getenv("CUDA_VISIBLE_DEVICES");
    bw_error_set("there is no NVIDIA GPU %d: this process sees %d", ordinal, count);
    if (mask)
        bw_error_set("%s, with CUDA_VISIBLE_DEVICES=\"%s\"", byway_last_error(), mask);
    return BYWAY_ERR_NO_DEVICE;
}

/* For a MIG instance the driver gives the instance's UUID, and says so only in the name. */
static void format_uuid(const struct bw_cu_uuid *uuid, struct bw_gpu_id *id)
{
    bw_text_copy(id->uuid, sizeof id->uuid, strstr(id->name, " MIG ") ? "MIG" : "GPU");
    for (size_t i = 0; i < sizeof uuid->bytes; i++) {
        bool dash = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        bw_text_append(id->uuid, sizeof id->uuid, "%s%02x", dash ? "-" : "", uuid->bytes[i]);
    }
}

static byway_status cuda_identify(int ordinal, struct bw_gpu_id *id)
{
    struct bw_gpu_id found = {.vendor = BYWAY_VENDOR_NVIDIA, .ordinal = ordinal};
    struct bw_cu_uuid uuid;
    int handle = 0;
    BW_TRY(driver_device(ordinal, &handle));
    BW_TRY(BW_CU(cuDriverGetVersion, &found.driver));
    BW_TRY(BW_CU(cuDeviceGetName, found.name, sizeof found.name - 1, handle));
    BW_TRY(BW_CU(cuDeviceGetPCIBusId, found.bus_id, sizeof found.bus_id - 1, handle));
    BW_TRY(BW_CU(cuDeviceGetUuid, &uuid, handle));
    for (char *c = found.bus_id; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    format_uuid(&uuid, &found);
    *id = found;
    return BYWAY_OK;
}

static byway_status cuda_can_access_peer(int ordinal, int peer, bool *can)
{
    int from = 0;
    int to = 0;
    int answer = 0;
    BW_TRY(driver_device(ordinal, &from));
    BW_TRY(driver_device(peer, &to));
    BW_TRY(BW_CU(cuDeviceCanAccessPeer, &answer, from, to));
    *can = answer != 0;
    return BYWAY_OK;
}

static struct gpu *find_or_add_gpu(int ordinal)
{
    pthread_mutex_lock(&gpus_lock);
    struct gpu *gpu = gpus;
    while (gpu && gpu->ordinal != ordinal)
        gpu = gpu->next;
    if (!gpu) {
        gpu = malloc(sizeof *gpu);
        if (gpu) {
            *gpu = (struct gpu){.next = gpus, .ordinal = ordinal};
            pthread_mutex_init(&gpu->lock, NULL);
            gpus = gpu;
        }
    }
    pthread_mutex_unlock(&gpus_lock);
    return gpu;
}

/* Called with the GPU's lock held. Retaining again is what revives a context after a reset. */
static byway_status retain_context(struct gpu *gpu, int handle)
{
    void *context = NULL;
    unsigned long long id = 0;
    BW_TRY(BW_CU(cuDevicePrimaryCtxRetain, &context, handle));
    BW_TRY(BW_CU(cuCtxGetId, context, &id));
    if (gpu->context && gpu->context_id == id)
        return BYWAY_OK;
    gpu->context = context;
    gpu->context_id = id;
    gpu->module = NULL;
    gpu->loaded = gpu->no_kernels = false;
    return BYWAY_OK;
}

static byway_status retain_gpu(int ordinal, struct gpu **retained)
{
    int handle = 0;
    BW_TRY(driver_device(ordinal, &handle));
    struct gpu *gpu = find_or_add_gpu(ordinal);
    if (!gpu)
        return bw_fail_memory();
    pthread_mutex_lock(&gpu->lock);
    byway_status status = retain_context(gpu, handle);
    pthread_mutex_unlock(&gpu->lock);
    if (status != BYWAY_OK)
        return bw_fail(status, "no context on NVIDIA GPU %d: %s", ordinal, byway_last_error());
    *retained = gpu;
    return BYWAY_OK;
}

byway_status bw_cuda_context(int ordinal, void **context)
{
    struct gpu *gpu = NULL;
    BW_TRY(retain_gpu(ordinal, &gpu));
    *context = gpu->context;
    return BYWAY_OK;
}

bool bw_cuda_was_reset(struct bw_device *device)
{
    const struct bw_cuda_device *cuda = bw_cuda_device(device);
    unsigned long long id = 0;
    int result = bw_cuda.cuCtxGetId(cuda->context, &id);
    if (result == BW_CUDA_SUCCESS)
        return id != cuda->context_id;
    return result == BW_CUDA_ERROR_CONTEXT_IS_DESTROYED || result == BW_CUDA_ERROR_INVALID_CONTEXT;
}

static byway_status find_kernels(struct gpu *gpu)
{
    void *module = gpu->module;
    if (!module)
        BW_TRY(BW_CU(cuModuleLoadData, &module, bw_cuda_ptx));
    gpu->module = module;
    for (size_t i = 0; i < BW_KERNEL_COUNT; i++)
        BW_TRY(BW_CU(cuModuleGetFunction, &gpu->kernels[i], module, bw_kernel_names[i]));
    return BYWAY_OK;
}

/* Called with the GPU's lock held and its context current. */
static byway_status load_kernels(struct gpu *gpu, struct bw_cuda_device *cuda)
{
    struct bw_gpu_id *id = &cuda->device.id;
    if (!gpu->loaded) {
        byway_status status = find_kernels(gpu);
        if (status == BYWAY_ERR_NO_MEMORY)
            return status;
        gpu->loaded = gpu->no_kernels = status != BYWAY_OK;
        if (gpu->no_kernels)
            bw_kernels_warn(id);
    }
    id->no_kernels = gpu->no_kernels;
    id->no_spin |= gpu->no_kernels;
    memcpy(cuda->kernels, gpu->kernels, sizeof cuda->kernels);
    if (!gpu->loaded)
        BW_TRY(bw_kernels_warm(&cuda->device));
    gpu->loaded = true;
    return BYWAY_OK;
}

/* A bit for each level of entry: whether it had to push a context. Pushing contends with the other
 * threads' launches, and asking does not. */
static _Thread_local uint64_t pushed;

static byway_status cuda_enter(struct bw_device *device)
{
    void *context = bw_cuda_device(device)->context;
    void *current = NULL;
    BW_TRY(BW_CU(cuCtxGetCurrent, &current));
    if (current != context)
        BW_TRY(BW_CU(cuCtxPushCurrent, context));
    pushed = pushed << 1 | (current != context);
    return BYWAY_OK;
}

static void cuda_leave(struct bw_device *device)
{
    (void)device;
    void *left = NULL;
    if (pushed & 1)
        bw_cuda.cuCtxPopCurrent(&left);
    pushed >>= 1;
}

/* A launch then returns only when its kernel has ended, so no later one can be what it waits for.
 */
static bool launches_block(void)
{
    const char *setting = getenv("CUDA_LAUNCH_BLOCKING");
    return setting && strtol(setting, NULL, 10) != 0;
}

/* A driver that is too old to know an attribute leaves it 0. */
static enum bw_sharing read_sharing(int handle)
{
    int mps = 0;
    int mode = 0;
    bw_cuda.cuDeviceGetAttribute(&mps, BW_CU_DEVICE_ATTRIBUTE_MPS_ENABLED, handle);
    bw_cuda.cuDeviceGetAttribute(&mode, BW_CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, handle);
    if (mps)
        return BW_SHARING_MPS;
    return mode == BW_CU_COMPUTEMODE_EXCLUSIVE_PROCESS ? BW_SHARING_EXCLUSIVE : BW_SHARING_ISOLATED;
}

static byway_status read_abilities(int ordinal, struct bw_device *device)
{
    int handle = 0;
    int supported = 0;
    int processors = 0;
    int time_limit = 0;
    BW_TRY(driver_device(ordinal, &handle));
    BW_TRY(BW_CU(cuDeviceGetAttribute, &processors, BW_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                 handle));
    device->resident_blocks = processors;
    /* Where a GPU drives a display, a kernel that waits for a late peer would lose the context. */
    BW_TRY(BW_CU(cuDeviceGetAttribute, &time_limit, BW_CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT,
                 handle));
    device->id.no_spin = time_limit || launches_block();
    if (device->id.no_spin)
        bw_log(BW_LOG_INFO, "no kernel will wait for a peer on GPU %s: %s", device->id.bus_id,
               time_limit ? "the driver limits a kernel's time" : "CUDA_LAUNCH_BLOCKING is set");
    int atomics = 0; /* which PCIe does not have */
    bw_cuda.cuDeviceGetAttribute(&atomics, BW_CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED,
                                 handle);
    device->id.has_cpu_link = atomics != 0;
    device->id.sharing = read_sharing(handle);
    BW_TRY(BW_CU(cuDeviceGetAttribute, &supported,
                 BW_CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, handle));
    if (!supported)
        return bw_fail(BYWAY_ERR_UNSUPPORTED,
                       "streams on NVIDIA GPU %d cannot wait for 64-bit values", ordinal);
    return BYWAY_OK;
}

static byway_status prepare(int ordinal, struct bw_cuda_device *cuda)
{
    struct gpu *gpu = NULL;
    BW_TRY(cuda_identify(ordinal, &cuda->device.id));
    BW_TRY(read_abilities(ordinal, &cuda->device));
    BW_TRY(retain_gpu(ordinal, &gpu));
    cuda->context = gpu->context;
    cuda->context_id = gpu->context_id;
    pthread_mutex_init(&cuda->event_lock, NULL);
    BW_TRY(cuda_enter(&cuda->device));
    BW_CUDA_RELAX;
    pthread_mutex_lock(&gpu->lock);
    byway_status status = load_kernels(gpu, cuda);
    pthread_mutex_unlock(&gpu->lock);
    if (status == BYWAY_OK)
        status = BW_CU(cuEventCreate, &cuda->event, BW_CU_EVENT_DISABLE_TIMING);
    else
        bw_error_set("cannot load the kernels on %s (%s): %s", cuda->device.id.bus_id,
                     cuda->device.id.name, byway_last_error());
    cuda_leave(&cuda->device);
    return status;
}

static byway_status cuda_open(int ordinal, struct bw_device **device)
{
    struct bw_cuda_device *cuda = calloc(1, sizeof *cuda);
    if (!cuda)
        return bw_fail_memory();
    cuda->device.ops = &bw_cuda_ops;
    byway_status status = prepare(ordinal, cuda);
    if (status != BYWAY_OK) {
        free(cuda);
        return status;
    }
    *device = &cuda->device;
    return BYWAY_OK;
}

static void cuda_close(struct bw_device *device)
{
    struct bw_cuda_device *cuda = bw_cuda_device(device);
    /* Not cuda_enter(): closing after a failure must leave the last error alone. */
    if (!bw_cuda_was_reset(device) && bw_cuda.cuCtxPushCurrent(cuda->context) == BW_CUDA_SUCCESS) {
        bw_cuda.cuEventDestroy(cuda->event);
        bw_cuda.cuCtxPopCurrent(&(void *){NULL});
    }
    free(cuda);
}

const struct bw_device_ops bw_cuda_ops = {
    .count = cuda_count,
    .identify = cuda_identify,
    .can_access_peer = cuda_can_access_peer,
    .in_use = bw_cuda_in_use,
    .classify = bw_cuda_classify,
    .open = cuda_open,
    .close = cuda_close,
    .enter = cuda_enter,
    .leave = cuda_leave,
    .allocate = bw_cuda_allocate,
    .release = bw_cuda_release,
    .pin = bw_cuda_pin,
    .unpin = bw_cuda_unpin,
    .share = bw_cuda_share,
    .map = bw_cuda_map,
    .unmap = bw_cuda_unmap,
    .reach = bw_cuda_reach,
    .export_dmabuf = bw_cuda_export_dmabuf,
    .stream_create = bw_cuda_stream_create,
    .stream_destroy = bw_cuda_stream_destroy,
    .stream_idle = bw_cuda_stream_idle,
    .stream_identify = bw_cuda_stream_identify,
    .stream_follow = bw_cuda_stream_follow,
    .capture_tie = bw_cuda_capture_tie,
    .event_create = bw_cuda_event_create,
    .event_destroy = bw_cuda_event_destroy,
    .event_record = bw_cuda_event_record,
    .event_wait = bw_cuda_event_wait,
    .event_passed = bw_cuda_event_passed,
    .capture_wait = bw_cuda_capture_wait,
    .capture_record = bw_cuda_capture_record,
    .copy = bw_cuda_copy,
    .flags = bw_cuda_flags,
    .launch = bw_cuda_launch,
};
