/*
 * Takes a lost rail back.
 *
 * Once both ends have stopped it, either may begin an attempt. That has three phases: each end
 * makes a new queue pair, connects it, and writes a pattern that the other checks. After each phase
 * the ends swap a step over the socket, and go on only if both succeeded. No queue pair serves
 * twice, so nothing that is late from an earlier one can be taken.
 */
#include <stdlib.h>

#include "transport/link/pattern.h"
#include "transport/link/rdma/conn.h"
#include "transport/link/rdma/gpudirect.h"

/* After a loss a rail rests for twice the shortest time, and twice as long again for each loss that
 * came before it had been steady. After a failed attempt it rests for a share of its outage. */
#define REST_MIN (250 * BW_MS)
#define DOUBLINGS 7
#define STEADY (60 * BW_SECOND)
#define OUTAGE_SHARE 8

/* The peer writes its pattern up to a tick later. */
#define PROOF_TIME (2 * BW_SILENCE)

_Static_assert(BW_PROOF_BYTES <= sizeof(struct bw_rail_mail), "a proof lands in its rail's mail");

/* It has copies of all that its task needs, since it may outlive the connection. */
struct bw_attempt {
    struct bw_task task;
    struct bw_rail qp;
    struct bw_route route;
    struct bw_revival_step peer; /* the first */
    uint64_t seed;
    bool has_arrived; /* the peer's pattern */
    bool failed;
};

/* A rail that came back ahead of its port's loop could not flush, and would be lost again. */
static void run_open(struct bw_task *task)
{
    struct bw_attempt *attempt = (struct bw_attempt *)task;
    attempt->failed = bw_rail_reopen(&attempt->qp, false) != BYWAY_OK;
    if (!attempt->failed)
        bw_loop_mend(attempt->qp.port->loop);
}

static void run_connect(struct bw_task *task)
{
    struct bw_attempt *attempt = (struct bw_attempt *)task;
    attempt->failed =
        bw_rail_connect(&attempt->qp, &attempt->route, &attempt->peer.address) != BYWAY_OK;
}

static void discard(struct bw_task *task)
{
    bw_rail_close(&((struct bw_attempt *)task)->qp);
    free(task);
}

static void start_task(struct bw_rdma_conn *conn, struct bw_attempt *attempt,
                       void (*run)(struct bw_task *))
{
    attempt->task.run = run;
    attempt->failed = true; /* unless it runs */
    bw_task_post(&conn->verbs->tasks, &attempt->task);
}

/* The first attempt takes over the lost queue pair, since closing one can block. */
static void begin_opening(struct bw_rdma_conn *conn, struct bw_rdma_rail *rail)
{
    struct bw_revival *revival = &rail->revival;
    revival->phase = BW_OPENING;
    if (!revival->attempt) {
        if (!(revival->attempt = malloc(sizeof *revival->attempt)))
            return;
        *revival->attempt = (struct bw_attempt){{.discard = discard}, rail->qp, rail->route};
        rail->qp = (struct bw_rail){.port = rail->qp.port, .fault = rail->qp.fault};
    }
    revival->attempt->seed = bw_pattern_seed();
    revival->attempt->has_arrived = false;
    start_task(conn, revival->attempt, run_open);
}

static void begin_proving(struct bw_rdma_conn *conn, unsigned index)
{
    struct bw_revival *revival = &conn->rails[index].revival;
    struct bw_rail_mail *pattern = &conn->mail->out.rails[index];
    struct bw_write write = bw_mail_write(conn, index, pattern, BW_PROOF_BYTES);
    write.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    write.signal = true;
    bw_pattern_fill(pattern, BW_PROOF_BYTES, revival->attempt->seed);
    bw_rail_post(&revival->attempt->qp, &write, 1);
    revival->phase = BW_PROVING;
    revival->began = conn->clock;
}

static bool proof_is_over(struct bw_rdma_conn *conn, unsigned index)
{
    const struct bw_revival *revival = &conn->rails[index].revival;
    struct bw_attempt *attempt = revival->attempt;
    struct bw_arrival arrivals[BW_ARRIVALS];
    attempt->has_arrived |= bw_rail_poll(&attempt->qp, arrivals) > 0;
    bool crossed = attempt->has_arrived && attempt->qp.completed;
    attempt->failed =
        attempt->qp.fault || !crossed ||
        !bw_pattern_holds(&conn->mail->in.rails[index], BW_PROOF_BYTES, attempt->peer.seed);
    return attempt->qp.fault || crossed || conn->clock - revival->began >= PROOF_TIME;
}

/* Says how this end's part of the phase went. False if that is not over. */
static bool say(struct bw_rdma_conn *conn, unsigned index)
{
    struct bw_revival *revival = &conn->rails[index].revival;
    const struct bw_attempt *attempt = revival->attempt;
    struct bw_revival_step step = {index, true};
    if (attempt) {
        if (!bw_task_is_idle(&attempt->task) ||
            (revival->phase == BW_PROVING && !proof_is_over(conn, index)))
            return false;
        step = (struct bw_revival_step){index, attempt->failed, attempt->qp.address, attempt->seed};
    }
    revival->own[revival->said++ % 2] = step;
    return true;
}

