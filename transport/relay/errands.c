#include "transport/relay/errands.h"

#include "transport/failure.h"
#include "transport/mapped/registry.h"
#include "transport/paths.h"
#include "transport/post.h"

uint64_t bw_errand_tasks(const struct bw_call *call, uint64_t *largest)
{
    const struct bw_end *end = call->end;
    uint64_t chunk = bw_chunk_bytes(end);
    if (!call->on_device && call->bytes < end->peer->path->plain_below)
        return 0;
    *largest = bw_max(*largest, bw_min(chunk, call->bytes));
    /* It may start anywhere in a chunk. */
    return (BW_SPAN(call->bytes) - BW_SPAN_UNIT + chunk - 1) / chunk + 1;
}

void bw_errands_begin(struct bw_errands *errands)
{
    errands->oldest = 0;
    for (struct bw_errand_state *errand = errands->list; errand < errands->list + errands->count;
         errand++) {
        *errand = (struct bw_errand_state){.call = errand->call};
        errand->call.posted = false;
        errand->call.remote = 0;
    }
}

/* With a host buffer, the CPU does this rank's half, and the GPU only a lender's. */
static enum bw_role gpu_role(const struct bw_errand_state *errand)
{
    return errand->call.on_device ? errand->call.end->role : !errand->call.end->role;
}

static bool find_loan(struct bw_call *call)
{
    struct bw_end *end = call->end;
    byway_group *group = end->source.group;
    struct bw_offer offer = end->channel->offers[!end->role][call->number % BW_WINDOW];
    if (bw_load_counter(&end->theirs->arrived) <= call->number ||
        pthread_mutex_trylock(&group->registry.lock))
        return false;
    byway_status status = bw_mappings_resolve(end->peer, &offer, call->bytes, &call->remote);
    pthread_mutex_unlock(&group->registry.lock);
    if (status != BYWAY_OK)
        bw_group_fail(group, status);
    return status == BYWAY_OK && !bw_failed(group);
}

static bool start(struct bw_errand_state *errand)
{
    struct bw_call *call = &errand->call;
    struct bw_end *end = call->end;
    if (bw_load(&end->mine->done) < call->number ||
        bw_load_counter(&end->mine->position) < call->position)
        return false;
    bw_store(&end->mine->arrived, bw_max(bw_load(&end->mine->arrived), call->number + 1));
    uint64_t signature = bw_peer_signature(end, call->number);
    if (signature && (signature & BW_SIZE_MAX) != call->bytes) {
        bw_fail_sizes(end, call->number, call->bytes, signature);
        return false;
    }
    /* Over a network, the size is checked before anything is put in the ring. */
    if ((!signature && end->role == BW_RECEIVER && !end->peer->remote) ||
        (errand->borrows && !find_loan(call)))
        return false;
    errand->at = call->position;
    errand->started = true;
    return true;
}

static bool order_task(struct bw_errands *errands, struct bw_errand_state *errand,
                       struct bw_desk *desk)
{
    const struct bw_call *call = &errand->call;
    const struct bw_end *end = call->end;
    enum bw_role role = gpu_role(errand);
    uint64_t next = bw_chunk_end(call, errand->at);
    uint64_t offset = errand->at - call->position;
    bool in_place = errand->borrows && call->on_device;
    if (errand->at == next || !bw_desk_has_sheet(desk) ||
        (!in_place && bw_ring_limit(end, role) < next))
        return false;
    uint64_t buffer = (call->on_device ? (uintptr_t)call->buffer : call->remote) + offset;
    uint64_t other = in_place ? call->remote + offset
                              : end->on_gpu + BW_RING_OFFSET + (errand->at & (end->capacity - 1));
    struct bw_task task = {.bytes = bw_min(next - errand->at, call->bytes - offset),
                           .operand_count = 1,
                           .result_count = 1,
                           .operands = {role == BW_SENDER ? buffer : other},
                           .results = {role == BW_SENDER ? other : buffer}};
    bw_desk_order(desk, &task, errands->blocks);
    errands->tasks[desk->granted % BW_SHEETS].errand = errand;
    errands->tasks[desk->granted % BW_SHEETS].position = errand->at = next;
    return true;
}

static void settle_task(const struct bw_errand_state *errand, uint64_t position)
{
    const struct bw_call *call = &errand->call;
    struct bw_end *end = call->end;
    bool last = position == bw_call_end(call);
    bool in_place = errand->borrows && call->on_device;
    if (errand->borrows && last)
        bw_store(&end->theirs->repaid, call->number + 1);
    if (in_place && last)
        bw_store(&end->theirs->position, position);
    if (in_place && !last)
        bw_store(&end->mine->progress, position);
    else
        bw_store(&end->channel->sides[gpu_role(errand)].position, position);
    if (last)
        bw_store(call->on_device ? &end->mine->done : &end->mine->bridged, call->number + 1);
    if (!end->peer->remote)
        bw_ring(atomic_load_explicit(&end->peer->home, memory_order_relaxed));
}

static bool advance_errand(struct bw_errands *errands, struct bw_errand_state *errand,
                           struct bw_desk *desk)
{
    const struct bw_call *call = &errand->call;
    if (bw_load(&call->end->mine->done) > call->number)
        return errand->done = true;
    if (!call->on_device && !errand->borrows)
        return false;
    bool moved = !errand->started && start(errand);
    while (errand->started && order_task(errands, errand, desk))
        moved = true;
    return moved;
}

/* The calls of one end are posted in order, as the window lets them. */
static bool is_next_to_post(const struct bw_errands *errands, const struct bw_errand_state *errand)
{
    for (const struct bw_errand_state *other = errand; other-- > errands->list + errands->oldest;)
        if (other->call.end == errand->call.end)
            return other->call.posted;
    return true;
}

bool bw_errands_advance(struct bw_errands *errands, struct bw_desk *desk, bool *finished)
{
    byway_group *group = errands->list[0].call.end->source.group;
    bool moved = false;
    for (uint64_t reached = bw_desk_reached(desk);
         desk->settled < desk->granted && desk->settled + 1 < reached; moved = true) {
        desk->settled++;
        settle_task(errands->tasks[desk->settled % BW_SHEETS].errand,
                    errands->tasks[desk->settled % BW_SHEETS].position);
    }
    for (size_t i = errands->oldest; i < errands->count && !bw_failed(group); i++) {
        struct bw_errand_state *errand = &errands->list[i];
        if (!errand->call.posted && is_next_to_post(errands, errand))
            moved |= bw_post_replayed(&errand->call, &errand->borrows);
        if (errand->call.posted && !errand->done)
            moved |= advance_errand(errands, errand, desk);
        errands->oldest += i == errands->oldest && errand->done;
    }
    *finished = errands->oldest == errands->count && !bw_failed(group);
    if (*finished) { /* the steps that were not needed do nothing */
        bw_desk_blank(desk);
        bw_desk_grant(desk, errands->steps + 1 - desk->granted);
    }
    return moved || *finished;
}
