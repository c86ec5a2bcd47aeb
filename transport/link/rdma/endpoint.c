/* The endpoint's verbs: over the rails, or once none is left, over the socket. */
#include <stdlib.h>

#include "base/text.h"
#include "transport/bootstrap/socket.h"
#include "transport/link/frames.h"
#include "transport/link/rdma/conn.h"
#include "transport/link/rdma/gpudirect.h"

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

static byway_status fail_closed(void)
{
    return bw_fail(BYWAY_ERR_PEER, "the connection closed");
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
    bw_rdma_conn_fail(conn, bw_fail_gpudirect(byway_last_error()));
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
    if (!conn->tcp && !any_goes_in_place(pieces, count))
        *moved = bw_outflow_send(conn, pieces, count);
    if (!conn->tcp && !*moved)
        bw_rdma_conn_poll(conn);
    if (conn->tcp) {
        BW_TRY(bw_rdma_socket_send(conn, pieces, count, moved));
        return outcome(conn);
    }
    if (!*moved)
        *moved = bw_outflow_send(conn, pieces, count);
    bw_rdma_conn_tell(conn);
    return conn->peer_gone && !*moved && count ? fail_closed() : outcome(conn);
}

/* A receiver that has all it wants stops calling, and its sender would be left waiting for an ack.
 * So it takes lent segments only once it has had the credit to say that they have arrived. */
static bool may_take(struct bw_rdma_conn *conn)
{
    if (conn->in.owes_arrival)
        bw_rdma_conn_tell(conn);
    return !conn->in.owes_arrival || !conn->stripe_count || conn->peer_gone;
}

static byway_status conn_receive(struct bw_endpoint *endpoint, const struct bw_piece *pieces,
                                 unsigned count, size_t *moved)
{
    struct bw_rdma_conn *conn = (struct bw_rdma_conn *)endpoint;
    struct bw_inflow *in = &conn->in;
    *moved = 0;
    BW_TRY(outcome(conn));
    if (!conn->tcp && (in->consumed == in->arrived || in->owes_arrival))
        bw_rdma_conn_poll(conn);
    if (conn->tcp && in->consumed == in->arrived) {
        BW_TRY(bw_rdma_socket_receive(conn, pieces, count, moved));
        return outcome(conn);
    }
    if (may_take(conn))
        *moved = bw_inflow_receive(conn, pieces, count);
    bw_rdma_conn_tell(conn);
    return conn->peer_gone && !*moved && count ? fail_closed() : outcome(conn);
}

static byway_status conn_send_frames(struct bw_endpoint *endpoint, struct bw_frame_queue *queue)
{
    struct bw_rdma_conn *conn = (struct bw_rdma_conn *)endpoint;
    uint64_t done = queue->done;
    BW_TRY(outcome(conn));
    if (!conn->tcp)
        bw_rdma_conn_poll(conn);
    if (!conn->out.by_socket)
        bw_outflow_send_frames(conn, queue);
    if (conn->tcp) {
        queue->moved = conn->out.by_socket ? queue->moved : 0;
        conn->out.by_socket = true;
        return bw_send_frames_as_bytes(endpoint, queue);
    }
    bw_rdma_conn_tell(conn);
    bool stuck = queue->done == done && done < queue->posted;
    return conn->peer_gone && stuck ? fail_closed() : outcome(conn);
}

