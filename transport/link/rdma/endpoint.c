/* The endpoint's verbs. */
#include <stdlib.h>

#include "base/text.h"
#include "transport/link/rdma/conn.h"
#include "transport/link/rdma/gpudirect.h"
#include "transport/link/tcp/tcp.h"

void bw_rdma_conn_fail(struct bw_rdma_conn *conn, byway_status status)
{
    if (status == BYWAY_OK || conn->failure != BYWAY_OK)
        return;
    conn->failure = status;
    bw_text_copy(conn->error, sizeof conn->error, byway_last_error());
}

static byway_status outcome(const struct bw_rdma_conn *conn)
{
    return conn->failure == BYWAY_OK ? BYWAY_OK : bw_fail(conn->failure, "%s", conn->error);
}

/* What a peer sent before it left may still be waiting for a NIC to copy it. */
static byway_status conclude(const struct bw_rdma_conn *conn, bool stuck)
{
    if (stuck && conn->peer_gone && !*conn->gpu_error)
        return bw_fail(BYWAY_ERR_PEER, "the connection closed");
    return outcome(conn);
}

static bool copy_by_port(const struct bw_port *port, const struct bw_piece *to,
                         const struct bw_piece *from)
{
    return port->loop && (!from || bw_loop_write(port, to, from) == BYWAY_OK) &&
           bw_loop_flush(port, to) == BYWAY_OK;
}

/* The ports of live rails come first. Losing a rail takes far longer than its port's writes do to
 * cross the bus, so another port's flush then serves. */
bool bw_rdma_copy_by_nic(struct bw_rdma_conn *conn, unsigned first, const struct bw_piece *to,
                         const struct bw_piece *from)
{
    for (int live = 1; live >= 0; live--) {
        for (unsigned i = 0; i < conn->rail_count; i++) {
            struct bw_rail *qp = &conn->rails[(first + i) % conn->rail_count].qp;
            if (qp->live != live)
                continue;
            if (copy_by_port(qp->port, to, from))
                return true;
            if (live && !from && !i) { /* a rail that cannot flush its own writes is lost */
                bw_rail_blame(qp, BW_FAULT_REFUSED);
                bw_wait_fds(NULL, 0, bw_after(BW_MS));
            }
        }
    }
    bw_text_copy(conn->gpu_error, sizeof conn->gpu_error, byway_last_error());
    return false;
}

static bool any_goes_in_place(const struct bw_piece *pieces, unsigned count)
{
    bool any = false;
    for (unsigned i = 0; i < count; i++)
        any |= bw_goes_in_place(&pieces[i]);
    return any;
}

/* The rails are read only if something is waited for or a CTS may have come, so a small send of
 * plain memory costs one post. */
static byway_status conn_send(struct bw_endpoint *endpoint, const struct bw_piece *pieces,
                              unsigned count, size_t *moved)
{
    struct bw_rdma_conn *conn = (struct bw_rdma_conn *)endpoint;
    *moved = 0;
    BW_TRY(outcome(conn));
    if (!any_goes_in_place(pieces, count))
        *moved = bw_outflow_send(conn, pieces, count);
    if (!*moved) {
        bw_rdma_conn_poll(conn);
        *moved = bw_outflow_send(conn, pieces, count);
    }
    bw_rdma_conn_tell(conn);
    return conclude(conn, !*moved && count);
}

/* A receiver that has all it wants stops calling, and its sender would be left waiting for an ack.
 * So it takes lent segments only once it has had the credit to say that they have arrived. */
static bool may_take(struct bw_rdma_conn *conn)
{
    if (conn->in.owes_arrival)
        bw_rdma_conn_tell(conn);
    return !conn->in.owes_arrival || conn->peer_gone;
}

static byway_status conn_receive(struct bw_endpoint *endpoint, const struct bw_piece *pieces,
                                 unsigned count, size_t *moved)
{
    struct bw_rdma_conn *conn = (struct bw_rdma_conn *)endpoint;
    struct bw_inflow *in = &conn->in;
    *moved = 0;
    BW_TRY(outcome(conn));
    if (in->consumed == in->arrived || in->owes_arrival)
        bw_rdma_conn_poll(conn);
    if (may_take(conn))
        *moved = bw_inflow_receive(conn, pieces, count);
    bw_rdma_conn_tell(conn);
    return conclude(conn, !*moved && count);
}

static byway_status conn_send_frames(struct bw_endpoint *endpoint, struct bw_frame_queue *queue)
{
    struct bw_rdma_conn *conn = (struct bw_rdma_conn *)endpoint;
    uint64_t done = queue->done;
    BW_TRY(outcome(conn));
    bw_rdma_conn_poll(conn);
    bw_outflow_send_frames(conn, queue);
    bw_rdma_conn_tell(conn);
    return conclude(conn, queue->done == done && done < queue->posted);
}

