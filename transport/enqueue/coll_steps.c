#include "transport/enqueue/coll_steps.h"

#include "transport/enqueue/launch_order.h"
#include "transport/enqueue/nan_check.h"
#include "transport/exec/kernel/collectives.h"
#include "transport/exec/queue.h"
#include "transport/exec/stream/collectives.h"
#include "transport/exec/work_fifo.h"

static bool takes_own_stream(const struct bw_coll *coll, const struct bw_coll_plan *plan)
{
    return coll->enqueue.aside || !plan->has_stream;
}

bool bw_enqueue_has_room(struct bw_coll *coll, const struct bw_coll_plan *next)
{
    uint64_t stream = coll->enqueue.stream_id;
    if (next && bw_load(&coll->posted) - bw_load(&coll->counters->completed) >= BW_CALLS)
        return false;
    if (next)
        stream = takes_own_stream(coll, next) ? coll->own_stream_id : next->stream_id;
    return bw_queue_has_room(coll->source.group, stream, BW_STEP_ENTRIES);
}

/* Counts what has been put on the stream of a call with a request. */
static void charge(struct bw_coll *coll, unsigned entries, const bw_u64 *word, uint64_t value)
{
    if (coll->enqueue.coll_call.ticket)
        bw_queue_add(coll->source.group, coll->enqueue.stream_id, entries, word, value);
}

static uint64_t completed_on_gpu(const struct bw_coll *coll)
{
    return bw_coll_counters_on_gpu(coll->source.group,
                                   offsetof(struct bw_coll_counters, completed));
}

static void choose_stream(struct bw_coll *coll)
{
    struct bw_enqueue *enqueue = &coll->enqueue;
    const struct bw_coll_plan *plan = enqueue->coll_call.plan;
    uint64_t ticket = enqueue->coll_call.ticket;
    bool own = takes_own_stream(coll, plan);
    uint64_t id = own ? coll->own_stream_id : plan->stream_id;
    enqueue->stream_ops.stream = own ? coll->own_stream : plan->stream;
    if ((id != coll->last_stream || coll->last_ticket + 1 != ticket) &&
        bw_load(&coll->counters->completed) + 1 < ticket)
        bw_stream_ops_flag(&enqueue->stream_ops, true, completed_on_gpu(coll), ticket - 1);
    coll->last_stream = enqueue->stream_id = id;
    coll->last_ticket = ticket;
}

byway_status bw_enqueue_open(struct bw_coll *coll, uint64_t token)
{
    struct bw_enqueue *enqueue = &coll->enqueue;
    const struct bw_coll_call *coll_call = &enqueue->coll_call;
    const struct bw_coll_plan *plan = coll_call->plan;
    struct bw_stream_ops *stream_ops = &enqueue->stream_ops;
    enqueue->open = true;
    enqueue->entered = false;
    enqueue->stage = bw_first_stage(plan);
    enqueue->cursor = (struct bw_cursor){0};
    enqueue->checking_nan = coll_call->runner_kind == BW_BY_BOUNCE;
    *stream_ops = (struct bw_stream_ops){.device = coll->source.group->device,
                                         .counter = coll_call->ticket ? coll->eager.on_gpu
                                                                      : coll->replay.on_gpu,
                                         .copying = coll->copying,
                                         .token = token,
                                         .step = coll_call->ticket ? coll->steps : 0};
    if (coll_call->ticket)
        choose_stream(coll);
    else
        stream_ops->stream = bw_order_capture_stream(coll, plan->capture);
    if (coll_call->ticket && !coll_call->number)
        BW_TRY(stream_ops->device->ops->event_wait(stream_ops->device, coll->order,
                                                   stream_ops->stream));

    if (coll_call->runner_kind == BW_BY_BOUNCE && plan->arithmetic.factor_at)
        return bw_stream_ops_copy(
            stream_ops, coll->control_block_on_gpu + offsetof(struct bw_control_block, factor),
            plan->arithmetic.factor_at, BW_TYPE_BYTES(plan->arithmetic.type));
    for (unsigned i = 0; i < plan->nan_range_count && bw_runs_kernels(coll_call->runner_kind); i++)
        BW_TRY(bw_nan_check_launch(coll->source.group, stream_ops, &plan->nan_ranges[i],
                                   coll_call->number, &plan->summary));
    return BYWAY_OK;
}

static uint64_t bounce_on_gpu(const struct bw_coll *coll)
{
    return coll->control_block_on_gpu + offsetof(struct bw_control_block, bounce);
}

