/*
 * The pair's socket. It tells of rails that stop and come back, and while none is up it carries the
 * acks and the segments. A segment always has a place at the receiver, so nothing waits behind one.
 */
#include "transport/link/rdma/conn.h"

#define HEAD sizeof(struct bw_record)

/* A socket that cannot be resumed says nothing about the peer: it may have run over a lost link.
 * Else the peer has gone, which counts once all that it sent has been read. */
static void check(struct bw_rdma_conn *conn, struct bw_socket_flow *flow, byway_status status)
{
    struct bw_rdma_socket *socket = &conn->socket;
    if (status == BYWAY_OK)
        return;
    flow->failed = true;
    if (status == BYWAY_ERR_MISMATCH)
        return bw_rdma_conn_fail(conn, status);
    if (status != BYWAY_ERR_PEER)
        socket->is_lost = socket->in.failed = socket->out.failed = true;
    conn->peer_gone = socket->in.failed && !socket->is_lost;
}

/* Moves what is left of the record, and then `body`. False if nothing moved. */
static bool move(struct bw_rdma_conn *conn, struct bw_socket_flow *flow, struct bw_piece body)
{
    struct bw_endpoint *tcp = conn->socket.tcp;
    struct bw_piece pieces[2];
    unsigned count = 0;
    size_t moved = 0;
    if (flow->moved < HEAD)
        pieces[count++] =
            (struct bw_piece){(char *)&flow->record + flow->moved, HEAD - flow->moved};
    if (body.bytes)
        pieces[count++] = body;
    if (!flow->failed)
        check(conn, flow,
              (flow == &conn->socket.out ? tcp->ops->send : tcp->ops->receive)(tcp, pieces, count,
                                                                               &moved));
    flow->moved += moved;
    return moved;
}

static size_t body_moved(const struct bw_socket_flow *flow)
{
    return bw_max(flow->moved, HEAD) - HEAD;
}

/* A body in device memory crosses a bounce buffer, part by part. A NIC whose rail is lost can often
 * still make that copy. */
static size_t next_part(const struct bw_rdma_conn *conn, const struct bw_socket_flow *flow)
{
    return bw_min(flow->body.bytes - flow->copied, conn->socket.bounce_bytes);
}

static bool copy_part(struct bw_rdma_conn *conn, struct bw_socket_flow *flow)
{
    size_t bytes = next_part(conn, flow);
    struct bw_piece device = {(char *)flow->body.address + flow->copied, bytes, flow->body.region};
    struct bw_piece bounce = {flow->bounce, bytes, &conn->block->head};
    bool sending = flow == &conn->socket.out;
    if (!bw_rdma_copy_by_nic(conn, 0, sending ? &bounce : &device, sending ? &device : &bounce))
        return false;
    flow->copied += bytes;
    return true;
}

/* What is left of the body, or of its part in the bounce buffer, which ends at `part_end`. */
static struct bw_piece rest_of_body(const struct bw_rdma_conn *conn,
                                    const struct bw_socket_flow *flow, size_t part_end)
{
    size_t at = body_moved(flow);
    if (bw_is_on_device(&flow->body))
        return (struct bw_piece){flow->bounce + at % conn->socket.bounce_bytes, part_end - at};
    return (struct bw_piece){(void *)((uintptr_t)flow->body.address + at), flow->body.bytes - at};
}

static void begin(struct bw_socket_flow *flow, struct bw_piece body)
{
    flow->record.bytes = body.bytes;
    flow->body = body.bytes ? body : (struct bw_piece){0};
    flow->busy = true;
}

static void end(struct bw_rdma_conn *conn, struct bw_socket_flow *flow)
{
    flow->busy = false;
    flow->moved = flow->copied = 0;
    bw_rdma_wake(conn);
}

/* True once no record is under way. */
static bool finish_writing(struct bw_rdma_conn *conn)
{
    struct bw_socket_flow *out = &conn->socket.out;
    if (!out->busy)
        return true;
    while (out->moved < HEAD + out->body.bytes) {
        if (bw_is_on_device(&out->body) && out->copied == body_moved(out) && !copy_part(conn, out))
            return false;
        if (!move(conn, out, rest_of_body(conn, out, out->copied)))
            return false;
    }
    conn->socket.segments_written = conn->socket.segments_posted;
    end(conn, out);
    return true;
}

static bool begin_step(struct bw_rdma_conn *conn)
{
    for (unsigned i = 0; i < conn->rail_count; i++) {
        struct bw_revival *revival = &conn->rails[i].revival;
        if (revival->sent == revival->said)
            continue;
        conn->socket.out.record =
            (struct bw_record){BW_RECORD_STEP, .step = revival->own[revival->sent++ % 2]};
        begin(&conn->socket.out, (struct bw_piece){0});
        return true;
    }
    return false;
}

