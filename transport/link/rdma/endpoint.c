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

static byway_status check_for_socket(struct bw_rdma_conn *conn, const struct bw_piece *pieces,
                                     unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (bw_is_on_device(&pieces[i]))
            bw_rdma_conn_fail(conn, bw_fail_gpudirect(conn->loss));
    return outcome(conn);
}

static byway_status send_over_socket(struct bw_rdma_conn *conn, const struct bw_piece *pieces,
                                     unsigned count, size_t *moved)
{
    *moved = bw_outflow_take(&conn->out, pieces, count);
    if (*moved || !bw_rdma_conn_replay(conn))
        return outcome(conn);
    BW_TRY(check_for_socket(conn, pieces, count));
    return conn->tcp->ops->send(conn->tcp, pieces, count, moved);
}

/* The rails are read only if something is waited for, so a small send costs one post. */
static byway_status conn_send(struct bw_endpoint *endpoint, const struct bw_piece *pieces,
                              unsigned count, size_t *moved)
{
    struct bw_rdma_conn *conn = (struct bw_rdma_conn *)endpoint;
    *moved = 0;
    BW_TRY(outcome(conn));
    if (!conn->tcp)
        *moved = bw_outflow_send(conn, pieces, count);
    if (!conn->tcp && !*moved)
        bw_rdma_conn_poll(conn);
    if (conn->tcp)
        return send_over_socket(conn, pieces, count, moved);
    if (!*moved)
        *moved = bw_outflow_send(conn, pieces, count);
    bw_rdma_conn_tell(conn);
    return conn->peer_gone && !*moved && count ? fail_closed() : outcome(conn);
}

static byway_status conn_receive(struct bw_endpoint *endpoint, const struct bw_piece *pieces,
                                 unsigned count, size_t *moved)
{
    struct bw_rdma_conn *conn = (struct bw_rdma_conn *)endpoint;
    *moved = 0;
    BW_TRY(outcome(conn));
    if (conn->in.consumed == conn->in.arrived) {
        if (!conn->tcp)
            bw_rdma_conn_poll(conn);
        if (conn->tcp && conn->in.consumed == conn->in.arrived) {
            bw_rdma_conn_replay(conn);
            BW_TRY(check_for_socket(conn, pieces, count));
            return conn->tcp->ops->receive(conn->tcp, pieces, count, moved);
        }
    }
    *moved = bw_inflow_receive(conn, pieces, count);
    bw_rdma_conn_tell(conn);
    return conn->peer_gone && !*moved && count ? fail_closed() : outcome(conn);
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
                                               .send_frames = bw_send_frames_as_bytes,
                                               .receive_frames = bw_receive_frames_as_bytes,
                                               .poll = conn_poll,
                                               .arm = conn_arm,
                                               .close = conn_close};
    conn->endpoint = (struct bw_endpoint){.ops = &ops, .path = BYWAY_PATH_RDMA, .gpudirect = true};
    conn->socket = socket;
    conn->mail = (struct bw_mailboxes *)conn->block->head.address;
    conn->in_ring = (char *)(conn->mail + 1);
    conn->out_ring = conn->in_ring + conn->ring_bytes;
    conn->out.cts_number = 1;
    conn->ticked = bw_now();
    conn->segment_max = BW_SEGMENT_MAX;
    for (unsigned i = 0; i < conn->rail_count; i++) {
        const struct bw_port *port = conn->rails[i].qp.port;
        conn->segment_max = bw_min(conn->segment_max, port->message_max);
        conn->endpoint.gpudirect &= port->loop != NULL;
    }
    bw_rdma_conn_choose_stripes(conn);
}
