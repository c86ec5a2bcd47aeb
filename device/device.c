/* What is common to all vendors. */
#include "device/device.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/status.h"
#include "base/text.h"
#include "device/cuda/backend.h"
#include "device/hip/backend.h"
#include "device/kernels/args.h"
#include "device/level_zero/backend.h"

/* In the order in which their GPUs are listed. */
static const struct {
    byway_vendor vendor;
    const struct bw_device_ops *ops;
} vendors[] = {
    {BYWAY_VENDOR_NVIDIA, &bw_cuda_ops},
    {BYWAY_VENDOR_AMD, &bw_hip_ops},
    {BYWAY_VENDOR_INTEL, &bw_ze_ops},
};

/* A bit for each of those that some group found in use. It publishes nothing. */
static atomic_uint runtimes_seen;

const struct bw_device_ops *bw_device_ops_for(byway_vendor vendor)
{
    for (size_t i = 0; i < BW_COUNT(vendors); i++)
        if (vendors[i].vendor == vendor)
            return vendors[i].ops;
    return NULL;
}

static void classify_by_all(const void *address, struct bw_pointer_info *info)
{
    *info = (struct bw_pointer_info){.kind = BW_MEMORY_HOST};
    for (size_t i = 0; i < BW_COUNT(vendors) && info->kind == BW_MEMORY_HOST; i++) {
        if (!(atomic_load_explicit(&runtimes_seen, memory_order_relaxed) >> i & 1))
            continue;
        vendors[i].ops->classify(address, info);
        info->vendor = vendors[i].vendor;
    }
}

const struct bw_device_ops *bw_classifier_for(const struct bw_device *device)
{
    static const struct bw_device_ops all = {.classify = classify_by_all};
    bool others = false;
    for (size_t i = 0; i < BW_COUNT(vendors); i++) {
        if (!vendors[i].ops->in_use())
            continue;
        atomic_fetch_or_explicit(&runtimes_seen, 1U << i, memory_order_relaxed);
        others |= !device || device->ops != vendors[i].ops;
    }
    return others ? &all : device ? device->ops : NULL;
}

byway_status bw_gpu_count(int *count)
{
    char why[BW_ERROR_MAX] = "";
    int total = 0;
    for (size_t i = 0; i < BW_COUNT(vendors); i++) {
        int own = 0;
        if (vendors[i].ops->count(&own) == BYWAY_OK)
            total += own;
        else
            bw_text_append(why, sizeof why, "%s%s", why[0] ? "; " : "", byway_last_error());
    }
    if (total == 0)
        return bw_fail(BYWAY_ERR_NO_DEVICE, "%s", why);
    *count = total;
    return BYWAY_OK;
}

byway_status bw_gpu_index(byway_vendor vendor, int ordinal, int *index)
{
    const struct bw_device_ops *ops = bw_device_ops_for(vendor);
    if (!ops)
        return bw_fail(BYWAY_ERR_ARGUMENT, "%d is not a vendor of GPUs", (int)vendor);
    BW_TRY(ops->identify(ordinal, &(struct bw_gpu_id){0}));
    *index = ordinal;
    for (size_t i = 0; vendors[i].ops != ops; i++) {
        int own = 0;
        if (vendors[i].ops->count(&own) == BYWAY_OK)
            *index += own;
    }
    return BYWAY_OK;
}

/* It starts no more runtimes than it must. */
static byway_status find_gpu(int index, const struct bw_device_ops **ops, int *ordinal)
{
    int left = index;
    for (size_t i = 0; i < BW_COUNT(vendors) && left >= 0; i++) {
        int own = 0;
        if (vendors[i].ops->count(&own) != BYWAY_OK)
            continue;
        if (left < own) {
            *ops = vendors[i].ops;
            *ordinal = left;
            return BYWAY_OK;
        }
        left -= own;
    }
    int total = 0;
    BW_TRY(bw_gpu_count(&total));
    return bw_fail(BYWAY_ERR_NO_DEVICE, "there is no GPU %d: this process sees %d", index, total);
}

byway_status bw_gpu_identify(int index, struct bw_gpu_id *id)
{
    const struct bw_device_ops *ops = NULL;
    int ordinal = 0;
    BW_TRY(find_gpu(index, &ops, &ordinal));
    return ops->identify(ordinal, id);
}

