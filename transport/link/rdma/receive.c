/*
 * The receiving side: orders segments, hands them to the caller, and advertises the caller's
 * buffers in CTS entries.
 */
#include <string.h>

#include "transport/link/frames.h"
#include "transport/link/rdma/conn.h"

static void refuse(struct bw_rdma_conn *conn, const char *what)
{
    bw_error_set("the peer sent a segment %s", what);
    bw_rdma_conn_fail(conn, BYWAY_ERR_MISMATCH);
}

static size_t ring_offset(uint32_t immediate)
{
    return (size_t)(immediate & BW_LINE_MASK) * BW_LINE;
}

void bw_inflow_land(struct bw_rdma_conn *conn, unsigned rail, struct bw_arrival arrival)
{
    struct bw_inflow *in = &conn->in;
    uint64_t ahead = ((arrival.immediate >> BW_NUMBER_SHIFT) - in->arrived) & BW_NUMBER_MASK;
    struct bw_landing *landing = &in->landings[(in->arrived + ahead) % BW_SEGMENTS];
    uint64_t bytes = arrival.immediate & BW_HAS_TRAILER
                         ? conn->mail->in.trailers[landing - in->landings].bytes
                         : arrival.bytes;
    if (in->arrived + ahead - in->consumed >= BW_SEGMENTS || landing->has_come ||
        (!bytes && !in->frames_posted))
        return refuse(conn, "that is empty, repeated or out of turn");
    if (bytes > BW_SEGMENT_MAX || (!(arrival.immediate & BW_IS_DIRECT) &&
                                   ring_offset(arrival.immediate) + bytes > conn->ring_bytes))
        return refuse(conn, "that is too long, or overruns the ring");
    *landing = (struct bw_landing){arrival.immediate, bytes, rail, true};

    while (in->arrived - in->consumed < BW_SEGMENTS &&
           (landing = &in->landings[in->arrived % BW_SEGMENTS])->has_come) {
        in->arrived++;
        in->landed += landing->bytes;
        if (landing->immediate & BW_IS_LENT)
            in->owes_ack = in->owes_arrival = true;
        conn->out.credits += landing->immediate >> BW_CREDIT_SHIFT & BW_CREDIT_MASK;
    }
    bw_outflow_credit(conn, conn->out.credits, conn->out.credits);
}

static bool find_in(const struct bw_piece *offer, uint64_t to, size_t bytes, struct bw_piece *room)
{
    uint64_t offset = to - (uintptr_t)offer->address;
    *room = (struct bw_piece){(void *)(uintptr_t)to, bytes, offer->region};
    return offer->region && offset <= offer->bytes && bytes <= offer->bytes - offset;
}

bool bw_inflow_find_room(struct bw_rdma_conn *conn, uint32_t immediate, uint64_t to, size_t bytes,
                         struct bw_piece *room)
{
    const struct bw_inflow *in = &conn->in;
    if (!(immediate & BW_IS_DIRECT)) {
        *room = (struct bw_piece){conn->in_ring + ring_offset(immediate) % conn->ring_bytes, bytes};
        if (ring_offset(immediate) + bytes <= conn->ring_bytes)
            return true;
        refuse(conn, "that overruns the ring");
        return false;
    }
    for (uint64_t number = in->frames_done; number < in->frames_posted; number++)
        if (find_in(&in->rooms[number % BW_FRAMES], to, bytes, room))
            return true;
    for (uint64_t number = in->cts_done + 1; number <= in->cts_made; number++)
        if (in->cts_slots[number % BW_CTS_SLOTS].end > in->landed &&
            find_in(&in->rooms[number % BW_CTS_SLOTS], to, bytes, room))
            return true;
    refuse(conn, "to memory that was not on offer");
    return false;
}

/* One flush covers all that the rail has brought so far. The socket flushes as it copies. */
static bool flush(struct bw_rdma_conn *conn, const struct bw_landing *landing,
                  const struct bw_piece *part)
{
    if (landing->rail == BW_SOCKET || !bw_verbs_region(part->region)->needs_flush ||
        conn->rails[landing->rail].flushed > conn->in.consumed)
        return true;
    if (!bw_rdma_copy_by_nic(conn, landing->rail, part, NULL))
        return false;
    conn->rails[landing->rail].flushed = conn->in.arrived;
    return true;
}

/* Bytes that came ahead of their CTS are copied on from the ring. False if they cannot be yet. */
static bool deliver(struct bw_rdma_conn *conn, const struct bw_landing *landing,
                    const struct bw_piece *part, bool was_offered)
{
    bool direct = landing->immediate & BW_IS_DIRECT;
    char *in_ring = conn->in_ring + ring_offset(landing->immediate) + conn->in.partly;
    if (direct && (!part->region || !was_offered))
        refuse(conn, "to memory that was not on offer");
    else if (direct && bw_is_on_device(part))
        return flush(conn, landing, part);
    else if (bw_is_on_device(part))
        return bw_rdma_copy_by_nic(conn, landing->rail, part,
                                   &(struct bw_piece){in_ring, part->bytes, &conn->block->head});
    else if (!direct)
        memcpy(part->address, in_ring, part->bytes);
    return conn->failure == BYWAY_OK;
}

