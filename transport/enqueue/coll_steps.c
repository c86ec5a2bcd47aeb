#include "transport/enqueue/coll_steps.h"

#include "transport/enqueue/launch_order.h"
#include "transport/enqueue/nan_check.h"
#include "transport/exec/kernel/collectives.h"
#include "transport/exec/queue.h"
#include "transport/exec/stream/collectives.h"
#include "transport/exec/work_fifo.h"

static bool takes_own_stream(const struct bw_relay *relay, const struct bw_program *program)
{
    return relay->clerk.aside || !program->has_stream;
}

bool bw_clerk_has_room(struct bw_relay *relay, const struct bw_program *next)
{
    uint64_t stream = relay->clerk.stream_id;
    if (next && bw_load(&relay->posted) - bw_load(&relay->ledger->completed) >= BW_CALLS)
        return false;
    if (next)
        stream = takes_own_stream(relay, next) ? relay->own_stream_id : next->stream_id;
    return bw_queue_has_room(relay->source.group, stream, BW_STEP_ENTRIES);
}

/* Counts what has been put on the stream of a call with a request. */
static void charge(struct bw_relay *relay, unsigned entries, const bw_u64 *word, uint64_t value)
{
    if (relay->clerk.job.ticket)
        bw_queue_add(relay->source.group, relay->clerk.stream_id, entries, word, value);
}

static uint64_t completed_on_gpu(const struct bw_relay *relay)
{
    return bw_ledger_on_gpu(relay->source.group, offsetof(struct bw_ledger, completed));
}

static void choose_stream(struct bw_relay *relay)
{
    struct bw_clerk *clerk = &relay->clerk;
    const struct bw_program *program = clerk->job.program;
    uint64_t ticket = clerk->job.ticket;
    bool own = takes_own_stream(relay, program);
    uint64_t id = own ? relay->own_stream_id : program->stream_id;
    clerk->feed.stream = own ? relay->own_stream : program->stream;
    if ((id != relay->last_stream || relay->last_ticket + 1 != ticket) &&
        bw_load(&relay->ledger->completed) + 1 < ticket)
        bw_feed_flag(&clerk->feed, true, completed_on_gpu(relay), ticket - 1);
    relay->last_stream = clerk->stream_id = id;
    relay->last_ticket = ticket;
}

byway_status bw_clerk_open(struct bw_relay *relay, uint64_t token)
{
    struct bw_clerk *clerk = &relay->clerk;
    const struct bw_job *job = &clerk->job;
    const struct bw_program *program = job->program;
    struct bw_feed *feed = &clerk->feed;
    clerk->open = true;
    clerk->entered = false;
    clerk->stage = bw_first_stage(program);
    clerk->cursor = (struct bw_cursor){0};
    clerk->screening = job->hands == BW_BY_BOUNCE;
    *feed = (struct bw_feed){.device = relay->source.group->device,
                             .counter = job->ticket ? relay->eager.on_gpu : relay->replay.on_gpu,
                             .copying = relay->copying,
                             .token = token,
                             .step = job->ticket ? relay->steps : 0};
    if (job->ticket)
        choose_stream(relay);
    else
        feed->stream = bw_order_capture_stream(relay, program->capture);
    if (job->ticket && !job->number)
        BW_TRY(feed->device->ops->event_wait(feed->device, relay->order, feed->stream));

    if (job->hands == BW_BY_BOUNCE && program->arithmetic.factor_at)
        return bw_feed_copy(feed, relay->office_on_gpu + offsetof(struct bw_office, factor),
                            program->arithmetic.factor_at, BW_TYPE_BYTES(program->arithmetic.type));
    for (unsigned i = 0; i < program->screen_count && bw_runs_kernels(job->hands); i++)
        BW_TRY(bw_screen_launch(relay->source.group, feed, &program->screens[i], job->number,
                                &program->summary));
    return BYWAY_OK;
}

static uint64_t bounce_on_gpu(const struct bw_relay *relay)
{
    return relay->office_on_gpu + offsetof(struct bw_office, bounce);
}

