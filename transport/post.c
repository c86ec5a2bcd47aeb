#include "transport/post.h"

#include "transport/failure.h"
#include "transport/mapped/registry.h"
#include "transport/net/flow.h"
#include "transport/paths.h"
#include "transport/progress.h"
#include "transport/quiet.h"
#include "transport/relay/relay.h"
#include "transport/schedule.h"
#include "transport/staged/cpu.h"
#include "transport/wait.h"

/* A long batch goes in waves of this many calls for each end, so that it fits the window. */
#define WAVE (BW_WINDOW / 2)

/* A message's places in the channel are free once both ranks are done with the one a lap before. */
static bool has_room(void *source, uint64_t count)
{
    struct bw_end *end = source;
    if (end->posted + count > end->room)
        end->room = bw_min(end->retired, bw_load(&end->theirs->done)) + BW_WINDOW;
    return end->posted + count <= end->room;
}

/* Returns with the group's lock held, if it succeeds. */
static byway_status lock_with_room(struct bw_end *end)
{
    byway_group *group = end->source.group;
    for (;;) {
        bw_lock(&group->lock);
        if (has_room(end, 1))
            return BYWAY_OK;
        bw_unlock(&group->lock);
        BW_TRY(bw_await(&end->source, has_room, 1));
    }
}

/* The same for a whole track, which the path has looked at, with the registry's lock held too. */
static byway_status lock_for_track(struct bw_end *end)
{
    byway_group *group = end->source.group;
    for (;;) {
        BW_TRY(bw_group_check(group));
        pthread_mutex_lock(&group->registry.lock);
        if (end->peer->path->prepare)
            end->peer->path->prepare(end, end->track.first);
        bw_lock(&group->lock);
        if (has_room(end, end->track.count))
            return BYWAY_OK;
        bw_unlock(&group->lock);
        pthread_mutex_unlock(&group->registry.lock);
        BW_TRY(bw_await(&end->source, has_room, end->track.count));
    }
}

static inline void number_call(struct bw_end *end, struct bw_call *call)
{
    call->number = end->posted++;
    call->position = end->position;
    call->signature =
        call->bytes | BW_SIGN_LAP(call->number) | (call->on_device ? BW_SIGN_DEVICE : 0);
    call->posted = true;
    end->position += BW_SPAN(call->bytes);
    end->bytes += call->bytes;
    if (call->request)
        *call->request = bw_request(&end->source, end->posted);
}

static byway_status check_position(const struct bw_end *end)
{
    if (end->position < BW_POSITION_MAX)
        return BYWAY_OK;
    return bw_fail(BYWAY_ERR_UNSUPPORTED,
                   "ranks %d and %d have moved 3.5 EiB in one direction, which is all that a group "
                   "can count: make a new one, as byway_group_shrink() does",
                   end->source.group->rank, end->peer->rank);
}

static inline void record_call(struct bw_end *end, const struct bw_call *call)
{
    byway_group *group = end->source.group;
    bool by_cpu = !call->on_device || call->lease;
    end->ops[call->number % BW_WINDOW] = (struct bw_op){
        .buffer = call->buffer,
        .bytes = call->bytes,
        .position = call->position,
        .lease = call->lease,
        .poster = pthread_self(),
        .by_lane = call->ring != 0,
        .by_cpu = by_cpu,
        .gated = by_cpu && call->method,
        .on_net = end->peer->remote,
        .bridged = by_cpu && call->remote,
    };
    group->cpu_pending += by_cpu || end->peer->remote;
    group->cpu_posted += by_cpu || end->peer->remote;
    if (call->method)
        bw_store(&end->gpu_until, call->number + 1);
    if (call->method && call->has_stream)
        bw_store(&end->stream_until, call->number + 1);
    if (call->method && by_cpu)
        bw_store(&end->gated_until, call->number + 1);
}

/*
 * A CPU that receives compares sizes before it takes any data. A GPU cannot, so for it the rank
 * that posts second does so here, before anything moves. Each rank publishes, fences and then
 * looks, so at least one sees the other. The same fence makes sure of seeing a failure that the
 * peer raised before it saw these calls, which is what lets the peer take its lent buffers back.
 */
static byway_status compare_sizes(struct bw_end *end, const struct bw_call *calls)
{
    atomic_thread_fence(memory_order_seq_cst);
    for (const struct bw_call *call = calls; call; call = call->next) {
        if (!call->on_device && call->bytes < end->peer->path->plain_below &&
            (end->role == BW_RECEIVER || call->number >= bw_load(&end->theirs->device_posted)))
            continue;
        uint64_t signature = bw_peer_signature(end, call->number);
        if (signature && (signature & BW_SIZE_MAX) != call->bytes)
            return bw_fail_sizes(end, call->number, call->bytes, signature);
    }
    return bw_group_check(end->source.group);
}

