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

static struct bw_job *oldest_job(struct bw_relay *relay)
{
    return relay->jobs_out < relay->jobs_in ? &relay->jobs[relay->jobs_out % BW_LOG] : NULL;
}

static void drop_oldest_job(struct bw_relay *relay)
{
    byway_group *group = relay->source.group;
    struct bw_job *job = &relay->jobs[relay->jobs_out++ % BW_LOG];
    group->progress.cpu_pending--;
    group->progress.streams_served -= job->hands != BW_BY_CPU;
    if (!job->held)
        free(job->program);
    job->program = NULL;
}

/* For a call that is on a stream, the stream says when it is complete. */
static bool may_start(const struct bw_relay *relay, const struct bw_job *job)
{
    if (job->hands != BW_BY_CPU)
        return bw_desk_is_waited_at(&relay->eager);
    return bw_load(&relay->ledger->completed) + 1 >= job->ticket;
}

static bool take_up_job(struct bw_relay *relay)
{
    struct bw_runner *runner = &relay->runner;
    struct bw_job *job = relay->shelf ? bw_graphs_due_job(relay) : NULL;
    runner->desk = job ? &relay->replay : &relay->eager;
    if (!job && (!(job = oldest_job(relay)) || !may_start(relay, job)))
        return false;
    runner->job = job;
    runner->stage = bw_first_stage(job->program);
    runner->phase = BW_ARRIVING;
    return true;
}

static bool arrive(struct bw_relay *relay)
{
    struct bw_runner *runner = &relay->runner;
    const struct bw_job *job = runner->job;
    bool starts_call = runner->stage == bw_first_stage(job->program);
    if ((job->hands != BW_BY_CPU && !bw_desk_is_waited_at(runner->desk)) ||
        (starts_call && !bw_ledger_rests(relay->ledger)))
        return false;
    const bw_u64 *count = &relay->source.group->shared.positions->calls.number;
    if (starts_call)
        runner->seal = job->number ? job->program->seal : bw_program_number(job->program);
    if (!job->number)
        bw_stage_place(bw_runner_stage(runner));

    runner->id = BW_STAGE_ID(job->number ? job->number : bw_load(count), runner->stage);
    runner->check = BW_STAGE_CHECK(runner->seal, runner->id);
    runner->cursor = (struct bw_cursor){0};
    bw_store(&relay->cpu_stage, runner->id);
    bw_store(&relay->ledger->entered, runner->id);
    bool screens = starts_call && job->program->screen_count && job->hands != BW_BY_TASKS;
    runner->phase = screens ? BW_SCREENING : BW_MOVING;
    return true;
}

/* Lets the stream past a step at which it had no task to do. */
static void wave_through(struct bw_desk *desk)
{
    bw_desk_grant(desk, 1);
    desk->settled = desk->granted;
}

static bool screen(struct bw_relay *relay, uint64_t *spent)
{
    struct bw_runner *runner = &relay->runner;
    byway_group *group = relay->source.group;
    const struct bw_program *program = runner->job->program;
    bool bounces = runner->job->hands == BW_BY_BOUNCE;
    struct bw_screen part;
    if (bounces && !bw_desk_is_waited_at(runner->desk))
        return false;
    if (!bw_cursor_screen(&runner->cursor, program, BW_BOUNCE_PIECE, &part)) {
        runner->cursor = (struct bw_cursor){0};
        runner->phase = BW_MOVING;
        return true;
    }
    uint64_t index = bw_find_nan(bounces ? relay->office->bounce : (void *)(uintptr_t)part.address,
                                 part.count, program->summary.type);
    if (index < part.count) {
        bw_group_fail(group, bw_explain_nan(group, BW_CALL_NUMBER(runner->id), &program->summary,
                                            part.first + index));
        return false;
    }
    if (bounces)
        wave_through(runner->desk);
    *spent += part.count * BW_TYPE_BYTES(program->summary.type);
    return true;
}

static bool settle_tasks(struct bw_relay *relay)
{
    struct bw_runner *runner = &relay->runner;
    struct bw_desk *desk = runner->desk;
    uint64_t before = desk->settled;
    if (runner->job->hands != BW_BY_TASKS || before == desk->granted)
        return false;
    for (uint64_t reached = bw_desk_reached(desk);
         desk->settled < desk->granted && desk->settled + 1 < reached;)
        bw_piece_settle(relay, &runner->pieces[++desk->settled % BW_SHEETS]);
    return desk->settled != before;
}

/* The stream copies the move's own operand to the bounce buffer, and what it keeps from there. */
static void use_bounce(const struct bw_relay *relay, const struct bw_move *move,
                       struct bw_task *task)
{
    if (move->flags & BW_MOVE_OWN)
        task->operands[move->own_at] = (uintptr_t)relay->office->bounce;
    if (task->result_count > move->to_count)
        task->results[0] = (uintptr_t)relay->office->bounce;
    if (task->arithmetic.factor_at)
        task->arithmetic.factor_at = (uintptr_t)relay->office->factor;
}