static byway_status enqueue_move(struct bw_coll *coll, const struct bw_stage *stage)
{
    struct bw_enqueue *enqueue = &coll->enqueue;
    struct bw_stream_ops *stream_ops = &enqueue->stream_ops;
    const struct bw_move *move = bw_cursor_move(&enqueue->cursor, stage);
    uint64_t bytes = bw_cursor_bytes(&enqueue->cursor, stage);
    uint64_t at = bw_cursor_at(&enqueue->cursor, stage);
    bool bounces = enqueue->coll_call.runner_kind == BW_BY_BOUNCE;
    bw_cursor_advance(&enqueue->cursor, stage);
    if (bounces && move->flags & BW_MOVE_OWN)
        BW_TRY(bw_stream_ops_copy(stream_ops, bounce_on_gpu(coll), move->own + at, bytes));
    bw_stream_ops_step(stream_ops);
    if (bounces && move->flags & BW_MOVE_KEEP)
        return bw_stream_ops_copy(stream_ops, move->kept + at, bounce_on_gpu(coll), bytes);
    return bounces || !bytes ? bw_stream_ops_flush(stream_ops)
                             : bw_stream_ops_task(stream_ops, bw_task_blocks(bytes));
}

/* A late kernel reads the positions from device memory, which the CPU cannot write. */
byway_status bw_enqueue_upload_positions(const byway_group *group, struct bw_stream_ops *stream_ops)
{
    if (bw_own_executor(group, BW_COLLECTIVES) != BW_EXECUTOR_KERNEL)
        return bw_stream_ops_flush(stream_ops);
    return bw_stream_ops_copy(stream_ops, group->device_memory.positions_on_gpu,
                              group->shared.shared_block_on_gpu + BW_SHARED_BLOCK_BYTES,
                              sizeof(struct bw_positions) +
                                  2 * (size_t)group->ranks * sizeof(struct bw_conn_state));
}

static byway_status close_call(struct bw_coll *coll)
{
    const struct bw_coll_call *coll_call = &coll->enqueue.coll_call;
    struct bw_stream_ops *stream_ops = &coll->enqueue.stream_ops;
    if (!coll_call->number)
        BW_TRY(bw_enqueue_upload_positions(coll->source.group, stream_ops));
    bw_stream_ops_hold(stream_ops, coll->source.group, bw_coll_call_hold(coll_call));
    if (coll_call->ticket)
        bw_stream_ops_flag(stream_ops, false, completed_on_gpu(coll), coll_call->ticket);
    else
        bw_stream_ops_reset(stream_ops);
    return bw_stream_ops_flush(stream_ops);
}

static void write_counters(struct bw_coll *coll, size_t offset, uint64_t value)
{
    bw_stream_ops_flag(&coll->enqueue.stream_ops, false,
                       bw_coll_counters_on_gpu(coll->source.group, offset), value);
}

/* Where the CPU keeps the progress counters, the stream waits at the end of a stage until the CPU
 * has written them. */
static byway_status close_stage(struct bw_coll *coll)
{
    struct bw_enqueue *enqueue = &coll->enqueue;
    const struct bw_coll_call *coll_call = &enqueue->coll_call;
    const struct bw_coll_plan *plan = coll_call->plan;
    uint64_t id = BW_STAGE_ID(coll_call->number, enqueue->stage);
    enqueue->stage = coll_call->runner_kind == BW_BY_STREAM_FENCE
                         ? plan->stage_count
                         : bw_stage_from(plan, enqueue->stage + 1);
    enqueue->cursor = (struct bw_cursor){0};
    enqueue->entered = false;

    bool last = enqueue->stage >= plan->stage_count;
    if (coll_call->runner_kind == BW_BY_STREAM)
        write_counters(coll, offsetof(struct bw_coll_counters, finished),
                       last ? BW_CALL_END(id) : id);
    else
        bw_stream_ops_step(&enqueue->stream_ops);
    return last ? close_call(coll) : bw_stream_ops_flush(&enqueue->stream_ops);
}

static byway_status enqueue_chunk(struct bw_coll *coll, const struct bw_stage *stage)
{
    struct bw_enqueue *enqueue = &coll->enqueue;
    if (!enqueue->entered)
        write_counters(coll, offsetof(struct bw_coll_counters, entered),
                       BW_STAGE_ID(enqueue->coll_call.number, enqueue->stage));
    enqueue->entered = true;
    if (!bw_cursor_move(&enqueue->cursor, stage))
        return close_stage(coll);

    unsigned before = enqueue->stream_ops.entries;
    BW_TRY(bw_stream_chunk(coll, stage));
    bw_stream_ops_flag(&enqueue->stream_ops, false,
                       coll->control_block_on_gpu + offsetof(struct bw_control_block, chunks),
                       ++coll->chunks);
    charge(coll, enqueue->stream_ops.entries - before, &coll->control_block->chunks, coll->chunks);
    return bw_cursor_move(&enqueue->cursor, stage) ? BYWAY_OK : close_stage(coll);
}

