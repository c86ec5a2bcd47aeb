/* Cutting the caller's pieces into segments, and keeping each until it has arrived. */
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

static bool can_post(const struct bw_stream *stream)
{
    for (unsigned i = 0; i < stream->stripe_count; i++)
        if (!bw_rail_has_room(&stream->lanes[stream->stripes[i]].rail))
            return false;
    return stream->stripe_count > 0;
}

static void post(struct bw_stream *stream, struct bw_segment *segment)
{
    bool large = segment->bytes >= STRIPE_MIN;
    bool lent = segment->immediate & BW_IS_LENT;
    unsigned index = stream->stripes[large ? stream->out.turn++ % stream->stripe_count : 0];
    struct bw_rdma_lane *lane = &stream->lanes[index];
    bw_rail_post(
        &lane->rail,
        &(struct bw_write){
            .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
            .immediate = segment->immediate,
            .local = segment->from,
            .bytes = segment->bytes,
            .local_key = lent ? segment->region->keys[lane->rail.port->index]->lkey : lane->key,
            .remote = segment->to,
            .remote_key = segment->immediate & BW_IS_DIRECT ? segment->keys[index] : lane->peer_key,
            .in_place = lent,
            .signal = large || lent,
        });
    segment->lane = (int)index;
    segment->ticket = lane->rail.posted;
}

void bw_outflow_resend(struct bw_stream *stream)
{
    struct bw_outflow *out = &stream->out;
    for (uint64_t number = out->arrived; number < out->made; number++) {
        struct bw_segment *segment = &out->segments[number % BW_SEGMENTS];
        if (segment->lane >= 0)
            continue;
        if (!can_post(stream))
            return;
        post(stream, segment);
    }
    out->has_orphans = false;
}

/* The advert that holds the next byte, or NULL. Cuts *limit to where that answer changes. */
static const struct bw_advert *find_advert(struct bw_outflow *out, size_t *limit)
{
    for (;; out->advert_number++) {
        const struct bw_advert *advert = &out->adverts[out->advert_number % BW_ADVERTS];
        if (out->advert_numbers[out->advert_number % BW_ADVERTS] != out->advert_number)
            return NULL;
        if (advert->end <= out->position)
            continue;
        bool holds = advert->start <= out->position;
        *limit = bw_min(*limit, (holds ? advert->end : advert->start) - out->position);
        return holds ? advert : NULL;
    }
}

/* The room from the ring's head, without wrapping. */
static size_t ring_room(const struct bw_stream *stream)
{
    const struct bw_outflow *out = &stream->out;
    size_t to_end = stream->ring_bytes - (out->ring_head & (stream->ring_bytes - 1));
    return bw_min(bw_min(stream->ring_bytes - (out->ring_head - out->ring_tail), to_end),
                  stream->ring_bytes / 8);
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
static size_t lend(const struct bw_stream *stream, struct cursor *at, size_t limit)
{
    size_t stripe = bw_round_up(at->piece->bytes / stream->stripe_count + 1, 4 * STRIPE_MIN);
    size_t bytes = bw_min(bw_min(at->piece->bytes - at->offset, stripe), limit);
    advance(at, bytes);
    return bytes;
}

/* A large piece that can go in place waits to hear whether it can land in place too. */
static bool must_ask(struct bw_stream *stream, const struct cursor *at)
{
    struct bw_outflow *out = &stream->out;
    if (at->piece->bytes < BW_IN_PLACE_MIN || out->position < out->wanted)
        return false;
    if (out->asked <= out->position) {
        out->asked = out->position + at->piece->bytes - at->offset;
        stream->in.owes_note = true;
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

static bool send_segment(struct bw_stream *stream, struct cursor *at)
{
    struct bw_outflow *out = &stream->out;
    size_t limit = stream->segment_max;
    const struct bw_advert *advert = find_advert(out, &limit);
    bool lent = bw_goes_in_place(at->piece);
    bool uses_ring = !lent || !advert;
    if (lent && !advert && must_ask(stream, at))
        return false;
    limit = uses_ring ? bw_min(limit, ring_room(stream)) : limit;
    if (!limit || out->made - bw_min(out->consumed, out->settled) == BW_SEGMENTS ||
        !can_post(stream))
        return false;

    size_t offset = out->ring_head & (stream->ring_bytes - 1);
    struct bw_segment *segment = &out->segments[out->made % BW_SEGMENTS];
    segment->from = lent ? (char *)at->piece->address + at->offset : stream->out_ring + offset;
    segment->region = at->piece->region;
    segment->bytes = lent ? lend(stream, at, limit) : gather(at, stream->out_ring + offset, limit);
    segment->to = stream->peer_block + sizeof(struct bw_mailboxes) + offset;
    if (advert) {
        segment->to = advert->address + (out->position - advert->start);
        memcpy(segment->keys, advert->keys, sizeof segment->keys);
    }
    segment->immediate = (advert ? BW_IS_DIRECT : 0) | (lent ? BW_IS_LENT : 0) |
                         (out->made & BW_NUMBER_MASK) << BW_NUMBER_SHIFT |
                         give_credit(&stream->in) << BW_CREDIT_SHIFT | offset / BW_LINE;
    out->ring_head += uses_ring ? bw_round_up(segment->bytes, BW_LINE) : 0;
    segment->ring_end = out->ring_head;
    out->position += segment->bytes;
    out->made++;
    post(stream, segment);
    return true;
}

/* The NIC may read lent memory again, for a retry, until it has seen its own acknowledgement. */
static bool is_settled(const struct bw_stream *stream, uint64_t number)
{
    const struct bw_segment *segment = &stream->out.segments[number % BW_SEGMENTS];
    if (!(segment->immediate & BW_IS_LENT))
        return true;
    if (number >= stream->out.arrived || segment->lane < 0)
        return false;
    const struct bw_rail *rail = &stream->lanes[segment->lane].rail;
    return !rail->live || rail->completed >= segment->ticket;
}

void bw_outflow_settle(struct bw_stream *stream)
{
    struct bw_outflow *out = &stream->out;
    while (out->settled < out->made && is_settled(stream, out->settled))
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

size_t bw_outflow_send(struct bw_stream *stream, const struct bw_piece *pieces, unsigned count)
{
    struct cursor at = {pieces, pieces + count, 0};
    advance(&at, stream->out.position - stream->out.taken);
    bool going = !stream->out.has_orphans && !stream->peer_gone;
    while (going && at.piece < at.end)
        going = send_segment(stream, &at);
    bw_outflow_settle(stream);
    return bw_outflow_take(&stream->out, pieces, count);
}

void bw_outflow_credit(struct bw_stream *stream, uint64_t arrived, uint64_t consumed)
{
    struct bw_outflow *out = &stream->out;
    if (arrived > out->made || consumed > arrived) {
        bw_error_set("the peer acknowledged data that was never sent");
        bw_stream_fail(stream, BYWAY_ERR_MISMATCH);
        return;
    }
    out->arrived = bw_max(out->arrived, arrived);
    if (consumed > out->consumed) {
        out->consumed = consumed;
        out->ring_tail = out->segments[(consumed - 1) % BW_SEGMENTS].ring_end;
    }
}
