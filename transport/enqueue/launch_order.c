#include "transport/enqueue/launch_order.h"

#include <stdlib.h>

#include "transport/enqueue/coll_steps.h"
#include "transport/exec/work_fifo.h"
#include "transport/group/graph_resources.h"
#include "transport/progress/wait.h"

/* Making a stream can wait for a parked one, so this many are made at set-up. */
#define SPARE_STREAMS 2

/* A graph's one record of an event. */
struct record {
    struct record *next;
    void *event;
    void *node;
};

struct bw_capture_stream {
    struct bw_capture_stream *next;
    void *stream;
    uint64_t capture; /* the latest that it has served, which may have ended */
    struct record *records;
};

static byway_status add_stream(struct bw_relay *relay)
{
    struct bw_device *device = relay->source.group->device;
    struct bw_capture_stream *made = calloc(1, sizeof *made);
    byway_status status =
        made ? device->ops->stream_create(device, &made->stream) : bw_fail_memory();
    if (status != BYWAY_OK) {
        free(made);
        return status;
    }
    made->next = relay->capture_streams;
    relay->capture_streams = made;
    return BYWAY_OK;
}

byway_status bw_order_create(struct bw_relay *relay)
{
    struct bw_device *device = relay->source.group->device;
    if (!device->ops->event_create)
        return BYWAY_OK;
    for (int i = 0; i < SPARE_STREAMS; i++)
        BW_TRY(add_stream(relay));
    return device->ops->event_create(device, &relay->order);
}

void bw_order_release(struct bw_relay *relay)
{
    byway_group *group = relay->source.group;
    struct bw_device *device = group->device;
    for (const struct bw_capture_stream *each = relay->capture_streams; each; each = each->next)
        device->ops->stream_destroy(device, each->stream);
    if (relay->order)
        device->ops->event_destroy(device, relay->order);
    BW_EACH_PEER (peer, group)
        for (const struct bw_end *end = peer->ends; end < peer->ends + 2; end++)
            if (end->replayed)
                device->ops->event_destroy(device, end->replayed);
}

static void forget_records(struct bw_capture_stream *stream)
{
    for (struct record *record; (record = stream->records); free(record))
        stream->records = record->next;
}

void bw_order_free(struct bw_relay *relay)
{
    for (struct bw_capture_stream *stream; (stream = relay->capture_streams); free(stream)) {
        relay->capture_streams = stream->next;
        forget_records(stream);
    }
}

static struct bw_capture_stream *find_stream(const struct bw_relay *relay, uint64_t capture)
{
    struct bw_capture_stream *stream = relay->capture_streams;
    while (stream && stream->capture != capture)
        stream = stream->next;
    return stream;
}

void *bw_order_capture_stream(const struct bw_relay *relay, uint64_t capture)
{
    return find_stream(relay, capture)->stream;
}

/* A stream stays in a capture until that ends, also if an error has invalidated it. */
static byway_status take_stream(struct bw_relay *relay, uint64_t capture)
{
    struct bw_device *device = relay->source.group->device;
    struct bw_capture_stream *stream = relay->capture_streams;
    for (uint64_t id, busy; stream; stream = stream->next)
        if (device->ops->stream_identify(device, stream->stream, &id, &busy) == BYWAY_OK && !busy)
            break;
    if (!stream) {
        BW_TRY(add_stream(relay));
        stream = relay->capture_streams;
    }
    forget_records(stream);
    stream->capture = capture;
    return BYWAY_OK;
}

/* Collectives that were posted before the first graph have not recorded the event, and have left
 * their positions only in host memory. */
static byway_status start_ordering(struct bw_relay *relay)
{
    byway_group *group = relay->source.group;
    struct bw_feed feed = {.device = group->device, .stream = relay->own_stream};
    bw_lock(&group->lock);
    uint64_t posted = relay->posted;
    bool was_late = atomic_exchange(&relay->late, true);
    bool in_flight = !was_late && bw_load(&relay->ledger->completed) < posted;
    if (in_flight)
        bw_store(&relay->gpu_until, posted);
    bw_unlock(&group->lock);
    if (was_late)
        return BYWAY_OK;

    if (in_flight)
        bw_feed_flag(&feed, true, bw_ledger_on_gpu(group, offsetof(struct bw_ledger, completed)),
                     posted);
    BW_TRY(bw_clerk_upload_positions(group, &feed));
    return feed.device->ops->event_record(feed.device, relay->order, relay->own_stream);
}

static byway_status begin_graph(struct bw_relay *relay, uint64_t capture, void *caller)
{
    struct bw_device *device = relay->source.group->device;
    BW_TRY(bw_graphs_add(relay, capture, caller));
    BW_TRY(start_ordering(relay));
    BW_TRY(device->ops->capture_wait(device, relay->order, caller));
    return take_stream(relay, capture);
}

byway_status bw_order_enter_capture(struct bw_relay *relay, uint64_t capture, void *caller,
                                    struct bw_detours *detours)
{
    struct bw_device *device = relay->source.group->device;
    if (!find_stream(relay, capture)) {
        BW_TRY(device->ops->enter(device));
        byway_status status = begin_graph(relay, capture, caller);
        device->ops->leave(device);
        BW_TRY(status);
    }
    return bw_detours_add(detours, device, caller, bw_order_capture_stream(relay, capture));
}

byway_status bw_order_record(struct bw_relay *relay, uint64_t capture, void *event)
{
    struct bw_device *device = relay->source.group->device;
    struct bw_capture_stream *stream = find_stream(relay, capture);
    struct record *record = stream->records;
    while (record && record->event != event)
        record = record->next;
    if (!record) {
        if (!(record = malloc(sizeof *record)))
            return bw_fail_memory();
        *record = (struct record){stream->records, event};
        stream->records = record;
    }
    return device->ops->capture_record(device, event, stream->stream, &record->node);
}

byway_status bw_relay_await_launches(byway_group *group)
{
    return bw_relay_has_graphs(group) ? bw_await_launches(group, group->relay->order) : BYWAY_OK;
}

bool bw_relay_launches_are_over(byway_group *group)
{
    return !bw_relay_has_graphs(group) || bw_launches_are_over(group, group->relay->order);
}
