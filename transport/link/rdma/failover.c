/*
 * Rail failover: detects a lost rail, and continues without it.
 *
 * An end that stops a rail resets its queue pair, forgets the segments that it brought beyond a
 * gap, and says so on every other rail and on the socket, since any of them may share its fate. The
 * peer does the same. Each then knows just which of its segments are missing. After the ack that
 * tells of the last rail, the socket carries the stream itself.
 */
#include <errno.h>

#include "base/text.h"
#include "transport/bootstrap/socket.h"
#include "transport/link/rdma/conn.h"
#include "transport/link/rdma/gpudirect.h"
#include "transport/link/tcp/tcp.h"

#define TICK (20 * BW_MS)
#define TICK_MAX (250 * BW_MS) /* time for which this process did not run is not the rail's */

/* GPUDirect is offered only while the rails in use are near the GPU. What was begun with it can go
 * on over any rail. */
void bw_rdma_conn_choose_stripes(struct bw_rdma_conn *conn)
{
    conn->stripe_count = 0;
    for (unsigned i = 0; i < conn->rail_count; i++)
        if (!(conn->stopped >> i & 1) &&
            (!conn->stripe_count || conn->rails[i].cost == conn->rails[conn->stripes[0]].cost))
            conn->stripes[conn->stripe_count++] = i;

    bool gpudirect = conn->stripe_count > 0;
    for (unsigned i = 0; i < conn->rail_count; i++)
        gpudirect &= bw_loop_works(conn->rails[i].qp.port);
    for (unsigned i = 0; i < conn->stripe_count; i++)
        gpudirect &= conn->rails[conn->stripes[i]].qp.port->is_near;
    conn->endpoint.gpudirect = gpudirect;
    conn->endpoint.rails = (struct bw_rail_count){
        conn->rail_count - __builtin_popcount(conn->stopped), conn->rail_count};
}

/* A socket that times out says nothing about the peer: it may have run over a lost link. */
static void lose_socket(struct bw_rdma_conn *conn, int error)
{
    conn->peer_gone = error == BW_SOCKET_CLOSED || error == EPIPE || error == ECONNRESET;
    bw_socket_close(&conn->socket);
}

static void read_socket(struct bw_rdma_conn *conn)
{
    struct bw_ack *ack = &conn->socket_ack;
    while (conn->socket >= 0 && !conn->socket_ready) {
        struct iovec rest = {(char *)ack + conn->socket_got, sizeof *ack - conn->socket_got};
        size_t got;
        int error = bw_socket_move(conn->socket, false, &rest, 1, &got);
        if (error)
            lose_socket(conn, error);
        if (!got)
            return;
        conn->socket_got = (conn->socket_got + got) % sizeof *ack;
        if (conn->socket_got)
            continue;
        bw_ack_apply(conn, ack);
        conn->socket_ready = ack->stopped == bw_every_rail(conn);
    }
}

/* A few acks are all that the socket has carried, so it has room. */
static void write_socket(struct bw_rdma_conn *conn)
{
    struct bw_ack ack;
    bw_ack_fill(conn, &ack);
    if (conn->socket < 0)
        return;
    size_t sent;
    int error = bw_socket_move(conn->socket, true, &(struct iovec){&ack, sizeof ack}, 1, &sent);
    if (sent != sizeof ack)
        lose_socket(conn, error);
}

static void stop_rail(struct bw_rdma_conn *conn, unsigned index)
{
    struct bw_inflow *in = &conn->in;
    struct bw_rail *qp = &conn->rails[index].qp;
    bw_rail_halt(qp);
    bw_rdma_poll_rail(conn, index);
    bw_rail_reset(qp);
    conn->stopped |= 1U << index;
    for (uint64_t number = in->arrived; number < in->consumed + BW_SEGMENTS; number++)
        if (in->landings[number % BW_SEGMENTS].rail == index)
            in->landings[number % BW_SEGMENTS].has_come = false;
}

/* A rail is stopped only after all have been read, so that what is whole is not forgotten. */
static bool stop_rails(struct bw_rdma_conn *conn)
{
    unsigned before = conn->stopped;
    for (unsigned i = 0; i < conn->rail_count; i++)
        if (!(conn->stopped >> i & 1))
            bw_rdma_poll_rail(conn, i);
    /* A peer that has gone will not repeat a lost acknowledgement of what it had received. */
    bool unsettled = conn->peer_gone && conn->out.settled < conn->out.arrived;
    for (unsigned i = 0; i < conn->rail_count; i++)
        if (!(conn->stopped >> i & 1) &&
            (unsettled || conn->rails[i].qp.fault || conn->peer_stopped >> i & 1))
            stop_rail(conn, i);
    return conn->stopped != before;
}

static void announce_stop(struct bw_rdma_conn *conn)
{
    bw_rdma_conn_choose_stripes(conn);
    for (unsigned i = 0; i < conn->rail_count; i++)
        conn->rails[i].owes_stop = true;
    conn->in.cts_told = conn->in.cts_done; /* they may have been on a stopped rail */
    conn->in.frames_told = conn->in.frames_done;
    conn->in.retold = conn->in.frames_done < conn->in.frames_posted ? UINT64_MAX : 0;
    write_socket(conn);
    bw_rdma_conn_tell(conn);
}

static void orphan_segments(struct bw_rdma_conn *conn, unsigned rails)
{
    struct bw_outflow *out = &conn->out;
    for (uint64_t number = out->arrived; number < out->made; number++) {
        struct bw_rdma_segment *segment = &out->segments[number % BW_SEGMENTS];
        if (segment->rail >= 0 && rails >> segment->rail & 1) {
            segment->rail = -1;
            out->has_orphans = true;
        }
    }
}

