/*
 * The sending side: cuts the caller's pieces into segments, and keeps each segment until it has
 * arrived.
 */
#include <string.h>

#include "transport/link/rdma/conn.h"

/* Smaller segments all take one rail, where they need no sorting and keep its caches warm. */
#define STRIPE_MIN (16 * BW_KIB)

/* A place in the pieces that a call offers. */
struct cursor {
    const struct bw_piece *piece;
    const struct bw_piece *end;
    size_t offset;
};

static void advance(struct cursor *at, size_t bytes)
{
    at->offset += bytes;
    while (at->piece < at->end && at->offset >= at->piece->bytes)
        at->offset -= at->piece++->bytes;
}

static bool can_post(const struct bw_rdma_conn *conn)
{
    for (unsigned i = 0; i < conn->stripe_count; i++)
        if (!bw_rail_has_room(&conn->rails[conn->stripes[i]].qp))
            return false;
    return conn->stripe_count > 0;
}

static void post(struct bw_rdma_conn *conn, struct bw_rdma_segment *segment)
{
    bool large = segment->bytes >= STRIPE_MIN;
    bool lent = segment->immediate & BW_IS_LENT;
    unsigned index = conn->stripes[large ? conn->out.turn++ % conn->stripe_count : 0];
    struct bw_rdma_rail *rail = &conn->rails[index];
    bw_rail_post(
        &rail->qp,
        &(struct bw_write){
            .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
            .immediate = segment->immediate,
            .local = segment->from,
            .bytes = segment->bytes,
            .local_key = lent ? bw_key_of(segment->region, rail->qp.port)->lkey : rail->key,
            .remote = segment->to,
            .remote_key = segment->immediate & BW_IS_DIRECT ? segment->keys[index] : rail->peer_key,
            .in_place = lent,
            .signal = large || lent,
        });
    segment->rail = (int)index;
    segment->ticket = rail->qp.posted;
}

void bw_outflow_resend(struct bw_rdma_conn *conn)
{
    struct bw_outflow *out = &conn->out;
    for (uint64_t number = out->arrived; number < out->made; number++) {
        struct bw_rdma_segment *segment = &out->segments[number % BW_SEGMENTS];
        if (segment->rail >= 0)
            continue;
        if (!can_post(conn))
            return;
        post(conn, segment);
    }
    out->has_orphans = false;
}

/* The CTS that holds the next byte, or NULL. Cuts *limit to where that answer changes. */
static const struct bw_cts *find_cts(struct bw_outflow *out, size_t *limit)
{
    for (;; out->cts_number++) {
        const struct bw_cts *cts = &out->cts_slots[out->cts_number % BW_CTS_SLOTS];
        if (out->cts_numbers[out->cts_number % BW_CTS_SLOTS] != out->cts_number)
            return NULL;
        if (cts->end <= out->position)
            continue;
        bool holds = cts->start <= out->position;
        *limit = bw_min(*limit, (holds ? cts->end : cts->start) - out->position);
        return holds ? cts : NULL;
    }
}

/* The room from the ring's head, without wrapping. */
static size_t ring_room(const struct bw_rdma_conn *conn)
{
    const struct bw_outflow *out = &conn->out;
    size_t to_end = conn->ring_bytes - (out->ring_head & (conn->ring_bytes - 1));
    return bw_min(bw_min(conn->ring_bytes - (out->ring_head - out->ring_tail), to_end),
                  conn->ring_bytes / 8);
}

/* Copies from as many pieces as fit, up to one that goes in place. */
static size_t gather(struct cursor *at, char *to, size_t limit)
{
    size_t bytes = 0;
    while (bytes < limit && at->piece < at->end && !bw_goes_in_place(at->piece)) {
        size_t part = bw_min(at->piece->bytes - at->offset, limit - bytes);
        memcpy(to + bytes, (char *)at->piece->address + at->offset, part);
        bytes += part;
        advance(at, part);
    }
    return bytes;
}

/* Even a piece that fits in one segment is shared among the rails. */
static size_t lend(const struct bw_rdma_conn *conn, struct cursor *at, size_t limit)
{
    size_t stripe = bw_round_up(at->piece->bytes / conn->stripe_count + 1, 4 * STRIPE_MIN);
    size_t bytes = bw_min(bw_min(at->piece->bytes - at->offset, stripe), limit);
    advance(at, bytes);
    return bytes;
}

/* A large piece that can go in place waits to hear whether it can land in place too. */
static bool must_ask(struct bw_rdma_conn *conn, const struct cursor *at)
{
    struct bw_outflow *out = &conn->out;
    if (at->piece->bytes < BW_IN_PLACE_MIN || out->position < out->wanted)
        return false;
    if (out->asked <= out->position) {
        out->asked = out->position + at->piece->bytes - at->offset;
        conn->in.owes_ack = true;
    }
    return true;
}

