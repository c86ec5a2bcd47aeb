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

static byway_status add_stream(struct bw_coll *coll)
{
    struct bw_device *device = coll->source.group->device;
    struct bw_capture_stream *made = calloc(1, sizeof *made);
    byway_status status =
        made ? device->ops->stream_create(device, &made->stream) : bw_fail_memory();
    if (status != BYWAY_OK) {
        free(made);
        return status;
    }
    made->next = coll->capture_streams;
    coll->capture_streams = made;
    return BYWAY_OK;
}

byway_status bw_order_create(struct bw_coll *coll)
{
    struct bw_device *device = coll->source.group->device;
    if (!device->ops->event_create)
        return BYWAY_OK;
    for (int i = 0; i < SPARE_STREAMS; i++)
        BW_TRY(add_stream(coll));
    return device->ops->event_create(device, &coll->order);
}

void bw_order_release(struct bw_coll *coll)
{
    byway_group *group = coll->source.group;
    struct bw_device *device = group->device;
    for (const struct bw_capture_stream *each = coll->capture_streams; each; each = each->next)
        device->ops->stream_destroy(device, each->stream);
    if (coll->order)
        device->ops->event_destroy(device, coll->order);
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

void bw_order_free(struct bw_coll *coll)
{
    for (struct bw_capture_stream *stream; (stream = coll->capture_streams); free(stream)) {
        coll->capture_streams = stream->next;
        forget_records(stream);
    }
}

static struct bw_capture_stream *find_stream(const struct bw_coll *coll, uint64_t capture)
{
    struct bw_capture_stream *stream = coll->capture_streams;
    while (stream && stream->capture != capture)
        stream = stream->next;
    return stream;
}

void *bw_order_capture_stream(const struct bw_coll *coll, uint64_t capture)
{
    return find_stream(coll, capture)->stream;
}

/* A stream stays in a capture until that ends, also if an error has invalidated it. */
static byway_status take_stream(struct bw_coll *coll, uint64_t capture)
{
    struct bw_device *device = coll->source.group->device;
    struct bw_capture_stream *stream = coll->capture_streams;
    for (uint64_t id, busy; stream; stream = stream->next)
        if (device->ops->stream_identify(device, stream->stream, &id, &busy) == BYWAY_OK && !busy)
            break;
    if (!stream) {
        BW_TRY(add_stream(coll));
        stream = coll->capture_streams;
    }
    forget_records(stream);
    stream->capture = capture;
    return BYWAY_OK;
}

/* Collectives that were posted before the first graph have not recorded the event, and have left
 * their positions only in host memory. */
static byway_status start_ordering(struct bw_coll *coll)
{
    byway_group *group = coll->source.group;
    struct bw_stream_ops stream_ops = {.device = group->device, .stream = coll->own_stream};
    bw_lock(&group->lock);
    uint64_t posted = coll->posted;
    bool was_late = atomic_exchange(&coll->late, true);
    bool in_flight = !was_late && bw_load(&coll->counters->completed) < posted;
    if (in_flight)
        bw_store(&coll->gpu_until, posted);
    bw_unlock(&group->lock);
    if (was_late)
        return BYWAY_OK;

    if (in_flight)
        bw_stream_ops_flag(
            &stream_ops, true,
            bw_coll_counters_on_gpu(group, offsetof(struct bw_coll_counters, completed)), posted);
    BW_TRY(bw_enqueue_upload_positions(group, &stream_ops));
    return stream_ops.device->ops->event_record(stream_ops.device, coll->order, coll->own_stream);
}

static byway_status begin_graph(struct bw_coll *coll, uint64_t capture, void *caller)
{
    struct bw_device *device = coll->source.group->device;
    BW_TRY(bw_graphs_add(coll, capture, caller));
    BW_TRY(start_ordering(coll));
    BW_TRY(device->ops->capture_wait(device, coll->order, caller));
    return take_stream(coll, capture);
}

byway_status bw_order_enter_capture(struct bw_coll *coll, uint64_t capture, void *caller,
                                    struct bw_side_streams *side_streams)
{
    struct bw_device *device = coll->source.group->device;
    if (!find_stream(coll, capture)) {
        BW_TRY(device->ops->enter(device));
        byway_status status = begin_graph(coll, capture, caller);
        device->ops->leave(device);
        BW_TRY(status);
    }
    return bw_side_streams_add(side_streams, device, caller,
                               bw_order_capture_stream(coll, capture));
}

byway_status bw_order_record(struct bw_coll *coll, uint64_t capture, void *event)
{
    struct bw_device *device = coll->source.group->device;
    struct bw_capture_stream *stream = find_stream(coll, capture);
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

byway_status bw_coll_await_launches(byway_group *group)
{
    return bw_coll_has_graphs(group) ? bw_await_launches(group, group->coll->order) : BYWAY_OK;
}

bool bw_coll_launches_are_over(byway_group *group)
{
    return !bw_coll_has_graphs(group) || bw_launches_are_over(group, group->coll->order);
}