static void rest(const struct bw_rdma_conn *conn, struct bw_revival *revival, bw_time time)
{
    revival->phase = BW_RESTING;
    revival->began = conn->clock;
    revival->rest = bw_earlier(time > REST_MIN ? time : REST_MIN, REST_MIN << DOUBLINGS);
}

void bw_revival_note_loss(struct bw_rdma_conn *conn, unsigned rail)
{
    struct bw_revival *revival = &conn->rails[rail].revival;
    bool was_steady = conn->clock - revival->changed >= STEADY;
    revival->flaps = was_steady ? 1 : bw_min(revival->flaps + 1, DOUBLINGS);
    revival->changed = conn->clock;
    rest(conn, revival, REST_MIN << revival->flaps);
}

static void take_back(struct bw_rdma_conn *conn, unsigned index)
{
    struct bw_rdma_rail *rail = &conn->rails[index];
    struct bw_revival *revival = &rail->revival;
    unsigned others = ~(1U << index);
    rail->qp = revival->attempt->qp;
    rail->generation++;
    rail->acks_sent = rail->acks_answered = rail->acks_read = rail->acks_told = 0;
    rail->waiting = false;
    free(revival->attempt);
    revival->attempt = NULL;
    revival->phase = BW_RESTING;
    revival->changed = conn->clock;
    conn->stopped &= others;
    conn->peer_stopped &= others;
    conn->agreed &= others;
    conn->reported &= others;
    conn->came_back = true;
    conn->socket.unflushed = true; /* the peer reads the rail only once it has the last step */
    bw_rdma_conn_reroute(conn);
    bw_rdma_report_return(conn, index);
}

/* Once both ends have said how a phase went. False if that ends the attempt. */
static bool conclude(struct bw_rdma_conn *conn, unsigned index)
{
    struct bw_revival *revival = &conn->rails[index].revival;
    unsigned slot = revival->done++ % 2;
    if (revival->own[slot].failed || revival->peer[slot].failed) {
        rest(conn, revival, (conn->clock - revival->changed) / OUTAGE_SHARE);
        return false;
    }
    if (revival->phase == BW_PROVING) {
        take_back(conn, index);
        return false;
    }
    if (revival->phase == BW_OPENING) {
        revival->phase = BW_CONNECTING;
        revival->attempt->peer = revival->peer[slot];
        start_task(conn, revival->attempt, run_connect);
    } else {
        begin_proving(conn, index);
    }
    return true;
}

/* A pair that has no other way does not wait out a long rest. */
static bool is_due(const struct bw_rdma_conn *conn, unsigned index)
{
    const struct bw_revival *revival = &conn->rails[index].revival;
    bool is_urgent = conn->waited && bw_has_no_rail(conn);
    return (conn->agreed & conn->reported) >> index & 1 &&
           (revival->heard > revival->done ||
            conn->clock - revival->began >= (is_urgent ? REST_MIN : revival->rest));
}

static void advance(struct bw_rdma_conn *conn, unsigned index)
{
    struct bw_revival *revival = &conn->rails[index].revival;
    if (revival->phase == BW_RESTING && is_due(conn, index))
        begin_opening(conn, &conn->rails[index]);
    for (bool going = revival->phase != BW_RESTING; going;)
        going = (revival->said > revival->done || say(conn, index)) &&
                revival->heard > revival->done && conclude(conn, index);
}

bool bw_revival_advance(struct bw_rdma_conn *conn)
{
    bool may_be_in_use = false;
    for (unsigned i = 0; i < conn->rail_count; i++) {
        const struct bw_revival *revival = &conn->rails[i].revival;
        advance(conn, i);
        may_be_in_use |= revival->phase == BW_PROVING && revival->said > revival->done &&
                         !revival->attempt->failed;
    }
    return may_be_in_use;
}

/* A peer says a step only after it has heard the one before, so it is at most one ahead. The next
 * record may already speak of the rail's new generation. */
void bw_revival_hear(struct bw_rdma_conn *conn, const struct bw_revival_step *step)
{
    struct bw_revival *revival =
        step->rail < conn->rail_count ? &conn->rails[step->rail].revival : NULL;
    if (!revival || revival->heard > revival->sent) {
        bw_rdma_conn_fail(conn,
                          bw_fail(BYWAY_ERR_MISMATCH, "the peer spoke of a rail out of turn"));
        return;
    }
    revival->peer[revival->heard++ % 2] = *step;
    advance(conn, step->rail);
}

void bw_revival_end(struct bw_revival *revival)
{
    if (revival->attempt)
        bw_task_abandon(&revival->attempt->task);
}
