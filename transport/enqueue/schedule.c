/*
 * Ends that could hold each other up go on different streams. But streams share hardware queues, in
 * which a parked wait blocks all that is behind it, so the steps are also issued in an order that
 * works in a single queue: by how far into the wave they are in their channels, sends before
 * receives. A step then depends only on steps that every rank has issued earlier.
 */
#include "transport/enqueue/schedule.h"

#include "transport/exec/kernel/messages.h"
#include "transport/exec/queue.h"
#include "transport/exec/stream/messages.h"
#include "transport/group/failure.h"
#include "transport/progress/wait.h"

/* Up to this size, a send costs less in line than a second stream does. */
#define SHARES_STREAM (64 * BW_KIB)

#define EACH_END(end, wave) for (struct bw_end * (end) = (wave); (end); (end) = (end)->track.next)

/* Makes the first calls with GPU work, from `call` on, the track's run. */
static void next_run(struct bw_end *end, struct bw_call *call)
{
    struct bw_track *track = &end->track;
    while (call && !call->method)
        call = call->next;
    track->run = track->run_last = call;
    if (!call)
        return;
    const struct bw_method *method = call->method;
    for (struct bw_call *next = call->next; next && next->method == method && method->joins &&
                                            bw_same_stream(call, next) && method->joins(call, next);
         next = next->next)
        track->run_last = next;
    track->stage = 0;
    track->guarded = false;
    track->chunk = 0;
    track->at = call->offset;
    track->phase = method->arrives_first ? BW_PHASE_ARRIVE : bw_phase_of(end->role);
}

static bool has_one_run(const struct bw_track *track, const struct bw_method *method)
{
    return track->run->method == method && !track->run_last->next;
}

/* A small send for which the FIFO has room holds nothing up, so it can share any stream. */
static bool never_waits(const struct bw_end *end)
{
    const struct bw_track *track = &end->track;
    return end->role == BW_SENDER && has_one_run(track, &bw_pipeline_method) &&
           track->run->bytes <= SHARES_STREAM &&
           bw_message_chunks(end->conn->fifos, track->run->bytes) == 1 && bw_pipeline_is_ready(end);
}

/* Adds the end's run to the kernel that `host` is going to launch, if it can go there. */
static bool ride_with(struct bw_end *end, struct bw_end *host)
{
    struct bw_track *track = &end->track;
    if (host->source.group != end->source.group || host->track.forked ||
        !has_one_run(track, &bw_kernel_method) || !has_one_run(&host->track, &bw_kernel_method) ||
        !bw_same_stream(track->run, host->track.run))
        return false;
    track->stream = host->track.stream;
    track->stream_id = host->track.stream_id;
    if (bw_must_follow(end) || bw_must_follow(host))
        return false;
    track->aggregated = host->track.aggregated;
    host->track.aggregated = end;
    track->is_aggregated = true;
    return true;
}

static void take_own_stream(struct bw_end *end)
{
    end->track.stream = end->own_stream;
    end->track.stream_id = end->own_stream_id;
    end->track.forked = true;
}

/* Makes a forked track wait for the stream that its run was posted on. */
static byway_status follow_caller(struct bw_end *end)
{
    struct bw_device *device = end->source.group->device;
    struct bw_track *track = &end->track;
    if (!track->forked || !track->run->has_stream || track->followed == track->run->stream_id)
        return BYWAY_OK;
    track->followed = track->run->stream_id;
    return device->ops->stream_follow(device, track->stream, track->run->stream);
}

static bool changes_stream(struct bw_end *wave)
{
    EACH_END (end, wave)
        for (const struct bw_call *call = end->track.run; call; call = call->next)
            if (call->method && !bw_same_stream(call, end->track.run))
                return true;
    return false;
}

/* A caller's stream takes the first track that may wait. Later ones run beside it. */
static byway_status choose_stream(struct bw_end *wave, struct bw_end *end, bool alone)
{
    struct bw_track *track = &end->track;
    bool available = track->run->has_stream && alone;
    for (struct bw_end *other = wave; other != end; other = other->track.next) {
        if (!other->track.run || other->track.is_aggregated)
            continue;
        if (ride_with(end, other))
            return BYWAY_OK;
        if (!other->track.forked && !other->track.leads &&
            bw_same_stream(other->track.run, track->run))
            available = false;
    }
    track->stream = track->run->stream;
    track->stream_id = track->run->stream_id;
    track->leads = track->run->has_stream && alone && never_waits(end);
    if (available || track->leads)
        return BYWAY_OK;
    take_own_stream(end);
    return follow_caller(end);
}

