/*
 * The receiving side: orders segments, hands them to the caller, and advertises the caller's
 * buffers in CTS entries.
 */
#include <string.h>

#include "transport/link/rdma/conn.h"
#include "transport/link/rdma/gpudirect.h"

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
    if (in->arrived + ahead - in->consumed >= BW_SEGMENTS || landing->bytes || !arrival.bytes)
        return refuse(conn, "that is empty, repeated or out of turn");
    if (!(arrival.immediate & BW_IS_DIRECT) &&
        ring_offset(arrival.immediate) + arrival.bytes > conn->ring_bytes)
        return refuse(conn, "that overruns the ring");
    *landing = (struct bw_landing){arrival.immediate, arrival.bytes, rail};

    while (in->arrived - in->consumed < BW_SEGMENTS &&
           (landing = &in->landings[in->arrived % BW_SEGMENTS])->bytes) {
        in->arrived++;
        in->landed += landing->bytes;
        in->owes_ack |= !!(landing->immediate & BW_IS_LENT);
        conn->out.credits += landing->immediate >> BW_CREDIT_SHIFT & BW_CREDIT_MASK;
    }
    bw_outflow_credit(conn, conn->out.credits, conn->out.credits);
}

/* The NIC copies on the bytes that came ahead of the CTS for a piece of device memory. */
static byway_status deliver_by(const struct bw_rdma_conn *conn, const struct bw_port *port,
                               const struct bw_landing *landing, const struct bw_piece *part)
{
    struct bw_piece from = {conn->in_ring + ring_offset(landing->immediate) + conn->in.partly,
                            part->bytes, &conn->block->head};
    if (!(landing->immediate & BW_IS_DIRECT))
        BW_TRY(bw_loop_write(port, part, &from));
    return bw_loop_flush(port, part);
}

/* The port that wrote the bytes flushes them. If it has since been lost, which takes far longer
 * than its writes do to cross the bus, another port's read serves. */
static byway_status deliver_to_device(const struct bw_rdma_conn *conn,
                                      const struct bw_landing *landing, const struct bw_piece *part)
{
    const char *why = conn->loss;
    for (unsigned i = 0; i < conn->rail_count; i++) {
        const struct bw_rail *qp = &conn->rails[(landing->rail + i) % conn->rail_count].qp;
        if (!qp->live)
            continue;
        if (deliver_by(conn, qp->port, landing, part) == BYWAY_OK)
            return BYWAY_OK;
        why = byway_last_error();
    }
    return bw_fail_gpudirect(why);
}

static bool deliver(struct bw_rdma_conn *conn, const struct bw_landing *landing,
                    const struct bw_piece *part)
{
    bool direct = landing->immediate & BW_IS_DIRECT;
    if (direct && (!part->region || conn->in.position + part->bytes > conn->in.advertised))
        refuse(conn, "to memory that was not on offer");
    else if (bw_is_on_device(part))
        bw_rdma_conn_fail(conn, deliver_to_device(conn, landing, part));
    else if (!direct)
        memcpy(part->address, conn->in_ring + ring_offset(landing->immediate) + conn->in.partly,
               part->bytes);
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
        if (!deliver(conn, landing, &part))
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
    for (unsigned i = 0; i < conn->rail_count; i++)
        cts->keys[i] = bw_key_of(piece->region, conn->rails[i].qp.port)->rkey;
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
