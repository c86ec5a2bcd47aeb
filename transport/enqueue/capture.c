/*
 * Captures sends and receives in graphs. A kernel replays those that it can, and the CPU the rest.
 */
#include "transport/enqueue/capture.h"

#include <stdlib.h>

#include "transport/enqueue/launch_order.h"
#include "transport/exec/kernel/messages.h"
#include "transport/exec/work_fifo.h"
#include "transport/group/failure.h"
#include "transport/group/graph_resources.h"
#include "transport/path/net/direct.h"
#include "transport/progress/captured_ops.h"
#include "transport/progress/progress.h"
#include "transport/progress/wait.h"

static bool goes_with(const struct bw_call *call, const struct bw_call *first)
{
    return call->capture == first->capture && call->end->source.group == first->end->source.group;
}

/* One group's calls for one graph. */
struct share {
    struct bw_coll *coll;
    uint64_t capture;
    struct bw_call *first;
    const struct bw_call *end;
    struct bw_captured_ops *captured_ops;
    struct bw_message_run *runs;
    unsigned run_count;
};

#define EACH_CALL(call, share)                                                      \
    for (struct bw_call * (call) = (share)->first; (call) < (share)->end; (call)++) \
        if (goes_with(call, (share)->first))

static bool goes_by_kernel(const struct bw_call *call)
{
    return call->on_device &&
           bw_own_executor(call->end->source.group, BW_MESSAGES) == BW_EXECUTOR_KERNEL;
}

static void add_captured_op(struct bw_captured_ops *captured_ops, const struct bw_call *call,
                            unsigned turn)
{
    captured_ops->list[captured_ops->count++] =
        (struct bw_captured_op){.call = {.end = call->end,
                                         .buffer = call->buffer,
                                         .bytes = call->bytes,
                                         .on_device = call->on_device},
                                .turn = turn};
}

/* Joins the call to the run of the one before it on its end, if that has one. Where the CPU posts
 * some of an end's calls, it gives each run its turn. */
static void add_to_run(struct share *share, struct bw_call *call, struct bw_call *before,
                       bool shares_end)
{
    struct bw_message_run *run = &share->runs[share->run_count];
    if (before && goes_by_kernel(before)) {
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): `before` has a run
        while ((--run)->first->end != call->end)
            ;
        before->next = call;
        run->count++;
        return;
    }

    share->run_count++;
    *run = (struct bw_message_run){call, 1, shares_end ? share->run_count : 0};
    if (shares_end)
        add_captured_op(share->captured_ops, call, run->turn);
}

/* The ends' tracks need their locks, which are not held, so this looks back for each call. */
static void sort_calls(struct share *share)
{
    uint64_t largest = 0;
    bool any_captured_op = false;
    EACH_CALL (call, share)
        any_captured_op |= !goes_by_kernel(call);

    EACH_CALL (call, share) {
        call->posted = true;
        if (call->request)
            *call->request = (byway_request){0};
        if (!goes_by_kernel(call)) {
            share->captured_ops->steps += bw_captured_op_tasks(call, &largest);
            add_captured_op(share->captured_ops, call, 0);
            continue;
        }

        byway_group *group = share->coll->source.group;
        bw_lock(&group->lock);
        call->by_gpudirect = bw_direct_uses_slots(call);
        bw_unlock(&group->lock);

        struct bw_call *before = NULL;
        for (struct bw_call *other = call; !before && other > share->first;)
            if ((--other)->end == call->end && goes_with(other, call))
                before = other;
        bool shares_end = false;
        for (const struct bw_call *other = share->first; any_captured_op && other < share->end;
             other++)
            shares_end |= other->end == call->end && goes_with(other, call) && !other->on_device;
        add_to_run(share, call, before, shares_end);
    }
    share->captured_ops->blocks = bw_task_blocks(largest);
}

/* Has each launch record the event of every end that the calls use, and the group's. */
static byway_status record_events(const struct share *share)
{
    byway_group *group = share->coll->source.group;
    EACH_CALL (call, share) {
        struct bw_end *end = call->end;
        const struct bw_call *first = share->first;
        while (first->end != end || !goes_with(first, call))
            first++;
        if (first < call)
            continue;

        if (!end->replayed)
            BW_TRY(group->device->ops->event_create(group->device, &end->replayed));
        BW_TRY(bw_order_record(share->coll, share->capture, end->replayed));
        if (end->peer->remote)
            bw_graphs_serve(share->coll, share->capture);

        /* Only now that the graph is known, or bw_coll_await_replays() could clear it. */
        bw_lock(&group->lock);
        bw_store(&end->captured, 1);
        bw_progress_adopt(end);
        bw_unlock(&group->lock);
    }
    return bw_order_record(share->coll, share->capture, share->coll->order);
}

