#include "transport/exec/cpu/collectives.h"

#include <stdlib.h>

#include "device/combine.h"
#include "transport/exec/bind.h"
#include "transport/exec/chunk.h"
#include "transport/exec/work_fifo.h"
#include "transport/group/call_log.h"
#include "transport/group/failure.h"
#include "transport/group/graph_resources.h"

/* The most that the CPU moves in one go, so that the group's other work gets its turn. */
#define TURN (512 * BW_KIB)

static struct bw_coll_call *oldest_call(struct bw_coll *coll)
{
    return coll->calls_out < coll->calls_in ? &coll->calls[coll->calls_out % BW_LOG] : NULL;
}

static void drop_oldest_call(struct bw_coll *coll)
{
    byway_group *group = coll->source.group;
    struct bw_coll_call *coll_call = &coll->calls[coll->calls_out++ % BW_LOG];
    group->progress.cpu_pending--;
    group->progress.streams_served -= coll_call->runner_kind != BW_BY_CPU;
    if (!coll_call->held)
        free(coll_call->plan);
    coll_call->plan = NULL;
}

/* For a call that is on a stream, the stream says when it is complete. */
static bool may_start(const struct bw_coll *coll, const struct bw_coll_call *coll_call)
{
    if (coll_call->runner_kind != BW_BY_CPU)
        return bw_work_fifo_is_waited_at(&coll->eager);
    return bw_load(&coll->counters->completed) + 1 >= coll_call->ticket;
}

static bool take_up_call(struct bw_coll *coll)
{
    struct bw_runner *runner = &coll->runner;
    struct bw_coll_call *coll_call = coll->graph_resources ? bw_graphs_due_call(coll) : NULL;
    runner->work_fifo = coll_call ? &coll->replay : &coll->eager;
    if (!coll_call && (!(coll_call = oldest_call(coll)) || !may_start(coll, coll_call)))
        return false;
    runner->coll_call = coll_call;
    runner->stage = bw_first_stage(coll_call->plan);
    runner->phase = BW_ARRIVING;
    return true;
}

static void announce_to_proxy(const struct bw_stage *stage)
{
    for (struct bw_fifo_binding *binding = stage->bindings;
         stage->networked && binding < stage->bindings + stage->binding_count; binding++) {
        if (!binding->conn->peer->remote)
            continue;
        binding->pooled.free_until = binding->position + binding->pooled.shape.slot_count;
        bw_store(&binding->pooled.flags->hellos[binding->conn->role].check,
                 BW_PROXY_HELLO(binding->window, binding->position + binding->advance));
    }
}

static bool arrive(struct bw_coll *coll)
{
    struct bw_runner *runner = &coll->runner;
    const struct bw_coll_call *coll_call = runner->coll_call;
    bool starts_call = runner->stage == bw_first_stage(coll_call->plan);
    if ((coll_call->runner_kind != BW_BY_CPU && !bw_work_fifo_is_waited_at(runner->work_fifo)) ||
        (starts_call && !bw_coll_is_between_calls(coll->counters)))
        return false;
    const bw_u64 *count = &coll->source.group->shared.positions->calls.number;
    if (starts_call)
        runner->seal = coll_call->number ? coll_call->plan->seal : bw_plan_number(coll_call->plan);
    if (!coll_call->number)
        bw_stage_place(bw_runner_stage(runner));
    announce_to_proxy(bw_runner_stage(runner));

    runner->id = BW_STAGE_ID(coll_call->number ? coll_call->number : bw_load(count), runner->stage);
    runner->check = BW_STAGE_CHECK(runner->seal, runner->id);
    runner->cursor = (struct bw_cursor){0};
    bw_store(&coll->cpu_stage, runner->id);
    bw_store(&coll->counters->entered, runner->id);
    bool nan_ranges =
        starts_call && coll_call->plan->nan_range_count && coll_call->runner_kind != BW_BY_TASKS;
    runner->phase = nan_ranges ? BW_CHECKING_NAN : BW_MOVING;
    return true;
}

