/* This rank's own registrations. */
#include "transport/path/mapped/registry.h"

#include <stdlib.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "transport/group/control.h"
#include "transport/group/failure.h"
#include "transport/path/net/regions.h"

/* A receipt that has yet to come. */
struct bw_pending_receipt {
    struct bw_pending_receipt *next;
    uint64_t ticket;
    const struct bw_peer *peer;
};

static byway_status ask(struct bw_peer *peer, uint64_t ticket,
                        const struct bw_control_message *outgoing)
{
    struct bw_registry *registry = &peer->group->registry;
    if (atomic_load(&peer->left))
        return BYWAY_OK;
    struct bw_pending_receipt *op = malloc(sizeof *op);
    if (!op)
        return bw_fail_memory();
    *op = (struct bw_pending_receipt){registry->pending_receipts, ticket, peer};
    registry->pending_receipts = op;
    return bw_control_send(peer, outgoing);
}

void bw_registry_note_receipt(struct bw_peer *peer, const struct bw_receipt *receipt)
{
    struct bw_registry *registry = &peer->group->registry;
    for (struct bw_pending_receipt **link = &registry->pending_receipts; *link;
         link = &(*link)->next) {
        struct bw_pending_receipt *op = *link;
        if (op->ticket == receipt->ticket && op->peer == peer) {
            *link = op->next;
            free(op);
            break;
        }
    }
    for (byway_memory *memory = registry->memories; memory; memory = memory->next)
        if (memory->id == receipt->ticket && memory->bytes) {
            memory->loans[peer->rank].usable = receipt->mapped;
            memory->loans[peer->rank].shift = receipt->shift;
        }
}

static byway_status withdraw(byway_memory *memory)
{
    byway_group *group = memory->group;
    if (memory->withdrawal)
        return BYWAY_OK;
    memory->withdrawal = ++group->registry.tickets;
    memory->bytes = 0;
    BW_EACH_PEER (peer, group) {
        const struct bw_loan *loan = &memory->loans[peer->rank];
        struct bw_withdrawal withdrawal = {memory->withdrawal,
                                           memory->id,
                                           {loan->lent_until[0], loan->lent_until[1]},
                                           loan->lent_to_call};
        if (loan->offered)
            BW_TRY(ask(peer, withdrawal.ticket, &BW_CONTROL_MESSAGE(WITHDRAW, &withdrawal)));
    }
    return BYWAY_OK;
}

/* Withdraws a registration if any of it that lies in the given range has been freed or remapped. */
static void check_fresh(byway_memory *memory, uint64_t address, uint64_t bytes)
{
    const struct bw_device_ops *ops = memory->group->classifier;
    for (size_t i = 0; i < memory->piece_count && memory->bytes; i++) {
        const struct bw_pointer_info *then = &memory->pieces[i];
        if (then->base >= address + bytes || then->base + then->bytes <= address)
            continue;
        struct bw_pointer_info now;
        ops->classify((const void *)(uintptr_t)then->base, &now);
        if (now.kind == BW_MEMORY_DEVICE && now.id == then->id)
            continue;
        bw_log(BW_LOG_INFO, "rank %d: memory at %p was freed while it was registered",
               memory->group->label, (void *)(uintptr_t)memory->address);
        withdraw(memory);
    }
}

static byway_memory *next_holder(byway_memory *memory, uint64_t address, uint64_t bytes)
{
    for (; memory; memory = memory->next) {
        if (address < memory->address || address + bytes > memory->address + memory->bytes)
            continue;
        check_fresh(memory, address, bytes);
        if (memory->bytes)
            return memory;
    }
    return NULL;
}

byway_memory *bw_registry_holder(byway_group *group, const void *buffer, uint64_t bytes)
{
    return next_holder(group->registry.memories, (uintptr_t)buffer, bytes);
}

byway_memory *bw_registry_find(struct bw_peer *peer, const void *buffer, uint64_t bytes)
{
    byway_memory *memory = bw_registry_holder(peer->group, buffer, bytes);
    while (memory && !memory->loans[peer->rank].usable)
        memory = next_holder(memory->next, (uintptr_t)buffer, bytes);
    return memory;
}

uint64_t bw_registry_lend(struct bw_end *end, const struct bw_call *call)
{
    struct bw_loan *loan = &call->registration->loans[end->peer->rank];
    if (!call->registration->bytes) /* a later call has found it freed */
        return 0;
    loan->lent_until[end->role] = call->number + 1;
    return (uintptr_t)call->buffer + loan->shift;
}

