/*
 * Posts collectives: numbers each call, chooses its executor, and interleaves the enqueuing of a
 * batch's GPU work.
 */
#include "transport/enqueue/collectives.h"

#include <stdlib.h>

#include "transport/enqueue/coll_steps.h"
#include "transport/enqueue/launch_order.h"
#include "transport/exec/bind.h"
#include "transport/group/call_log.h"
#include "transport/group/failure.h"
#include "transport/group/graph_resources.h"
#include "transport/group/quiesce.h"
#include "transport/path/mapped/registry.h"
#include "transport/path/net/attach.h"
#include "transport/path/net/pool.h"
#include "transport/progress/collectives.h"
#include "transport/progress/progress.h"
#include "transport/progress/wait.h"
#include "transport/proxy/collectives.h"

#define EACH_COLL(coll, first) \
    for (struct bw_coll * (coll) = (first); (coll); (coll) = (coll)->enqueue.next)

static enum bw_runner_kind runner_kind_for(const struct bw_coll_plan *plan)
{
    if (!bw_on_device(plan))
        return plan->has_stream || plan->follows_graphs ? BW_BY_STREAM_FENCE : BW_BY_CPU;
    if (bw_own_executor(plan->group, BW_COLLECTIVES) == BW_EXECUTOR_KERNEL)
        return BW_BY_KERNEL;
    return plan->group->device->id.no_kernels ? BW_BY_BOUNCE : BW_BY_TASKS;
}

/* Only a CPU compares the sizes of an uneven all-to-all, tells the proxy of a chunk's, or keeps a
 * failed rank's garbage from ranks that it cannot hold. */
static bool may_leave_to_stream(const struct bw_coll *coll, const struct bw_coll_call *coll_call)
{
    return coll_call->runner_kind == BW_BY_TASKS && coll_call->number &&
           coll_call->plan->stages->span && !coll->source.group->any_remote && !coll->checks_hold;
}

/* Calls are numbered at their posts again when no graph is left that could come between them. It
 * needs the group's `lock`. */
static bool is_late(struct bw_coll *coll)
{
    if (coll->late && !bw_graphs_exist(coll) && bw_load(&coll->counters->completed) == coll->posted)
        coll->late = false;
    return coll->late;
}

static uint64_t number_call(struct bw_coll *coll, struct bw_coll_plan *plan)
{
    if (coll->late)
        return 0;

    plan->seal = bw_plan_number(plan);
    BW_EACH_STAGE (index, plan)
        bw_stage_place(&plan->stages[index]);
    return bw_load(&plan->group->shared.positions->calls.number);
}

/* Under the group's `lock`. Returns the call's place in the CPU's queue, if it has one. */
static struct bw_coll_call *admit(struct bw_coll *coll, struct bw_coll_call *coll_call,
                                  byway_request *request)
{
    byway_group *group = coll->source.group;
    coll_call->number = number_call(coll, coll_call->plan);
    coll_call->ticket = coll->posted + 1;
    if (may_leave_to_stream(coll, coll_call))
        coll_call->runner_kind = BW_BY_STREAM;
    coll_call->held = coll_call->runner_kind != BW_BY_CPU;
    coll->posters[coll_call->ticket % BW_LOG] = pthread_self();
    bw_store(&coll->posted, coll_call->ticket);
    if (coll_call->plan->has_stream)
        bw_store(&coll->stream_until, coll_call->ticket);
    if (coll_call->held)
        bw_store(&coll->gpu_until, coll_call->ticket);
    *request = bw_request(&coll->source, coll_call->ticket);
    if (coll_call->plan->is_networked)
        bw_proxy_expect(coll_call->plan, coll_call->ticket);
    if (coll_call->runner_kind >= BW_BY_STREAM)
        return NULL;
    struct bw_coll_call *queued = &coll->calls[coll->calls_in++ % BW_LOG];
    *queued = *coll_call;
    group->progress.cpu_pending++;
    group->progress.cpu_posted++;
    group->progress.streams_served += coll_call->held;
    if (!coll_call->held)
        bw_coll_progress(group);
    bw_progress_rouse(group);
    return queued;
}

static bool has_room_for_call(void *argument, uint64_t unused)
{
    const struct bw_coll *coll = argument;
    (void)unused;
    return coll->posted - bw_load(&coll->counters->completed) < BW_CALLS;
}

/* Host memory without a stream: no driver call, no system call, and one lock. *posted is false if
 * the call must follow graphs instead. */