/* The credit that rides in an immediate. */
static uint32_t give_credit(struct bw_inflow *in)
{
    uint32_t credit = bw_min(in->consumed - in->credited, BW_CREDIT_MASK);
    in->credited += credit;
    if (in->credited == in->consumed && !in->partly) {
        in->told = in->consumed;
        in->told_position = in->position;
    }
    return credit;
}

static bool send_segment(struct bw_rdma_conn *conn, struct cursor *at)
{
    struct bw_outflow *out = &conn->out;
    size_t limit = conn->segment_max;
    const struct bw_cts *cts = find_cts(out, &limit);
    bool lent = bw_goes_in_place(at->piece);
    bool uses_ring = !lent || !cts;
    if (lent && !cts && must_ask(conn, at))
        return false;
    limit = uses_ring ? bw_min(limit, ring_room(conn)) : limit;
    if (!limit || out->made - bw_min(out->consumed, out->settled) == BW_SEGMENTS || !can_post(conn))
        return false;

    size_t offset = out->ring_head & (conn->ring_bytes - 1);
    struct bw_rdma_segment *segment = &out->segments[out->made % BW_SEGMENTS];
    segment->from = lent ? (char *)at->piece->address + at->offset : conn->out_ring + offset;
    segment->region = at->piece->region;
    segment->bytes = lent ? lend(conn, at, limit) : gather(at, conn->out_ring + offset, limit);
    segment->to = conn->peer_block + sizeof(struct bw_mailboxes) + offset;
    if (cts) {
        segment->to = cts->address + (out->position - cts->start);
        memcpy(segment->keys, cts->keys, sizeof segment->keys);
    }
    segment->immediate = (cts ? BW_IS_DIRECT : 0) | (lent ? BW_IS_LENT : 0) |
                         (out->made & BW_NUMBER_MASK) << BW_NUMBER_SHIFT |
                         give_credit(&conn->in) << BW_CREDIT_SHIFT | offset / BW_LINE;
    out->ring_head += uses_ring ? bw_round_up(segment->bytes, BW_LINE) : 0;
    segment->ring_end = out->ring_head;
    out->position += segment->bytes;
    out->made++;
    post(conn, segment);
    return true;
}

/* The NIC may read lent memory again, for a retry, until it has seen its own acknowledgement. */
static bool is_settled(const struct bw_rdma_conn *conn, uint64_t number)
{
    const struct bw_rdma_segment *segment = &conn->out.segments[number % BW_SEGMENTS];
    if (!(segment->immediate & BW_IS_LENT))
        return true;
    if (number >= conn->out.arrived || segment->rail < 0)
        return false;
    const struct bw_rail *qp = &conn->rails[segment->rail].qp;
    return !qp->live || qp->completed >= segment->ticket;
}

void bw_outflow_settle(struct bw_rdma_conn *conn)
{
    struct bw_outflow *out = &conn->out;
    while (out->settled < out->made && is_settled(conn, out->settled))
        out->released += out->segments[out->settled++ % BW_SEGMENTS].bytes;
}

size_t bw_outflow_take(struct bw_outflow *out, const struct bw_piece *pieces, unsigned count)
{
    size_t offered = 0;
    for (unsigned i = 0; i < count; i++)
        offered += pieces[i].bytes;
    size_t moved = bw_min(out->released - out->taken, offered);
    out->taken += moved;
    return moved;
}

size_t bw_outflow_send(struct bw_rdma_conn *conn, const struct bw_piece *pieces, unsigned count)
{
    struct cursor at = {pieces, pieces + count, 0};
    advance(&at, conn->out.position - conn->out.taken);
    bool going = !conn->out.has_orphans && !conn->peer_gone;
    while (going && at.piece < at.end)
        going = send_segment(conn, &at);
    bw_outflow_settle(conn);
    return bw_outflow_take(&conn->out, pieces, count);
}

void bw_outflow_credit(struct bw_rdma_conn *conn, uint64_t arrived, uint64_t consumed)
{
    struct bw_outflow *out = &conn->out;
    if (arrived > out->made || consumed > arrived) {
        bw_error_set("the peer acknowledged data that was never sent");
        bw_rdma_conn_fail(conn, BYWAY_ERR_MISMATCH);
        return;
    }
    out->arrived = bw_max(out->arrived, arrived);
    if (consumed > out->consumed) {
        out->consumed = consumed;
        out->ring_tail = out->segments[(consumed - 1) % BW_SEGMENTS].ring_end;
    }
}
