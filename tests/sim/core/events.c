#include <stdlib.h>

#include "tests/sim/core/locked.h"
#include "tests/sim/core/streams.h"

struct event {
    struct event *next;
    struct bw_sim_context *context;
    struct bw_sim_point recorded;
    struct bw_sim_place captured; /* in place of `recorded` */
};

static struct event *events; /* guarded by bw_sim_engine_lock */

/* The link that leads to an event; it holds NULL if there is no such event. */
static struct event **find_event(const void *handle)
{
    struct event **link = &events;
    while (*link && *link != handle)
        link = &(*link)->next;
    return link;
}

int bw_sim_event_create(struct bw_sim_context *context, void **handle)
{
    pthread_mutex_lock(&bw_sim_engine_lock);
    struct event *event = malloc(sizeof *event);
    if (!event)
        return bw_sim_unlock(BW_SIM_OUT_OF_MEMORY);
    *event = (struct event){.next = events, .context = context};
    *handle = events = event;
    return bw_sim_unlock(BW_SIM_OK);
}

int bw_sim_event_destroy(void *handle)
{
    pthread_mutex_lock(&bw_sim_engine_lock);
    struct event **link = find_event(handle);
    struct event *event = *link;
    if (!event)
        return bw_sim_unlock(BW_SIM_INVALID_HANDLE);
    *link = event->next;
    free(event);
    return bw_sim_unlock(BW_SIM_OK);
}

static int record(struct event *event, struct bw_sim_stream *stream)
{
    if (!event || event->context != stream->context)
        return BW_SIM_INVALID_HANDLE;
    if (stream->capture)
        return bw_sim_capture_place(stream, &event->captured);
    BW_SIM_TRY(bw_sim_enqueue(stream, &(struct bw_sim_work){.kind = BW_SIM_MARK}, NULL, 0));
    bw_sim_count(BW_SIM_EVENT_ENTRIES, 1);
    event->recorded = bw_sim_end_of(stream);
    event->captured.capture = 0;
    return BW_SIM_OK;
}

int bw_sim_event_record(struct bw_sim_context *context, void *handle, void *stream_handle)
{
    struct bw_sim_stream *stream = NULL;
    BW_SIM_TRY(bw_sim_lock_own_stream(context, stream_handle, &stream));
    return bw_sim_unlock(record(*find_event(handle), stream));
}

int bw_sim_event_point(const void *handle, struct bw_sim_point *point)
{
    const struct event *event = *find_event(handle);
    if (!event)
        return BW_SIM_INVALID_HANDLE;
    *point = event->recorded;
    return BW_SIM_OK;
}

int bw_sim_event_set(const void *handle, struct bw_sim_point point)
{
    struct event *event = *find_event(handle);
    if (!event)
        return BW_SIM_INVALID_HANDLE;
    event->recorded = point;
    event->captured.capture = 0;
    return BW_SIM_OK;
}

static int query(const struct event *event)
{
    if (!event)
        return BW_SIM_INVALID_HANDLE;
    BW_SIM_TRY(bw_sim_check_unsafe());
    return event->captured.capture ? BW_SIM_CAPTURED_EVENT : bw_sim_query(event->recorded);
}

int bw_sim_event_query(void *handle)
{
    pthread_mutex_lock(&bw_sim_engine_lock);
    return bw_sim_unlock(query(*find_event(handle)));
}

static int await(const struct event *event, struct bw_sim_stream *stream)
{
    if (!event)
        return BW_SIM_INVALID_HANDLE;
    if (event->captured.capture)
        return bw_sim_capture_follow(stream, &event->captured);
    if (stream->capture && event->recorded.stream)
        return bw_sim_capture_spoil(stream, BW_SIM_CAPTURE_ISOLATION);
    struct bw_sim_work mark = {.kind = BW_SIM_MARK, .after = event->recorded};
    bw_sim_count(BW_SIM_EVENT_ENTRIES, !stream->capture);
    return bw_sim_enqueue(stream, &mark, NULL, 0);
}

int bw_sim_event_await(struct bw_sim_context *context, void *handle, void *stream_handle)
{
    struct bw_sim_stream *stream = NULL;
    BW_SIM_TRY(bw_sim_lock_own_stream(context, stream_handle, &stream));
    return bw_sim_unlock(await(*find_event(handle), stream));
}