uint64_t bw_registry_lend_to_call(struct bw_peer *peer, uint64_t address, uint64_t bytes,
                                  uint64_t ticket)
{
    byway_memory *memory = bw_registry_find(peer, (const void *)(uintptr_t)address, bytes);
    if (!memory)
        return 0;
    memory->loans[peer->rank].lent_to_call = ticket;
    return address + memory->loans[peer->rank].shift;
}

static byway_status list_pieces(byway_memory *memory, uint64_t bytes)
{
    const byway_group *group = memory->group;
    for (uint64_t at = memory->address; at < memory->address + bytes;) {
        struct bw_pointer_info piece;
        group->classifier->classify((const void *)(uintptr_t)at, &piece);
        if (at == memory->address && (piece.kind == BW_MEMORY_HOST || piece.ordinal < 0))
            return BYWAY_OK;
        if (piece.kind == BW_MEMORY_HOST)
            return bw_fail(BYWAY_ERR_ARGUMENT,
                           "the %zu bytes at %p run past the end of their GPU "
                           "memory",
                           (size_t)bytes, (void *)(uintptr_t)memory->address);
        if (piece.ordinal != group->device->id.ordinal)
            return bw_fail(BYWAY_ERR_ARGUMENT, "%p is on GPU %d, but rank %d uses GPU %d",
                           (void *)(uintptr_t)at, piece.ordinal, group->label,
                           group->device->id.ordinal);
        if (piece.base + piece.bytes <= at) /* the driver does not say where it ends */
            return BYWAY_OK;
        struct bw_pointer_info *pieces =
            realloc(memory->pieces, (memory->piece_count + 1) * sizeof *pieces);
        if (!pieces)
            return bw_fail_memory();
        memory->pieces = pieces;
        pieces[memory->piece_count++] = piece;
        at = piece.base + piece.bytes;
    }
    memory->bytes = bytes;
    return BYWAY_OK;
}

/* A thread of this process needs no message, only its GPU's right to the range. */
static bool open_to_thread(const byway_memory *memory, const struct bw_peer *peer)
{
    const struct bw_device *own = memory->group->device;
    struct bw_device *device;
    if (bw_gpu_open_beside(own, peer->info->gpu.ordinal, &device) != BYWAY_OK)
        return false;
    byway_status status = device->ops->enter(device);
    if (status == BYWAY_OK) {
        status = device->ops->reach(device, own->id.ordinal, memory->address, memory->bytes);
        device->ops->leave(device);
    }
    device->ops->close(device);
    return status == BYWAY_OK;
}

static byway_status offer(byway_memory *memory)
{
    byway_group *group = memory->group;
    struct bw_device *device = group->device;
    struct bw_share share = {.ticket = memory->id};
    BW_TRY(device->ops->enter(device));
    bw_fd_reserve_standard();
    bool shared =
        device->ops->share(device, memory->address, memory->bytes, &share.range) == BYWAY_OK;
    device->ops->leave(device);
    if (!shared)
        bw_log(BW_LOG_INFO, "rank %d: registered memory will go through the ring: %s", group->label,
               byway_last_error());
    struct bw_control_message outgoing = {BW_STEP_SHARE, &share, sizeof share, share.range.fds,
                                          share.range.fd_count};
    byway_status status = BYWAY_OK;
    BW_EACH_PEER (peer, group) {
        struct bw_loan *loan = &memory->loans[peer->rank];
        if (!peer->peer_device_buffer || status != BYWAY_OK)
            continue;
        if (peer->same_process)
            loan->usable = bw_gpu_same(&peer->info->gpu, &device->id) ||
                           (shared && open_to_thread(memory, peer));
        loan->offered = shared && !peer->same_process;
        if (loan->offered)
            status = ask(peer, share.ticket, &outgoing);
    }
    bw_export_close(&share.range);
    return status;
}

static void free_memory(byway_memory *memory)
{
    byway_memory **link = &memory->group->registry.memories;
    while (*link != memory)
        link = &(*link)->next;
    *link = memory->next;
    free(memory->pieces);
    free(memory);
}

