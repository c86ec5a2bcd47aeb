/* Opening GPUs, and the table of verbs. */
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "base/text.h"
#include "device/hip/backend.h"

#define MOST_GPUS 256

/* Each is filled once and kept, since making it again waits for the GPU's streams. */
static struct shared {
    pthread_mutex_t lock; /* guards what follows; held while loading, which may block */
    bool known;
    struct bw_hip_gpu gpu;
} shared[MOST_GPUS];

static void make_locks(void)
{
    for (size_t i = 0; i < MOST_GPUS; i++)
        pthread_mutex_init(&shared[i].lock, NULL);
}

/* The devices that were current before each level of entry. */
static _Thread_local unsigned char before[64];
static _Thread_local unsigned depth;

static byway_status hip_enter(struct bw_device *device)
{
    int current = 0;
    BW_TRY(BW_HIP(hipGetDevice, &current));
    if (current != device->id.ordinal)
        BW_TRY(BW_HIP(hipSetDevice, device->id.ordinal));
    before[depth++ % sizeof before] = (unsigned char)current;
    return BYWAY_OK;
}

static void hip_leave(struct bw_device *device)
{
    int earlier = before[--depth % sizeof before];
    if (earlier != device->id.ordinal)
        bw_hip_quietly(bw_hip.hipSetDevice(earlier));
}

/* The runtime refuses a code object for another target, so each is offered in turn. A bundle of
 * them all would make ROCm 5 abort on a GPU that it lacks. */
byway_status bw_hip_load_module(void **module, const char **target)
{
    char targets[256] = "";
    for (const struct bw_hip_image *each = bw_hip_images; each->image; each++) {
        byway_status status = BW_HIP(hipModuleLoadData, module, each->image);
        *target = each->target;
        if (status != BYWAY_ERR_DEVICE)
            return status;
        bw_text_append(targets, sizeof targets, "%s%s", *targets ? ", " : "", each->target);
    }
    return bw_fail(BYWAY_ERR_DEVICE,
                   "this build has code for %s. Build Byway with -Damd_targets naming the target "
                   "that rocminfo shows, with lld and a clang that knows it",
                   *targets ? targets : "no AMD GPU");
}

/* On other GPUs, PCIe traffic passes through the host data path's cache. Only a write to a register
 * flushes that, which Byway's kernels and NICs do not make. */
static bool bypasses_hdp(const char *target)
{
    return !strcmp(target, "gfx90a") || !strncmp(target, "gfx94", 5) || !strcmp(target, "gfx950");
}

static byway_status find_kernels(struct bw_hip_gpu *gpu)
{
    void *module = NULL;
    const char *target = NULL;
    BW_TRY(bw_hip_load_module(&module, &target));
    gpu->bypasses_hdp = bypasses_hdp(target);
    for (size_t i = 0; i < BW_KERNEL_COUNT; i++)
        BW_TRY(BW_HIP(hipModuleGetFunction, &gpu->kernels[i], module, bw_kernel_names[i]));
    return BW_HIP(hipModuleGetFunction, &gpu->flags_kernel, module, "byway_flags");
}

static byway_status explore(struct bw_hip_device *hip)
{
    hip->gpu.coherent = bw_hip_find_coherent_kind();
    byway_status status = find_kernels(&hip->gpu);
    if (status == BYWAY_OK)
        return bw_kernels_warm(&hip->device);
    if (status == BYWAY_ERR_NO_MEMORY)
        return status;
    hip->gpu.flags_kernel = NULL;
    bw_kernels_warn(&hip->device.id);
    return BYWAY_OK;
}

