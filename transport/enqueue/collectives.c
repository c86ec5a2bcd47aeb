/* Admitting programs, and having their GPU work enqueued in turn. */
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
#include "transport/progress/collectives.h"
#include "transport/progress/progress.h"
#include "transport/progress/wait.h"
#include "transport/proxy/collectives.h"

#define EACH_RELAY(relay, first) \
    for (struct bw_relay * (relay) = (first); (relay); (relay) = (relay)->clerk.next)

static enum bw_hands hands_for(const struct bw_program *program)
{
    if (!bw_on_device(program))
        return program->has_stream || program->follows_graphs ? BW_BY_GATE : BW_BY_CPU;
    if (bw_own_executor(program->group, BW_COLLECTIVES) == BW_EXECUTOR_KERNEL)
        return BW_BY_KERNEL;
    return program->group->device->id.no_kernels ? BW_BY_BOUNCE : BW_BY_TASKS;
}

/* Only a CPU compares the sizes of an uneven all-to-all, tells the proxy of a piece's, or keeps a
 * failed rank's garbage from ranks that it cannot hold. */
static bool may_leave_to_stream(const struct bw_relay *relay, const struct bw_job *job)
{
    return job->hands == BW_BY_TASKS && job->number && job->program->stages->span &&
           !relay->source.group->any_remote && !relay->checks_hold;
}

/* Calls are numbered at their posts again when no graph is left that could come between them. It
 * needs the group's `lock`. */
static bool is_late(struct bw_relay *relay)
{
    if (relay->late && !bw_graphs_exist(relay) &&
        bw_load(&relay->ledger->completed) == relay->posted)
        relay->late = false;
    return relay->late;
}

static uint64_t number_call(struct bw_relay *relay, struct bw_program *program)
{
    if (relay->late)
        return 0;

    program->seal = bw_program_number(program);
    BW_EACH_STAGE(index, program)
    bw_stage_place(&program->stages[index]);
    return bw_load(&program->group->shared.positions->calls.number);
}

/* Under the group's `lock`. Returns the job's place in the CPU's queue, if it has one. */
static struct bw_job *admit(struct bw_relay *relay, struct bw_job *job, byway_request *request)
{
    byway_group *group = relay->source.group;
    job->number = number_call(relay, job->program);
    job->ticket = relay->posted + 1;
    if (may_leave_to_stream(relay, job))
        job->hands = BW_BY_STREAM;
    job->held = job->hands != BW_BY_CPU;
    relay->posters[job->ticket % BW_LOG] = pthread_self();
    bw_store(&relay->posted, job->ticket);
    if (job->program->has_stream)
        bw_store(&relay->stream_until, job->ticket);
    if (job->held)
        bw_store(&relay->gpu_until, job->ticket);
    *request = bw_request(&relay->source, job->ticket);
    if (job->program->is_networked)
        bw_proxy_expect(relay, job->ticket);
    if (job->hands >= BW_BY_STREAM)
        return NULL;
    struct bw_job *queued = &relay->jobs[relay->jobs_in++ % BW_LOG];
    *queued = *job;
    group->progress.cpu_pending++;
    group->progress.cpu_posted++;
    group->progress.streams_served += job->held;
    if (!job->held)
        bw_relay_progress(group);
    bw_progress_rouse(group);
    return queued;
}

static bool has_room_for_call(void *argument, uint64_t unused)
{
    const struct bw_relay *relay = argument;
    (void)unused;
    return relay->posted - bw_load(&relay->ledger->completed) < BW_CALLS;
}

/* Host memory without a stream: no driver call, no system call, and one lock. *posted is false if
 * the call must follow graphs instead. */
static byway_status post_plain(struct bw_program *program, byway_request *request, bool *posted)
{
    byway_group *group = program->group;
    struct bw_relay *relay = group->relay;
    for (;;) {
        byway_status status = bw_failed(group) ? bw_group_check(group) : BYWAY_OK;
        bw_lock(&group->lock);
        if (status == BYWAY_OK && has_room_for_call(relay, 0))
            break;
        bw_unlock(&group->lock);
        if (status == BYWAY_OK)
            status = bw_await(&relay->source, has_room_for_call, 0);
        if (status != BYWAY_OK) {
            free(program);
            return status;
        }
    }
    group->progress.attended++;
    *posted = !is_late(relay);
    if (*posted)
        admit(relay, &(struct bw_job){.program = program, .hands = BW_BY_CPU}, request);
    bw_unlock(&group->lock);
    return BYWAY_OK;
}