static byway_status post_plain(struct bw_coll_plan *plan, byway_request *request, bool *posted)
{
    byway_group *group = plan->group;
    struct bw_coll *coll = group->coll;
    for (;;) {
        byway_status status = bw_failed(group) ? bw_group_check(group) : BYWAY_OK;
        bw_lock(&group->lock);
        if (status == BYWAY_OK && has_room_for_call(coll, 0))
            break;
        bw_unlock(&group->lock);
        if (status == BYWAY_OK)
            status = bw_await(&coll->source, has_room_for_call, 0);
        if (status != BYWAY_OK) {
            free(plan);
            return status;
        }
    }
    group->progress.attended++;
    *posted = !is_late(coll);
    if (*posted)
        admit(coll, &(struct bw_coll_call){.plan = plan, .runner_kind = BW_BY_CPU}, request);
    bw_unlock(&group->lock);
    return BYWAY_OK;
}

/* A batch while it is posted. Plans that have been taken over are NULL in it. */
struct batch {
    struct bw_coll_plan **plans;
    byway_request *requests;
    size_t count;
    struct bw_coll *first; /* in the order of the batch, which its peers are likely to share */
    struct bw_device *entered;
    struct bw_coll *latest; /* whose step was enqueued last */
    struct bw_side_streams side_streams;
};

/* The batch's next collective state by address, which is the order in which their locks are
 * taken. */
static struct bw_coll *coll_after(const struct batch *batch, const struct bw_coll *last)
{
    struct bw_coll *next = NULL;
    for (size_t i = 0; i < batch->count; i++) {
        struct bw_coll *coll = batch->plans[i]->group->coll;
        if ((uintptr_t)coll > (uintptr_t)last && (!next || (uintptr_t)coll < (uintptr_t)next))
            next = coll;
    }
    return next;
}

static void list_colls(struct batch *batch)
{
    for (struct bw_coll *coll = NULL; (coll = coll_after(batch, coll));) {
        bw_registry_attend(coll->source.group);
        pthread_mutex_lock(&coll->post_lock);
        bw_lock(&coll->source.group->lock);
        is_late(coll);
        bw_unlock(&coll->source.group->lock);
        coll->enqueue.index = SIZE_MAX;
        coll->enqueue.next = NULL;
    }
    struct bw_coll **tail = &batch->first;
    for (size_t i = 0; i < batch->count; i++) {
        struct bw_coll *coll = batch->plans[i]->group->coll;

        if (coll->enqueue.index != SIZE_MAX)
            continue;
        coll->enqueue.index = i;
        *tail = coll;
        tail = &coll->enqueue.next;
    }
}

static bool has_several_groups(const struct batch *batch)
{
    return batch->first && batch->first->enqueue.next;
}

/* On one stream, one group's work would hold up another's, which its peers may have posted first.
 */
static bool groups_share_a_stream(const struct batch *batch)
{
    for (size_t i = 0; i < batch->count && has_several_groups(batch); i++)
        for (size_t j = 0; j < i; j++) {
            const struct bw_coll_plan *a = batch->plans[i];
            const struct bw_coll_plan *b = batch->plans[j];
            if (a->group != b->group && a->has_stream && b->has_stream &&
                a->stream_id == b->stream_id)
                return true;
        }
    return false;
}

static byway_status take_side_streams(struct batch *batch)
{
    bool aside = groups_share_a_stream(batch);
    EACH_COLL (coll, batch->first)
        coll->enqueue.aside = aside;
    for (size_t i = 0; i < batch->count; i++) {
        const struct bw_coll_plan *plan = batch->plans[i];
        struct bw_coll *coll = plan->group->coll;
        if (plan->capture)
            BW_TRY(bw_order_enter_capture(coll, plan->capture, plan->stream, &batch->side_streams));
        else if (plan->has_stream && aside)
            BW_TRY(bw_side_streams_add(&batch->side_streams, plan->group->device, plan->stream,
                                       coll->own_stream));
    }
    /* Only now, since the batch may have captured its group's first graph. */
    for (size_t i = 0; i < batch->count; i++)
        batch->plans[i]->follows_graphs = batch->plans[i]->group->coll->late;
    return BYWAY_OK;
}

/* The group's next plan in the batch, if the group has no call open. */
static struct bw_coll_plan *next_plan(const struct batch *batch, struct bw_coll *coll)
{
    struct bw_enqueue *enqueue = &coll->enqueue;
    while (enqueue->index < batch->count &&
           (!batch->plans[enqueue->index] || batch->plans[enqueue->index]->group->coll != coll))
        enqueue->index++;
    return enqueue->index < batch->count ? batch->plans[enqueue->index] : NULL;
}