static byway_status open_ordinal(const struct bw_device_ops *ops, int ordinal, void *context,
                                 struct bw_device **device)
{
    if (context && !ops->open_in)
        return bw_fail(BYWAY_ERR_ARGUMENT,
                       "`gpu_context` is set, but only Intel's GPUs take a context");
    bw_fd_reserve_standard();
    return context ? ops->open_in(ordinal, context, device) : ops->open(ordinal, device);
}

byway_status bw_gpu_open_in(int index, void *context, struct bw_device **device)
{
    const struct bw_device_ops *ops = NULL;
    int ordinal = 0;
    BW_TRY(find_gpu(index, &ops, &ordinal));
    return open_ordinal(ops, ordinal, context, device);
}

byway_status bw_gpu_open(int index, struct bw_device **device)
{
    return bw_gpu_open_in(index, NULL, device);
}

byway_status bw_gpu_open_beside(const struct bw_device *first, int ordinal,
                                struct bw_device **device)
{
    return open_ordinal(first->ops, ordinal, first->context, device);
}

/* Neither half is enough: MIG instances share a bus id, and some partitions share a UUID. */
bool bw_gpu_same(const struct bw_gpu_id *a, const struct bw_gpu_id *b)
{
    return a->vendor != BYWAY_VENDOR_NONE && a->vendor == b->vendor &&
           a->partition == b->partition && strncmp(a->bus_id, b->bus_id, sizeof a->bus_id) == 0 &&
           strncmp(a->uuid, b->uuid, sizeof a->uuid) == 0;
}

/* The number that this process has for a GPU which another may have described, or -1. */
static int ordinal_here(const struct bw_device_ops *ops, const struct bw_gpu_id *gpu)
{
    int count = 0;
    if (ops->count(&count) != BYWAY_OK)
        return -1;
    for (int ordinal = 0; ordinal < count; ordinal++) {
        struct bw_gpu_id id;
        if (ops->identify(ordinal, &id) == BYWAY_OK && bw_gpu_same(&id, gpu))
            return ordinal;
    }
    return -1;
}

int bw_gpu_advertises_peer(const struct bw_gpu_id *gpu, const struct bw_gpu_id *peer)
{
    const struct bw_device_ops *ops = bw_device_ops_for(gpu->vendor);
    if (!ops || peer->vendor != gpu->vendor)
        return 0;
    int from = ordinal_here(ops, gpu);
    int to = ordinal_here(ops, peer);
    if (from < 0 || to < 0)
        return -1;
    bool can = false;
    return ops->can_access_peer(from, to, &can) == BYWAY_OK && can;
}

byway_status bw_allocate_private(struct bw_device *device, size_t bytes, uint64_t *address)
{
    const struct bw_device_ops *ops = device->ops;
    return (ops->allocate_private ? ops->allocate_private : ops->allocate)(device, bytes, address);
}

byway_status bw_copy_after_wait(struct bw_device *device, void *stream, uint64_t to, uint64_t from,
                                size_t bytes, uint64_t copying)
{
    if (!device->copies_by_kernel)
        return device->ops->copy(device, stream, to, from, bytes);
    struct bw_copy_args args = {to, from, bytes, .copying = copying};
    return device->ops->launch(device, stream, BW_KERNEL_COPY,
                               bw_min(bytes / (64 * BW_KIB) + 1, BW_BLOCKS), &args);
}

struct stream_watch {
    struct bw_device *device;
    void *stream;
    byway_status status;
};

static bool stream_settled(void *argument)
{
    struct stream_watch *watch = argument;
    bool idle = false;
    watch->status = watch->device->ops->stream_idle(watch->device, watch->stream, &idle);
    return watch->status != BYWAY_OK || idle;
}

byway_status bw_stream_wait(struct bw_device *device, void *stream, bw_time deadline)
{
    struct stream_watch watch = {.device = device, .stream = stream};
    if (!bw_wait_until(stream_settled, &watch, deadline))
        return bw_fail(BYWAY_ERR_TIMEOUT, "work on GPU %s did not finish in time",
                       device->id.bus_id);
    return watch.status;
}

void bw_export_close(struct bw_export *shared)
{
    for (uint32_t i = 0; i < bw_min(shared->fd_count, BW_EXPORT_PIECES); i++)
        if (shared->fds[i] >= 0)
            close(shared->fds[i]);
    shared->fd_count = 0;
}

byway_status bw_device_switch(struct bw_device **entered, struct bw_device *device)
{
    if (*entered == device)
        return BYWAY_OK;
    if (*entered)
        (*entered)->ops->leave(*entered);
    *entered = NULL;
    if (device)
        BW_TRY(device->ops->enter(device));
    *entered = device;
    return BYWAY_OK;
}
