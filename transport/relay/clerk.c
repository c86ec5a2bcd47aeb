#include "transport/relay/clerk.h"

#include "transport/relay/fused.h"
#include "transport/relay/order.h"
#include "transport/relay/screen.h"

/* A caller that filled the driver's queue of 1,024 entries would block in there, beyond the reach
 * of its deadline. */
#define QUEUE_ENTRIES 768
#define ENTRIES_PER_STEP 4

bool bw_clerk_has_room(const struct bw_relay *relay)
{
    const struct bw_clerk *clerk = &relay->clerk;
    uint64_t completed = bw_load(&relay->ledger->completed);
    if (!clerk->open && bw_load(&relay->posted) - completed >= BW_CALLS)
        return false;
    if (completed >= bw_load(&relay->gpu_until))
        return true;
    uint64_t entries =
        relay->entries - bw_min(bw_load(&relay->charged[completed % BW_LOG]), relay->entries);
    uint64_t steps = relay->steps - bw_min(bw_load(&relay->office->eager.reached), relay->steps);
    return entries + ENTRIES_PER_STEP * steps < QUEUE_ENTRIES ||
           (clerk->open && !steps && completed + 1 >= clerk->job.ticket);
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
    bool own = clerk->aside || !program->has_stream;
    uint64_t id = own ? relay->own_stream_id : program->stream_id;
    clerk->feed.stream = own ? relay->own_stream : program->stream;
    if ((id != relay->last_stream || relay->last_ticket + 1 != ticket) &&
        bw_load(&relay->ledger->completed) + 1 < ticket)
        bw_feed_flag(&clerk->feed, true, completed_on_gpu(relay), ticket - 1);
    relay->last_stream = id;
    relay->last_ticket = ticket;
}

byway_status bw_clerk_open(struct bw_relay *relay, uint64_t token)
{
    struct bw_clerk *clerk = &relay->clerk;
    const struct bw_job *job = &clerk->job;
    const struct bw_program *program = job->program;
    struct bw_feed *feed = &clerk->feed;
    clerk->open = true;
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
    if (job->ticket && !job->number) {
        relay->entries += 2; /* with the record at its end */
        BW_TRY(feed->device->ops->event_wait(feed->device, relay->order, feed->stream));
    }
    relay->entries += job->ticket ? feed->count + 2 * program->screen_count : 0;
    if (job->hands == BW_BY_BOUNCE && program->arithmetic.factor_at)
        return bw_feed_copy(feed, relay->office_on_gpu + offsetof(struct bw_office, factor),
                            program->arithmetic.factor_at, BW_TYPE_BYTES(program->arithmetic.type));
    for (unsigned i = 0; i < program->screen_count && job->hands == BW_BY_TASKS; i++)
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
    uint64_t at = clerk->cursor.at;
    bool bounces = clerk->job.hands == BW_BY_BOUNCE;
    bw_cursor_advance(&clerk->cursor, stage);
    if (bounces && move->flags & BW_MOVE_OWN)
        BW_TRY(bw_feed_copy(feed, bounce_on_gpu(relay), move->own + at, bytes));
    bw_feed_step(feed);
    if (bounces && move->flags & BW_MOVE_KEEP)
        return bw_feed_copy(feed, move->kept + at, bounce_on_gpu(relay), bytes);
    return bounces || !bytes ? bw_feed_flush(feed) : bw_feed_task(feed, bw_task_blocks(bytes));
}

/* The stream waits at the end of a stage, so that the CPU has written the ledger before it goes on.
 */
static byway_status close_stage(struct bw_relay *relay)
{
    struct bw_clerk *clerk = &relay->clerk;
    const struct bw_job *job = &clerk->job;
    const struct bw_program *program = job->program;
    unsigned next =
        job->hands == BW_BY_GATE ? program->stage_count : bw_stage_from(program, clerk->stage + 1);
    bw_feed_step(&clerk->feed);
    if (next >= program->stage_count)
        bw_feed_hold(&clerk->feed, relay->source.group, bw_job_hold(job));
    if (!job->ticket && bw_cpu_stage_from(program, next) >= program->stage_count)
        bw_feed_reset(&clerk->feed);
    if (job->ticket && next >= program->stage_count)
        bw_feed_flag(&clerk->feed, false, completed_on_gpu(relay), job->ticket);
    BW_TRY(bw_feed_flush(&clerk->feed));
    clerk->stage = next;
    clerk->cursor = (struct bw_cursor){0};
    return BYWAY_OK;
}

static byway_status enqueue_step(struct bw_relay *relay)
{
    struct bw_clerk *clerk = &relay->clerk;
    const struct bw_program *program = clerk->job.program;
    const struct bw_stage *stage = &program->stages[clerk->stage];
    struct bw_screen part;
    if (clerk->screening && bw_cursor_screen(&clerk->cursor, program, BW_BOUNCE_PIECE, &part)) {
        BW_TRY(bw_feed_copy(&clerk->feed, bounce_on_gpu(relay), part.address,
                            part.count * BW_TYPE_BYTES(program->summary.type)));
        bw_feed_step(&clerk->feed);
        return bw_feed_flush(&clerk->feed);
    }
    if (clerk->screening)
        clerk->cursor = (struct bw_cursor){0};
    clerk->screening = false;
    if (bw_is_fused(stage)) {
        BW_TRY(bw_fused_launch(relay));
        relay->entries += clerk->job.ticket ? 1 + !clerk->job.number : 0;
        clerk->stage = bw_stage_from(program, clerk->stage + 1);
        return BYWAY_OK;
    }
    if (clerk->job.hands != BW_BY_GATE && bw_cursor_move(&clerk->cursor, stage))
        return enqueue_move(relay, stage);
    return close_stage(relay);
}

/* Later graphs and collectives are to follow this job: see order.h. */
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
    if (clerk->job.ticket)
        relay->steps = clerk->feed.step;
    bool last = clerk->stage >= clerk->job.program->stage_count;
    if (status == BYWAY_OK && last)
        status = record_order(relay);
    clerk->open = !last || status != BYWAY_OK;
    return status;
}

/* The next step's first half is what shows that a task is done, or that a gate is open. */
byway_status bw_clerk_yield(struct bw_relay *relay)
{
    struct bw_clerk *clerk = &relay->clerk;
    bool has_task = clerk->job.hands == BW_BY_TASKS && (clerk->cursor.index || clerk->cursor.at);
    if (!clerk->open || !(has_task || clerk->job.hands == BW_BY_GATE))
        return BYWAY_OK;
    bw_feed_announce(&clerk->feed);
    return bw_feed_flush(&clerk->feed);
}

void bw_clerk_write_off(struct bw_relay *relay)
{
    struct bw_clerk *clerk = &relay->clerk;
    clerk->feed.count = 0;
    if (!clerk->job.ticket)
        return;
    bw_feed_flag(&clerk->feed, true, completed_on_gpu(relay), clerk->job.ticket - 1);
    bw_feed_flag(&clerk->feed, false, completed_on_gpu(relay), clerk->job.ticket);
    bw_feed_hold(&clerk->feed, relay->source.group, BW_HOLD_POSTED);
    bw_feed_flush(&clerk->feed);
}
