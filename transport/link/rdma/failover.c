/*
 * Noticing that a rail is lost, and going on without it.
 *
 * An end that stops a rail resets its queue pair, forgets the segments that it brought beyond a
 * gap, and says so on every other rail and on the socket, since any of them may share its fate. The
 * peer does the same. Each then knows just which of its segments are missing. After the note that
 * tells of the last rail, the socket carries the stream itself.
 */
#include <errno.h>

#include "base/text.h"
#include "transport/bootstrap/socket.h"
#include "transport/link/rdma/conn.h"
#include "transport/link/tcp/tcp.h"

#define TICK (20 * BW_MS)
#define TICK_MAX (250 * BW_MS) /* time for which this process did not run is not the rail's */

void bw_stream_choose_stripes(struct bw_stream *stream)
{
    stream->stripe_count = 0;
    for (unsigned i = 0; i < stream->lane_count; i++)
        if (!(stream->stopped >> i & 1) &&
            (!stream->stripe_count ||
             stream->lanes[i].cost == stream->lanes[stream->stripes[0]].cost))
            stream->stripes[stream->stripe_count++] = i;
}

/* A socket that times out says nothing about the peer: it may have run over a lost link. */
static void lose_socket(struct bw_stream *stream, int error)
{
    stream->peer_gone = error == EPIPE || error == ECONNRESET;
    bw_socket_close(&stream->socket);
}

static void read_socket(struct bw_stream *stream)
{
    struct bw_note *note = &stream->socket_note;
    while (stream->socket >= 0 && !stream->socket_ready) {
        ssize_t got = recv(stream->socket, (char *)note + stream->socket_got,
                           sizeof *note - stream->socket_got, MSG_DONTWAIT);
        if (got < 0 && (errno == EAGAIN || errno == EINTR))
            return;
        if (got <= 0)
            return lose_socket(stream, got ? errno : EPIPE);
        stream->socket_got = (stream->socket_got + got) % sizeof *note;
        if (stream->socket_got)
            continue;
        bw_note_apply(stream, note);
        stream->socket_ready = note->stopped == bw_every_lane(stream);
    }
}

/* A few notes are all that the socket has carried, so it has room. */
static void write_socket(struct bw_stream *stream)
{
    struct bw_note note;
    bw_note_fill(stream, &note);
    if (stream->socket < 0)
        return;
    ssize_t sent = send(stream->socket, &note, sizeof note, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent != (ssize_t)sizeof note)
        lose_socket(stream, sent < 0 ? errno : ENOBUFS);
}

static void stop_lane(struct bw_stream *stream, unsigned index)
{
    struct bw_inflow *in = &stream->in;
    struct bw_rail *rail = &stream->lanes[index].rail;
    bw_rail_halt(rail);
    bw_lane_poll(stream, index);
    bw_rail_reset(rail);
    stream->stopped |= 1U << index;
    for (uint64_t number = in->arrived; number < in->consumed + BW_SEGMENTS; number++)
        if (in->landings[number % BW_SEGMENTS].lane == index)
            in->landings[number % BW_SEGMENTS].bytes = 0;
}

/* A lane is stopped only after all have been read, so that what is whole is not forgotten. */
static bool stop_lanes(struct bw_stream *stream)
{
    unsigned before = stream->stopped;
    for (unsigned i = 0; i < stream->lane_count; i++)
        if (!(stream->stopped >> i & 1))
            bw_lane_poll(stream, i);
    for (unsigned i = 0; i < stream->lane_count; i++)
        if (!(stream->stopped >> i & 1) &&
            (stream->lanes[i].rail.fault || stream->peer_stopped >> i & 1))
            stop_lane(stream, i);
    return stream->stopped != before;
}

static void announce_stop(struct bw_stream *stream)
{
    bw_stream_choose_stripes(stream);
    for (unsigned i = 0; i < stream->lane_count; i++)
        stream->lanes[i].owes_stop = true;
    stream->in.adverts_told = stream->in.adverts_done; /* they may have been on a stopped rail */
    write_socket(stream);
    bw_stream_tell(stream);
}

static void orphan_segments(struct bw_stream *stream, unsigned lanes)
{
    struct bw_outflow *out = &stream->out;
    for (uint64_t number = out->arrived; number < out->made; number++) {
        struct bw_segment *segment = &out->segments[number % BW_SEGMENTS];
        if (segment->lane >= 0 && lanes >> segment->lane & 1) {
            segment->lane = -1;
            out->has_orphans = true;
        }
    }
}

/* Records the lanes that have newly stopped. The lower rank warns, once for all the pair's
 * conduits. */
