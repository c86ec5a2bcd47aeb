/* Capturing sends and receives. errands.c replays them. */
#include <stdlib.h>

#include "transport/failure.h"
#include "transport/relay/errands.h"
#include "transport/relay/graphs.h"
#include "transport/relay/order.h"
#include "transport/wait.h"

static bool goes_with(const struct bw_call *call, const struct bw_call *first)
{
    return call->capture == first->capture && call->end->source.group == first->end->source.group;
}

/* Takes the calls from `first` on that share its group and its graph, and marks them posted. */
static struct bw_errands *gather(struct bw_call *first, const struct bw_call *end)
{
    size_t count = 0;
    for (const struct bw_call *call = first; call < end; call++)
        count += goes_with(call, first);
    struct bw_errands *errands = calloc(1, sizeof *errands + count * sizeof errands->list[0]);
    uint64_t largest = 0;
    for (struct bw_call *call = first; call < end && errands; call++) {
        if (!goes_with(call, first))
            continue;
        errands->steps += bw_errand_tasks(call, &largest);
        errands->blocks = bw_task_blocks(largest);
        errands->list[errands->count++].call = (struct bw_call){.end = call->end,
                                                                .buffer = call->buffer,
                                                                .bytes = call->bytes,
                                                                .on_device = call->on_device};
        call->posted = true;
        if (call->request)
            *call->request = (byway_request){0};
    }
    return errands;
}

/* Has each launch record the event of every end that the calls use, and the group's. */
static byway_status record_events(struct bw_relay *relay, uint64_t capture,
                                  const struct bw_errands *errands)
{
    struct bw_device *device = relay->source.group->device;
    for (size_t i = 0; i < errands->count; i++) {
        struct bw_end *end = errands->list[i].call.end;
        size_t first = 0;
        while (errands->list[first].call.end != end)
            first++;
        if (first < i)
            continue;
        if (!end->replayed)
            BW_TRY(device->ops->event_create(device, &end->replayed));
        BW_TRY(bw_order_record(relay, capture, end->replayed));
        /* Only now that the graph is known, or bw_relay_let_replays_pass() could clear it. */
        bw_store(&end->captured, 1);
    }
    return bw_order_record(relay, capture, relay->order);
}

static byway_status record(struct bw_relay *relay, uint64_t capture, struct bw_errands *errands)
{
    struct bw_feed feed = {.device = relay->source.group->device,
                           .stream = bw_order_capture_stream(relay, capture),
                           .counter = relay->replay.on_gpu};
    byway_status status = bw_graphs_add_errands(relay, capture, errands, &feed.token);
    if (status != BYWAY_OK) {
        free(errands);
        return status;
    }
    for (bw_feed_step(&feed); feed.step <= errands->steps; bw_feed_step(&feed))
        BW_TRY(bw_feed_task(&feed, errands->blocks));
    bw_feed_hold(&feed, relay->source.group, BW_HOLD_GRAPHS);
    bw_feed_reset(&feed);
    BW_TRY(bw_feed_flush(&feed));
    BW_TRY(record_events(relay, capture, errands));
    /* Either the watchdog sees that there is a graph to hold, or the calls are refused. */
    return bw_group_check(relay->source.group);
}

static byway_status capture_share(struct bw_call *first, const struct bw_call *end)
{
    byway_group *group = first->end->source.group;
    struct bw_device *device = group->device;
    BW_TRY(device->ops->enter(device));
    struct bw_errands *errands = gather(first, end);
    pthread_mutex_lock(&group->relay->post_lock);
    byway_status status =
        errands ? record(group->relay, first->capture, errands) : bw_fail_memory();
    pthread_mutex_unlock(&group->relay->post_lock);
    device->ops->leave(device);
    return status;
}

static byway_status take_detour(const struct bw_call *call, struct bw_detours *detours)
{
    byway_group *group = call->end->source.group;
    if (group->device->id.no_kernels)
        return bw_fail(BYWAY_ERR_UNSUPPORTED,
                       "a send or a receive cannot be captured on %s, which runs no kernels",
                       group->device->id.bus_id);
    pthread_mutex_lock(&group->relay->post_lock);
    byway_status status =
        bw_order_enter_capture(group->relay, call->capture, call->stream, detours);
    pthread_mutex_unlock(&group->relay->post_lock);
    return status;
}

byway_status bw_relay_capture(struct bw_call *calls, size_t count)
{
    struct bw_detours detours = {0};
    byway_status status = BYWAY_OK;
    for (const struct bw_call *call = calls; call < calls + count && status == BYWAY_OK; call++)
        if (call->capture)
            status = take_detour(call, &detours);
    for (struct bw_call *call = calls; call < calls + count && status == BYWAY_OK; call++)
        if (call->capture && !call->posted)
            status = capture_share(call, calls + count);
    byway_status joined = bw_detours_end(&detours);
    return status == BYWAY_OK ? joined : status;
}

/* A replayed call is numbered only when it runs, and this one must come after it. */
byway_status bw_relay_let_replays_pass(const struct bw_call *call)
{
    byway_group *group = call->end->source.group;
    bw_lock(&group->lock);
    bool has_graphs = bw_graphs_exist(group->relay);
    if (!has_graphs)
        bw_store(&call->end->captured, 0);
    bw_unlock(&group->lock);
    return has_graphs ? bw_await_launches(group, call->end->replayed) : BYWAY_OK;
}