/* A batch while it is posted. Programs that have been taken over are NULL in it. */
struct batch {
    struct bw_program **programs;
    byway_request *requests;
    size_t count;
    struct bw_relay *first; /* in the order of the batch, which its peers are likely to share */
    struct bw_device *entered;
    struct bw_relay *latest; /* whose step was enqueued last */
    struct bw_detours detours;
};

/* Their locks are taken in order of address. */
static struct bw_relay *relay_after(const struct batch *batch, const struct bw_relay *last)
{
    struct bw_relay *next = NULL;
    for (size_t i = 0; i < batch->count; i++) {
        struct bw_relay *relay = batch->programs[i]->group->relay;
        if ((uintptr_t)relay > (uintptr_t)last && (!next || (uintptr_t)relay < (uintptr_t)next))
            next = relay;
    }
    return next;
}

static void list_relays(struct batch *batch)
{
    for (struct bw_relay *relay = NULL; (relay = relay_after(batch, relay));) {
        bw_registry_attend(relay->source.group);
        pthread_mutex_lock(&relay->post_lock);
        bw_lock(&relay->source.group->lock);
        is_late(relay);
        bw_unlock(&relay->source.group->lock);
        relay->clerk.index = SIZE_MAX;
        relay->clerk.next = NULL;
    }
    struct bw_relay **tail = &batch->first;
    for (size_t i = 0; i < batch->count; i++) {
        struct bw_relay *relay = batch->programs[i]->group->relay;

        if (relay->clerk.index != SIZE_MAX)
            continue;
        relay->clerk.index = i;
        *tail = relay;
        tail = &relay->clerk.next;
    }
}

static bool has_several_groups(const struct batch *batch)
{
    return batch->first && batch->first->clerk.next;
}

/* On one stream, one group's work would hold up another's, which its peers may have posted first.
 */
static bool groups_share_a_stream(const struct batch *batch)
{
    for (size_t i = 0; i < batch->count && has_several_groups(batch); i++)
        for (size_t j = 0; j < i; j++) {
            const struct bw_program *a = batch->programs[i];
            const struct bw_program *b = batch->programs[j];
            if (a->group != b->group && a->has_stream && b->has_stream &&
                a->stream_id == b->stream_id)
                return true;
        }
    return false;
}

static byway_status take_detours(struct batch *batch)
{
    bool aside = groups_share_a_stream(batch);
    EACH_RELAY(relay, batch->first)
    relay->clerk.aside = aside;
    for (size_t i = 0; i < batch->count; i++) {
        const struct bw_program *program = batch->programs[i];
        struct bw_relay *relay = program->group->relay;
        if (program->capture)
            BW_TRY(
                bw_order_enter_capture(relay, program->capture, program->stream, &batch->detours));
        else if (program->has_stream && aside)
            BW_TRY(bw_detours_add(&batch->detours, program->group->device, program->stream,
                                  relay->own_stream));
    }
    /* Only now, since the batch may have captured its group's first graph. */
    for (size_t i = 0; i < batch->count; i++)
        batch->programs[i]->follows_graphs = batch->programs[i]->group->relay->late;
    return BYWAY_OK;
}

/* The relay's next program, if it has no job open. */
static struct bw_program *next_program(const struct batch *batch, struct bw_relay *relay)
{
    struct bw_clerk *clerk = &relay->clerk;
    while (clerk->index < batch->count &&
           (!batch->programs[clerk->index] || batch->programs[clerk->index]->group->relay != relay))
        clerk->index++;
    return clerk->index < batch->count ? batch->programs[clerk->index] : NULL;
}