static bool make_move(struct bw_relay *relay, uint64_t *spent)
{
    struct bw_runner *runner = &relay->runner;
    const struct bw_stage *stage = bw_runner_stage(runner);
    const struct bw_move *move = bw_cursor_move(&runner->cursor, stage);
    enum bw_hands hands = runner->job->hands;
    struct bw_desk *desk = runner->desk;
    if (!move) {
        runner->phase = BW_DRAINING;
        return true;
    }
    if ((hands == BW_BY_TASKS && !bw_desk_has_sheet(desk)) ||
        (hands == BW_BY_BOUNCE && !bw_desk_is_waited_at(desk)) || !bw_piece_is_ready(relay))
        return false;

    struct bw_task task;
    bw_piece_task(runner->job->program, stage, &runner->cursor, hands == BW_BY_TASKS, &task);
    if (hands == BW_BY_TASKS) {
        runner->pieces[(desk->granted + 1) % BW_SHEETS] = runner->cursor;
        bw_desk_order(desk, &task, bw_task_blocks(task.bytes));
    } else {
        if (hands == BW_BY_BOUNCE)
            use_bounce(relay, move, &task);
        if (task.bytes && task.result_count)
            bw_combine(&task);
        bw_piece_settle(relay, &runner->cursor);
        if (hands == BW_BY_BOUNCE)
            wave_through(desk);
        *spent += task.bytes;
    }
    bw_cursor_advance(&runner->cursor, stage);
    return true;
}

/* The proxy serves only unfinished calls. */
static bool proxy_has_all(const struct bw_stage *stage)
{
    for (const struct bw_binding *binding = stage->bindings;
         stage->networked && binding < stage->bindings + stage->binding_count; binding++)
        if (binding->conn->role == BW_SENDER && binding->conn->peer->remote &&
            !bw_fifo_was_taken(binding->fifo, binding->position + binding->advance - 1))
            return false;
    return true;
}

static bool finish_stage(struct bw_relay *relay)
{
    struct bw_runner *runner = &relay->runner;
    struct bw_job *job = runner->job;
    const struct bw_program *program = job->program;
    struct bw_desk *desk = runner->desk;
    if (!proxy_has_all(bw_runner_stage(runner)) ||
        (job->hands != BW_BY_CPU && (desk->settled < desk->granted || !bw_desk_is_waited_at(desk))))
        return false;
    bool ends_call = bw_is_last_stage(program, runner->stage);
    bw_store(&relay->ledger->finished, ends_call ? BW_CALL_END(runner->id) : runner->id);
    if (job->hands == BW_BY_CPU && ends_call)
        bw_store(&relay->ledger->completed, job->ticket);
    else if (job->hands != BW_BY_CPU && (job->hands != BW_BY_GATE || ends_call))
        wave_through(desk);
    runner->stage = bw_stage_from(program, runner->stage + 1);
    runner->phase = BW_ARRIVING;
    if (runner->stage < program->stage_count)
        return true;
    runner->job = NULL;
    if (job->ticket)
        drop_oldest_job(relay);
    return true;
}

static bool advance(struct bw_relay *relay, uint64_t *spent)
{
    struct bw_runner *runner = &relay->runner;

    if (!runner->job)
        return take_up_job(relay);
    if (runner->phase == BW_ARRIVING)
        return arrive(relay);
    if (runner->phase == BW_SCREENING)
        return screen(relay, spent);
    bool moved = settle_tasks(relay);
    return (runner->phase == BW_MOVING ? make_move(relay, spent) : finish_stage(relay)) || moved;
}

/* Calls still complete in order, since later ones wait for that on their streams. */
static bool abandon(struct bw_relay *relay)
{
    byway_group *group = relay->source.group;
    uint64_t before = relay->jobs_out;
    bw_group_check(group);
    if (!relay->blanked) {
        if (relay->runner.job && relay->runner.phase != BW_ARRIVING)
            bw_store(&relay->ledger->finished, relay->runner.id);
        relay->runner.job = NULL;
        bw_desk_blank(&relay->eager);
        bw_desk_blank(&relay->replay);
        bw_store(&relay->blanked, 1);
    }
    bw_relay_release(group);
    for (struct bw_job *job; (job = oldest_job(relay)); drop_oldest_job(relay)) {
        if (job->hands != BW_BY_CPU)
            continue;
        if (!may_start(relay, job))
            break;
        bw_store(&relay->ledger->completed, job->ticket);
    }
    return relay->jobs_out != before;
}

bool bw_cpu_collectives(struct bw_relay *relay)
{
    byway_group *group = relay->source.group;
    bool moved = false;
    for (uint64_t spent = 0; spent < TURN; moved = true) {
        if (bw_failed(group))
            return abandon(relay) || moved;
        if (!advance(relay, &spent))
            break;
    }
    return moved;
}
