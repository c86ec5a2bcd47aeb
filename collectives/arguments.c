#include "collectives/arguments.h"

#include "collectives/batch.h"

#define DRIVER_LOOKS 16

const byway_op_options bw_default_options = BYWAY_OP_OPTIONS_INIT;

byway_status bw_check_stream(const byway_group *group, const byway_op_options *options,
                             struct bw_stream_facts *facts)
{
    const byway_stream *stream = &options->stream;
    byway_batch *batch = options->batch;
    struct bw_device *device = group->device;
    if (stream->vendor == BYWAY_VENDOR_NONE)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the stream has a `handle` but no `vendor`: set both");
    if (!device)
        return bw_fail(BYWAY_ERR_ARGUMENT,
                       "a stream was given, but rank %d joined its group without a GPU: set `gpu` "
                       "in byway_group_options",
                       group->label);
    if (stream->vendor != device->id.vendor)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the stream's vendor is %s, but rank %d's GPU is %s's",
                       byway_vendor_name(stream->vendor), group->label,
                       byway_vendor_name(device->id.vendor));
    /* Most batches have one stream, so the driver need be asked only once. */
    if (batch && batch->stream.group == group && batch->stream.handle == stream->handle) {
        *facts = batch->stream;
        return BYWAY_OK;
    }
    *facts = (struct bw_stream_facts){group, stream->handle};
    BW_TRY(device->ops->enter(device));
    byway_status status =
        device->ops->stream_identify(device, stream->handle, &facts->id, &facts->capture);
    device->ops->leave(device);
    return status;
}

static byway_status check_device_buffer(const byway_group *group, const void *buffer, size_t bytes,
                                        const struct bw_pointer_info *info)
{
    if (!group->device)
        return bw_fail(BYWAY_ERR_ARGUMENT,
                       "%p is GPU memory, but rank %d joined its group without a GPU: set `gpu` in "
                       "byway_group_options",
                       buffer, group->label);
    if (info->vendor && info->vendor != group->device->id.vendor)
        return bw_fail(BYWAY_ERR_ARGUMENT, "%p is on a GPU of %s's, but rank %d's GPU is %s's",
                       buffer, byway_vendor_name(info->vendor), group->label,
                       byway_vendor_name(group->device->id.vendor));
    if (info->ordinal >= 0 && info->ordinal != group->device->id.ordinal)
        return bw_fail(BYWAY_ERR_ARGUMENT, "%p is on GPU %d, but rank %d uses GPU %d", buffer,
                       info->ordinal, group->label, group->device->id.ordinal);
    /* Virtual memory may go on in another mapping. */
    uint64_t last = (uintptr_t)buffer + bytes - 1;
    struct bw_pointer_info chunk = *info;
    if (chunk.bytes && last >= chunk.base + chunk.bytes)
        group->classifier->classify((const void *)(uintptr_t)last, &chunk);
    if (chunk.kind != BW_MEMORY_DEVICE)
        return bw_fail(BYWAY_ERR_ARGUMENT,
                       "the %zu bytes at %p run past the end of their GPU memory", bytes, buffer);
    return BYWAY_OK;
}

/* A program that forgets to give its rank a GPU often joins first and loads the driver afterwards.
 * Looking for a driver is too slow for every call, so only the rank's first buffers cause a
 * search. */
static const struct bw_device_ops *classifier_of(byway_group *group)
{
    if (group->classifier)
        return group->classifier;
    atomic_uint *looks = &bw_dispatch_of(group)->driver_looks;
    if (atomic_load_explicit(looks, memory_order_relaxed) >= DRIVER_LOOKS)
        return NULL;
    atomic_fetch_add_explicit(looks, 1, memory_order_relaxed);
    return bw_classifier_for(NULL);
}

byway_status bw_classify_buffer(byway_group *group, const void *buffer, size_t bytes,
                                bool *on_device)
{
    const struct bw_device_ops *classifier = classifier_of(group);
    if (!classifier)
        return BYWAY_OK;
    struct bw_pointer_info info;
    classifier->classify(buffer, &info);
    *on_device = info.kind == BW_MEMORY_DEVICE;
    if (*on_device && info.ordinal < 0)
        atomic_store_explicit(&group->any_managed, true, memory_order_relaxed);
    return *on_device ? check_device_buffer(group, buffer, bytes, &info) : BYWAY_OK;
}
