/* The initiator's thread: it launches transfers between mapped GPUs, and cuts the rest into
 * requests. A cancelled transfer's replies are read and dropped, so the connection goes on. */
#include <stdlib.h>
#include <string.h>

#include "transport/agent/connect.h"
#include "transport/agent/peer.h"
#include "transport/group/failure.h"
#include "transport/group/quiesce.h"

#define REVIEW_INTERVAL (10 * BW_MS)

/* A cancel waits for the kernels ahead, so no more are launched behind this many, or this much. */
#define KERNELS_AHEAD 16
#define BYTES_AHEAD (4 * BW_GIB)

struct request {
    byway_transfer *transfer; /* with a reference; NULL for a release */
    struct bw_frame_header header;
    bool touches;    /* it counts among its transfer's */
    uint64_t ticket; /* of its gather or its scatter */
    uint64_t bytes;  /* of data */
    struct bw_parts parts;
};

struct initiator {
    byway_peer *peer;
    struct bw_agent_side *side;
    uint64_t begun; /* each request passes these four in turn */
    uint64_t sent;
    uint64_t answered;
    uint64_t retired;
    bool is_held_up; /* see bw_copier_enter() */
    bw_time reviewed;
    bw_time left_at; /* when the target's goodbye was first seen */
    struct bw_wire_piece pieces[BW_SLOT_PIECES];
    struct request requests[BW_AGENT_SLOTS];
};

static struct request *request_at(struct initiator *initiator, uint64_t number)
{
    return &initiator->requests[number % BW_AGENT_SLOTS];
}

static void set_touches(struct request *request, bool touches)
{
    request->transfer->touches += touches - request->touches;
    request->touches = touches;
}

/* Takes as much of the transfer as a slot holds. */
static void cut(struct initiator *initiator, struct request *request)
{
    byway_transfer *transfer = request->transfer;
    struct bw_parts *parts = &request->parts;
    bool puts = transfer->verb == BW_VERB_PUT;
    uint64_t room = initiator->side->slots.data_bytes;
    while (transfer->next < transfer->count && parts->count < BW_SLOT_PIECES &&
           parts->bytes < room) {
        const struct bw_span *span = &transfer->spans[transfer->next];
        uint64_t left = (span->bytes & ~BW_ON_DEVICE) - transfer->offset;
        uint64_t bytes = bw_min(left, room - parts->bytes);
        initiator->pieces[parts->count] =
            (struct bw_wire_piece){(puts ? span->to : span->from) + transfer->offset, bytes};
        bw_parts_add(parts, (puts ? span->from : span->to) + transfer->offset,
                     bytes | (span->bytes & BW_ON_DEVICE));
        request->bytes += bytes;
        transfer->next += bytes == left;
        transfer->offset = bytes == left ? 0 : transfer->offset + bytes;
    }
}

/* Under the agent's lock. Writes all of the request but a put's data. */
static void write_request(struct initiator *initiator, struct request *request, char *slot)
{
    byway_transfer *transfer = request->transfer;
    struct bw_frame_header *header = &request->header;
    header->note[BW_NOTE_VERB] = transfer->verb;
    if (transfer->next < transfer->count) {
        cut(initiator, request);
        size_t at = transfer->verb == BW_VERB_PUT ? request->parts.bytes : 0;
        header->note[BW_NOTE_PIECES] = request->parts.count;
        header->bytes = at + request->parts.count * sizeof *initiator->pieces;
        memcpy(slot + at, initiator->pieces, header->bytes - at);
        set_touches(request, transfer->verb == BW_VERB_PUT);
    } else if (transfer->notification) {
        header->note[BW_NOTE_VERB] = BW_VERB_NOTIFY;
        header->bytes = transfer->notification_bytes;
        memcpy(slot, transfer->notification, header->bytes);
        free(transfer->notification);
        transfer->notification = NULL;
    } else if (transfer->import) {
        header->note[BW_NOTE_GRANT] = transfer->import->grant;
        header->bytes = sizeof transfer->import->key;
        memcpy(slot, &transfer->import->key, header->bytes);
    }
    transfer->references++;
    transfer->requests++;
    bw_transfer_enqueue(transfer,
                        transfer->next < transfer->count ? &transfer->peer->to_request : NULL);
}