/* On a stream, the tracks that lead come first, and the joins of forked ones last. */
static bool is_held_later(struct bw_end *wave, const struct bw_end *end)
{
    EACH_END (other, wave) {
        const struct bw_track *track = &other->track;
        if (track->run && (track->forked || (end->track.leads && !track->leads)) &&
            other->source.group == end->source.group && bw_same_stream(track->run, end->track.run))
            return true;
    }
    return false;
}

/* A receive goes by its last byte, since the two ends of a network may cut a message differently.
 */
static int64_t turn_of(const struct bw_end *end)
{
    const struct bw_track *track = &end->track;
    uint64_t at = track->at;
    if (end->role == BW_RECEIVER && track->run->method == &bw_pipeline_method)
        at += bw_max(bw_pipeline_step_bytes(end), 1) - 1;
    return track->leads ? -2 : (int64_t)at * 4 + track->phase;
}

static struct bw_end *next_in_turn(struct bw_end *wave)
{
    struct bw_end *next = NULL;
    EACH_END (end, wave)
        if (end->track.run && !end->track.is_aggregated && (!next || turn_of(end) < turn_of(next)))
            next = end;
    return next;
}

/* Only a copy in place puts more than a few entries in one step. */
static unsigned entries_of(const struct bw_track *track)
{
    if (track->run->method == &bw_kernel_method)
        return 2;
    if (track->run->method != &bw_direct_method)
        return BW_STEP_ENTRIES;
    return 3 * BW_STEP_ENTRIES + 2 * (unsigned)(track->run_last->number - track->run->number);
}

static bool has_room(const struct bw_end *end)
{
    return bw_queue_has_room(end->source.group, end->track.stream_id, entries_of(&end->track));
}

static void finish_run(struct bw_end *end)
{
    end->covered = end->track.run_last->number + 1;
    end->ran_on = end->track.stream_id;
    end->joined_to = 0;
    struct bw_call *last = end->track.run_last;
    next_run(end, last->next);
    last->rejoins = end->track.forked && last->has_stream &&
                    !(end->track.run && bw_same_stream(last, end->track.run));
}

/*
 * The end whose step is due, if there is room for it. Otherwise its peer may be waiting for a later
 * step of this wave, so one that cannot park may go first. Needs the group's `lock`.
 */
static struct bw_end *next_with_room(struct bw_end *wave, struct bw_end *due)
{
    if (has_room(due))
        return due;
    EACH_END (end, wave)
        if (end->source.group == due->source.group && end->track.run &&
            end->track.run->method == &bw_pipeline_method && bw_pipeline_is_ready(end) &&
            has_room(end))
            return end;
    return NULL;
}

static bool can_step(void *due, uint64_t wave)
{
    return next_with_room((struct bw_end *)(uintptr_t)wave, due) != NULL;
}

static byway_status await_room(struct bw_end *wave, struct bw_end *due, struct bw_end **end)
{
    for (;;) {
        bw_lock(&due->source.group->lock);
        *end = next_with_room(wave, due);
        bw_unlock(&due->source.group->lock);
        if (*end)
            return bw_group_check(due->source.group);
        BW_TRY(bw_await(&due->source, can_step, (uintptr_t)wave));
    }
}

static byway_status take_step(struct bw_end *end)
{
    struct bw_track *track = &end->track;
    unsigned entries = entries_of(track);
    bool arrives = track->phase == BW_PHASE_ARRIVE;
    track->signal = NULL;
    BW_TRY(follow_caller(end));
    bool finished = false;
    bw_store(&end->enqueuing, 1);
    byway_status status = track->run->method->step(end, &finished);
    bw_store(&end->enqueuing, 0);
    BW_TRY(status);
    track->stage++;
    if (finished || !track->signal) {
        track->signal = !finished && arrives ? &end->mine->arrived : &end->mine->done;
        track->signal_value = track->run_last->number + 1;
    }
    bw_queue_add(end->source.group, track->stream_id, entries, track->signal, track->signal_value);
    for (struct bw_end *served = end; finished && served; served = served->track.aggregated)
        finish_run(served);
    return BYWAY_OK;
}

