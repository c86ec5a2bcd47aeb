/* Polls the rails, and sends and applies the acks of an RDMA connection. */
#include <string.h>

#include "transport/link/rdma/conn.h"

/* Acks that only return credit, or tell of a stopped rail, must get through when others cannot. */
#define RESERVED_ACKS (2 + BW_RAILS_MAX)

void bw_ack_fill(const struct bw_rdma_conn *conn, struct bw_ack *ack)
{
    const struct bw_inflow *in = &conn->in;
    memset(ack, 0, sizeof *ack);
    ack->arrived = in->arrived;
    ack->consumed = in->consumed;
    ack->wanted = in->told_wanted;
    ack->asked = conn->out.asked;
    ack->stopped = conn->stopped;
    for (unsigned i = 0; i < conn->rail_count; i++) {
        ack->acks_read[i] = conn->rails[i].acks_read;
        ack->faults[i] = conn->rails[i].qp.fault;
    }
}

void bw_ack_apply(struct bw_rdma_conn *conn, const struct bw_ack *ack)
{
    struct bw_outflow *out = &conn->out;
    bw_outflow_credit(conn, ack->arrived, ack->consumed);
    out->wanted = bw_max(out->wanted, ack->wanted);
    out->frames_cleared = bw_max(out->frames_cleared, ack->frames);
    conn->in.asked = bw_max(conn->in.asked, ack->asked);
    conn->peer_stopped |= ack->stopped & bw_every_rail(conn);
    for (unsigned i = 0; i < conn->rail_count; i++) {
        struct bw_rdma_rail *rail = &conn->rails[i];
        if (ack->acks_read[i] - rail->acks_answered <= rail->acks_sent - rail->acks_answered)
            rail->acks_answered = ack->acks_read[i];
        if (ack->stopped >> i & 1)
            bw_rail_blame(&rail->qp, ack->faults[i]);
    }
    unsigned slot = ack->cts_number % BW_CTS_SLOTS;
    if (ack->cts_number > out->cts_numbers[slot]) {
        out->cts_numbers[slot] = ack->cts_number;
        out->cts_slots[slot] = ack->cts;
        if (ack->cts_number >= BW_CTS_SLOTS) /* the slot's last CTS is spent, so all before are */
            out->cts_number = bw_max(out->cts_number, ack->cts_number - BW_CTS_SLOTS + 1);
    }
}

void bw_rdma_poll_rail(struct bw_rdma_conn *conn, unsigned index)
{
    struct bw_rdma_rail *rail = &conn->rails[index];
    struct bw_arrival arrivals[BW_ARRIVALS];
    unsigned count;
    do {
        count = bw_rail_poll(&rail->qp, arrivals);
        for (unsigned i = 0; i < count; i++) {
            if (!(arrivals[i].immediate & BW_IS_ACK)) {
                bw_inflow_land(conn, index, arrivals[i]);
                continue;
            }
            struct bw_ack ack = conn->mail->in.acks[index][rail->acks_read++ % BW_ACKS];
            bw_ack_apply(conn, &ack);
        }
    } while (count == BW_ARRIVALS);
}

void bw_rdma_conn_poll(struct bw_rdma_conn *conn)
{
    bool faulty = false;
    for (unsigned i = 0; i < conn->rail_count; i++) {
        if (conn->stopped >> i & 1)
            continue;
        bw_rdma_poll_rail(conn, i);
        faulty |= conn->rails[i].qp.fault != BW_FAULT_NONE;
    }
    if (faulty || conn->peer_stopped != conn->agreed)
        bw_rdma_conn_recover(conn);
    if (conn->out.has_orphans)
        bw_outflow_resend(conn);
}

static bool has_credit(const struct bw_rdma_rail *rail, unsigned reserve)
{
    return rail->acks_sent - rail->acks_answered < BW_ACKS - reserve && bw_rail_has_room(&rail->qp);
}

/* The CTS entries of all new frames go in one write, or two where their table wraps. */
static unsigned clear_frames(struct bw_rdma_conn *conn, unsigned rail, struct bw_write writes[2])
{
    struct bw_inflow *in = &conn->in;
    unsigned count = 0;
    for (in->frames_told = bw_max(in->frames_told, in->frames_done);
         in->frames_told < in->frames_posted;) {
        unsigned first = in->frames_told % BW_FRAMES;
        unsigned entries = bw_min(in->frames_posted - in->frames_told, BW_FRAMES - first);
        writes[count++] = bw_mail_write(conn, rail, &conn->mail->out.frames[first],
                                        entries * sizeof(struct bw_cts));
        in->frames_told += entries;
    }
    return count;
}

/* Only an ack on the first rail carries CTS entries, so that `wanted` cannot overtake them. */
static void send_ack(struct bw_rdma_conn *conn, unsigned index)
{
    struct bw_inflow *in = &conn->in;
    struct bw_rdma_rail *rail = &conn->rails[index];
    unsigned slot = rail->acks_sent++ % BW_ACKS;
    struct bw_ack *ack = &conn->mail->out.acks[index][slot];
    struct bw_write writes[BW_WRITES];
    unsigned count = 0;
    bw_ack_fill(conn, ack);
    if (index == conn->stripes[0]) {
        count = clear_frames(conn, index, writes);
        ack->frames = in->frames_told;
        if (in->cts_told < in->cts_made) {
            ack->cts_number = ++in->cts_told;
            ack->cts = in->cts_slots[in->cts_told % BW_CTS_SLOTS];
        }
        if (in->cts_told == in->cts_made)
            ack->wanted = in->told_wanted = in->wanted;
    }
    in->told = in->consumed;
    in->told_position = in->position - in->partly;
    in->owes_ack = in->owes_arrival = rail->owes_stop = false;
    for (unsigned i = 0; i < conn->rail_count; i++)
        conn->rails[i].acks_told = conn->rails[i].acks_read;
    writes[count] = bw_mail_write(conn, index, ack, sizeof *ack);
    writes[count].opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    writes[count].immediate = BW_IS_ACK;
    bool retells = index == conn->stripes[0] && in->retold == UINT64_MAX;
    writes[count].signal |= retells;
    bw_rail_post(&rail->qp, writes, count + 1);
    if (retells)
        in->retold = rail->qp.posted;
}

/* A sender that lacks room has more than these shares of the ring or the window outstanding. */
static bool has_news(const struct bw_rdma_conn *conn)
{
    const struct bw_inflow *in = &conn->in;
    return in->owes_ack || in->cts_told < in->cts_made || in->frames_told < in->frames_posted ||
           (in->asked > in->told_wanted && in->wanted > in->told_wanted) ||
           in->consumed - in->told >= BW_SEGMENTS / 2 ||
           in->position - in->partly - in->told_position >= conn->ring_bytes / 4;
}

void bw_rdma_conn_tell(struct bw_rdma_conn *conn)
{
    if (!conn->stripe_count || conn->peer_gone)
        return;
    struct bw_rdma_rail *first = &conn->rails[conn->stripes[0]];
    while (has_news(conn) && has_credit(first, RESERVED_ACKS))
        send_ack(conn, conn->stripes[0]);
    for (unsigned i = 0; i < conn->rail_count; i++) {
        struct bw_rdma_rail *rail = &conn->rails[i];
        if (rail->acks_read - rail->acks_told >= BW_ACKS / 2 && has_credit(first, BW_RAILS_MAX))
            send_ack(conn, conn->stripes[0]);
        if (rail->owes_stop && has_credit(rail, 0))
            send_ack(conn, i);
    }
}