static byway_status enqueue_move(struct bw_relay *relay, const struct bw_stage *stage)
{
    struct bw_clerk *clerk = &relay->clerk;
    struct bw_feed *feed = &clerk->feed;
    const struct bw_move *move = bw_cursor_move(&clerk->cursor, stage);
    uint64_t bytes = bw_cursor_bytes(&clerk->cursor, stage);
    uint64_t at = bw_cursor_at(&clerk->cursor, stage);
    bool bounces = clerk->job.hands == BW_BY_BOUNCE;
    bw_cursor_advance(&clerk->cursor, stage);
    if (bounces && move->flags & BW_MOVE_OWN)
        BW_TRY(bw_feed_copy(feed, bounce_on_gpu(relay), move->own + at, bytes));
    bw_feed_step(feed);
    if (bounces && move->flags & BW_MOVE_KEEP)
        return bw_feed_copy(feed, move->kept + at, bounce_on_gpu(relay), bytes);
    return bounces || !bytes ? bw_feed_flush(feed) : bw_feed_task(feed, bw_task_blocks(bytes));
}

/* A late kernel reads the positions from device memory, which the CPU cannot write. */
byway_status bw_clerk_upload_positions(const byway_group *group, struct bw_feed *feed)
{
    if (bw_own_executor(group, BW_COLLECTIVES) != BW_EXECUTOR_KERNEL)
        return bw_feed_flush(feed);
    return bw_feed_copy(
        feed, group->device_memory.positions_on_gpu, group->shared.home_on_gpu + BW_HOME_BYTES,
        sizeof(struct bw_positions) + 2 * (size_t)group->ranks * sizeof(struct bw_conn_state));
}

static byway_status close_call(struct bw_relay *relay)
{
    const struct bw_job *job = &relay->clerk.job;
    struct bw_feed *feed = &relay->clerk.feed;
    if (!job->number)
        BW_TRY(bw_clerk_upload_positions(relay->source.group, feed));
    bw_feed_hold(feed, relay->source.group, bw_job_hold(job));
    if (job->ticket)
        bw_feed_flag(feed, false, completed_on_gpu(relay), job->ticket);
    else
        bw_feed_reset(feed);
    return bw_feed_flush(feed);
}

static void write_ledger(struct bw_relay *relay, size_t offset, uint64_t value)
{
    bw_feed_flag(&relay->clerk.feed, false, bw_ledger_on_gpu(relay->source.group, offset), value);
}

/* Where the CPU keeps the ledger, the stream waits at the end of a stage until it has written it.
 */
static byway_status close_stage(struct bw_relay *relay)
{
    struct bw_clerk *clerk = &relay->clerk;
    const struct bw_job *job = &clerk->job;
    const struct bw_program *program = job->program;
    uint64_t id = BW_STAGE_ID(job->number, clerk->stage);
    clerk->stage =
        job->hands == BW_BY_GATE ? program->stage_count : bw_stage_from(program, clerk->stage + 1);
    clerk->cursor = (struct bw_cursor){0};
    clerk->entered = false;

    bool last = clerk->stage >= program->stage_count;
    if (job->hands == BW_BY_STREAM)
        write_ledger(relay, offsetof(struct bw_ledger, finished), last ? BW_CALL_END(id) : id);
    else
        bw_feed_step(&clerk->feed);
    return last ? close_call(relay) : bw_feed_flush(&clerk->feed);
}

static byway_status enqueue_piece(struct bw_relay *relay, const struct bw_stage *stage)
{
    struct bw_clerk *clerk = &relay->clerk;
    if (!clerk->entered)
        write_ledger(relay, offsetof(struct bw_ledger, entered),
                     BW_STAGE_ID(clerk->job.number, clerk->stage));
    clerk->entered = true;
    if (!bw_cursor_move(&clerk->cursor, stage))
        return close_stage(relay);

    unsigned before = clerk->feed.entries;
    BW_TRY(bw_stream_piece(relay, stage));
    bw_feed_flag(&clerk->feed, false, relay->office_on_gpu + offsetof(struct bw_office, pieces),
                 ++relay->pieces);
    charge(relay, clerk->feed.entries - before, &relay->office->pieces, relay->pieces);
    return bw_cursor_move(&clerk->cursor, stage) ? BYWAY_OK : close_stage(relay);
}