/* Records the rails that have newly stopped. The lower rank warns, once for all the pair's
 * endpoints. */
static void report(struct bw_rdma_conn *conn)
{
    struct bw_verbs *verbs = conn->verbs;
    int peer = conn->terms.peer;
    char *why = conn->loss;
    bool news = false;
    why[0] = 0;
    for (unsigned i = 0; i < conn->rail_count; i++) {
        const struct bw_rdma_rail *rail = &conn->rails[i];
        if (!((conn->stopped & ~conn->reported) >> i & 1))
            continue;
        bw_text_append(why, sizeof conn->loss, "%s rail %s was lost (%s)", *why ? ", the" : "the",
                       rail->name, bw_fault_text(rail->qp.fault));
        news |= bw_verbs_note_loss(verbs, peer, rail->qp.port->index, why);
    }
    conn->reported = conn->stopped;
    conn->unanswered = 0;
    if (!conn->stripe_count)
        news = bw_verbs_note_loss(verbs, peer, BW_EVERY_PORT, why) && conn->terms.may_use_tcp;
    if (!news || verbs->rank > peer)
        return;
    if (conn->stripe_count)
        bw_log(BW_LOG_WARN, "rank %d <-> rank %d: %s; going on over %s. Check its link.",
               verbs->label, conn->terms.peer_label, why, conn->rails[conn->stripes[0]].name);
    else
        bw_log(BW_LOG_WARN,
               "rank %d <-> rank %d: using tcp, not rdma: %s, and none is left. Check their links.",
               verbs->label, conn->terms.peer_label, why);
}

static byway_status leave_rails(struct bw_rdma_conn *conn)
{
    if (!conn->terms.may_use_tcp)
        return bw_fail(BYWAY_ERR_NO_PATH,
                       "%s, none is left, and `on_fallback: fail` or a rule forbids tcp",
                       conn->loss);
    if (conn->socket < 0)
        return bw_fail(BYWAY_ERR_NO_PATH, "%s, none is left, and the pair's socket has failed too",
                       conn->loss);
    if (!conn->socket_ready)
        return BYWAY_OK;
    /* What is lent and has not arrived is offered again, and so is all behind it. */
    bw_outflow_settle(conn);
    conn->out.made = conn->out.settled;
    conn->out.has_orphans = false;
    BW_TRY(bw_tcp_endpoint(&conn->socket, &conn->tcp));
    conn->endpoint.path = BYWAY_PATH_TCP;
    return BYWAY_OK;
}

/* A peer closes its socket before its rails, so their failing then is no news. */
void bw_rdma_conn_recover(struct bw_rdma_conn *conn)
{
    if (conn->tcp)
        return;
    read_socket(conn);
    while (stop_rails(conn))
        announce_stop(conn);
    if (conn->peer_gone)
        return;
    orphan_segments(conn, conn->peer_stopped & ~conn->agreed);
    conn->agreed = conn->peer_stopped;
    bool overdue = conn->unanswered >= BW_SILENCE;
    if (conn->reported != conn->stopped && (conn->agreed == conn->stopped || overdue))
        report(conn);
    if (conn->reported == bw_every_rail(conn))
        bw_rdma_conn_fail(conn, leave_rails(conn));
}

/* An empty write, whose completion shows that all before it has been delivered. */
static void probe(const struct bw_rdma_conn *conn, struct bw_rdma_rail *rail)
{
    if (rail->qp.completed == rail->qp.signalled && bw_rail_has_room(&rail->qp))
        bw_rail_post(&rail->qp,
                     &(struct bw_write){.opcode = IBV_WR_RDMA_WRITE,
                                        .remote = conn->peer_block,
                                        .remote_key = rail->peer_key,
                                        .signal = true},
                     1);
}

/* A NIC acknowledges writes by itself, so a peer that is late or stopped does not silence it. */
static void listen_to(struct bw_rdma_rail *rail, bw_time elapsed)
{
    struct bw_rail *qp = &rail->qp;
    rail->silent = rail->waiting && rail->polled == qp->polled ? rail->silent + elapsed : 0;
    rail->polled = qp->polled;
    if (atomic_load_explicit(&qp->port->down, memory_order_relaxed))
        bw_rail_blame(qp, BW_FAULT_PORT_DOWN);
    else if (rail->silent >= BW_SILENCE)
        bw_rail_blame(qp, BW_FAULT_SILENT);
}

/* While one rail is in doubt the others are probed, so that several are not lost one by one. */
void bw_rdma_conn_tick(struct bw_rdma_conn *conn, bw_time now)
{
    bw_time elapsed = bw_earlier(now - conn->ticked, TICK_MAX);
    if (elapsed < TICK)
        return;
    conn->ticked = now;
    conn->unanswered += conn->reported != conn->stopped ? elapsed : 0;
    bw_verbs_read_events(conn->verbs, now);
    bool doubt = false;
    for (struct bw_rdma_rail *rail = conn->rails; rail < conn->rails + conn->rail_count; rail++) {
        if (rail->qp.live)
            listen_to(rail, elapsed);
        doubt |= rail->qp.live && rail->silent;
    }
    for (struct bw_rdma_rail *rail = conn->rails; rail < conn->rails + conn->rail_count; rail++) {
        if (!conn->peer_gone && (doubt || rail->qp.completed < rail->qp.posted))
            probe(conn, rail);
        rail->waiting = rail->qp.completed < rail->qp.signalled;
    }
    bw_rdma_conn_recover(conn);
}