/* Returns how much of the piece is filled. */
static size_t fill(struct bw_rdma_conn *conn, const struct bw_piece *piece)
{
    struct bw_inflow *in = &conn->in;
    size_t filled = 0;
    while (filled < piece->bytes && in->consumed < in->arrived) {
        struct bw_landing *landing = &in->landings[in->consumed % BW_SEGMENTS];
        struct bw_piece part = {(char *)piece->address + filled,
                                bw_min(piece->bytes - filled, landing->bytes - in->partly),
                                piece->region};
        if (!deliver(conn, landing, &part, in->position + part.bytes <= in->advertised))
            break;
        filled += part.bytes;
        in->position += part.bytes;
        in->partly += part.bytes;
        if (in->partly == landing->bytes) {
            landing->has_come = false;
            in->partly = 0;
            in->consumed++;
        }
    }
    return filled;
}

static void fill_keys(const struct bw_rdma_conn *conn, const struct bw_region *region,
                      struct bw_cts *cts)
{
    for (unsigned i = 0; i < conn->rail_count; i++)
        cts->keys[i] = bw_key_of(region, conn->rails[i].qp.port)->rkey;
}

/* `start` is the piece's place in the stream. False if no CTS slot is free. */
static bool advertise(struct bw_rdma_conn *conn, const struct bw_piece *piece, uint64_t start)
{
    struct bw_inflow *in = &conn->in;
    uint64_t from = bw_max(start, bw_max(in->wanted, in->landed));
    if (!bw_goes_in_place(piece) || from >= start + piece->bytes)
        return true;
    while (in->cts_done < in->cts_made &&
           in->cts_slots[(in->cts_done + 1) % BW_CTS_SLOTS].end <= in->landed)
        in->cts_done++;
    if (in->cts_made - in->cts_done == BW_CTS_SLOTS)
        return false;
    struct bw_cts *cts = &in->cts_slots[++in->cts_made % BW_CTS_SLOTS];
    cts->start = from;
    cts->end = in->advertised = start + piece->bytes;
    cts->address = (uintptr_t)piece->address + (from - start);
    fill_keys(conn, piece->region, cts);
    in->rooms[cts - in->cts_slots] =
        (struct bw_piece){(char *)piece->address + (from - start), cts->end - from, piece->region};
    return true;
}

size_t bw_inflow_receive(struct bw_rdma_conn *conn, const struct bw_piece *pieces, unsigned count)
{
    struct bw_inflow *in = &conn->in;
    uint64_t first = in->position;
    uint64_t start = first;
    for (const struct bw_piece *piece = pieces; piece < pieces + count; piece++) {
        if ((in->position != start || fill(conn, piece) < piece->bytes) &&
            !advertise(conn, piece, start))
            break;
        start += piece->bytes;
        in->wanted = bw_max(in->wanted, start);
    }
    return in->position - first;
}

/* A frame's entry is free, since the frame that had it before is done. */
void bw_inflow_post_frames(struct bw_rdma_conn *conn, struct bw_frame_queue *queue)
{
    struct bw_inflow *in = &conn->in;
    for (; in->frames_posted < queue->posted; in->frames_posted++) {
        const struct bw_piece *body = &bw_frame_at(queue, in->frames_posted)->body;
        struct bw_cts *cts = &in->frames[in->frames_posted % BW_FRAMES];
        in->rooms[cts - in->frames] = *body;
        *cts = (struct bw_cts){0, body->bytes, body->region ? (uintptr_t)body->address : 0};
        if (body->region)
            fill_keys(conn, body->region, cts);
    }
}

static bool take_segment(struct bw_rdma_conn *conn, struct bw_frame_queue *queue)
{
    struct bw_inflow *in = &conn->in;
    struct bw_landing *landing = &in->landings[in->consumed % BW_SEGMENTS];
    struct bw_frame *frame = bw_frame_at(queue, in->frames_done);
    if (in->frames_done == in->frames_posted || !(landing->immediate & BW_HAS_TRAILER)) {
        refuse(conn, "that belongs to no posted frame");
        return false;
    }
    frame->header = conn->mail->in.trailers[in->consumed % BW_SEGMENTS].header;
    bw_rdma_conn_fail(conn, bw_frame_check_room(frame));
    if (in->frame_done + landing->bytes > frame->header.bytes)
        refuse(conn, "that overruns its frame");
    struct bw_piece part = {(void *)((uintptr_t)frame->body.address + in->frame_done),
                            landing->bytes, frame->body.region};
    if (conn->failure != BYWAY_OK || (part.bytes && !deliver(conn, landing, &part, true)))
        return false;

    landing->has_come = false;
    in->consumed++;
    in->position += part.bytes;
    in->frame_done += part.bytes;
    if (in->frame_done == frame->header.bytes) {
        in->frames_done++;
        in->frame_done = 0;
    }
    return true;
}

void bw_inflow_take_frames(struct bw_rdma_conn *conn, struct bw_frame_queue *queue)
{
    for (bool going = true; going && conn->in.consumed < conn->in.arrived;)
        going = take_segment(conn, queue);
    queue->done = conn->in.frames_done;
    queue->moved = conn->in.frame_done;
}