/* One ack tells of the arrivals and of the new frames, before any flush. */
static byway_status conn_receive_frames(struct bw_endpoint *endpoint, struct bw_frame_queue *queue)
{
    struct bw_rdma_conn *conn = (struct bw_rdma_conn *)endpoint;
    uint64_t done = queue->done;
    BW_TRY(outcome(conn));
    bw_inflow_post_frames(conn, queue);
    bw_rdma_conn_poll(conn);
    bw_rdma_conn_tell(conn);
    if (may_take(conn))
        bw_inflow_take_frames(conn, queue);
    if (queue->moved) /* the rest of the frame may need room in the ring */
        bw_rdma_conn_tell(conn);
    return conclude(conn, queue->done == done && done < queue->posted);
}

static bool is_flushed(const struct bw_rdma_conn *conn)
{
    if (conn->peer_gone)
        return true;
    bool flushed = (conn->agreed == conn->stopped || conn->out.arrived == conn->out.made) &&
                   !conn->out.has_orphans && !conn->in.owes_ack && !conn->socket.unflushed;
    for (const struct bw_rdma_rail *rail = conn->rails; rail < conn->rails + conn->rail_count;
         rail++)
        flushed &= !rail->qp.live || rail->qp.completed == rail->qp.posted;
    return flushed;
}

static byway_status conn_poll(struct bw_endpoint *endpoint, bw_time now, bool *flushed)
{
    struct bw_rdma_conn *conn = (struct bw_rdma_conn *)endpoint;
    *flushed = false;
    BW_TRY(outcome(conn));
    bw_rdma_conn_poll(conn);
    bw_rdma_conn_tick(conn, now);
    bw_rdma_conn_tell(conn);
    bw_rdma_socket_poll(conn, now);
    *flushed = is_flushed(conn);
    return outcome(conn);
}

/* Credits and data share the rails, so a sender and a receiver wait on the same descriptors. */
static unsigned conn_arm(struct bw_endpoint *endpoint, bool sending, bool receiving,
                         struct pollfd fds[BW_ENDPOINT_FDS])
{
    struct bw_rdma_conn *conn = (struct bw_rdma_conn *)endpoint;
    (void)sending, (void)receiving;
    bw_rdma_conn_recover(conn);
    unsigned count = bw_rdma_socket_arm(conn, fds);
    for (struct bw_rdma_rail *rail = conn->rails; rail < conn->rails + conn->rail_count; rail++)
        if (rail->qp.live)
            fds[count++] = (struct pollfd){.fd = bw_rail_arm(&rail->qp), .events = POLLIN};
    return count;
}

void bw_rdma_conn_free(struct bw_rdma_conn *conn)
{
    if (conn->socket.tcp)
        conn->socket.tcp->ops->close(conn->socket.tcp);
    for (unsigned i = 0; i < conn->rail_count; i++) {
        bw_rail_close(&conn->rails[i].qp);
        bw_revival_end(&conn->rails[i].revival);
    }
    bw_verbs_region_free(conn->block);
    free(conn);
}

static void conn_close(struct bw_endpoint *endpoint)
{
    bw_rdma_conn_free((struct bw_rdma_conn *)endpoint);
}

byway_status bw_rdma_conn_start(struct bw_rdma_conn *conn, int *socket)
{
    static const struct bw_endpoint_ops ops = {.send = conn_send,
                                               .receive = conn_receive,
                                               .send_frames = conn_send_frames,
                                               .receive_frames = conn_receive_frames,
                                               .poll = conn_poll,
                                               .arm = conn_arm,
                                               .close = conn_close};
    BW_TRY(bw_tcp_endpoint(socket, &conn->socket.tcp));
    conn->endpoint = (struct bw_endpoint){.ops = &ops, .loss = conn->loss};
    conn->mail = (struct bw_mailboxes *)conn->block->head.address;
    conn->in_ring = (char *)(conn->mail + 1);
    conn->out_ring = conn->in_ring + conn->ring_bytes;
    conn->socket.in.bounce = conn->out_ring + conn->ring_bytes;
    conn->socket.out.bounce = conn->socket.in.bounce + conn->socket.bounce_bytes;
    conn->out.cts_number = 1;
    conn->ticked = bw_now();
    conn->segment_max = BW_SEGMENT_MAX;
    for (unsigned i = 0; i < conn->rail_count; i++) {
        conn->segment_max = bw_min(conn->segment_max, conn->rails[i].qp.port->message_max);
        if (!conn->rails[i].qp.live) {
            conn->stopped |= 1U << i;
            bw_revival_note_loss(conn, i);
        }
    }
    conn->agreed = conn->peer_stopped = conn->stopped;
    bw_rdma_conn_choose_stripes(conn);
    bw_rdma_report_losses(conn);
    conn->socket.in_use = conn->socket.peer_has_no_rail = bw_has_no_rail(conn);
    return BYWAY_OK;
}
