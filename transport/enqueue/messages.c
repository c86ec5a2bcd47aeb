#include "transport/enqueue/messages.h"

#include "transport/enqueue/capture.h"
#include "transport/enqueue/route.h"
#include "transport/enqueue/schedule.h"
#include "transport/exec/cpu/messages.h"
#include "transport/group/failure.h"
#include "transport/group/graph_resources.h"
#include "transport/group/quiesce.h"
#include "transport/path/mapped/registry.h"
#include "transport/path/net/attach.h"
#include "transport/path/net/direct.h"
#include "transport/progress/admit.h"
#include "transport/progress/progress.h"
#include "transport/progress/wait.h"

/* A long batch goes in waves of this many calls for each end, so that it fits the window. */
#define WAVE (BW_WINDOW / 2)

/* Returns with the group's lock held, if it succeeds. */
static byway_status lock_with_room(struct bw_end *end)
{
    byway_group *group = end->source.group;
    for (;;) {
        bw_lock(&group->lock);
        if (bw_end_has_room(end, 1))
            return BYWAY_OK;
        bw_unlock(&group->lock);
        BW_TRY(bw_await(&end->source, bw_end_has_room, 1));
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
        if (bw_end_has_room(end, end->track.count))
            return BYWAY_OK;
        bw_unlock(&group->lock);
        pthread_mutex_unlock(&group->registry.lock);
        BW_TRY(bw_await(&end->source, bw_end_has_room, end->track.count));
    }
}

/* Numbers, publishes and routes one end's calls, and starts on those that the CPU moves. After this
 * they are posted even if it fails, and whatever has a method must be given to the scheduler. */
static byway_status admit(struct bw_end *end, struct bw_call *calls, bool plain)
{
    if (!plain && end->peer->remote)
        bw_direct_route(end, calls);
    for (struct bw_call *call = calls; call; call = call->next)
        bw_number_call(end, call);
    if (!plain)
        bw_route_sign(end, calls);
    bw_publish_calls(end, calls);
    if (!plain)
        bw_route_choose(end, calls);
    for (struct bw_call *call = calls; call; call = call->next)
        bw_record_call(end, call, !call->on_device || call->region_ref);

    bool meets_gpu = !plain || (!end->peer->remote && bw_has_gpu(end->peer->info));
    byway_status status = meets_gpu ? bw_compare_posted_sizes(end, calls) : BYWAY_OK;
    if (end->source.group->progress.cpu_pending)
        bw_progress_end(end);
    bw_progress_adopt(end);
    return status;
}

/* Host memory without a stream: no driver call, no system call, and one lock. */
static byway_status post_plain(struct bw_call *call)
{
    byway_group *group = call->end->source.group;
    BW_TRY(lock_with_room(call->end));
    group->progress.attended++;
    byway_status status = admit(call->end, call, true);
    bw_unlock(&group->lock);
    return status;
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
    if (hurry && group->progress.cpu_pending)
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
                                 !bw_coll_has_graphs(group);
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
        bw_error_set("rank %d cannot send to rank %d, which has left the group", group->label,
                     end->peer->label);
        return bw_group_fail_left(group);
    }
    return end->peer->remote ? bw_proxy_attach(end->peer, BW_MESSAGES) : BYWAY_OK;
}

static BW_APART byway_status post_any(struct bw_call *calls, size_t count)
{
    size_t captured = 0;
    for (const struct bw_call *call = calls; call < calls + count; call++) {
        BW_TRY(check_call(call));
        captured += call->capture != 0;
        if (!call->capture && bw_load(&call->end->captured))
            BW_TRY(bw_coll_await_replays(call));
    }
    if (captured)
        BW_TRY(bw_coll_capture(calls, count));
    return captured < count ? post_locked(calls, count) : BYWAY_OK;
}

byway_status bw_post(struct bw_call *calls, size_t count)
{
    if (count != 1 || calls->on_device || calls->has_stream || bw_load(&calls->end->captured))
        return post_any(calls, count);
    BW_TRY(check_call(calls));
    return bw_is_plain(calls) ? post_plain(calls) : post_any(calls, count);
}