/* It needs the group's `lock`. */
static bool has_room_to_step(const struct batch *batch, struct bw_coll *coll)
{
    if (coll->enqueue.open)
        return !coll->enqueue.coll_call.ticket || bw_enqueue_has_room(coll, NULL);
    const struct bw_coll_plan *plan = next_plan(batch, coll);
    return plan && (plan->capture || bw_enqueue_has_room(coll, plan));
}

static bool can_step(const struct batch *batch, struct bw_coll *coll)
{
    bw_lock(&coll->source.group->lock);
    bool can = has_room_to_step(batch, coll);
    bw_unlock(&coll->source.group->lock);
    return can;
}

/* The caller has the lock of one group, so it only tries the others'. */
static bool any_can_step(void *locked, uint64_t argument)
{
    const struct batch *batch = (const struct batch *)(uintptr_t)argument;
    EACH_COLL (coll, batch->first) {
        byway_group *group = coll->source.group;
        if (coll != locked && !bw_lock_try(&group->lock))
            continue;
        bool can = bw_failed(group) || has_room_to_step(batch, coll);
        if (coll != locked)
            bw_unlock(&group->lock);
        if (can)
            return true;
    }
    return false;
}

/* Afterwards the CPU executor or a graph owns the plan, or else the plan is freed. */
static void release_call(struct bw_coll *coll)
{
    struct bw_enqueue *enqueue = &coll->enqueue;
    byway_group *group = coll->source.group;
    bool in_use = false;
    enqueue->open = false;
    if (enqueue->queued) {
        bw_lock(&group->lock);
        in_use = enqueue->queued->plan == enqueue->coll_call.plan;
        enqueue->queued->held &= !in_use;
        bw_unlock(&group->lock);
    }
    if (!in_use && !enqueue->kept_by_graph)
        free(enqueue->coll_call.plan);
}

static byway_status open_call(struct batch *batch, struct bw_coll *coll)
{
    struct bw_enqueue *enqueue = &coll->enqueue;
    byway_group *group = coll->source.group;
    struct bw_coll_plan *plan = next_plan(batch, coll);
    uint64_t token = 0;
    enqueue->coll_call = (struct bw_coll_call){.plan = plan, .runner_kind = runner_kind_for(plan)};
    enqueue->queued = NULL;
    enqueue->kept_by_graph = plan->capture && enqueue->coll_call.runner_kind != BW_BY_KERNEL;
    if (plan->capture && plan->is_networked) {
        bw_graphs_serve(coll, plan->capture);
        bw_proxy_expect_replays(plan);
    }
    if (enqueue->kept_by_graph) {
        BW_TRY(bw_graphs_add_call(coll, plan->capture, &enqueue->coll_call, &token));
    } else if (!plan->capture) {
        bw_lock(&group->lock);
        enqueue->queued = admit(coll, &enqueue->coll_call, &batch->requests[enqueue->index]);
        /* A caller can wait on only one group at a time, so the others' threads must get going. */
        if (has_several_groups(batch) && group->progress.cpu_pending)
            bw_progress_hurry(group);
        bw_unlock(&group->lock);
    }
    batch->plans[enqueue->index] = NULL;
    if (enqueue->coll_call.runner_kind == BW_BY_CPU)
        return BYWAY_OK;
    BW_TRY(bw_enqueue_open(coll, token));
    /* Either the monitor sees that there is a stream to hold, or the call is refused. */
    atomic_thread_fence(memory_order_seq_cst);
    return bw_group_check(group);
}

static byway_status take_turn(struct batch *batch, struct bw_coll *coll)
{
    struct bw_enqueue *enqueue = &coll->enqueue;
    if (batch->latest && batch->latest != coll)
        BW_TRY(bw_enqueue_yield(batch->latest));
    batch->latest = NULL;
    if (enqueue->open || runner_kind_for(next_plan(batch, coll)) != BW_BY_CPU)
        BW_TRY(bw_device_switch(&batch->entered, coll->source.group->device));
    bool opens = !enqueue->open;
    if (opens)
        BW_TRY(open_call(batch, coll));
    if (!enqueue->open)
        return BYWAY_OK;
    batch->latest = coll;
    if (opens && enqueue->coll_call.runner_kind == BW_BY_STREAM_FENCE && has_several_groups(batch))
        return BYWAY_OK; /* so that all the stream fences are open before any is waited at */
    BW_TRY(bw_enqueue_step(coll));
    if (!enqueue->open)
        release_call(coll);
    return BYWAY_OK;
}