/* Lets the stream past a step at which it had no task to do. */
static void wave_through(struct bw_work_fifo *work_fifo)
{
    bw_work_fifo_grant(work_fifo, 1);
    work_fifo->settled = work_fifo->granted;
}

static bool nan_range(struct bw_coll *coll, uint64_t *spent)
{
    struct bw_runner *runner = &coll->runner;
    byway_group *group = coll->source.group;
    const struct bw_coll_plan *plan = runner->coll_call->plan;
    bool bounces = runner->coll_call->runner_kind == BW_BY_BOUNCE;
    struct bw_nan_range part;
    if (bounces && !bw_work_fifo_is_waited_at(runner->work_fifo))
        return false;
    if (!bw_cursor_nan_range(&runner->cursor, plan, BW_BOUNCE_CHUNK, &part)) {
        runner->cursor = (struct bw_cursor){0};
        runner->phase = BW_MOVING;
        return true;
    }
    uint64_t index =
        bw_find_nan(bounces ? coll->control_block->bounce : (void *)(uintptr_t)part.address,
                    part.count, plan->summary.type);
    if (index < part.count) {
        bw_group_fail(group, bw_explain_nan(group, BW_CALL_NUMBER(runner->id), &plan->summary,
                                            part.first + index));
        return false;
    }
    if (bounces)
        wave_through(runner->work_fifo);
    *spent += part.count * BW_TYPE_BYTES(plan->summary.type);
    return true;
}

static bool settle_tasks(struct bw_coll *coll)
{
    struct bw_runner *runner = &coll->runner;
    struct bw_work_fifo *work_fifo = runner->work_fifo;
    uint64_t before = work_fifo->settled;
    if (runner->coll_call->runner_kind != BW_BY_TASKS || before == work_fifo->granted)
        return false;
    for (uint64_t reached = bw_work_fifo_reached(work_fifo);
         work_fifo->settled < work_fifo->granted && work_fifo->settled + 1 < reached;)
        bw_chunk_settle(coll, &runner->chunks[++work_fifo->settled % BW_WORK_DESCS]);
    return work_fifo->settled != before;
}

/* The stream copies the move's own operand to the bounce buffer, and what it keeps from there. */
static void use_bounce(const struct bw_coll *coll, const struct bw_move *move, struct bw_task *task)
{
    if (move->flags & BW_MOVE_OWN)
        task->operands[move->own_at] = (uintptr_t)coll->control_block->bounce;
    if (task->result_count > move->to_count)
        task->results[0] = (uintptr_t)coll->control_block->bounce;
    if (task->arithmetic.factor_at)
        task->arithmetic.factor_at = (uintptr_t)coll->control_block->factor;
}

static bool make_move(struct bw_coll *coll, uint64_t *spent)
{
    struct bw_runner *runner = &coll->runner;
    const struct bw_stage *stage = bw_runner_stage(runner);
    const struct bw_move *move = bw_cursor_move(&runner->cursor, stage);
    enum bw_runner_kind runner_kind = runner->coll_call->runner_kind;
    struct bw_work_fifo *work_fifo = runner->work_fifo;
    if (!move) {
        runner->phase = BW_DRAINING;
        return true;
    }
    if ((runner_kind == BW_BY_TASKS && !bw_work_fifo_has_room(work_fifo)) ||
        (runner_kind == BW_BY_BOUNCE && !bw_work_fifo_is_waited_at(work_fifo)) ||
        !bw_chunk_is_ready(coll))
        return false;

    struct bw_task task;
    bw_chunk_task(runner->coll_call->plan, stage, &runner->cursor, runner_kind == BW_BY_TASKS,
                  &task);
    if (runner_kind == BW_BY_TASKS) {
        runner->chunks[(work_fifo->granted + 1) % BW_WORK_DESCS] = runner->cursor;
        bw_work_fifo_push(work_fifo, &task, bw_task_blocks(task.bytes));
    } else {
        if (runner_kind == BW_BY_BOUNCE)
            use_bounce(coll, move, &task);
        if (task.bytes && task.result_count)
            bw_combine(&task);
        bw_chunk_settle(coll, &runner->cursor);
        if (runner_kind == BW_BY_BOUNCE)
            wave_through(work_fifo);
        *spent += task.bytes;
    }
    bw_cursor_advance(&runner->cursor, stage);
    return true;
}