/* An entry of the table changes on its way only if the peer has had it, and will not look again. */
static bool begin_ack(struct bw_rdma_conn *conn)
{
    struct bw_rdma_socket *socket = &conn->socket;
    struct bw_ack *ack = &socket->out.record.ack;
    bool on_first = bw_has_no_rail(conn);
    if (!socket->owes_ack && !(on_first && bw_ack_is_due(conn)))
        return false;
    socket->owes_ack = false;
    socket->unflushed |= on_first;
    socket->out.record.kind = BW_RECORD_ACK;
    bw_ack_fill(conn, on_first, ack);
    size_t bytes = ack->frames_from < ack->frames_to ? sizeof conn->in.frames : 0;
    begin(&socket->out, (struct bw_piece){conn->in.frames, bytes});
    return true;
}

/* Steps go first, so the peer has taken a rail back before it hears that the rail has stopped. */
void bw_rdma_socket_write(struct bw_rdma_conn *conn)
{
    for (bool going = true; going;)
        going = finish_writing(conn) && (begin_step(conn) || begin_ack(conn));
}

bool bw_rdma_socket_has_room(const struct bw_rdma_conn *conn)
{
    return !conn->socket.out.busy;
}

uint64_t bw_rdma_socket_post(struct bw_rdma_conn *conn, const struct bw_rdma_segment *segment)
{
    struct bw_rdma_socket *socket = &conn->socket;
    socket->out.record = (struct bw_record){
        BW_RECORD_SEGMENT,
        .segment = {segment->to, segment->immediate,
                    conn->mail->out.trailers[segment - conn->out.segments].header}};
    socket->segments_posted++;
    socket->unflushed = true;
    begin(&socket->out, segment->from);
    finish_writing(conn);
    return socket->segments_posted;
}

static bool find_body(struct bw_rdma_conn *conn, const struct bw_record *record,
                      struct bw_piece *body)
{
    if (record->kind == BW_RECORD_SEGMENT)
        return bw_inflow_find_room(conn, record->segment.immediate, record->segment.to,
                                   record->bytes, body);
    bool has_frames =
        record->kind == BW_RECORD_ACK && record->ack.frames_from < record->ack.frames_to;
    *body = (struct bw_piece){conn->socket.frames, has_frames ? sizeof conn->socket.frames : 0};
    if (record->kind <= BW_RECORD_STEP && record->bytes == body->bytes)
        return true;
    bw_rdma_conn_fail(conn, bw_fail(BYWAY_ERR_MISMATCH, "the peer sent a malformed record"));
    return false;
}

/* True once a whole record is there. */
static bool finish_reading(struct bw_rdma_conn *conn)
{
    struct bw_socket_flow *in = &conn->socket.in;
    struct bw_piece body = {0};
    while (in->moved < HEAD)
        if (!move(conn, in, body))
            return false;
    if (!in->busy) {
        if (!find_body(conn, &in->record, &body))
            return false;
        begin(in, body);
    }
    while ((bw_is_on_device(&in->body) ? in->copied : body_moved(in)) < in->body.bytes) {
        body = rest_of_body(conn, in, in->copied + next_part(conn, in));
        if (!(body.bytes ? move(conn, in, body) : copy_part(conn, in)))
            return false;
    }
    end(conn, in);
    return true;
}

static void land(struct bw_rdma_conn *conn, const struct bw_record *record)
{
    uint32_t immediate = record->segment.immediate;
    conn->mail->in.trailers[(immediate >> BW_NUMBER_SHIFT) % BW_SEGMENTS] =
        (struct bw_trailer){record->bytes, record->segment.header};
    bw_inflow_land(conn, BW_SOCKET, (struct bw_arrival){immediate, record->bytes});
}

void bw_rdma_socket_read(struct bw_rdma_conn *conn)
{
    const struct bw_record *record = &conn->socket.in.record;
    while (conn->failure == BYWAY_OK && finish_reading(conn)) {
        if (record->kind == BW_RECORD_SEGMENT) {
            land(conn, record);
        } else if (record->kind == BW_RECORD_STEP) {
            bw_revival_hear(conn, &record->step);
        } else {
            bw_ack_apply(conn, &record->ack, conn->socket.frames);
            conn->socket.peer_has_no_rail = record->ack.stopped == bw_every_rail(conn);
        }
    }
}

void bw_rdma_socket_poll(struct bw_rdma_conn *conn, bw_time now)
{
    struct bw_rdma_socket *socket = &conn->socket;
    bool flushed = false;
    check(conn, &socket->out, socket->tcp->ops->poll(socket->tcp, now, &flushed));
    socket->unflushed &= !flushed || socket->out.busy || socket->out.failed;
}

/* While a record waits for a NIC to copy it, the socket would be ready all the time. */
unsigned bw_rdma_socket_arm(struct bw_rdma_conn *conn, struct pollfd fds[BW_ENDPOINT_FDS])
{
    struct bw_rdma_socket *socket = &conn->socket;
    if (socket->in.failed || *conn->gpu_error)
        return 0;
    return socket->tcp->ops->arm(socket->tcp, socket->out.busy && !socket->out.failed, true, fds);
}