static byway_status begin_request(struct initiator *initiator, bool *moved)
{
    byway_peer *peer = initiator->peer;
    struct bw_agent_side *side = initiator->side;
    uint64_t number = initiator->begun;
    if (number == initiator->retired + BW_AGENT_SLOTS || !bw_slots_can_fill(&side->slots, number))
        return BYWAY_OK;
    struct request *request = request_at(initiator, number);
    memset(request, 0, offsetof(struct request, parts.list));
    bw_agent_lock(side->agent);
    byway_region *released = LIST_FIRST(&peer->to_release);
    if (released) {
        request->header.note[BW_NOTE_VERB] = BW_VERB_RELEASE;
        request->header.note[BW_NOTE_GRANT] = released->grant;
        LIST_REMOVE(released, entry);
        bw_peer_free_grant(peer, released);
    } else if ((request->transfer = TAILQ_FIRST(&peer->to_request))) {
        write_request(initiator, request, bw_slot_of(&side->slots, BW_SENDER, number).memory);
    }
    bw_agent_unlock(side->agent);
    if (!released && !request->transfer)
        return BYWAY_OK;
    initiator->begun++;
    *moved = true;
    return request->touches ? bw_copier_move(&side->copier, &side->slots, BW_SENDER, number,
                                             &request->parts, &request->ticket)
                            : BYWAY_OK;
}

/* A put to an agent of this process writes this process's memory until it is answered. */
static void send_requests(struct initiator *initiator, bool *moved)
{
    struct bw_agent_side *side = initiator->side;
    for (; initiator->sent < initiator->begun; initiator->sent++, *moved = true) {
        struct request *request = request_at(initiator, initiator->sent);
        if (!bw_copier_has_passed(&side->copier, request->ticket))
            return;
        bw_slots_send(&side->slots, &request->header);
        if (!request->touches || side->peer->same_process)
            continue;
        bw_agent_lock(side->agent);
        set_touches(request, false);
        bw_transfer_advance(request->transfer);
        bw_agent_unlock(side->agent);
    }
}

/* Under the agent's lock. */
static void read_reply(struct request *request, const struct bw_frame_header *reply,
                       const char *body)
{
    byway_transfer *transfer = request->transfer;
    enum bw_verb verb = request->header.note[BW_NOTE_VERB];
    byway_status status = (byway_status)reply->note[BW_NOTE_STATUS];
    if (transfer->is_over || bw_transfer_has_failed(transfer))
        return;
    if (status != BYWAY_OK) {
        bw_transfer_fail(transfer, bw_fail(status, "the peer refused it: %.*s",
                                           (int)bw_min(reply->bytes, BW_ERROR_MAX), body));
    } else if (verb == BW_VERB_GET && reply->bytes != request->parts.bytes) {
        bw_transfer_fail(transfer, bw_fail(BYWAY_ERR_MISMATCH, "the peer's reply is malformed"));
    } else if (verb == BW_VERB_GET) {
        set_touches(request, true);
    } else if (verb == BW_VERB_IMPORT) {
        transfer->import->bytes = bw_min(reply->note[BW_NOTE_BYTES], BW_OFFSET_MAX);
        transfer->import->rights = reply->note[BW_NOTE_RIGHTS];
        transfer->import->on_device = reply->note[BW_NOTE_ON_DEVICE];
        transfer->import->address = transfer->peer->maps ? reply->note[BW_NOTE_MAPPED] : 0;
    }
}

static byway_status take_reply(struct initiator *initiator, bool *moved)
{
    struct bw_agent_side *side = initiator->side;
    uint64_t number = initiator->answered;
    if (number >= bw_min(bw_slots_received(&side->slots), initiator->sent))
        return BYWAY_OK;
    struct request *request = request_at(initiator, initiator->answered++);
    *moved = true;
    if (!request->transfer)
        return BYWAY_OK;
    bw_agent_lock(side->agent);
    if (request->header.note[BW_NOTE_VERB] == BW_VERB_PING)
        bw_peer_keep_plan(initiator->peer);
    read_reply(request, bw_slots_header(&side->slots, number),
               bw_slot_of(&side->slots, BW_RECEIVER, number).memory);
    bw_agent_unlock(side->agent);
    if (!request->touches || request->header.note[BW_NOTE_VERB] != BW_VERB_GET)
        return BYWAY_OK;
    return bw_copier_move(&side->copier, &side->slots, BW_RECEIVER, number, &request->parts,
                          &request->ticket);
}