/* The next stage gives the pool's slots to other FIFOs. */
static bool proxy_has_all(const struct bw_stage *stage)
{
    for (const struct bw_fifo_binding *binding = stage->bindings;
         stage->networked && binding < stage->bindings + stage->binding_count; binding++)
        if (binding->conn->role == BW_SENDER && binding->conn->peer->remote &&
            !bw_fifo_was_taken(binding->fifo, binding->position + binding->advance - 1))
            return false;
    return true;
}

static bool finish_stage(struct bw_coll *coll)
{
    struct bw_runner *runner = &coll->runner;
    struct bw_coll_call *coll_call = runner->coll_call;
    const struct bw_coll_plan *plan = coll_call->plan;
    struct bw_work_fifo *work_fifo = runner->work_fifo;
    if (!proxy_has_all(bw_runner_stage(runner)) ||
        (coll_call->runner_kind != BW_BY_CPU &&
         (work_fifo->settled < work_fifo->granted || !bw_work_fifo_is_waited_at(work_fifo))))
        return false;
    bool ends_call = bw_is_last_stage(plan, runner->stage);
    bw_store(&coll->counters->finished, ends_call ? BW_CALL_END(runner->id) : runner->id);
    if (coll_call->runner_kind == BW_BY_CPU && ends_call)
        bw_store(&coll->counters->completed, coll_call->ticket);
    else if (coll_call->runner_kind != BW_BY_CPU &&
             (coll_call->runner_kind != BW_BY_STREAM_FENCE || ends_call))
        wave_through(work_fifo);
    runner->stage = bw_stage_from(plan, runner->stage + 1);
    runner->phase = BW_ARRIVING;
    if (runner->stage < plan->stage_count)
        return true;
    runner->coll_call = NULL;
    if (coll_call->ticket)
        drop_oldest_call(coll);
    return true;
}

static bool advance(struct bw_coll *coll, uint64_t *spent)
{
    struct bw_runner *runner = &coll->runner;

    if (!runner->coll_call)
        return take_up_call(coll);
    if (runner->phase == BW_ARRIVING)
        return arrive(coll);
    if (runner->phase == BW_CHECKING_NAN)
        return nan_range(coll, spent);
    bool moved = settle_tasks(coll);
    return (runner->phase == BW_MOVING ? make_move(coll, spent) : finish_stage(coll)) || moved;
}

/* Calls still complete in order, since later ones wait for that on their streams. */
static bool abandon(struct bw_coll *coll)
{
    byway_group *group = coll->source.group;
    uint64_t before = coll->calls_out;
    bw_group_check(group);
    if (!coll->blanked) {
        if (coll->runner.coll_call && coll->runner.phase != BW_ARRIVING)
            bw_store(&coll->counters->finished, coll->runner.id);
        coll->runner.coll_call = NULL;
        bw_work_fifo_clear(&coll->eager);
        bw_work_fifo_clear(&coll->replay);
        bw_store(&coll->blanked, 1);
    }
    bw_coll_release(group);
    for (struct bw_coll_call *coll_call; (coll_call = oldest_call(coll)); drop_oldest_call(coll)) {
        if (coll_call->runner_kind != BW_BY_CPU)
            continue;
        if (!may_start(coll, coll_call))
            break;
        bw_store(&coll->counters->completed, coll_call->ticket);
    }
    return coll->calls_out != before;
}

bool bw_cpu_collectives(struct bw_coll *coll)
{
    byway_group *group = coll->source.group;
    bool moved = false;
    for (uint64_t spent = 0; spent < TURN; moved = true) {
        if (bw_failed(group))
            return abandon(coll) || moved;
        if (!advance(coll, &spent))
            break;
    }
    return moved;
}
