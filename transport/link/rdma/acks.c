/* Polls the rails, and sends and applies the acks of an RDMA connection. */
#include <string.h>

#include "transport/link/rdma/conn.h"

/* The credits that an ack must leave. One that tells of a stopped rail must get through when news
 * cannot, and one that returns credit when no other can. */
#define LEFT_BY_STOPS 2
#define LEFT_BY_NEWS (LEFT_BY_STOPS + BW_RAILS_MAX)

/* Only an ack on the first rail carries CTS entries, so that `wanted` does not overtake them; and
 * only such an ack counts as told. */
static void note_told(struct bw_inflow *in, struct bw_ack *ack)
{
    ack->frames_from = bw_max(in->frames_told, in->frames_done);
    ack->frames_to = in->frames_told = in->frames_posted;
    if (in->cts_told < in->cts_made) {
        ack->cts_number = ++in->cts_told;
        ack->cts = in->cts_slots[in->cts_told % BW_CTS_SLOTS];
    }
    if (in->cts_told == in->cts_made)
        in->told_wanted = in->wanted;
    in->told = in->consumed;
    in->told_position = in->position - in->partly;
    in->owes_ack = in->owes_arrival = false;
}

void bw_ack_fill(struct bw_rdma_conn *conn, bool on_first, struct bw_ack *ack)
{
    struct bw_inflow *in = &conn->in;
    memset(ack, 0, sizeof *ack);
    if (on_first)
        note_told(in, ack);
    ack->arrived = in->arrived;
    ack->consumed = in->consumed;
    ack->wanted = in->told_wanted;
    ack->asked = conn->out.asked;
    ack->stopped = conn->stopped;
    for (unsigned i = 0; i < conn->rail_count; i++) {
        struct bw_rdma_rail *rail = &conn->rails[i];
        ack->generations[i] = rail->generation;
        ack->acks_read[i] = rail->acks_read;
        ack->faults[i] = rail->qp.fault;
        rail->acks_told = on_first ? rail->acks_read : rail->acks_told;
    }
}

/* An entry is copied once, while the peer cannot yet have posted the frame that has its place next.
 */
static void take_frames(struct bw_rdma_conn *conn, const struct bw_ack *ack,
                        const struct bw_cts *frames)
{
    struct bw_outflow *out = &conn->out;
    if (ack->frames_from > out->frames_cleared || ack->frames_to > out->frames_made + BW_FRAMES) {
        bw_error_set("the peer advertised frames out of turn");
        bw_rdma_conn_fail(conn, BYWAY_ERR_MISMATCH);
        return;
    }
    for (; out->frames_cleared < ack->frames_to; out->frames_cleared++)
        out->frames[out->frames_cleared % BW_FRAMES] = frames[out->frames_cleared % BW_FRAMES];
}