static void report(struct bw_stream *stream)
{
    struct bw_nics *nics = stream->nics;
    int peer = stream->terms.peer;
    char *why = stream->loss;
    bool news = false;
    why[0] = 0;
    for (unsigned i = 0; i < stream->lane_count; i++) {
        const struct bw_rdma_lane *lane = &stream->lanes[i];
        if (!((stream->stopped & ~stream->reported) >> i & 1))
            continue;
        bw_text_append(why, sizeof stream->loss, "%s rail %s was lost (%s)", *why ? ", the" : "the",
                       lane->name, bw_fault_text(lane->rail.fault));
        news |= bw_nics_note_loss(nics, peer, lane->rail.port->index, why);
    }
    stream->reported = stream->stopped;
    stream->unanswered = 0;
    if (!stream->stripe_count)
        news = bw_nics_note_loss(nics, peer, BW_EVERY_PORT, why) && stream->terms.may_use_tcp;
    if (!news || nics->rank > peer)
        return;
    if (stream->stripe_count)
        bw_log(BW_LOG_WARN, "rank %d <-> rank %d: %s; going on over %s. Check its link.",
               nics->rank, peer, why, stream->lanes[stream->stripes[0]].name);
    else
        bw_log(BW_LOG_WARN,
               "rank %d <-> rank %d: using tcp, not rdma: %s, and none is left. Check their links.",
               nics->rank, peer, why);
}

static byway_status leave_rails(struct bw_stream *stream)
{
    if (!stream->terms.may_use_tcp)
        return bw_fail(BYWAY_ERR_NO_PATH,
                       "%s, none is left, and `on_fallback: fail` or a rule forbids tcp",
                       stream->loss);
    if (stream->socket < 0)
        return bw_fail(BYWAY_ERR_NO_PATH, "%s, none is left, and the pair's socket has failed too",
                       stream->loss);
    if (!stream->socket_ready)
        return BYWAY_OK;
    /* What is lent and has not arrived is offered again, and so is all behind it. */
    bw_outflow_settle(stream);
    stream->out.made = stream->out.settled;
    stream->out.has_orphans = false;
    BW_TRY(bw_tcp_conduit(&stream->socket, &stream->tcp));
    stream->conduit.path = BYWAY_PATH_TCP;
    stream->conduit.gpudirect = false;
    return BYWAY_OK;
}

/* A peer closes its socket before its rails, so their failing then is no news. */
void bw_stream_recover(struct bw_stream *stream)
{
    if (stream->tcp)
        return;
    read_socket(stream);
    while (stop_lanes(stream))
        announce_stop(stream);
    if (stream->peer_gone)
        return;
    orphan_segments(stream, stream->peer_stopped & ~stream->agreed);
    stream->agreed = stream->peer_stopped;
    bool overdue = stream->unanswered >= BW_SILENCE;
    if (stream->reported != stream->stopped && (stream->agreed == stream->stopped || overdue))
        report(stream);
    if (stream->reported == bw_every_lane(stream))
        bw_stream_fail(stream, leave_rails(stream));
}

bool bw_stream_replay(struct bw_stream *stream)
{
    struct bw_outflow *out = &stream->out;
    while (out->arrived < out->made) {
        const struct bw_segment *segment = &out->segments[out->arrived % BW_SEGMENTS];
        struct bw_piece rest = {(char *)segment->from + out->replayed,
                                segment->bytes - out->replayed};
        size_t moved = 0;
        bw_stream_fail(stream, stream->tcp->ops->send(stream->tcp, &rest, 1, &moved));
        out->replayed += moved;
        if (moved < rest.bytes)
            return false;
        out->replayed = 0;
        out->arrived++;
    }
    return true;
}

/* An empty write, whose completion shows that all before it has been delivered. */
static void probe(const struct bw_stream *stream, struct bw_rdma_lane *lane)
{
    if (lane->rail.completed == lane->rail.signalled && bw_rail_has_room(&lane->rail))
        bw_rail_post(&lane->rail, &(struct bw_write){.opcode = IBV_WR_RDMA_WRITE,
                                                     .remote = stream->peer_block,
                                                     .remote_key = lane->peer_key,
                                                     .signal = true});
}

/* A NIC acknowledges writes by itself, so a peer that is late or stopped does not silence it. */
static void listen_to(struct bw_rdma_lane *lane, bw_time elapsed)
{
    struct bw_rail *rail = &lane->rail;
    lane->silent = lane->waiting && lane->polled == rail->polled ? lane->silent + elapsed : 0;
    lane->polled = rail->polled;
    if (atomic_load_explicit(&rail->port->down, memory_order_relaxed))
        bw_rail_blame(rail, BW_FAULT_PORT_DOWN);
    else if (lane->silent >= BW_SILENCE)
        bw_rail_blame(rail, BW_FAULT_SILENT);
}

/* While one rail is in doubt the others are probed, so that several are not lost one by one. */
void bw_stream_tick(struct bw_stream *stream, bw_time now)
{
    bw_time elapsed = bw_earlier(now - stream->ticked, TICK_MAX);
    if (elapsed < TICK)
        return;
    stream->ticked = now;
    stream->unanswered += stream->reported != stream->stopped ? elapsed : 0;
    bw_nics_read_events(stream->nics, now);
    bool doubt = false;
    for (struct bw_rdma_lane *lane = stream->lanes; lane < stream->lanes + stream->lane_count;
         lane++) {
        if (lane->rail.live)
            listen_to(lane, elapsed);
        doubt |= lane->rail.live && lane->silent;
    }
    for (struct bw_rdma_lane *lane = stream->lanes; lane < stream->lanes + stream->lane_count;
         lane++) {
        if (!stream->peer_gone && (doubt || lane->rail.completed < lane->rail.posted))
            probe(stream, lane);
        lane->waiting = lane->rail.completed < lane->rail.signalled;
    }
    bw_stream_recover(stream);
}