static byway_status enqueue_batch(struct batch *batch)
{
    BW_TRY(take_side_streams(batch));
    for (;;) {
        struct bw_coll *blocked = NULL;
        bool stepped = false;
        EACH_COLL (coll, batch->first) {
            if (!coll->enqueue.open && !next_plan(batch, coll))
                continue;
            BW_TRY(bw_group_check(coll->source.group));
            bool can = can_step(batch, coll);
            if (can)
                BW_TRY(take_turn(batch, coll));
            stepped |= can;
            blocked = can ? blocked : coll;
        }
        if (!stepped && !blocked)
            return BYWAY_OK;
        if (stepped)
            continue;
        if (batch->latest)
            BW_TRY(bw_enqueue_yield(batch->latest));
        BW_TRY(bw_await(&blocked->source, any_can_step, (uintptr_t)batch));
        EACH_COLL (coll, batch->first)
            BW_TRY(bw_group_check(coll->source.group));
    }
}

/* A failure fails every group of the batch, since some of their calls can no longer be posted. */
static byway_status give_up(struct batch *batch, byway_status status)
{
    struct bw_notice cause;
    bw_notice_fill(&cause, status);
    EACH_COLL (coll, batch->first)
        bw_group_fail(coll->source.group, bw_fail(status, "%s", cause.text));
    EACH_COLL (coll, batch->first) {
        if (!coll->enqueue.open)
            continue;
        if (bw_device_switch(&batch->entered, coll->source.group->device) == BYWAY_OK)
            bw_enqueue_abandon(coll);
        release_call(coll);
    }
    for (size_t i = 0; i < batch->count; i++)
        free(batch->plans[i]);
    return bw_fail(status, "%s", cause.text);
}

static byway_status post_batch(struct batch *batch)
{
    list_colls(batch);
    bw_process_post_begin();
    byway_status status = enqueue_batch(batch);
    if (status != BYWAY_OK)
        status = give_up(batch, status);
    bw_device_switch(&batch->entered, NULL);
    byway_status joined = bw_side_streams_end(&batch->side_streams);
    if (status == BYWAY_OK && joined != BYWAY_OK)
        status = give_up(batch, joined);
    bw_process_post_end();
    for (struct bw_coll *coll = batch->first, *next; coll; coll = next) {
        next = coll->enqueue.next;
        pthread_mutex_unlock(&coll->post_lock);
    }
    return status;
}

static byway_status prepare(struct bw_coll_plan *plan)
{
    byway_group *group = plan->group;
    plan->follows_graphs = false;
    plan->is_networked = false;
    for (unsigned index = 0; group->any_remote && index < plan->stage_count; index++) {
        const struct bw_stage *stage = &plan->stages[index];
        for (unsigned i = 0; i < stage->peer_count; i++) {
            struct bw_peer *peer = &group->peers[stage->peers[i]];
            plan->is_networked |= peer->remote;
            if (peer->remote)
                BW_TRY(bw_proxy_attach(peer, BW_COLLECTIVES));
        }
    }
    bw_coll_plan_bind(plan);
    return plan->is_networked ? bw_pools_give_slots(plan) : BYWAY_OK;
}

byway_status bw_coll_post(struct bw_coll_plan *const *plans, size_t count, byway_request *requests)
{
    memset(requests, 0, count * sizeof *requests);
    byway_status bound = BYWAY_OK;
    for (size_t i = 0; i < count && bound == BYWAY_OK; i++)
        bound = prepare(plans[i]);
    for (size_t i = 0; i < count && bound != BYWAY_OK; i++)
        free(plans[i]);
    BW_TRY(bound);

    bool posted = false;
    if (count == 1 && runner_kind_for(plans[0]) == BW_BY_CPU)
        BW_TRY(post_plain(plans[0], requests, &posted));
    if (posted)
        return BYWAY_OK;

    struct bw_coll_plan *few[8];
    struct batch batch = {.requests = requests, .count = count};
    batch.plans = count <= BW_COUNT(few) ? few : calloc(count, sizeof(void *));
    for (size_t i = 0; i < count; i++)
        if (batch.plans)
            batch.plans[i] = plans[i];
        else
            free(plans[i]);
    if (!batch.plans)
        return bw_fail_memory();
    byway_status status = count ? post_batch(&batch) : BYWAY_OK;
    if (batch.plans != few)
        free((void *)batch.plans);
    return status;
}