/* Under the agent's lock. */
static void retire(struct request *request)
{
    byway_transfer *transfer = request->transfer;
    if (!transfer)
        return;
    set_touches(request, false);
    transfer->requests--;
    transfer->crossed += request->bytes;
    bw_transfer_advance(transfer);
    bw_transfer_drop(transfer);
}

/* Under the agent's lock. */
static void end_kernel(byway_transfer *transfer)
{
    bw_transfer_enqueue(transfer, NULL);
    transfer->touches--;
    transfer->crossed = transfer->bytes;
    bw_transfer_advance(transfer);
}

/* Under the agent's lock. A kernel's success counts only if the peer is not known to be lost. */
static void retire_passed(struct initiator *initiator, bool *moved)
{
    struct bw_agent_side *side = initiator->side;
    for (; initiator->retired < initiator->answered; initiator->retired++, *moved = true) {
        struct request *request = request_at(initiator, initiator->retired);
        if (!bw_copier_has_passed(&side->copier, request->ticket))
            break;
        retire(request);
        bw_slots_release(&side->slots);
    }
    for (byway_transfer *transfer;
         (transfer = TAILQ_FIRST(&initiator->peer->launched)) &&
         bw_copier_has_passed(&side->copier, transfer->ticket) && !bw_failed(side->group) &&
         !atomic_load(&side->slots.mapped->abandoned);
         *moved = true)
        end_kernel(transfer);
}

/* See struct bw_mapped_state. */
static bool claim(struct bw_mapped_state *state, const byway_transfer *transfer)
{
    const byway_table *remote = transfer->remote;
    uint64_t before = atomic_exchange(&state->begun, transfer->ticket);
    for (size_t i = 0; i < remote->region_count; i++) {
        if (!atomic_load(&state->granted[remote->regions[i]->grant])) {
            atomic_store(&state->begun, before);
            return false;
        }
    }
    return true;
}

/* Behind a kernel that may have hung, a transfer waits where it can fail with nothing lent. */
static bool may_launch(const byway_peer *peer)
{
    const byway_transfer *ahead;
    uint64_t count = 0;
    uint64_t bytes = 0;
    TAILQ_FOREACH (ahead, &peer->launched, queued)
        if (bw_transfer_has_failed(ahead) || ++count == KERNELS_AHEAD ||
            (bytes += ahead->bytes) >= BYTES_AHEAD)
            return false;
    return !atomic_load(&peer->side.slots.mapped->closing); /* the group will give the cause */
}

/* Under the agent's lock. Gives a transfer whose kernel is to be launched now, or NULL. */
static byway_transfer *take_kernel(struct initiator *initiator)
{
    byway_peer *peer = initiator->peer;
    for (byway_transfer *transfer;
         (transfer = TAILQ_FIRST(&peer->to_launch)) && may_launch(peer);) {
        transfer->ticket = initiator->side->copier.ticket + 1;
        if (claim(initiator->side->slots.mapped, transfer)) {
            transfer->list = bw_kernel_list_trade(peer, transfer->list);
            transfer->touches++;
            bw_transfer_enqueue(transfer, &peer->launched);
            return transfer;
        }
        if (may_launch(peer))
            bw_transfer_fail(transfer, bw_fail(BYWAY_ERR_KEY, "the peer has withdrawn the key"));
    }
    return NULL;
}

/* Under the agent's lock. */
static void review(byway_peer *peer)
{
    for (byway_transfer *transfer = LIST_FIRST(&peer->transfers), *next; transfer;
         transfer = next) {
        next = LIST_NEXT(transfer, entry);
        bw_transfer_review(transfer);
    }
}

static byway_status begin_copies(struct initiator *initiator, bool *moved)
{
    struct bw_agent_side *side = initiator->side;
    BW_TRY(take_reply(initiator, moved));
    bw_agent_lock(side->agent);
    const byway_transfer *transfer = take_kernel(initiator);
    bw_agent_unlock(side->agent);
    *moved |= transfer != NULL;
    if (transfer)
        BW_TRY(bw_kernel_list_launch(transfer->list, &side->copier, side->slots.ended_on_gpu));
    return begin_request(initiator, moved);
}