/* Tracks of kernels get the callers' streams, where one launch can serve them all. */
static struct bw_end *put_kernels_first(struct bw_end *wave)
{
    struct bw_end *lists[2] = {NULL, NULL};
    struct bw_end **tails[2] = {&lists[0], &lists[1]};
    EACH_END (end, wave) {
        bool other = !end->track.run || !has_one_run(&end->track, &bw_kernel_method);
        *tails[other] = end;
        tails[other] = &end->track.next;
    }
    *tails[1] = NULL;
    *tails[0] = lists[1];
    return lists[0];
}

static byway_status enqueue(struct bw_end *wave, bool alone, struct bw_device **entered)
{
    EACH_END (end, wave) {
        if (!end->track.run)
            continue;
        BW_TRY(bw_device_switch(entered, end->source.group->device));
        BW_TRY(choose_stream(wave, end, alone));
    }
    EACH_END (end, wave)
        end->track.held_later = end->track.run && !end->track.forked && is_held_later(wave, end);
    for (struct bw_end *end; (end = next_in_turn(wave));) {
        BW_TRY(await_room(wave, end, &end));
        BW_TRY(bw_device_switch(entered, end->source.group->device));
        BW_TRY(take_step(end));
    }
    return BYWAY_OK;
}

/* Marks the calls that were not enqueued as done, after whatever was. */
static void write_off(struct bw_end *end)
{
    struct bw_track *track = &end->track;
    if (!track->stream_id)
        take_own_stream(end);
    for (; track->run; finish_run(end)) {
        struct bw_flags flags = {.end = end};
        if (follow_caller(end) != BYWAY_OK)
            return;
        bw_flags_arrive(&flags);
        bw_flags_write(&flags, &end->mine->done, track->run_last->number + 1);
        bw_flags_end_run(&flags);
        bw_flags_send(&flags);
    }
}

/* A failure fails every group of the batch, since some of their calls can no longer be posted. */
static byway_status give_up(struct bw_end *wave, struct bw_device **entered, byway_status status)
{
    struct bw_notice cause;
    bw_notice_fill(&cause, status);
    EACH_END (end, wave)
        bw_group_fail(end->source.group, bw_fail(status, "%s", cause.text));
    EACH_END (end, wave) {
        if (!end->track.run || bw_device_switch(entered, end->source.group->device) != BYWAY_OK)
            continue;
        write_off(end);
    }
    return bw_fail(status, "%s", cause.text);
}

byway_status bw_schedule(struct bw_end *wave, bool alone, byway_status so_far)
{
    struct bw_device *entered = NULL;
    EACH_END (end, wave)
        next_run(end, end->track.first);
    wave = put_kernels_first(wave);
    byway_status status =
        so_far == BYWAY_OK ? enqueue(wave, alone && !changes_stream(wave), &entered) : so_far;
    if (status != BYWAY_OK)
        status = give_up(wave, &entered, status);
    bw_device_switch(&entered, NULL);
    return status;
}

byway_status bw_rejoin(const struct bw_call *calls, size_t count, byway_status so_far)
{
    byway_status status = so_far;
    struct bw_device *entered = NULL;
    for (const struct bw_call *call = calls; call < calls + count; call++) {
        struct bw_end *end = call->end;
        if (!call->rejoins)
            continue;
        struct bw_flags flags = {.end = end};
        end->track.stream = call->stream;
        if (end->covered == call->number + 1)
            end->joined_to = call->stream_id;
        bw_flags_wait(&flags, &end->mine->done, call->number + 1);
        bw_flags_hold(&flags);
        bw_queue_add(end->source.group, call->stream_id, BW_STEP_ENTRIES, &end->mine->done,
                     call->number + 1);
        byway_status joined = bw_device_switch(&entered, end->source.group->device);
        if (joined == BYWAY_OK)
            joined = bw_flags_send(&flags);
        if (joined != BYWAY_OK)
            status = bw_group_fail(end->source.group, joined);
    }
    bw_device_switch(&entered, NULL);
    return status;
}