/* One ack tells of the arrivals and of the new frames, before any flush. */
static byway_status conn_receive_frames(struct bw_endpoint *endpoint, struct bw_frame_queue *queue)
{
    struct bw_rdma_conn *conn = (struct bw_rdma_conn *)endpoint;
    uint64_t done = queue->done;
    BW_TRY(outcome(conn));
    if (!conn->tcp) {
        bw_inflow_post_frames(conn, queue);
        bw_rdma_conn_poll(conn);
        bw_rdma_conn_tell(conn);
    }
    if (!conn->in.by_socket && may_take(conn))
        bw_inflow_take_frames(conn, queue);
    if (conn->tcp) {
        BW_TRY(outcome(conn));
        queue->moved = conn->in.by_socket ? queue->moved : 0;
        conn->in.by_socket = true;
        return bw_receive_frames_as_bytes(endpoint, queue);
    }
    if (queue->moved) /* the rest of the frame may need room in the ring */
        bw_rdma_conn_tell(conn);
    bool stuck = queue->done == done && done < queue->posted;
    return conn->peer_gone && stuck ? fail_closed() : outcome(conn);
}

static bool is_flushed(const struct bw_rdma_conn *conn)
{
    if (conn->peer_gone)
        return true;
    bool flushed = conn->stripe_count && conn->agreed == conn->stopped && !conn->out.has_orphans &&
                   !conn->in.owes_ack;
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
    if (!conn->tcp) {
        bw_rdma_conn_poll(conn);
        bw_rdma_conn_tick(conn, now);
    }
    if (conn->tcp)
        return bw_rdma_conn_replay(conn) ? conn->tcp->ops->poll(conn->tcp, now, flushed)
                                         : outcome(conn);
    bw_rdma_conn_tell(conn);
    *flushed = is_flushed(conn);
    return outcome(conn);
}

/* Credits and data share the rails, so a sender and a receiver wait on the same descriptors. */
static unsigned conn_arm(struct bw_endpoint *endpoint, bool sending, bool receiving,
                         struct pollfd fds[BW_ENDPOINT_FDS])
{
    struct bw_rdma_conn *conn = (struct bw_rdma_conn *)endpoint;
    bw_rdma_conn_recover(conn);
    if (conn->tcp)
        return conn->tcp->ops->arm(conn->tcp, sending || conn->out.arrived < conn->out.made,
                                   receiving, fds);
    unsigned count = 0;
    for (struct bw_rdma_rail *rail = conn->rails; rail < conn->rails + conn->rail_count; rail++)
        if (rail->qp.live)
            fds[count++] = (struct pollfd){.fd = bw_rail_arm(&rail->qp), .events = POLLIN};
    if (conn->socket >= 0)
        fds[count++] = (struct pollfd){.fd = conn->socket, .events = POLLIN};
    return count;
}

void bw_rdma_conn_free(struct bw_rdma_conn *conn)
{
    if (conn->tcp)
        conn->tcp->ops->close(conn->tcp);
    bw_socket_close(&conn->socket);
    for (unsigned i = 0; i < conn->rail_count; i++)
        bw_rail_close(&conn->rails[i].qp);
    bw_verbs_region_free(conn->block);
    free(conn);
}

static void conn_close(struct bw_endpoint *endpoint)
{
    bw_rdma_conn_free((struct bw_rdma_conn *)endpoint);
}

void bw_rdma_conn_start(struct bw_rdma_conn *conn, int socket)
{
    static const struct bw_endpoint_ops ops = {.send = conn_send,
                                               .receive = conn_receive,
                                               .send_frames = conn_send_frames,
                                               .receive_frames = conn_receive_frames,
                                               .poll = conn_poll,
                                               .arm = conn_arm,
                                               .close = conn_close};
    conn->endpoint = (struct bw_endpoint){.ops = &ops, .path = BYWAY_PATH_RDMA};
    conn->socket = socket;
    conn->mail = (struct bw_mailboxes *)conn->block->head.address;
    conn->in_ring = (char *)(conn->mail + 1);
    conn->out_ring = conn->in_ring + conn->ring_bytes;
    conn->out.cts_number = 1;
    conn->ticked = bw_now();
    conn->segment_max = BW_SEGMENT_MAX;
    for (unsigned i = 0; i < conn->rail_count; i++)
        conn->segment_max = bw_min(conn->segment_max, conn->rails[i].qp.port->message_max);
    bw_rdma_conn_choose_stripes(conn);
}
