#include "transport/post.h"

#include "transport/exec/cpu/messages.h"
#include "transport/failure.h"
#include "transport/mapped/registry.h"
#include "transport/net/direct.h"
#include "transport/progress.h"
#include "transport/proxy/messages.h"
#include "transport/quiet.h"
#include "transport/relay/relay.h"
#include "transport/route.h"
#include "transport/schedule.h"
#include "transport/wait.h"

/* A long batch goes in waves of this many calls for each end, so that it fits the window. */
#define WAVE (BW_WINDOW / 2)

/* A message's places in the channel are free once both ranks are done with the one a lap before. */
static bool has_room(void *source, uint64_t count)
{
    struct bw_end *end = source;
    if (bw_load(&end->captured))
        bw_progress_end(end); /* which catches up with its graphs */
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

/* The same for a whole track, which has been prepared, with the registry's lock held too. */
static byway_status lock_for_track(struct bw_end *end)
{
    byway_group *group = end->source.group;
    for (;;) {
        BW_TRY(bw_group_check(group));
        pthread_mutex_lock(&group->registry.lock);
        bw_route_prepare(end, end->track.first);
        bw_lock(&group->lock);
        if (has_room(end, end->track.count))
            return BYWAY_OK;
        bw_unlock(&group->lock);
        pthread_mutex_unlock(&group->registry.lock);
        BW_TRY(bw_await(&end->source, has_room, end->track.count));
    }
}

/* Both ends count a message's pieces in every FIFO that it may cross, whichever it does. */
static inline void take_places(struct bw_end *end, struct bw_call *call)
{
    bw_u64 *positions = end->conn->state->positions;
    const struct bw_fifo *fifo = bw_host_fifo(end, call->bytes);
    for (int counter = 0; counter < BW_COUNTERS; counter++)
        call->positions[counter] = bw_load(&positions[counter]);
    if (end->peer->remote && (!call->on_device || call->lease))
        return;

    bw_store(&positions[fifo->counter],
             call->positions[fifo->counter] + bw_message_pieces(fifo, call->bytes));
    if (end->mapped && fifo[1].counter == BW_COUNT_DEVICE)
        bw_store(&positions[BW_COUNT_DEVICE],
                 call->positions[BW_COUNT_DEVICE] + bw_message_pieces(fifo + 1, call->bytes));
}

static inline void number_call(struct bw_end *end, struct bw_call *call)
{
    call->number = end->posted++;
    call->signature =
        call->bytes | BW_SIGN_LAP(call->number) | (call->on_device ? BW_SIGN_DEVICE : 0);
    call->posted = true;
    take_places(end, call);
    end->bytes += call->bytes;
    if (call->request)
        *call->request = bw_request(&end->source, end->posted);
}

static inline struct bw_op *record_call(struct bw_end *end, const struct bw_call *call, bool by_cpu)
{
    byway_group *group = end->source.group;
    struct bw_op *op = &end->ops[call->number % BW_WINDOW];
    *op = (struct bw_op){
        .number = call->number,
        .buffer = call->buffer,
        .bytes = call->bytes,
        .position = call->positions[bw_host_fifo(end, call->bytes)->counter],
        .lease = call->lease,
        .poster = pthread_self(),
        .by_cpu = by_cpu,
        .gated = by_cpu && call->method,
        .bridged = !call->on_device && call->remote,
        .pending = by_cpu || end->peer->remote,
    };
    group->cpu_pending += op->pending;
    group->cpu_posted += op->pending;

    if (call->method)
        bw_store(&end->gpu_until, call->number + 1);
    if (call->method && call->has_stream)
        bw_store(&end->stream_until, call->number + 1);
    if (call->method && by_cpu)
        bw_store(&end->gated_until, call->number + 1);
    return op;
}

/*
 * No data is taken from a message of another size, but a GPU can then only wait. So the rank that
 * posts second compares sizes here. Each rank publishes, fences and then looks, so at least one
 * sees the other. The same fence makes sure of seeing a failure that the peer raised before it saw
 * these calls, which is what lets the peer take its lent buffers back.
 */
static byway_status compare_sizes(struct bw_end *end, const struct bw_call *calls)
{
    atomic_thread_fence(memory_order_seq_cst);
    for (const struct bw_call *call = calls; call; call = call->next)
        BW_TRY(bw_compare_sizes(end, call->number));
    return bw_group_check(end->source.group);
}

static inline void publish(struct bw_end *end, const struct bw_call *calls)
{
    for (const struct bw_call *call = calls; call; call = call->next)
        bw_store(bw_signature_at(end->channel, end->role, call->number), call->signature);
    bw_store(&end->mine->posted, end->posted);
    bw_store(&end->mine->gate, end->posted);
}

/* Numbers, publishes and routes one end's calls, and starts on those that the CPU moves. After this
 * they are posted even if it fails, and whatever has a method must be given to the scheduler. */
static byway_status admit(struct bw_end *end, struct bw_call *calls, bool plain)
{
    if (!plain && end->peer->remote)
        bw_direct_route(end, calls);
    for (struct bw_call *call = calls; call; call = call->next)
        number_call(end, call);
    if (!plain)
        bw_route_sign(end, calls);
    publish(end, calls);
    if (!plain)
        bw_route_choose(end, calls);
    for (struct bw_call *call = calls; call; call = call->next)
        record_call(end, call, !call->on_device || call->lease);

    bool meets_gpu = !plain || (!end->peer->remote && bw_has_gpu(end->peer->info));
    byway_status status = meets_gpu ? compare_sizes(end, calls) : BYWAY_OK;
    if (end->source.group->cpu_pending)
        bw_progress_end(end);
    bw_progress_adopt(end);
    return status;
}

/* Host memory without a stream: no driver call, no system call, and one lock. */
static byway_status post_plain(struct bw_call *call)
{
    byway_group *group = call->end->source.group;
    BW_TRY(lock_with_room(call->end));
    group->attended++;
    byway_status status = admit(call->end, call, true);
    bw_unlock(&group->lock);
    return status;
}

bool bw_post_replayed(struct bw_call *call)
{
    struct bw_end *end = call->end;
    if (!has_room(end, 1))
        return false;

    number_call(end, call);
    publish(end, call);
    call->remote = bw_route_borrow(end, call);
    if (call->remote)
        bw_store(&end->mine->unguarded, call->number + 1);
    struct bw_op *op = record_call(end, call, true);
    op->replayed = call->on_device;
    op->borrows = call->remote != 0;
    compare_sizes(end, call);
    bw_progress_adopt(end);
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
            call->offset = track->last->offset + track->last->bytes + 1;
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
        plain &= bw_is_plain(call);
        hurry |= call->on_device ? end->peer->remote : call->has_stream;
    }
    byway_status status = admit(end, end->track.first, plain);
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
        plain &= bw_is_plain(&calls[i]);
        calls[i].nothing_ahead = calls[i].end->role == BW_SENDER && calls[i].bytes >= BW_IN_PLACE &&
                                 calls[i].end->peer->lends && bw_gpu_is_idle(group) &&
                                 !bw_relay_has_graphs(group);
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
    return end->peer->remote ? bw_flow_attach(end->peer, BW_MESSAGES) : BYWAY_OK;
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
    return bw_is_plain(calls) ? post_plain(calls) : post_any(calls, count);
}
