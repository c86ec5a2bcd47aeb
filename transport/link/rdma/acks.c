/* Reading the rails, and the notes that the two ends send each other. */
#include <string.h>

#include "transport/link/rdma/conn.h"

/* Notes that only return credit, or tell of a stopped rail, must get through when others cannot. */
#define RESERVED_NOTES (2 + BW_RAILS_MAX)

void bw_note_fill(const struct bw_stream *stream, struct bw_note *note)
{
    const struct bw_inflow *in = &stream->in;
    memset(note, 0, sizeof *note);
    note->arrived = in->arrived;
    note->consumed = in->consumed;
    note->wanted = in->told_wanted;
    note->asked = stream->out.asked;
    note->stopped = stream->stopped;
    for (unsigned i = 0; i < stream->lane_count; i++) {
        note->notes_read[i] = stream->lanes[i].notes_read;
        note->faults[i] = stream->lanes[i].rail.fault;
    }
}

void bw_note_apply(struct bw_stream *stream, const struct bw_note *note)
{
    struct bw_outflow *out = &stream->out;
    bw_outflow_credit(stream, note->arrived, note->consumed);
    out->wanted = bw_max(out->wanted, note->wanted);
    stream->in.asked = bw_max(stream->in.asked, note->asked);
    stream->peer_stopped |= note->stopped & bw_every_lane(stream);
    for (unsigned i = 0; i < stream->lane_count; i++) {
        struct bw_rdma_lane *lane = &stream->lanes[i];
        if (note->notes_read[i] - lane->notes_answered <= lane->notes_sent - lane->notes_answered)
            lane->notes_answered = note->notes_read[i];
        if (note->stopped >> i & 1)
            bw_rail_blame(&lane->rail, note->faults[i]);
    }
    unsigned slot = note->advert_number % BW_ADVERTS;
    if (note->advert_number > out->advert_numbers[slot]) {
        out->advert_numbers[slot] = note->advert_number;
        out->adverts[slot] = note->advert;
        if (note->advert_number >=
            BW_ADVERTS) /* the slot's last advert is spent, so all before are */
            out->advert_number = bw_max(out->advert_number, note->advert_number - BW_ADVERTS + 1);
    }
}

void bw_lane_poll(struct bw_stream *stream, unsigned index)
{
    struct bw_rdma_lane *lane = &stream->lanes[index];
    struct bw_arrival arrivals[BW_ARRIVALS];
    unsigned count;
    do {
        count = bw_rail_poll(&lane->rail, arrivals);
        for (unsigned i = 0; i < count; i++) {
            if (!(arrivals[i].immediate & BW_IS_NOTE)) {
                bw_inflow_land(stream, index, arrivals[i]);
                continue;
            }
            struct bw_note note = stream->mail->in[index][lane->notes_read++ % BW_NOTES];
            bw_note_apply(stream, &note);
        }
    } while (count == BW_ARRIVALS);
}

void bw_stream_poll(struct bw_stream *stream)
{
    bool faulty = false;
    for (unsigned i = 0; i < stream->lane_count; i++) {
        if (stream->stopped >> i & 1)
            continue;
        bw_lane_poll(stream, i);
        faulty |= stream->lanes[i].rail.fault != BW_FAULT_NONE;
    }
    if (faulty || stream->peer_stopped != stream->agreed)
        bw_stream_recover(stream);
    if (stream->out.has_orphans)
        bw_outflow_resend(stream);
}

static bool has_credit(const struct bw_rdma_lane *lane, unsigned reserve)
{
    return lane->notes_sent - lane->notes_answered < BW_NOTES - reserve &&
           bw_rail_has_room(&lane->rail);
}

/* Only a note on the first lane carries adverts, so that `wanted` cannot overtake them. */
static void send_note(struct bw_stream *stream, unsigned index)
{
    struct bw_inflow *in = &stream->in;
    struct bw_rdma_lane *lane = &stream->lanes[index];
    unsigned slot = lane->notes_sent++ % BW_NOTES;
    struct bw_note *note = &stream->mail->out[index][slot];
    bw_note_fill(stream, note);
    if (index == stream->stripes[0]) {
        if (in->adverts_told < in->adverts_made) {
            note->advert_number = ++in->adverts_told;
            note->advert = in->adverts[in->adverts_told % BW_ADVERTS];
        }
        if (in->adverts_told == in->adverts_made)
            note->wanted = in->told_wanted = in->wanted;
    }
    in->told = in->consumed;
    in->told_position = in->position - in->partly;
    in->owes_note = lane->owes_stop = false;
    for (unsigned i = 0; i < stream->lane_count; i++)
        stream->lanes[i].notes_told = stream->lanes[i].notes_read;
    bw_rail_post(&lane->rail, &(struct bw_write){
                                  .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                                  .immediate = BW_IS_NOTE,
                                  .local = note,
                                  .bytes = sizeof *note,
                                  .local_key = lane->key,
                                  .remote = stream->peer_block + offsetof(struct bw_mailboxes, in) +
                                            (index * BW_NOTES + slot) * sizeof *note,
                                  .remote_key = lane->peer_key,
                              });
}

/* A sender that lacks room has more than these shares of the ring or the window outstanding. */
static bool has_news(const struct bw_stream *stream)
{
    const struct bw_inflow *in = &stream->in;
    return in->owes_note || in->adverts_told < in->adverts_made ||
           (in->asked > in->told_wanted && in->wanted > in->told_wanted) ||
           in->consumed - in->told >= BW_SEGMENTS / 2 ||
           in->position - in->partly - in->told_position >= stream->ring_bytes / 4;
}

void bw_stream_tell(struct bw_stream *stream)
{
    if (!stream->stripe_count || stream->peer_gone)
        return;
    struct bw_rdma_lane *first = &stream->lanes[stream->stripes[0]];
    while (has_news(stream) && has_credit(first, RESERVED_NOTES))
        send_note(stream, stream->stripes[0]);
    for (unsigned i = 0; i < stream->lane_count; i++) {
        struct bw_rdma_lane *lane = &stream->lanes[i];
        if (lane->notes_read - lane->notes_told >= BW_NOTES / 2 && has_credit(first, BW_RAILS_MAX))
            send_note(stream, stream->stripes[0]);
        if (lane->owes_stop && has_credit(lane, 0))
            send_note(stream, i);
    }
}