/* The kernel is launched after the stream has signalled the CPU, and before the stream waits for
 * the CPU. */
static byway_status record(struct share *share)
{
    struct bw_coll *coll = share->coll;
    byway_group *group = coll->source.group;
    struct bw_captured_ops *captured_ops = share->captured_ops;
    struct bw_stream_ops stream_ops = {.device = group->device,
                                       .stream = bw_order_capture_stream(coll, share->capture),
                                       .counter = coll->replay.on_gpu,
                                       .copying = coll->copying};
    bool has_captured_ops = captured_ops->count;
    if (has_captured_ops) {
        BW_TRY(bw_graphs_add_captured_ops(coll, share->capture, captured_ops, &stream_ops.token));
        share->captured_ops = NULL;
        bw_stream_ops_announce(&stream_ops);
    }
    if (share->run_count) {
        BW_TRY(bw_stream_ops_flush(&stream_ops));
        BW_TRY(bw_kernel_messages(share->runs, share->run_count, stream_ops.stream, 0));
    }
    if (has_captured_ops) {
        for (bw_stream_ops_step(&stream_ops); stream_ops.step <= captured_ops->steps;
             bw_stream_ops_step(&stream_ops))
            BW_TRY(bw_stream_ops_task(&stream_ops, captured_ops->blocks));
        bw_stream_ops_hold(&stream_ops, group, BW_HOLD_GRAPHS);
        bw_stream_ops_reset(&stream_ops);
        BW_TRY(bw_stream_ops_flush(&stream_ops));
    }
    BW_TRY(record_events(share));

    /* Either the monitor sees that there is a graph to hold, or the calls are refused. */
    return bw_group_check(group);
}

/* Takes the calls from `first` on that share its group and its graph, and marks them posted. */
static byway_status capture_share(struct bw_call *first, const struct bw_call *end)
{
    byway_group *group = first->end->source.group;
    struct bw_device *device = group->device;
    size_t count = end - first;
    BW_TRY(device->ops->enter(device));
    struct share share = {
        group->coll,
        first->capture,
        first,
        end,
        calloc(1, sizeof *share.captured_ops + count * sizeof share.captured_ops->list[0]),
        calloc(count, sizeof *share.runs)};

    byway_status status = share.captured_ops && share.runs ? BYWAY_OK : bw_fail_memory();
    if (status == BYWAY_OK) {
        sort_calls(&share);
        pthread_mutex_lock(&group->coll->post_lock);
        status = record(&share);
        pthread_mutex_unlock(&group->coll->post_lock);
    }
    free(share.captured_ops);
    free(share.runs);
    device->ops->leave(device);
    return status;
}

static byway_status take_side_stream(const struct bw_call *call,
                                     struct bw_side_streams *side_streams)
{
    byway_group *group = call->end->source.group;
    if (group->device->id.no_kernels)
        return bw_fail(BYWAY_ERR_UNSUPPORTED,
                       "a send or a receive cannot be captured on %s, which runs no kernels",
                       group->device->id.bus_id);
    pthread_mutex_lock(&group->coll->post_lock);
    byway_status status =
        bw_order_enter_capture(group->coll, call->capture, call->stream, side_streams);
    pthread_mutex_unlock(&group->coll->post_lock);
    return status;
}

byway_status bw_coll_capture(struct bw_call *calls, size_t count)
{
    struct bw_side_streams side_streams = {0};
    byway_status status = BYWAY_OK;
    for (const struct bw_call *call = calls; call < calls + count && status == BYWAY_OK; call++)
        if (call->capture)
            status = take_side_stream(call, &side_streams);
    for (struct bw_call *call = calls; call < calls + count && status == BYWAY_OK; call++)
        if (call->capture && !call->posted)
            status = capture_share(call, calls + count);
    byway_status joined = bw_side_streams_end(&side_streams);
    return status == BYWAY_OK ? joined : status;
}

/* A replayed call is numbered only when it runs, and this one must come after it. */
byway_status bw_coll_await_replays(const struct bw_call *call)
{
    byway_group *group = call->end->source.group;
    bw_lock(&group->lock);
    bool has_graphs = bw_graphs_exist(group->coll);
    if (!has_graphs) {
        bw_progress_end(call->end); /* which catches up with them */
        bw_store(&call->end->captured, 0);
    }
    bw_unlock(&group->lock);
    return has_graphs ? bw_await_launches(group, call->end->replayed) : BYWAY_OK;
}
