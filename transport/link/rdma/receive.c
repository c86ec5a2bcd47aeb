/* Putting segments in order, handing them to the caller, and advertising the caller's room. */
#include <string.h>

#include "transport/link/rdma/conn.h"
#include "transport/link/rdma/gpudirect.h"

static void refuse(struct bw_stream *stream, const char *what)
{
    bw_error_set("the peer sent a segment %s", what);
    bw_stream_fail(stream, BYWAY_ERR_MISMATCH);
}

static size_t ring_offset(uint32_t immediate)
{
    return (size_t)(immediate & BW_LINE_MASK) * BW_LINE;
}

void bw_inflow_land(struct bw_stream *stream, unsigned lane, struct bw_arrival arrival)
{
    struct bw_inflow *in = &stream->in;
    uint64_t ahead = ((arrival.immediate >> BW_NUMBER_SHIFT) - in->arrived) & BW_NUMBER_MASK;
    struct bw_landing *landing = &in->landings[(in->arrived + ahead) % BW_SEGMENTS];
    if (in->arrived + ahead - in->consumed >= BW_SEGMENTS || landing->bytes || !arrival.bytes)
        return refuse(stream, "that is empty, repeated or out of turn");
    if (!(arrival.immediate & BW_IS_DIRECT) &&
        ring_offset(arrival.immediate) + arrival.bytes > stream->ring_bytes)
        return refuse(stream, "that overruns the ring");
    *landing = (struct bw_landing){arrival.immediate, arrival.bytes, lane};

    while (in->arrived - in->consumed < BW_SEGMENTS &&
           (landing = &in->landings[in->arrived % BW_SEGMENTS])->bytes) {
        in->arrived++;
        in->landed += landing->bytes;
        in->owes_note |= !!(landing->immediate & BW_IS_LENT);
        stream->out.credits += landing->immediate >> BW_CREDIT_SHIFT & BW_CREDIT_MASK;
    }
    bw_outflow_credit(stream, stream->out.credits, stream->out.credits);
}

/* Bytes that came ahead of the advert for a piece of device memory take one more hop, by the NIC.
 */
static byway_status deliver_by(const struct bw_stream *stream, const struct bw_port *port,
                               const struct bw_landing *landing, const struct bw_piece *part)
{
    struct bw_piece from = {stream->in_ring + ring_offset(landing->immediate) + stream->in.partly,
                            part->bytes, stream->block};
    if (!(landing->immediate & BW_IS_DIRECT))
        BW_TRY(bw_loop_write(port, part, &from));
    return bw_loop_flush(port, part);
}

/* The port that wrote the bytes flushes them. If it has since been lost, which takes far longer
 * than its writes do to cross the bus, another port's read serves. */
static byway_status deliver_to_device(const struct bw_stream *stream,
                                      const struct bw_landing *landing, const struct bw_piece *part)
{
    const char *why = stream->loss;
    for (unsigned i = 0; i < stream->lane_count; i++) {
        const struct bw_rail *rail = &stream->lanes[(landing->lane + i) % stream->lane_count].rail;
        if (!rail->live)
            continue;
        if (deliver_by(stream, rail->port, landing, part) == BYWAY_OK)
            return BYWAY_OK;
        why = byway_last_error();
    }
    return bw_fail_gpudirect(why);
}

static bool deliver(struct bw_stream *stream, const struct bw_landing *landing,
                    const struct bw_piece *part)
{
    bool direct = landing->immediate & BW_IS_DIRECT;
    if (direct && (!part->region || stream->in.position + part->bytes > stream->in.advertised))
        refuse(stream, "to memory that was not on offer");
    else if (bw_is_on_device(part))
        bw_stream_fail(stream, deliver_to_device(stream, landing, part));
    else if (!direct)
        memcpy(part->address, stream->in_ring + ring_offset(landing->immediate) + stream->in.partly,
               part->bytes);
    return stream->failure == BYWAY_OK;
}

/* Returns how much of the piece is filled. */
static size_t fill(struct bw_stream *stream, const struct bw_piece *piece)
{
    struct bw_inflow *in = &stream->in;
    size_t filled = 0;
    while (filled < piece->bytes && in->consumed < in->arrived) {
        struct bw_landing *landing = &in->landings[in->consumed % BW_SEGMENTS];
        struct bw_piece part = {(char *)piece->address + filled,
                                bw_min(piece->bytes - filled, landing->bytes - in->partly),
                                piece->region};
        if (!deliver(stream, landing, &part))
            break;
        filled += part.bytes;
        in->position += part.bytes;
        in->partly += part.bytes;
        if (in->partly == landing->bytes) {
            landing->bytes = in->partly = 0;
            in->consumed++;
        }
    }
    return filled;
}

/* `start` is the piece's place in the stream. False if it has to wait for a free advert. */
static bool advertise(struct bw_stream *stream, const struct bw_piece *piece, uint64_t start)
{
    struct bw_inflow *in = &stream->in;
    uint64_t from = bw_max(start, bw_max(in->wanted, in->landed));
    if (!bw_goes_in_place(piece) || from >= start + piece->bytes)
        return true;
    while (in->adverts_done < in->adverts_made &&
           in->adverts[(in->adverts_done + 1) % BW_ADVERTS].end <= in->landed)
        in->adverts_done++;
    if (in->adverts_made - in->adverts_done == BW_ADVERTS)
        return false;
    struct bw_advert *advert = &in->adverts[++in->adverts_made % BW_ADVERTS];
    advert->start = from;
    advert->end = in->advertised = start + piece->bytes;
    advert->address = (uintptr_t)piece->address + (from - start);
    for (unsigned i = 0; i < stream->lane_count; i++)
        advert->keys[i] = piece->region->keys[stream->lanes[i].rail.port->index]->rkey;
    return true;
}

size_t bw_inflow_receive(struct bw_stream *stream, const struct bw_piece *pieces, unsigned count)
{
    struct bw_inflow *in = &stream->in;
    uint64_t first = in->position;
    uint64_t start = first;
    for (const struct bw_piece *piece = pieces; piece < pieces + count; piece++) {
        if ((in->position != start || fill(stream, piece) < piece->bytes) &&
            !advertise(stream, piece, start))
            break;
        start += piece->bytes;
        in->wanted = bw_max(in->wanted, start);
    }
    return in->position - first;
}