static byway_status enlist(byway_memory *memory, uint64_t bytes)
{
    byway_group *group = memory->group;
    /* The peers must hear that what lay here before is gone, before they hear what does now. */
    for (byway_memory *other = group->registry.memories; other; other = other->next)
        check_fresh(other, memory->address, bytes);
    memory->id = ++group->registry.tickets;
    memory->next = group->registry.memories;
    group->registry.memories = memory;
    if (group->device)
        BW_TRY(list_pieces(memory, bytes));
    return memory->bytes ? offer(memory) : BYWAY_OK;
}

byway_status byway_memory_register(byway_group *group, void *buffer, size_t bytes,
                                   byway_memory **memory, byway_request *request)
{
    BW_TRY(bw_group_usable(group));
    if (!buffer || !bytes || bytes > BW_SIZE_MAX || !memory)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_memory_register: %s",
                       !memory   ? "`memory` is NULL"
                       : !buffer ? "the buffer is NULL"
                       : bytes   ? "the size is too large"
                                 : "the size is 0");
    BW_TRY(bw_group_check(group));
    byway_memory *made = calloc(1, sizeof *made + group->ranks * sizeof made->loans[0]);
    if (!made)
        return bw_fail_memory();
    made->group = group;
    made->address = (uintptr_t)buffer;
    bw_registry_attend(group);
    pthread_mutex_lock(&group->registry.lock);
    byway_status status = enlist(made, bytes);
    if (status != BYWAY_OK)
        free_memory(made);
    pthread_mutex_unlock(&group->registry.lock);
    BW_TRY(status);
    bw_regions_add(group, made, buffer, bytes);
    *memory = made;
    if (request)
        *request = bw_request(&group->registry.source, made->id);
    return BYWAY_OK;
}

byway_status byway_memory_deregister(byway_memory *memory, byway_request *request)
{
    if (!memory)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_memory_deregister: `memory` is NULL");
    byway_group *group = memory->group;
    BW_TRY(bw_group_usable(group));
    bw_registry_attend(group);
    bw_regions_remove(group, memory);
    pthread_mutex_lock(&group->registry.lock);
    byway_status status = withdraw(memory);
    uint64_t ticket = memory->withdrawal;
    free_memory(memory);
    pthread_mutex_unlock(&group->registry.lock);
    if (status == BYWAY_OK && request)
        *request = bw_request(&group->registry.source, ticket);
    return status;
}

/* The rank whose receipt is still due, or -1. */
static int awaited_rank(byway_group *group, uint64_t ticket)
{
    int rank = -1;
    pthread_mutex_lock(&group->registry.lock);
    for (const struct bw_pending_receipt *op = group->registry.pending_receipts; op; op = op->next)
        if (op->ticket == ticket && !atomic_load(&op->peer->left))
            rank = op->peer->rank;
    pthread_mutex_unlock(&group->registry.lock);
    return rank;
}

byway_status bw_registry_test(byway_group *group, uint64_t ticket, bool *done)
{
    bool answered = awaited_rank(group, ticket) < 0;
    if (!answered)
        BW_TRY(bw_group_check(group));
    *done = answered;
    return BYWAY_OK;
}

struct awaited {
    byway_group *group;
    uint64_t ticket;
};

static bool is_settled(void *argument)
{
    const struct awaited *awaited = argument;
    bw_registry_attend(awaited->group);
    return awaited_rank(awaited->group, awaited->ticket) < 0 || bw_failed(awaited->group);
}

byway_status bw_registry_wait(byway_group *group, uint64_t ticket)
{
    bw_time timeout = group->config->timeouts.peer;
    bw_wait_until(is_settled, &(struct awaited){group, ticket}, bw_after(timeout));
    int rank = awaited_rank(group, ticket);
    if (rank < 0)
        return BYWAY_OK;
    BW_TRY(bw_group_check(group));
    return bw_fail(
        BYWAY_ERR_TIMEOUT,
        "rank %d has not mapped or unmapped rank %d's memory after %.1f s: it does that "
        "only within a call into Byway, and unmaps only with no GPU operation in flight. "
        "The group can go on",
        bw_label(group, rank), group->label, bw_seconds(timeout));
}

void bw_registry_free(byway_group *group)
{
    struct bw_registry *registry = &group->registry;
    for (byway_memory *memory = registry->memories, *next; memory; memory = next) {
        next = memory->next;
        free(memory->pieces);
        free(memory);
    }
    for (struct bw_pending_receipt *op = registry->pending_receipts, *next; op; op = next) {
        next = op->next;
        free(op);
    }
}