static inline void publish(struct bw_end *end, const struct bw_call *calls)
{
    for (const struct bw_call *call = calls; call; call = call->next) {
        bw_store(bw_signature_at(end->channel, end->role, call->number), call->signature);
        if (call->on_device)
            bw_store(&end->mine->device_posted, call->number + 1);
    }
    bw_store(&end->mine->posted, end->posted);
    bw_store(&end->mine->gate, end->posted);
}

static bool is_plain(const struct bw_call *call)
{
    return !call->on_device && !call->has_stream &&
           call->bytes < call->end->peer->path->plain_below;
}

static bool goes_ahead(const struct bw_call *call)
{
    return call->end->role == BW_SENDER && bw_cpu_send_ahead(call->end, call->buffer, call->bytes);
}

/* Numbers, publishes and routes one end's calls, and starts on those that the CPU moves. After this
 * they are posted even if it fails, and whatever has a method must be given to the scheduler. */
static byway_status admit(struct bw_end *end, struct bw_call *calls, bool plain, bool went_ahead)
{
    const struct bw_path_ops *path = end->peer->path;
    for (struct bw_call *call = calls; call; call = call->next)
        number_call(end, call);
    calls->signature |= went_ahead ? BW_SIGN_WHOLE : 0;
    if (!plain && path->sign)
        path->sign(end, calls);
    publish(end, calls);
    byway_status status = plain ? BYWAY_OK : path->route(end, calls);
    for (struct bw_call *call = calls; call; call = call->next)
        record_call(end, call);
    if (status == BYWAY_OK)
        status = check_position(end);
    if (status != BYWAY_OK)
        status = bw_group_fail(end->source.group, status);
    else if (!plain || (end->role == BW_SENDER && bw_has_gpu(end->peer->card)))
        status = compare_sizes(end, calls);
    if (end->source.group->cpu_pending)
        bw_progress_end(end);
    bw_progress_adopt(end);
    return status;
}

/* Host memory without a stream: no driver call, no system call, and one lock. Where no GPU can be
 * at either end, a send that has gone ahead is over, and nothing need be kept of it. */
static byway_status post_plain(struct bw_call *call)
{
    struct bw_end *end = call->end;
    byway_group *group = end->source.group;
    byway_status status = BYWAY_OK;
    BW_TRY(lock_with_room(end));
    bool went_ahead = goes_ahead(call);
    group->attended++;
    if (went_ahead && !group->any_gpu && end->cpu_at < BW_POSITION_MAX) {
        number_call(end, call);
        call->signature |= BW_SIGN_WHOLE;
        publish(end, call);
        bw_progress_finish(end);
    } else {
        status = admit(end, call, true, went_ahead);
    }
    bw_unlock(&group->lock);
    return status;
}

bool bw_post_replayed(struct bw_call *call, bool *borrows)
{
    struct bw_end *end = call->end;
    if (!has_room(end, 1))
        return false;
    /* To the peer it is host memory, which any end can reach through the ring. */
    struct bw_call shown = {.end = end, .buffer = call->buffer, .bytes = call->bytes};
    number_call(end, &shown);
    publish(end, &shown);
    *borrows = end->peer->path->is_lent && end->peer->path->is_lent(end, &shown);
    if (*borrows)
        bw_store(&end->mine->unguarded, shown.number + 1);
    record_call(end, &shown);
    end->ops[shown.number % BW_WINDOW].replayed = call->on_device;
    end->ops[shown.number % BW_WINDOW].bridged = *borrows && !call->on_device;
    byway_status status = check_position(end);
    if (status == BYWAY_OK)
        compare_sizes(end, &shown);
    else
        bw_group_fail(end->source.group, status);
    bw_progress_adopt(end);
    call->posted = true;
    call->number = shown.number;
    call->position = shown.position;
    return true;
}

/* Links the next calls of each end into its track, and the ends into a list. *all says whether that
 * took all the calls. */