/* It needs the group's `lock`. */
static bool has_room_to_step(const struct batch *batch, struct bw_relay *relay)
{
    if (relay->clerk.open)
        return !relay->clerk.job.ticket || bw_clerk_has_room(relay, NULL);
    const struct bw_program *program = next_program(batch, relay);
    return program && (program->capture || bw_clerk_has_room(relay, program));
}

static bool can_step(const struct batch *batch, struct bw_relay *relay)
{
    bw_lock(&relay->source.group->lock);
    bool can = has_room_to_step(batch, relay);
    bw_unlock(&relay->source.group->lock);
    return can;
}

/* The caller has the lock of one group, so it only tries the others'. */
static bool any_can_step(void *locked, uint64_t argument)
{
    const struct batch *batch = (const struct batch *)(uintptr_t)argument;
    EACH_RELAY(relay, batch->first)
    {
        byway_group *group = relay->source.group;
        if (relay != locked && !bw_lock_try(&group->lock))
            continue;
        bool can = bw_failed(group) || has_room_to_step(batch, relay);
        if (relay != locked)
            bw_unlock(&group->lock);
        if (can)
            return true;
    }
    return false;
}

/* The program is then the CPU's, or a graph's, or of no more use. */
static void close_job(struct bw_relay *relay)
{
    struct bw_clerk *clerk = &relay->clerk;
    byway_group *group = relay->source.group;
    bool in_use = false;
    clerk->open = false;
    if (clerk->queued) {
        bw_lock(&group->lock);
        in_use = clerk->queued->program == clerk->job.program;
        clerk->queued->held &= !in_use;
        bw_unlock(&group->lock);
    }
    if (!in_use && !clerk->shelved)
        free(clerk->job.program);
}

static byway_status open_job(struct batch *batch, struct bw_relay *relay)
{
    struct bw_clerk *clerk = &relay->clerk;
    byway_group *group = relay->source.group;
    struct bw_program *program = next_program(batch, relay);
    uint64_t token = 0;
    clerk->job = (struct bw_job){.program = program, .hands = hands_for(program)};
    clerk->queued = NULL;
    clerk->shelved = program->capture && clerk->job.hands != BW_BY_KERNEL;
    if (program->capture && program->is_networked)
        bw_graphs_serve(relay, program->capture);
    if (clerk->shelved) {
        BW_TRY(bw_graphs_add_job(relay, program->capture, &clerk->job, &token));
    } else if (!program->capture) {
        bw_lock(&group->lock);
        clerk->queued = admit(relay, &clerk->job, &batch->requests[clerk->index]);
        /* A caller can wait on only one group at a time, so the others' threads must get going. */
        if (has_several_groups(batch) && group->progress.cpu_pending)
            bw_progress_hurry(group);
        bw_unlock(&group->lock);
    }
    batch->programs[clerk->index] = NULL;
    if (clerk->job.hands == BW_BY_CPU)
        return BYWAY_OK;
    BW_TRY(bw_clerk_open(relay, token));
    /* Either the monitor sees that there is a stream to hold, or the call is refused. */
    atomic_thread_fence(memory_order_seq_cst);
    return bw_group_check(group);
}

static byway_status take_turn(struct batch *batch, struct bw_relay *relay)
{
    struct bw_clerk *clerk = &relay->clerk;
    if (batch->latest && batch->latest != relay)
        BW_TRY(bw_clerk_yield(batch->latest));
    batch->latest = NULL;
    if (clerk->open || hands_for(next_program(batch, relay)) != BW_BY_CPU)
        BW_TRY(bw_device_switch(&batch->entered, relay->source.group->device));
    bool opens = !clerk->open;
    if (opens)
        BW_TRY(open_job(batch, relay));
    if (!clerk->open)
        return BYWAY_OK;
    batch->latest = relay;
    if (opens && clerk->job.hands == BW_BY_GATE && has_several_groups(batch))
        return BYWAY_OK; /* so that all the gates are open before any is waited at */
    BW_TRY(bw_clerk_step(relay));
    if (!clerk->open)
        close_job(relay);
    return BYWAY_OK;
}

