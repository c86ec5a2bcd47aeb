#include "transport/enqueue/nan_check.h"

#include <byway/collective.h>

#include "device/combine.h"
#include "transport/exec/work_fifo.h"
#include "transport/group/call_log.h"
#include "transport/group/failure.h"
#include "transport/group/graph_resources.h"
#include "transport/progress/wait.h"

#define BYTES_PER_BLOCK (64 * BW_KIB)

byway_status bw_nan_check_launch(const byway_group *group, struct bw_stream_ops *stream_ops,
                                 const struct bw_nan_range *nan_range, uint64_t number,
                                 const struct bw_summary *summary)
{
    struct bw_nan_check_args args = {
        .address = nan_range->address,
        .count = nan_range->count,
        .counters = bw_coll_counters_on_gpu(group, 0),
        .abort_flag = bw_abort_flag_on_gpu(group),
        .finding = {.number = number, .index = nan_range->first},
        .type = summary->type,
    };
    memcpy(args.finding.summary, summary, sizeof *summary);
    uint64_t blocks = nan_range->count * BW_TYPE_BYTES(summary->type) / BYTES_PER_BLOCK + 1;
    if (!nan_range->count)
        return BYWAY_OK;
    BW_TRY(bw_stream_ops_launch(stream_ops, BW_KERNEL_NAN_CHECK,
                                bw_min(blocks, group->device->resident_blocks), &args));
    bw_stream_ops_flag(stream_ops, true,
                       bw_coll_counters_on_gpu(group, offsetof(struct bw_coll_counters, clean)), 1);
    return bw_stream_ops_flush(stream_ops);
}

static byway_status look_at(byway_group *group, const void *elements, uint64_t first,
                            uint64_t count, const struct bw_summary *summary)
{
    uint64_t index = bw_find_nan(elements, count, summary->type);
    if (index == count)
        return BYWAY_OK;
    return bw_group_fail(group, bw_explain_nan(group, 0, summary, first + index));
}

/* Sends have a bounce buffer apart from the collectives', which may be at work meanwhile. */
static byway_status look_at_copies(const struct bw_call *call, void *stream,
                                   const struct bw_summary *summary)
{
    byway_group *group = call->end->source.group;
    struct bw_coll *coll = group->coll;
    uint64_t size = BW_TYPE_BYTES(summary->type);
    uint64_t bounce =
        coll->control_block_on_gpu + offsetof(struct bw_control_block, bounce) + BW_BOUNCE_CHUNK;
    byway_status status = BYWAY_OK;
    pthread_mutex_lock(&coll->nan_check_lock);
    for (uint64_t first = 0, count; first < summary->count && status == BYWAY_OK; first += count) {
        count = bw_min(summary->count - first, BW_BOUNCE_CHUNK / size);
        status = group->device->ops->copy(group->device, stream, bounce,
                                          (uintptr_t)call->buffer + first * size, count * size);
        if (status == BYWAY_OK)
            status = bw_await_stream(group, stream);
        if (status == BYWAY_OK)
            status = look_at(group, coll->control_block->bounce + BW_BOUNCE_CHUNK, first, count,
                             summary);
    }
    pthread_mutex_unlock(&coll->nan_check_lock);
    return status;
}

static struct bw_stream_ops stream_ops_for(const struct bw_call *call)
{
    const byway_group *group = call->end->source.group;
    return (struct bw_stream_ops){.device = group->device,
                                  .stream = call->has_stream ? call->stream : group->stream};
}

static byway_status nan_check_with_device(const struct bw_call *call,
                                          const struct bw_summary *summary)
{
    byway_group *group = call->end->source.group;
    struct bw_stream_ops stream_ops = stream_ops_for(call);
    if (call->on_device && !group->device->id.no_kernels) {
        struct bw_nan_range nan_range = {(uintptr_t)call->buffer, summary->count, 0};
        if (call->capture)
            BW_TRY(bw_graphs_add(group->coll, call->capture, stream_ops.stream));
        BW_TRY(bw_nan_check_launch(group, &stream_ops, &nan_range, 0, summary));
        return call->has_stream ? BYWAY_OK : bw_await_stream(group, stream_ops.stream);
    }
    if (call->capture)
        return bw_fail(BYWAY_ERR_UNSUPPORTED,
                       "in a graph, the NaN check of a send needs device memory and a GPU that "
                       "runs kernels: leave the send's `type` unset");
    BW_TRY(bw_await_stream(group, stream_ops.stream));
    return call->on_device ? look_at_copies(call, stream_ops.stream, summary)
                           : look_at(group, call->buffer, 0, summary->count, summary);
}

byway_status bw_nan_check_send(const struct bw_call *call, byway_type type)
{
    byway_group *group = call->end->source.group;
    struct bw_summary summary = {.count = call->bytes / BW_TYPE_BYTES(type),
                                 .root = call->end->peer->rank,
                                 .operation = BYWAY_SEND,
                                 .type = type};
    if (!summary.count)
        return BYWAY_OK;
    if (!call->on_device && !call->has_stream)
        return look_at(group, call->buffer, 0, summary.count, &summary);
    BW_TRY(group->device->ops->enter(group->device));
    byway_status status = nan_check_with_device(call, &summary);
    group->device->ops->leave(group->device);
    return status;
}

/* Each waits for the one before, which may be on another stream, so that the count only grows. */
void bw_nan_check_abandon_send(const struct bw_call *call)
{
    struct bw_coll *coll = call->end->source.group->coll;
    struct bw_stream_ops stream_ops = stream_ops_for(call);
    if (!call->on_device || call->capture ||
        stream_ops.device->ops->enter(stream_ops.device) != BYWAY_OK)
        return;
    uint64_t over = coll->control_block_on_gpu + offsetof(struct bw_control_block, strays_over);
    pthread_mutex_lock(&coll->stray_lock);
    if (bw_load(&coll->control_block->strays_over) < coll->strays)
        bw_stream_ops_flag(&stream_ops, true, over, coll->strays);
    bw_stream_ops_flag(&stream_ops, false, over, coll->strays + 1);
    if (bw_stream_ops_flush(&stream_ops) == BYWAY_OK)
        bw_store(&coll->strays, coll->strays + 1);
    pthread_mutex_unlock(&coll->stray_lock);
    stream_ops.device->ops->leave(stream_ops.device);
}