static struct bw_end *gather_wave(struct bw_call *calls, size_t count, bool *all)
{
    struct bw_end *wave = NULL;
    struct bw_end **tail = &wave;
    for (size_t i = 0; i < count; i++)
        calls[i].end->track.count = 0;
    *all = true;
    for (struct bw_call *call = calls; call < calls + count; call++) {
        struct bw_track *track = &call->end->track;
        if (!call->posted && !track->count) {
            *track = (struct bw_track){.first = call, .last = call, .count = 1};
            *tail = call->end;
            tail = &track->next;
        } else if (!call->posted && track->count < WAVE) {
            track->last = track->last->next = call;
            track->count++;
        } else if (!call->posted) {
            *all = false;
        }
    }
    return wave;
}

static byway_status admit_track(struct bw_end *end, bool hurry)
{
    byway_group *group = end->source.group;
    BW_TRY(lock_for_track(end));
    bool plain = true;
    for (const struct bw_call *call = end->track.first; call; call = call->next) {
        plain &= is_plain(call);
        hurry |= call->on_device ? end->peer->remote : call->has_stream;
    }
    byway_status status =
        admit(end, end->track.first, plain, plain && goes_ahead(end->track.first));
    if (hurry && group->cpu_pending)
        bw_progress_hurry(group);
    bw_unlock(&group->lock);
    pthread_mutex_unlock(&group->registry.lock);
    return status;
}

static byway_status post_waves(struct bw_call *calls, size_t count, bool several_groups)
{
    byway_status status = BYWAY_OK;
    bool all = false;
    for (struct bw_end *wave;
         status == BYWAY_OK && !all && (wave = gather_wave(calls, count, &all));) {
        /* A caller can wait on only one group at a time, so the others' threads must get going. */
        for (struct bw_end *end = wave; end && status == BYWAY_OK; end = end->track.next)
            status = admit_track(end, several_groups);
        status = bw_schedule(wave, all, status);
    }
    return bw_rejoin(calls, count, status);
}

/* The calls' ends in order of address, which is the order in which their locks are taken. */
static struct bw_end *next_end(const struct bw_call *calls, size_t count,
                               const struct bw_end *after)
{
    struct bw_end *next = NULL;
    for (size_t i = 0; i < count; i++) {
        uintptr_t end = (uintptr_t)calls[i].end;
        if (end > (uintptr_t)after && (!next || end < (uintptr_t)next))
            next = calls[i].end;
    }
    return next;
}

static byway_status post_locked(struct bw_call *calls, size_t count)
{
    bool several_groups = false;
    bool plain = true;
    for (size_t i = 0; i < count; i++) {
        byway_group *group = calls[i].end->source.group;
        plain &= is_plain(&calls[i]);
        calls[i].nothing_ahead = calls[i].end->role == BW_SENDER &&
                                 calls[i].bytes >= calls[i].end->peer->path->plain_below &&
                                 bw_gpu_is_idle(group) && !bw_relay_has_graphs(group);
        several_groups |= group != calls->end->source.group;
    }
    for (struct bw_end *end = NULL; (end = next_end(calls, count, end));) {
        bw_registry_attend(end->source.group);
        pthread_mutex_lock(&end->post_lock);
    }
    if (!plain)
        bw_process_post_begin();
    byway_status status = post_waves(calls, count, several_groups);
    if (!plain)
        bw_process_post_end();
    for (struct bw_end *end = NULL; (end = next_end(calls, count, end));)
        pthread_mutex_unlock(&end->post_lock);
    return status;
}

static inline byway_status check_call(const struct bw_call *call)
{
    struct bw_end *end = call->end;
    byway_group *group = end->source.group;
    if (bw_failed(group))
        return bw_group_check(group);
    if (end->role == BW_SENDER && atomic_load(&end->peer->left)) {
        bw_error_set("rank %d cannot send to rank %d, which has left the group", group->rank,
                     end->peer->rank);
        return bw_group_fail_left(group);
    }
    return end->peer->remote ? bw_flow_attach(end->peer) : BYWAY_OK;
}

static BW_APART byway_status post_any(struct bw_call *calls, size_t count)
{
    size_t captured = 0;
    for (const struct bw_call *call = calls; call < calls + count; call++) {
        BW_TRY(check_call(call));
        captured += call->capture != 0;
        if (!call->capture && bw_load(&call->end->captured))
            BW_TRY(bw_relay_let_replays_pass(call));
    }
    if (captured)
        BW_TRY(bw_relay_capture(calls, count));
    return captured < count ? post_locked(calls, count) : BYWAY_OK;
}

byway_status bw_post(struct bw_call *calls, size_t count)
{
    if (count != 1 || calls->on_device || calls->has_stream || bw_load(&calls->end->captured))
        return post_any(calls, count);
    BW_TRY(check_call(calls));
    return is_plain(calls) ? post_plain(calls) : post_any(calls, count);
}
