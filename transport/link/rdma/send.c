/*
 * The sending side: cuts the caller's pieces or frames into segments, and keeps each segment until
 * it has arrived.
 */
#include <string.h>

#include "transport/link/rdma/conn.h"

/* Smaller segments all take one rail, where they need no sorting and keep its caches warm. */
#define STRIPE_MIN (16 * BW_KIB)

/* Switches route a write with an immediate by one fixed way. So a larger segment is a plain write,
 * which they may route adaptively, and its trailer has the immediate. */
#define ADAPTIVE_ABOVE (8 * BW_KIB)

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
    if (bw_has_no_rail(conn))
        return conn->stripe_count && bw_rdma_socket_has_room(conn);
    for (unsigned i = 0; i < conn->stripe_count; i++)
        if (!bw_rail_has_room(&conn->rails[conn->stripes[i]].qp))
            return false;
    return true;
}

static void post(struct bw_rdma_conn *conn, struct bw_rdma_segment *segment)
{
    const struct bw_piece *from = &segment->from;
    bool large = from->bytes >= STRIPE_MIN;
    unsigned index = conn->stripes[large ? conn->out.turn++ % conn->stripe_count : 0];
    segment->rail = (int)index;
    if (index == BW_SOCKET) {
        segment->ticket = bw_rdma_socket_post(conn, segment);
        return;
    }

    struct bw_rdma_rail *rail = &conn->rails[index];
    struct bw_write writes[2];
    unsigned count = 0;
    if (from->bytes)
        writes[count++] = (struct bw_write){
            .opcode = IBV_WR_RDMA_WRITE,
            .local = from->address,
            .bytes = from->bytes,
            .local_key = bw_key_of(from->region, rail->qp.port)->lkey,
            .remote = segment->to,
            .remote_key = segment->immediate & BW_IS_DIRECT ? segment->keys[index] : rail->peer_key,
            .in_place = from->region->on_device,
        };
    if (!count || segment->immediate & BW_HAS_TRAILER)
        writes[count++] = bw_mail_write(
            conn, index, &conn->mail->out.trailers[segment - conn->out.segments],
            segment->of_frame ? sizeof(struct bw_trailer) : offsetof(struct bw_trailer, header));

    struct bw_write *last = &writes[count - 1];
    last->opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    last->immediate = segment->immediate;
    last->signal = large || segment->immediate & BW_IS_LENT;
    bw_rail_post(&rail->qp, writes, count);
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

static struct bw_piece ring_piece(const struct bw_rdma_conn *conn, size_t offset, size_t bytes)
{
    return (struct bw_piece){conn->out_ring + (conn->out.ring_head & (conn->ring_bytes - 1)) +
                                 offset,
                             bytes, &conn->block->head};
}

/* The sender of a lent piece waits for the receiver, which has posted if there is a CTS. */
static bool is_lent(const struct bw_piece *piece, const struct bw_cts *cts)
{
    return bw_goes_in_place(piece) && (cts || piece->bytes >= BW_RENDEZVOUS_MIN);
}

/* Copies to the ring from as many pieces as fit, up to one that is lent or that no NIC can copy. */
static struct bw_piece gather(struct bw_rdma_conn *conn, struct cursor *at,
                              const struct bw_cts *cts, size_t limit)
{
    size_t bytes = 0;
    while (bytes < limit && at->piece < at->end && !is_lent(at->piece, cts)) {
        struct bw_piece from = {(char *)at->piece->address + at->offset,
                                bw_min(at->piece->bytes - at->offset, limit - bytes),
                                at->piece->region};
        struct bw_piece to = ring_piece(conn, bytes, from.bytes);
        if (!bw_is_on_device(&from))
            memcpy(to.address, from.address, from.bytes);
        else if (!bw_rdma_copy_by_nic(conn, conn->stripes[0], &to, &from))
            break;
        bytes += from.bytes;
        advance(at, from.bytes);
    }
    return ring_piece(conn, 0, bytes);
}

/* Even a piece that fits in one segment is shared among the rails. */
static struct bw_piece lend(const struct bw_rdma_conn *conn, struct cursor *at, size_t limit)
{
    size_t stripe = bw_round_up(at->piece->bytes / conn->stripe_count + 1, 4 * STRIPE_MIN);
    struct bw_piece part = {(char *)at->piece->address + at->offset,
                            bw_min(bw_min(at->piece->bytes - at->offset, stripe), limit),
                            at->piece->region};
    advance(at, part.bytes);
    return part;
}

/* A piece that is lent waits to hear whether it can land in place too. */
static bool must_ask(struct bw_rdma_conn *conn, const struct cursor *at)
{
    struct bw_outflow *out = &conn->out;
    if (out->position < out->wanted)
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

/* The segment to make next, or NULL if the window or a rail is full. */
static struct bw_rdma_segment *next_segment(struct bw_rdma_conn *conn)
{
    struct bw_outflow *out = &conn->out;
    bool has_room = out->made - bw_min(out->consumed, out->settled) < BW_SEGMENTS &&
                    !out->has_orphans && !conn->peer_gone && can_post(conn);
    return has_room ? &out->segments[out->made % BW_SEGMENTS] : NULL;
}

/* Numbers and posts a segment that has its `from`. It goes to `position` under the CTS, or without
 * one, to the peer's ring. */
static void send_segment(struct bw_rdma_conn *conn, struct bw_rdma_segment *segment, bool lent,
                         const struct bw_cts *cts, uint64_t position)
{
    struct bw_outflow *out = &conn->out;
    size_t bytes = segment->from.bytes;
    size_t offset = out->ring_head & (conn->ring_bytes - 1);
    bool has_trailer = segment->of_frame || bytes > ADAPTIVE_ABOVE;
    segment->to = conn->peer_block + sizeof(struct bw_mailboxes) + offset;
    if (cts) {
        segment->to = cts->address + (position - cts->start);
        memcpy(segment->keys, cts->keys, sizeof segment->keys);
    }
    if (has_trailer)
        conn->mail->out.trailers[out->made % BW_SEGMENTS].bytes = bytes;
    segment->immediate = (cts ? BW_IS_DIRECT : 0) | (lent ? BW_IS_LENT : 0) |
                         (has_trailer ? BW_HAS_TRAILER : 0) |
                         (out->made & BW_NUMBER_MASK) << BW_NUMBER_SHIFT |
                         give_credit(&conn->in) << BW_CREDIT_SHIFT | offset / BW_LINE;
    if (!cts || segment->from.region == &conn->block->head)
        out->ring_head += bw_round_up(bytes, BW_LINE);
    segment->ring_end = out->ring_head;
    out->made++;
    post(conn, segment);
}

static bool send_from_pieces(struct bw_rdma_conn *conn, struct cursor *at)
{
    struct bw_outflow *out = &conn->out;
    struct bw_rdma_segment *segment = next_segment(conn);
    size_t limit = conn->segment_max;
    const struct bw_cts *cts = find_cts(out, &limit);
    bool lent = is_lent(at->piece, cts);
    limit = lent && cts ? limit : bw_min(limit, ring_room(conn));
    if ((lent && !cts && must_ask(conn, at)) || !segment || !limit)
        return false;

    segment->from = lent ? lend(conn, at, limit) : gather(conn, at, cts, limit);
    if (!segment->from.bytes)
        return false;
    send_segment(conn, segment, lent, cts, out->position);
    out->position += segment->from.bytes;
    return true;
}

/* Frames take turns on the rails whole. Of one that is too large only the header goes, and the
 * receiver reports that. */
static bool send_from_frame(struct bw_rdma_conn *conn, const struct bw_frame *frame)
{
    struct bw_outflow *out = &conn->out;
    struct bw_rdma_segment *segment = next_segment(conn);
    const struct bw_cts *cts = &out->frames[out->frames_made % BW_FRAMES];
    uint64_t left = frame->header.bytes <= cts->end ? frame->header.bytes - out->frame_made : 0;
    struct bw_piece from = {(void *)((uintptr_t)frame->body.address + out->frame_made),
                            bw_min(left, conn->segment_max), frame->body.region};
    if (!from.region || !cts->address)
        from.bytes = bw_min(from.bytes, ring_room(conn));
    if (!segment || (left && !from.bytes))
        return false;

    segment->from = from.region ? from : ring_piece(conn, 0, from.bytes);
    if (!from.region && from.bytes)
        memcpy(segment->from.address, from.address, from.bytes);
    segment->of_frame = true;
    segment->ends_frame = from.bytes == left;
    conn->mail->out.trailers[out->made % BW_SEGMENTS].header = frame->header;
    send_segment(conn, segment, true, cts->address ? cts : NULL, out->frame_made);
    out->frame_made = segment->ends_frame ? 0 : out->frame_made + from.bytes;
    out->frames_made += segment->ends_frame;
    return true;
}

/* The NIC may read lent memory again, for a retry, until it has seen its own acknowledgement. The
 * socket loses nothing, but it moves only while the caller keeps calling. */
static bool is_settled(const struct bw_rdma_conn *conn, uint64_t number)
{
    const struct bw_rdma_segment *segment = &conn->out.segments[number % BW_SEGMENTS];
    if (segment->rail == BW_SOCKET)
        return conn->socket.segments_written >= segment->ticket;
    if (!(segment->immediate & BW_IS_LENT))
        return true;
    return number < conn->out.arrived && segment->rail >= 0 &&
           conn->rails[segment->rail].qp.completed >= segment->ticket;
}

static void settle(struct bw_rdma_conn *conn)
{
    struct bw_outflow *out = &conn->out;
    while (out->settled < out->made && is_settled(conn, out->settled)) {
        const struct bw_rdma_segment *segment = &out->segments[out->settled++ % BW_SEGMENTS];
        if (!segment->of_frame)
            out->released += segment->from.bytes;
        else
            out->frame_settled = segment->ends_frame ? 0 : out->frame_settled + segment->from.bytes;
        out->frames_settled += segment->ends_frame;
    }
}

static size_t take(struct bw_outflow *out, const struct bw_piece *pieces, unsigned count)
{
    size_t offered = 0;
    for (unsigned i = 0; i < count; i++)
        offered += pieces[i].bytes;
    size_t moved = bw_min(out->released - out->taken, offered);
    out->taken += moved;
    out->held_up = moved < offered;
    return moved;
}

size_t bw_outflow_send(struct bw_rdma_conn *conn, const struct bw_piece *pieces, unsigned count)
{
    struct cursor at = {pieces, pieces + count, 0};
    advance(&at, conn->out.position - conn->out.taken);
    for (bool going = true; going && at.piece < at.end;)
        going = send_from_pieces(conn, &at);
    settle(conn);
    return take(&conn->out, pieces, count);
}

void bw_outflow_send_frames(struct bw_rdma_conn *conn, struct bw_frame_queue *queue)
{
    struct bw_outflow *out = &conn->out;
    settle(conn);
    for (bool going = true; going && out->frames_made < bw_min(queue->posted, out->frames_cleared);)
        going = send_from_frame(conn, bw_frame_at(queue, out->frames_made));
    settle(conn);
    queue->done = out->frames_settled;
    queue->moved = out->frame_settled;
    out->held_up = queue->done < queue->posted;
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
