#include "collectives/trace.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

#include "base/text.h"
#include "collectives/hooks.h"
#include "collectives/trace_file.h"

#define EVENTS_MAX 1024

struct bw_trace {
    struct bw_trace_file *file;
    unsigned first_track; /* random, since the ranks of any number of groups share the file */
    /* When each backlog's latest slice ends, then the same for captures; 0 for a track that has
     * none yet. They order nothing. */
    _Atomic bw_time ends[];
};

/* Hosts agree on this clock, as far as they agree on any. It is cut to whole microseconds: Perfetto
 * rounds a fraction of so large a time, and then drops the slices that seem to overlap. */
static bw_time wall_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * BW_SECOND + now.tv_nsec / BW_US * BW_US;
}

static const char *note_start(const byway_call *call, void *context)
{
    (void)context;
    bw_hook_call_of(call)->traced = wall_clock();
    return NULL;
}

static void name_track(char *text, const byway_call *call, unsigned track)
{
    const char *name = "{\"ph\":\"M\",\"name\":";
    int rank = call->group->rank;
    bw_text_append(text, EVENTS_MAX,
                   "%s\"process_name\",\"pid\":%d,\"args\":{\"name\":\"rank %d\"}},\n"
                   "%s\"thread_name\",\"pid\":%d,\"tid\":%u,\"args\":{\"name\":\"%s",
                   name, rank, rank, name, rank, track, call->captured ? "captured " : "");
    if (call->peer < 0)
        bw_text_append(text, EVENTS_MAX, "collectives of %d\"}},\n", call->group->ranks);
    else
        bw_text_append(text, EVENTS_MAX, "%s %d\"}},\n",
                       call->operation == BYWAY_SEND ? "sends to" : "receives from", call->peer);
}

static void write_time(char *text, const char *key, bw_time time)
{
    bw_text_append(text, EVENTS_MAX, "\"%s\":%" PRId64 ",", key, time / BW_US);
}

static void write_arguments(char *text, const byway_call *call, byway_status status)
{
    size_t unit = byway_type_bytes(call->type);
    if (call->reduces)
        bw_text_append(text, EVENTS_MAX, "\"reduction\":\"%s\",",
                       byway_reduction_name(call->reduction));
    if (call->root >= 0)
        bw_text_append(text, EVENTS_MAX, "\"root\":%d,", call->root);
    if (call->peer >= 0)
        bw_text_append(text, EVENTS_MAX, "\"peer\":%d,", call->peer);
    bw_text_append(text, EVENTS_MAX,
                   "\"sequence\":%" PRIu64 ",\"type\":\"%s\",\"input_bytes\":%zu,"
                   "\"output_bytes\":%zu,\"memory\":\"%s\",\"status\":\"%s\"",
                   call->sequence, byway_type_name(call->type), call->input_count * unit,
                   call->output_count * unit, call->on_device ? "device" : "host",
                   byway_status_string(status));
}

/* A slice starts when its operation was posted, or when the one before it on its track ended. */
static void write_slice(const byway_call *call, byway_status status, void *context)
{
    struct bw_trace *trace = context;
    size_t index = 2 * (bw_backlog_of(call) - bw_dispatch_of(call->group)->lines) + call->captured;
    unsigned track = trace->first_track + index;
    bw_time posted = bw_hook_call_of(call)->traced;
    bw_time end = wall_clock();
    bw_time before = atomic_exchange_explicit(&trace->ends[index], end, memory_order_relaxed);
    bw_time start = posted > before ? posted : before;
    char text[EVENTS_MAX] = "";
    if (!before)
        name_track(text, call, track);
    bw_text_append(text, sizeof text,
                   "{\"ph\":\"X\",\"cat\":\"byway\",\"name\":\"%s\",\"pid\":%d,\"tid\":%u,",
                   byway_operation_name(call->operation), call->group->rank, track);
    write_time(text, "ts", start);
    write_time(text, "dur", end > start ? end - start : 0);
    bw_text_append(text, sizeof text, "\"args\":{");
    write_time(text, "queued_us", start - posted);
    write_arguments(text, call, status);
    bw_text_append(text, sizeof text, "}}");
    bw_trace_file_add(trace->file, text);
}

byway_status bw_trace_start(struct bw_dispatch *dispatcher)
{
    byway_group *group = dispatcher->group;
    struct bw_trace_file *file = bw_trace_file_open(group->config->trace_file);
    if (!file)
        return BYWAY_OK;
    struct bw_trace *trace = dispatcher->trace =
        calloc(1, sizeof *trace + 2 * (1 + 2 * (size_t)group->ranks) * sizeof *trace->ends);
    if (!trace)
        return bw_fail_memory();
    unsigned random;
    if (getrandom(&random, sizeof random, GRND_NONBLOCK) != sizeof random)
        random = wall_clock();
    trace->file = file;
    trace->first_track = (1U << 20) + random % (1U << 29);
    byway_hook_options options = {sizeof options, "trace", note_start, write_slice, trace};
    return bw_hook_add(dispatcher, &options, NULL);
}