static byway_status enqueue_step(struct bw_coll *coll)
{
    struct bw_enqueue *enqueue = &coll->enqueue;
    const struct bw_coll_plan *plan = enqueue->coll_call.plan;
    const struct bw_stage *stage = &plan->stages[enqueue->stage];
    struct bw_nan_range part;
    if (enqueue->coll_call.runner_kind == BW_BY_KERNEL) {
        BW_TRY(bw_stream_ops_flush(&enqueue->stream_ops));
        BW_TRY(bw_kernel_collective(coll, &enqueue->coll_call, enqueue->stream_ops.stream));
        enqueue->stage = plan->stage_count;
        return BYWAY_OK;
    }
    if (enqueue->coll_call.runner_kind == BW_BY_STREAM)
        return enqueue_chunk(coll, stage);

    if (enqueue->checking_nan &&
        bw_cursor_nan_range(&enqueue->cursor, plan, BW_BOUNCE_CHUNK, &part)) {
        BW_TRY(bw_stream_ops_copy(&enqueue->stream_ops, bounce_on_gpu(coll), part.address,
                                  part.count * BW_TYPE_BYTES(plan->summary.type)));
        bw_stream_ops_step(&enqueue->stream_ops);
        return bw_stream_ops_flush(&enqueue->stream_ops);
    }
    if (enqueue->checking_nan)
        enqueue->cursor = (struct bw_cursor){0};
    enqueue->checking_nan = false;
    if (enqueue->coll_call.runner_kind != BW_BY_STREAM_FENCE &&
        bw_cursor_move(&enqueue->cursor, stage))
        return enqueue_move(coll, stage);
    return close_stage(coll);
}

/* Later graphs and collectives are to follow this call: see launch_order.h. */
static byway_status record_order(struct bw_coll *coll)
{
    const struct bw_coll_call *coll_call = &coll->enqueue.coll_call;
    const struct bw_stream_ops *stream_ops = &coll->enqueue.stream_ops;
    if (!coll_call->ticket)
        return bw_order_record(coll, coll_call->plan->capture, coll->order);
    return coll_call->number ? BYWAY_OK
                             : stream_ops->device->ops->event_record(
                                   stream_ops->device, coll->order, stream_ops->stream);
}

byway_status bw_enqueue_step(struct bw_coll *coll)
{
    struct bw_enqueue *enqueue = &coll->enqueue;
    byway_status status = enqueue_step(coll);
    if (enqueue->coll_call.ticket && coll->steps != enqueue->stream_ops.step) {
        coll->steps = enqueue->stream_ops.step;
        charge(coll, BW_STEP_ENTRIES, &coll->control_block->eager.reached, coll->steps);
    }
    bool last = enqueue->stage >= enqueue->coll_call.plan->stage_count;
    if (status == BYWAY_OK && last)
        status = record_order(coll);
    if (status == BYWAY_OK && last) /* with its waits, events and NaN checks */
        charge(coll, BW_STEP_ENTRIES + 2 * enqueue->coll_call.plan->nan_range_count,
               &coll->counters->completed, enqueue->coll_call.ticket);
    enqueue->open = !last || status != BYWAY_OK;
    return status;
}

/* The next step's first half is what shows that a task is done, or that a stream fence is open. */
byway_status bw_enqueue_yield(struct bw_coll *coll)
{
    struct bw_enqueue *enqueue = &coll->enqueue;
    bool has_task = enqueue->coll_call.runner_kind == BW_BY_TASKS &&
                    (enqueue->cursor.index || enqueue->cursor.start || enqueue->cursor.lane);
    if (!enqueue->open)
        return BYWAY_OK;
    if (has_task || enqueue->coll_call.runner_kind == BW_BY_STREAM_FENCE)
        bw_stream_ops_announce(&enqueue->stream_ops);
    return bw_stream_ops_flush(&enqueue->stream_ops);
}

void bw_enqueue_abandon(struct bw_coll *coll)
{
    struct bw_enqueue *enqueue = &coll->enqueue;
    enqueue->stream_ops.count = 0;
    enqueue->stream_ops.status = BYWAY_OK;
    if (!enqueue->coll_call.ticket)
        return;
    bw_stream_ops_flag(&enqueue->stream_ops, true, completed_on_gpu(coll),
                       enqueue->coll_call.ticket - 1);
    if (enqueue->coll_call.runner_kind == BW_BY_STREAM)
        write_counters(coll, offsetof(struct bw_coll_counters, finished),
                       BW_CALL_END(BW_STAGE_ID(enqueue->coll_call.number, 0)));
    bw_stream_ops_flag(&enqueue->stream_ops, false, completed_on_gpu(coll),
                       enqueue->coll_call.ticket);
    bw_stream_ops_hold(&enqueue->stream_ops, coll->source.group, BW_HOLD_POSTED);
    bw_stream_ops_flush(&enqueue->stream_ops);
}
