#include "transport/enqueue/nan_check.h"

#include <byway/collective.h>

#include "device/combine.h"
#include "transport/exec/work_fifo.h"
#include "transport/group/call_log.h"
#include "transport/group/failure.h"
#include "transport/group/graph_resources.h"
#include "transport/progress/wait.h"

#define BYTES_PER_BLOCK (64 * BW_KIB)

byway_status bw_screen_launch(const byway_group *group, struct bw_feed *feed,
                              const struct bw_screen *screen, uint64_t number,
                              const struct bw_summary *summary)
{
    struct bw_screen_args args = {
        .address = screen->address,
        .count = screen->count,
        .ledger = bw_ledger_on_gpu(group, 0),
        .poison = bw_poison_on_gpu(group),
        .finding = {.number = number, .index = screen->first},
        .type = summary->type,
    };
    memcpy(args.finding.summary, summary, sizeof *summary);
    uint64_t blocks = screen->count * BW_TYPE_BYTES(summary->type) / BYTES_PER_BLOCK + 1;
    if (!screen->count)
        return BYWAY_OK;
    BW_TRY(bw_feed_launch(feed, BW_KERNEL_SCREEN, bw_min(blocks, group->device->resident_blocks),
                          &args));
    bw_feed_flag(feed, true, bw_ledger_on_gpu(group, offsetof(struct bw_ledger, clean)), 1);
    return bw_feed_flush(feed);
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
    struct bw_relay *relay = group->relay;
    uint64_t size = BW_TYPE_BYTES(summary->type);
    uint64_t bounce = relay->office_on_gpu + offsetof(struct bw_office, bounce) + BW_BOUNCE_PIECE;
    byway_status status = BYWAY_OK;
    pthread_mutex_lock(&relay->screen_lock);
    for (uint64_t first = 0, count; first < summary->count && status == BYWAY_OK; first += count) {
        count = bw_min(summary->count - first, BW_BOUNCE_PIECE / size);
        status = group->device->ops->copy(group->device, stream, bounce,
                                          (uintptr_t)call->buffer + first * size, count * size);
        if (status == BYWAY_OK)
            status = bw_await_stream(group, stream);
        if (status == BYWAY_OK)
            status = look_at(group, relay->office->bounce + BW_BOUNCE_PIECE, first, count, summary);
    }
    pthread_mutex_unlock(&relay->screen_lock);
    return status;
}

static struct bw_feed feed_for(const struct bw_call *call)
{
    const byway_group *group = call->end->source.group;
    return (struct bw_feed){.device = group->device,
                            .stream = call->has_stream ? call->stream : group->stream};
}

static byway_status screen_with_device(const struct bw_call *call, const struct bw_summary *summary)
{
    byway_group *group = call->end->source.group;
    struct bw_feed feed = feed_for(call);
    if (call->on_device && !group->device->id.no_kernels) {
        struct bw_screen screen = {(uintptr_t)call->buffer, summary->count, 0};
        if (call->capture)
            BW_TRY(bw_graphs_add(group->relay, call->capture, feed.stream));
        BW_TRY(bw_screen_launch(group, &feed, &screen, 0, summary));
        return call->has_stream ? BYWAY_OK : bw_await_stream(group, feed.stream);
    }
    if (call->capture)
        return bw_fail(BYWAY_ERR_UNSUPPORTED,
                       "in a graph, the NaN check of a send needs device memory and a GPU that "
                       "runs kernels: leave the send's `type` unset");
    BW_TRY(bw_await_stream(group, feed.stream));
    return call->on_device ? look_at_copies(call, feed.stream, summary)
                           : look_at(group, call->buffer, 0, summary->count, summary);
}

byway_status bw_screen_call(const struct bw_call *call, byway_type type)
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
    byway_status status = screen_with_device(call, &summary);
    group->device->ops->leave(group->device);
    return status;
}

/* Each waits for the one before, which may be on another stream, so that the count only grows. */
void bw_screen_abandon(const struct bw_call *call)
{
    struct bw_relay *relay = call->end->source.group->relay;
    struct bw_feed feed = feed_for(call);
    if (!call->on_device || call->capture || feed.device->ops->enter(feed.device) != BYWAY_OK)
        return;
    uint64_t over = relay->office_on_gpu + offsetof(struct bw_office, strays_over);
    pthread_mutex_lock(&relay->stray_lock);
    if (bw_load(&relay->office->strays_over) < relay->strays)
        bw_feed_flag(&feed, true, over, relay->strays);
    bw_feed_flag(&feed, false, over, relay->strays + 1);
    if (bw_feed_flush(&feed) == BYWAY_OK)
        bw_store(&relay->strays, relay->strays + 1);
    pthread_mutex_unlock(&relay->stray_lock);
    feed.device->ops->leave(feed.device);
}
