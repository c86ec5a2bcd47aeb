/*
 * Rail failover: detects a lost rail, and continues without it.
 *
 * An end that stops a rail resets its queue pair, forgets the segments that it brought beyond a
 * gap, and says so on every other rail and on the socket, since any of them may share its fate. The
 * peer does the same. Each then knows just which of its segments are missing, and sends them again:
 * over another rail, over the socket, or once a rail is back.
 */
#include "transport/link/rdma/conn.h"
#include "transport/link/rdma/gpudirect.h"

#define TICK (20 * BW_MS)
#define TICK_MAX (250 * BW_MS) /* time for which this process did not run is not the rail's */

/* GPUDirect is offered only while the rails in use are near the GPU. What was begun with it can go
 * on over any rail. */
static void offer_gpudirect(struct bw_rdma_conn *conn)
{
    bool gpudirect = !bw_has_no_rail(conn);
    for (unsigned i = 0; i < conn->rail_count; i++)
        gpudirect &= bw_loop_works(conn->rails[i].qp.port);
    for (unsigned i = 0; i < conn->stripe_count && gpudirect; i++)
        gpudirect = conn->rails[conn->stripes[i]].qp.port->is_near;
    conn->endpoint.gpudirect = gpudirect;
}

/* The socket takes data only once the peer has answered, since it may share the rails' link. */
void bw_rdma_conn_choose_stripes(struct bw_rdma_conn *conn)
{
    conn->stripe_count = 0;
    conn->stripes[0] = BW_SOCKET;
    for (unsigned i = 0; i < conn->rail_count; i++)
        if (!(conn->stopped >> i & 1) &&
            (!conn->stripe_count || conn->rails[i].cost == conn->rails[conn->stripes[0]].cost))
            conn->stripes[conn->stripe_count++] = i;
    bool on_tcp = conn->terms.may_use_tcp && conn->agreed == bw_every_rail(conn);
    conn->stripe_count += on_tcp;
    conn->endpoint.path = on_tcp ? BYWAY_PATH_TCP : BYWAY_PATH_RDMA;
    conn->endpoint.rails = (struct bw_rail_count){
        conn->rail_count - __builtin_popcount(conn->stopped), conn->rail_count};
    offer_gpudirect(conn);
}

/* The CTS entries may have been on a rail that has stopped, or that the new first could overtake.
 */