static byway_status enqueue(struct batch *batch)
{
    BW_TRY(take_detours(batch));
    for (;;) {
        struct bw_relay *blocked = NULL;
        bool stepped = false;
        EACH_RELAY(relay, batch->first)
        {
            if (!relay->clerk.open && !next_program(batch, relay))
                continue;
            BW_TRY(bw_group_check(relay->source.group));
            bool can = can_step(batch, relay);
            if (can)
                BW_TRY(take_turn(batch, relay));
            stepped |= can;
            blocked = can ? blocked : relay;
        }
        if (!stepped && !blocked)
            return BYWAY_OK;
        if (stepped)
            continue;
        if (batch->latest)
            BW_TRY(bw_clerk_yield(batch->latest));
        BW_TRY(bw_await(&blocked->source, any_can_step, (uintptr_t)batch));
        EACH_RELAY(relay, batch->first)
        BW_TRY(bw_group_check(relay->source.group));
    }
}

/* The ranks of one batch share its fate, since some of their calls can no longer be posted. */
static byway_status give_up(struct batch *batch, byway_status status)
{
    struct bw_notice cause;
    bw_notice_fill(&cause, status);
    EACH_RELAY(relay, batch->first)
    bw_group_fail(relay->source.group, bw_fail(status, "%s", cause.text));
    EACH_RELAY(relay, batch->first)
    {
        if (!relay->clerk.open)
            continue;
        if (bw_device_switch(&batch->entered, relay->source.group->device) == BYWAY_OK)
            bw_clerk_write_off(relay);
        close_job(relay);
    }
    for (size_t i = 0; i < batch->count; i++)
        free(batch->programs[i]);
    return bw_fail(status, "%s", cause.text);
}

static byway_status post_batch(struct batch *batch)
{
    list_relays(batch);
    bw_process_post_begin();
    byway_status status = enqueue(batch);
    if (status != BYWAY_OK)
        status = give_up(batch, status);
    bw_device_switch(&batch->entered, NULL);
    byway_status joined = bw_detours_end(&batch->detours);
    if (status == BYWAY_OK && joined != BYWAY_OK)
        status = give_up(batch, joined);
    bw_process_post_end();
    for (struct bw_relay *relay = batch->first, *next; relay; relay = next) {
        next = relay->clerk.next;
        pthread_mutex_unlock(&relay->post_lock);
    }
    return status;
}

static byway_status prepare(struct bw_program *program)
{
    byway_group *group = program->group;
    program->follows_graphs = false;
    program->is_networked = false;
    for (unsigned index = 0; group->any_remote && index < program->stage_count; index++) {
        const struct bw_stage *stage = &program->stages[index];
        for (unsigned i = 0; i < stage->peer_count; i++) {
            struct bw_peer *peer = &group->peers[stage->peers[i]];
            program->is_networked |= peer->remote;
            if (peer->remote)
                BW_TRY(bw_flow_attach(peer, BW_COLLECTIVES));
        }
    }
    bw_program_bind(program);
    return BYWAY_OK;
}

byway_status bw_programs_post(struct bw_program *const *programs, size_t count,
                              byway_request *requests)
{
    memset(requests, 0, count * sizeof *requests);
    byway_status bound = BYWAY_OK;
    for (size_t i = 0; i < count && bound == BYWAY_OK; i++)
        bound = prepare(programs[i]);
    for (size_t i = 0; i < count && bound != BYWAY_OK; i++)
        free(programs[i]);
    BW_TRY(bound);

    bool posted = false;
    if (count == 1 && hands_for(programs[0]) == BW_BY_CPU)
        BW_TRY(post_plain(programs[0], requests, &posted));
    if (posted)
        return BYWAY_OK;

    struct bw_program *few[8];
    struct batch batch = {.requests = requests, .count = count};
    batch.programs = count <= BW_COUNT(few) ? few : calloc(count, sizeof(void *));
    for (size_t i = 0; i < count; i++)
        if (batch.programs)
            batch.programs[i] = programs[i];
        else
            free(programs[i]);
    if (!batch.programs)
        return bw_fail_memory();
    byway_status status = count ? post_batch(&batch) : BYWAY_OK;
    if (batch.programs != few)
        free((void *)batch.programs);
    return status;
}