static byway_status enqueue_step(struct bw_relay *relay)
{
    struct bw_clerk *clerk = &relay->clerk;
    const struct bw_program *program = clerk->job.program;
    const struct bw_stage *stage = &program->stages[clerk->stage];
    struct bw_screen part;
    if (clerk->job.hands == BW_BY_KERNEL) {
        BW_TRY(bw_feed_flush(&clerk->feed));
        BW_TRY(bw_kernel_collective(relay, &clerk->job, clerk->feed.stream));
        clerk->stage = program->stage_count;
        return BYWAY_OK;
    }
    if (clerk->job.hands == BW_BY_STREAM)
        return enqueue_piece(relay, stage);

    if (clerk->screening && bw_cursor_screen(&clerk->cursor, program, BW_BOUNCE_PIECE, &part)) {
        BW_TRY(bw_feed_copy(&clerk->feed, bounce_on_gpu(relay), part.address,
                            part.count * BW_TYPE_BYTES(program->summary.type)));
        bw_feed_step(&clerk->feed);
        return bw_feed_flush(&clerk->feed);
    }
    if (clerk->screening)
        clerk->cursor = (struct bw_cursor){0};
    clerk->screening = false;
    if (clerk->job.hands != BW_BY_GATE && bw_cursor_move(&clerk->cursor, stage))
        return enqueue_move(relay, stage);
    return close_stage(relay);
}

/* Later graphs and collectives are to follow this job: see launch_order.h. */
static byway_status record_order(struct bw_relay *relay)
{
    const struct bw_job *job = &relay->clerk.job;
    const struct bw_feed *feed = &relay->clerk.feed;
    if (!job->ticket)
        return bw_order_record(relay, job->program->capture, relay->order);
    return job->number ? BYWAY_OK
                       : feed->device->ops->event_record(feed->device, relay->order, feed->stream);
}

byway_status bw_clerk_step(struct bw_relay *relay)
{
    struct bw_clerk *clerk = &relay->clerk;
    byway_status status = enqueue_step(relay);
    if (clerk->job.ticket && relay->steps != clerk->feed.step) {
        relay->steps = clerk->feed.step;
        charge(relay, BW_STEP_ENTRIES, &relay->office->eager.reached, relay->steps);
    }
    bool last = clerk->stage >= clerk->job.program->stage_count;
    if (status == BYWAY_OK && last)
        status = record_order(relay);
    if (status == BYWAY_OK && last) /* with its waits, events and NaN checks */
        charge(relay, BW_STEP_ENTRIES + 2 * clerk->job.program->screen_count,
               &relay->ledger->completed, clerk->job.ticket);
    clerk->open = !last || status != BYWAY_OK;
    return status;
}

/* The next step's first half is what shows that a task is done, or that a gate is open. */
byway_status bw_clerk_yield(struct bw_relay *relay)
{
    struct bw_clerk *clerk = &relay->clerk;
    bool has_task = clerk->job.hands == BW_BY_TASKS &&
                    (clerk->cursor.index || clerk->cursor.start || clerk->cursor.lane);
    if (!clerk->open)
        return BYWAY_OK;
    if (has_task || clerk->job.hands == BW_BY_GATE)
        bw_feed_announce(&clerk->feed);
    return bw_feed_flush(&clerk->feed);
}

void bw_clerk_write_off(struct bw_relay *relay)
{
    struct bw_clerk *clerk = &relay->clerk;
    clerk->feed.count = 0;
    clerk->feed.status = BYWAY_OK;
    if (!clerk->job.ticket)
        return;
    bw_feed_flag(&clerk->feed, true, completed_on_gpu(relay), clerk->job.ticket - 1);
    if (clerk->job.hands == BW_BY_STREAM)
        write_ledger(relay, offsetof(struct bw_ledger, finished),
                     BW_CALL_END(BW_STAGE_ID(clerk->job.number, 0)));
    bw_feed_flag(&clerk->feed, false, completed_on_gpu(relay), clerk->job.ticket);
    bw_feed_hold(&clerk->feed, relay->source.group, BW_HOLD_POSTED);
    bw_feed_flush(&clerk->feed);
}