/* What is said of a rail's next generation is said again on the socket, after its last step. */
void bw_ack_apply(struct bw_rdma_conn *conn, const struct bw_ack *ack, const struct bw_cts *frames)
{
    struct bw_outflow *out = &conn->out;
    bw_outflow_credit(conn, ack->arrived, ack->consumed);
    take_frames(conn, ack, frames);
    out->wanted = bw_max(out->wanted, ack->wanted);
    conn->in.asked = bw_max(conn->in.asked, ack->asked);
    for (unsigned i = 0; i < conn->rail_count; i++) {
        struct bw_rdma_rail *rail = &conn->rails[i];
        if (ack->generations[i] != rail->generation)
            continue;
        if (ack->acks_read[i] - rail->acks_answered <= rail->acks_sent - rail->acks_answered)
            rail->acks_answered = ack->acks_read[i];
        if (ack->stopped >> i & 1) {
            conn->peer_stopped |= 1U << i;
            bw_rail_blame(&rail->qp, ack->faults[i]);
        }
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
    const struct bw_rail_mail *mail = &conn->mail->in.rails[index];
    struct bw_arrival arrivals[BW_ARRIVALS];
    unsigned count;
    do {
        count = bw_rail_poll(&rail->qp, arrivals);
        for (unsigned i = 0; i < count; i++) {
            if (!(arrivals[i].immediate & BW_IS_ACK)) {
                bw_inflow_land(conn, index, arrivals[i]);
                continue;
            }
            struct bw_ack ack = mail->acks[rail->acks_read++ % BW_ACKS];
            bw_ack_apply(conn, &ack, mail->frames);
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
    if (faulty || conn->peer_stopped != conn->agreed || conn->socket.in_use)
        bw_rdma_conn_recover(conn);
    if (conn->out.has_orphans)
        bw_outflow_resend(conn);
}

static bool has_credit(const struct bw_rdma_rail *rail, unsigned reserve)
{
    return rail->acks_sent - rail->acks_answered < BW_ACKS - reserve && bw_rail_has_room(&rail->qp);
}

/* The CTS entries of an ack's frames go in one write, or two where their table wraps. */
static unsigned clear_frames(struct bw_rdma_conn *conn, unsigned rail, const struct bw_ack *ack,
                             struct bw_write writes[2])
{
    unsigned count = 0;
    for (uint64_t number = ack->frames_from; number < ack->frames_to;) {
        unsigned first = number % BW_FRAMES;
        unsigned entries = bw_min(ack->frames_to - number, BW_FRAMES - first);
        size_t bytes = entries * sizeof(struct bw_cts);
        struct bw_cts *part = &conn->mail->out.rails[rail].frames[first];
        memcpy(part, &conn->in.frames[first], bytes);
        writes[count++] = bw_mail_write(conn, rail, part, bytes);
        number += entries;
    }
    return count;
}

static void send_ack(struct bw_rdma_conn *conn, unsigned index)
{
    struct bw_rdma_rail *rail = &conn->rails[index];
    struct bw_ack *ack = &conn->mail->out.rails[index].acks[rail->acks_sent++ % BW_ACKS];
    struct bw_write writes[BW_WRITES];
    bw_ack_fill(conn, index == conn->stripes[0], ack);
    unsigned count = clear_frames(conn, index, ack, writes);
    rail->owes_stop = false;
    writes[count] = bw_mail_write(conn, index, ack, sizeof *ack);
    writes[count].opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    writes[count].immediate = BW_IS_ACK;
    bw_rail_post(&rail->qp, writes, count + 1);
}

/* A sender that lacks room has more than these shares of the ring or the window outstanding. */
bool bw_ack_is_due(const struct bw_rdma_conn *conn)
{
    const struct bw_inflow *in = &conn->in;
    return in->owes_ack || in->cts_told < in->cts_made || in->frames_told < in->frames_posted ||
           (in->asked > in->told_wanted && in->wanted > in->told_wanted) ||
           in->consumed - in->told >= BW_SEGMENTS / 2 ||
           in->position - in->partly - in->told_position >= conn->ring_bytes / 4;
}

void bw_rdma_conn_tell(struct bw_rdma_conn *conn)
{
    if (conn->peer_gone)
        return;
    if (bw_has_no_rail(conn))
        return bw_rdma_socket_write(conn);
    struct bw_rdma_rail *first = &conn->rails[conn->stripes[0]];
    while (bw_ack_is_due(conn) && has_credit(first, LEFT_BY_NEWS))
        send_ack(conn, conn->stripes[0]);
    for (unsigned i = 0; i < conn->rail_count; i++) {
        struct bw_rdma_rail *rail = &conn->rails[i];
        if (rail->acks_read - rail->acks_told >= BW_ACKS / 2 && has_credit(first, 0))
            send_ack(conn, conn->stripes[0]);
        if (rail->owes_stop && has_credit(rail, LEFT_BY_STOPS))
            send_ack(conn, i);
    }
}