static byway_status take_turn(struct initiator *initiator, bool *moved)
{
    struct bw_agent_side *side = initiator->side;
    *moved = bw_slots_progress(&side->slots);
    initiator->is_held_up = !bw_copier_enter(&side->copier);
    if (!initiator->is_held_up) {
        byway_status status = begin_copies(initiator, moved);
        bw_copier_leave(&side->copier);
        BW_TRY(status);
    }
    send_requests(initiator, moved);

    bw_agent_lock(side->agent);
    retire_passed(initiator, moved);
    if (side->pace.now - initiator->reviewed >= REVIEW_INTERVAL) {
        initiator->reviewed = side->pace.now;
        review(initiator->peer);
        bw_peer_keep_plan(initiator->peer);
    }
    bw_agent_unlock(side->agent);
    return BYWAY_OK;
}

/* The target's last replies may be slower than its goodbye. */
static bool has_heard_all(struct initiator *initiator)
{
    const struct bw_agent_side *side = initiator->side;
    if (!initiator->left_at)
        return false;
    return !bw_copier_is_busy(&side->copier) &&
           (initiator->answered == initiator->begun || !side->peer->remote ||
            side->slots.is_broken || bw_now() - initiator->left_at > BW_LEAVING_TIME);
}

/* Gives why the connection ends. The replies that came before that are taken first. */
static byway_status serve(struct initiator *initiator)
{
    struct bw_agent_side *side = initiator->side;
    BW_TRY(bw_side_open(side, true));
    while (!bw_side_is_stopping(side)) {
        bool moved;
        bool has_failed = bw_side_check(side) != BYWAY_OK;
        if (!initiator->left_at && atomic_load(&side->peer->left))
            initiator->left_at = bw_now();
        bool has_left = has_heard_all(initiator);
        byway_status status = take_turn(initiator, &moved);
        if (status != BYWAY_OK)
            return bw_side_fail(side, status);
        bool is_idle = !moved && !(initiator->is_held_up && initiator->left_at);
        if (is_idle && (has_left || (has_failed && initiator->left_at)))
            return bw_fail(BYWAY_ERR_PEER, "the peer's agent was destroyed, or its process exited");
        if (is_idle && has_failed)
            return bw_group_check(side->group);
        bw_side_pause(side, moved, initiator->is_held_up);
    }
    return bw_fail(BYWAY_ERR_CANCELLED, "this process is exiting");
}

static bool has_drained(void *argument)
{
    struct initiator *initiator = argument;
    const struct bw_agent_side *side = initiator->side;
    bool target_may_copy = false;
    for (uint64_t number = initiator->answered; number < initiator->sent; number++)
        target_may_copy |= request_at(initiator, number)->touches;
    bw_agent_lock(side->agent);
    review(initiator->peer);
    bw_agent_unlock(side->agent);
    return bw_copier_has_drained(&side->copier) &&
           (!target_may_copy || !bw_target_may_copy(side->tag));
}

static void let_go(struct initiator *initiator)
{
    byway_peer *peer = initiator->peer;
    struct bw_mapped_state *state = peer->side.slots.mapped;
    if (state)
        atomic_store(&state->ended, atomic_load(&state->begun));
    bw_agent_lock(peer->side.agent);
    for (; initiator->retired < initiator->begun; initiator->retired++)
        retire(request_at(initiator, initiator->retired));
    while (!TAILQ_EMPTY(&peer->launched))
        end_kernel(TAILQ_FIRST(&peer->launched));
    bw_kernel_lists_free(peer);
    bw_agent_unlock(peer->side.agent);
}

void *bw_initiator_run(void *argument)
{
    byway_peer *peer = argument;
    byway_agent *agent = peer->side.agent;
    struct initiator *initiator = calloc(1, sizeof *initiator);
    bw_process_enter_background();
    if (initiator) {
        initiator->peer = peer;
        initiator->side = &peer->side;
    }
    byway_status status = initiator ? serve(initiator) : bw_fail_memory();
    bw_agent_lock(agent);
    bw_peer_fail(peer, status);
    bw_agent_unlock(agent);
    /* A target in this process must stop now, since its last copies are waited for. */
    if (initiator && initiator->answered < initiator->sent && peer->side.peer->same_process)
        bw_group_fail(peer->side.group, bw_fail(BYWAY_ERR_ABORTED, "rank 1 has disconnected"));
    if (initiator && bw_side_await(has_drained, initiator))
        let_go(initiator);
    free(initiator);
    bw_side_close(&peer->side);
    bw_agent_lock(agent);
    bw_side_end(&peer->side);
    bw_peer_drop(peer);
    bw_agent_unlock(agent);
    return NULL;
}