void bw_rdma_conn_reroute(struct bw_rdma_conn *conn)
{
    bw_rdma_conn_choose_stripes(conn);
    conn->in.cts_told = conn->in.cts_done;
    conn->in.frames_told = conn->in.frames_done;
    conn->socket.owes_ack = true;
    bw_rdma_wake(conn);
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
    for (unsigned i = 0; i < BW_SEGMENTS; i++) /* the NIC will not read them again */
        if (conn->out.segments[i].rail == (int)index)
            conn->out.segments[i].ticket = 0;
    bw_revival_note_loss(conn, index);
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
    bw_rdma_conn_reroute(conn);
    for (unsigned i = 0; i < conn->rail_count; i++)
        conn->rails[i].owes_stop = conn->rails[i].qp.live;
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

static void agree(struct bw_rdma_conn *conn)
{
    orphan_segments(conn, conn->peer_stopped & ~conn->agreed);
    conn->agreed = conn->peer_stopped;
    bw_rdma_conn_choose_stripes(conn);
    bw_rdma_wake(conn);
}

/* A peer closes its socket before its rails, so their failing then is no news. */
void bw_rdma_conn_recover(struct bw_rdma_conn *conn)
{
    struct bw_rdma_socket *socket = &conn->socket;
    bw_rdma_socket_read(conn);
    while (stop_rails(conn))
        announce_stop(conn);
    if (conn->peer_gone || conn->failure != BYWAY_OK)
        return;
    if (conn->agreed != conn->peer_stopped)
        agree(conn);
    if (conn->agreed == conn->stopped || conn->unanswered >= BW_SILENCE)
        bw_rdma_report_losses(conn);
    if (socket->is_lost && (socket->unflushed || conn->outage))
        bw_rdma_conn_fail(conn, bw_fail(BYWAY_ERR_NO_PATH,
                                        "%s, and the pair's socket has failed too", conn->loss));
    bool peer_may_use_more = !socket->is_lost && bw_revival_advance(conn);
    bw_rdma_socket_write(conn);
    socket->in_use = bw_has_no_rail(conn) ||
                     (!socket->is_lost && (peer_may_use_more || socket->peer_has_no_rail ||
                                           socket->in.moved || socket->out.busy));
}

static bool rails_owe_delivery(const struct bw_rdma_conn *conn)
{
    bool owe = conn->out.has_orphans || conn->agreed != conn->stopped;
    for (const struct bw_rdma_rail *rail = conn->rails; rail < conn->rails + conn->rail_count;
         rail++)
        owe |= rail->qp.live && (rail->qp.fault || rail->qp.completed < rail->qp.posted);
    return owe && !bw_has_no_rail(conn) && conn->out.arrived < conn->out.made;
}

/* Only a transfer that is held up counts, so an idle pair outlasts any outage. A rail can pass its
 * proof and still fail on data, so its return ends the wait only once it has delivered. A copy that
 * no NIC could make is tried again between ticks. */
static void await_link(struct bw_rdma_conn *conn, bw_time elapsed)
{
    const struct bw_outflow *out = &conn->out;
    bool has_no_way =
        !conn->stripe_count && (out->held_up || out->arrived < out->made) && !conn->peer_gone;
    bool is_on_trial = conn->waited && rails_owe_delivery(conn);
    bool has_moved = out->arrived != conn->arrived;
    bool waits = *conn->gpu_error || (!has_moved && (has_no_way || is_on_trial));
    conn->arrived = out->arrived;
    conn->waited = waits ? conn->waited + elapsed : 0;
    conn->came_back &= waits;
    if (conn->waited >= conn->verbs->link_timeout &&
        (*conn->gpu_error || (has_no_way && conn->outage))) {
        bw_error_set("%s; no link %s within %.1f s, and %s",
                     *conn->gpu_error ? conn->gpu_error : conn->loss,
                     conn->came_back ? "that came back carried the data" : "came back",
                     bw_seconds(conn->waited),
                     *conn->gpu_error          ? "tcp cannot take over from GPUDirect without one"
                     : conn->terms.may_use_tcp ? "the pair's socket is silent too"
                                               : "`on_fallback: fail` or a rule forbids tcp");
        bw_rdma_conn_fail(conn, BYWAY_ERR_NO_PATH);
    }
    if (*conn->gpu_error)
        bw_rdma_wake(conn);
    conn->gpu_error[0] = 0;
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
}

/* While one rail is in doubt the others are probed, on all of the pair's endpoints, so that several
 * are not lost one by one. */
void bw_rdma_conn_tick(struct bw_rdma_conn *conn, bw_time now)
{
    bw_time elapsed = bw_earlier(now - conn->ticked, TICK_MAX);
    if (elapsed < TICK)
        return;
    conn->ticked = now;
    conn->clock += elapsed;
    conn->unanswered = conn->agreed != conn->stopped ? conn->unanswered + elapsed : 0;
    await_link(conn, elapsed);
    bw_verbs_watch_ports(conn->verbs, now);
    offer_gpudirect(conn);
    _Atomic bw_time *doubted =
        &conn->verbs->doubted[conn->terms.peer % BW_COUNT(conn->verbs->doubted)];
    bool one_answers = false;
    for (struct bw_rdma_rail *rail = conn->rails; rail < conn->rails + conn->rail_count; rail++) {
        if (rail->qp.live)
            listen_to(rail, elapsed);
        if (rail->qp.live && rail->silent)
            atomic_store(doubted, now);
        one_answers |= rail->qp.live && !rail->silent && !rail->qp.fault;
    }
    bool doubt = now - atomic_load(doubted) <= TICK_MAX;
    for (struct bw_rdma_rail *rail = conn->rails; rail < conn->rails + conn->rail_count; rail++) {
        if (rail->qp.live && rail->silent >= (one_answers ? BW_SILENCE / 2 : BW_SILENCE))
            bw_rail_blame(&rail->qp, BW_FAULT_SILENT);
        if (!conn->peer_gone && (doubt || rail->qp.completed < rail->qp.posted))
            probe(conn, rail);
        rail->waiting = rail->qp.completed < rail->qp.signalled;
    }
    bw_rdma_conn_recover(conn);
}