static byway_status prepare_entered(struct bw_hip_device *hip)
{
    struct bw_gpu_id *id = &hip->device.id;
    struct shared *own = &shared[id->ordinal];
    BW_HIP_RELAX;
    /* First, so that a GPU which cannot be used at all is not taken for one without kernels. */
    BW_TRY(BW_HIP(hipEventCreateWithFlags, &hip->event, BW_hipEventDisableTiming));
    pthread_mutex_lock(&own->lock);
    byway_status status = own->known ? BYWAY_OK : explore(hip);
    if (status == BYWAY_OK && !own->known) {
        own->gpu = hip->gpu;
        own->known = true;
    }
    hip->gpu = own->gpu;
    pthread_mutex_unlock(&own->lock);
    if (status != BYWAY_OK)
        return bw_fail(status, "cannot load the kernels on %s (%s): %s", id->bus_id, id->name,
                       byway_last_error());
    id->no_kernels = !hip->gpu.flags_kernel;
    id->incoherent = hip->gpu.coherent == BW_hipDeviceMallocDefault;
    id->coarse_grained = true;
    id->needs_hdp_flush = !hip->gpu.bypasses_hdp;
    id->no_spin = id->no_kernels || id->incoherent || id->needs_hdp_flush;
    id->serial = true;
    /* HIP hands a copy to an SDMA ring at once, where it waits for the stream's earlier work. */
    hip->device.copies_by_kernel = !id->no_kernels;
    return BYWAY_OK;
}

static byway_status prepare(int ordinal, struct bw_hip_device *hip)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int units = 0;
    BW_TRY(bw_hip_identify(ordinal, &hip->device.id));
    if (ordinal >= MOST_GPUS)
        return bw_fail(BYWAY_ERR_UNSUPPORTED, "only the first %d AMD GPUs can be used", MOST_GPUS);
    BW_TRY(
        BW_HIP(hipDeviceGetAttribute, &units, BW_hipDeviceAttributeMultiprocessorCount, ordinal));
    hip->device.resident_blocks = units;
    pthread_once(&once, make_locks);
    pthread_mutex_init(&hip->event_lock, NULL);
    BW_TRY(hip_enter(&hip->device));
    byway_status status = prepare_entered(hip);
    hip_leave(&hip->device);
    return status;
}

static void hip_close(struct bw_device *device)
{
    if (bw_hip_device(device)->event)
        bw_hip_quietly(bw_hip.hipEventDestroy(bw_hip_device(device)->event));
    free(device);
}

static byway_status hip_open(int ordinal, struct bw_device **device)
{
    struct bw_hip_device *hip = calloc(1, sizeof *hip);
    if (!hip)
        return bw_fail_memory();
    hip->device.ops = &bw_hip_ops;
    byway_status status = prepare(ordinal, hip);
    if (status == BYWAY_OK)
        *device = &hip->device;
    else
        hip_close(&hip->device);
    return status;
}

const struct bw_device_ops bw_hip_ops = {
    .count = bw_hip_count,
    .identify = bw_hip_identify,
    .can_access_peer = bw_hip_can_access_peer,
    .in_use = bw_hip_in_use,
    .classify = bw_hip_classify,
    .runtime_file = bw_hip_runtime_file,
    .open = hip_open,
    .close = hip_close,
    .check_sharing = bw_hip_check_sharing,
    .enter = hip_enter,
    .leave = hip_leave,
    .allocate = bw_hip_allocate,
    .allocate_private = bw_hip_allocate_private,
    .release = bw_hip_release,
    .pin = bw_hip_pin,
    .unpin = bw_hip_unpin,
    .share = bw_hip_share,
    .map = bw_hip_map,
    .unmap = bw_hip_unmap,
    .reach = bw_hip_reach,
    .export_dmabuf = bw_hip_export_dmabuf,
    .stream_create = bw_hip_stream_create,
    .stream_destroy = bw_hip_stream_destroy,
    .stream_idle = bw_hip_stream_idle,
    .stream_identify = bw_hip_stream_identify,
    .stream_follow = bw_hip_stream_follow,
    .capture_tie = bw_hip_capture_tie,
    .event_create = bw_hip_event_create,
    .event_destroy = bw_hip_event_destroy,
    .event_record = bw_hip_event_record,
    .event_wait = bw_hip_event_wait,
    .event_passed = bw_hip_event_passed,
    .capture_wait = bw_hip_capture_wait,
    .capture_record = bw_hip_capture_record,
    .copy = bw_hip_copy,
    .flags = bw_hip_flags,
    .launch = bw_hip_launch,
};
