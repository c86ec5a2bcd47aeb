/* The conduit's verbs: over the rails, or once none is left, over the socket. */
#include <stdlib.h>

#include "base/text.h"
#include "transport/bootstrap/socket.h"
#include "transport/link/rdma/conn.h"
#include "transport/link/rdma/gpudirect.h"

void bw_stream_fail(struct bw_stream *stream, byway_status status)
{
    if (status == BYWAY_OK || stream->failure != BYWAY_OK)
        return;
    stream->failure = status;
    bw_text_copy(stream->error, sizeof stream->error, byway_last_error());
}

static byway_status outcome(const struct bw_stream *stream)
{
    return stream->failure == BYWAY_OK ? BYWAY_OK : bw_fail(stream->failure, "%s", stream->error);
}

static byway_status fail_closed(void)
{
    return bw_fail(BYWAY_ERR_PEER, "the connection closed");
}

static byway_status check_for_socket(struct bw_stream *stream, const struct bw_piece *pieces,
                                     unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (bw_is_on_device(&pieces[i]))
            bw_stream_fail(stream, bw_fail_gpudirect(stream->loss));
    return outcome(stream);
}

static byway_status send_over_socket(struct bw_stream *stream, const struct bw_piece *pieces,
                                     unsigned count, size_t *moved)
{
    *moved = bw_outflow_take(&stream->out, pieces, count);
    if (*moved || !bw_stream_replay(stream))
        return outcome(stream);
    BW_TRY(check_for_socket(stream, pieces, count));
    return stream->tcp->ops->send(stream->tcp, pieces, count, moved);
}

/* The rails are read only if something is waited for, so a small send costs one post. */
static byway_status stream_send(struct bw_conduit *conduit, const struct bw_piece *pieces,
                                unsigned count, size_t *moved)
{
    struct bw_stream *stream = (struct bw_stream *)conduit;
    *moved = 0;
    BW_TRY(outcome(stream));
    if (!stream->tcp)
        *moved = bw_outflow_send(stream, pieces, count);
    if (!stream->tcp && !*moved)
        bw_stream_poll(stream);
    if (stream->tcp)
        return send_over_socket(stream, pieces, count, moved);
    if (!*moved)
        *moved = bw_outflow_send(stream, pieces, count);
    bw_stream_tell(stream);
    return stream->peer_gone && !*moved && count ? fail_closed() : outcome(stream);
}

static byway_status stream_receive(struct bw_conduit *conduit, const struct bw_piece *pieces,
                                   unsigned count, size_t *moved)
{
    struct bw_stream *stream = (struct bw_stream *)conduit;
    *moved = 0;
    BW_TRY(outcome(stream));
    if (stream->in.consumed == stream->in.arrived) {
        if (!stream->tcp)
            bw_stream_poll(stream);
        if (stream->tcp && stream->in.consumed == stream->in.arrived) {
            bw_stream_replay(stream);
            BW_TRY(check_for_socket(stream, pieces, count));
            return stream->tcp->ops->receive(stream->tcp, pieces, count, moved);
        }
    }
    *moved = bw_inflow_receive(stream, pieces, count);
    bw_stream_tell(stream);
    return stream->peer_gone && !*moved && count ? fail_closed() : outcome(stream);
}

static bool is_flushed(const struct bw_stream *stream)
{
    if (stream->peer_gone)
        return true;
    bool flushed = stream->stripe_count && stream->agreed == stream->stopped &&
                   !stream->out.has_orphans && !stream->in.owes_note;
    for (const struct bw_rdma_lane *lane = stream->lanes; lane < stream->lanes + stream->lane_count;
         lane++)
        flushed &= !lane->rail.live || lane->rail.completed == lane->rail.posted;
    return flushed;
}

static byway_status stream_tend(struct bw_conduit *conduit, bw_time now, bool *flushed)
{
    struct bw_stream *stream = (struct bw_stream *)conduit;
    *flushed = false;
    BW_TRY(outcome(stream));
    if (!stream->tcp) {
        bw_stream_poll(stream);
        bw_stream_tick(stream, now);
    }
    if (stream->tcp)
        return bw_stream_replay(stream) ? stream->tcp->ops->tend(stream->tcp, now, flushed)
                                        : outcome(stream);
    bw_stream_tell(stream);
    *flushed = is_flushed(stream);
    return outcome(stream);
}

/* Credits and data share the rails, so a sender and a receiver wait on the same descriptors. */
static unsigned stream_arm(struct bw_conduit *conduit, bool sending, bool receiving,
                           struct pollfd fds[BW_CONDUIT_FDS])
{
    struct bw_stream *stream = (struct bw_stream *)conduit;
    bw_stream_recover(stream);
    if (stream->tcp)
        return stream->tcp->ops->arm(stream->tcp, sending || stream->out.arrived < stream->out.made,
                                     receiving, fds);
    unsigned count = 0;
    for (struct bw_rdma_lane *lane = stream->lanes; lane < stream->lanes + stream->lane_count;
         lane++)
        if (lane->rail.live)
            fds[count++] = (struct pollfd){.fd = bw_rail_arm(&lane->rail), .events = POLLIN};
    if (stream->socket >= 0)
        fds[count++] = (struct pollfd){.fd = stream->socket, .events = POLLIN};
    return count;
}

void bw_stream_free(struct bw_stream *stream)
{
    if (stream->tcp)
        stream->tcp->ops->close(stream->tcp);
    bw_socket_close(&stream->socket);
    for (unsigned i = 0; i < stream->lane_count; i++)
        bw_rail_close(&stream->lanes[i].rail);
    bw_region_destroy(stream->block);
    free(stream);
}

static void stream_close(struct bw_conduit *conduit)
{
    bw_stream_free((struct bw_stream *)conduit);
}

void bw_stream_start(struct bw_stream *stream, int socket)
{
    static const struct bw_conduit_ops ops = {.send = stream_send,
                                              .receive = stream_receive,
                                              .tend = stream_tend,
                                              .arm = stream_arm,
                                              .close = stream_close};
    stream->conduit = (struct bw_conduit){.ops = &ops, .path = BYWAY_PATH_RDMA, .gpudirect = true};
    stream->socket = socket;
    stream->mail = (struct bw_mailboxes *)stream->block->address;
    stream->in_ring = (char *)(stream->mail + 1);
    stream->out_ring = stream->in_ring + stream->ring_bytes;
    stream->out.advert_number = 1;
    stream->ticked = bw_now();
    stream->segment_max = BW_SEGMENT_MAX;
    for (unsigned i = 0; i < stream->lane_count; i++) {
        const struct bw_port *port = stream->lanes[i].rail.port;
        stream->segment_max = bw_min(stream->segment_max, port->message_max);
        stream->conduit.gpudirect &= port->loop != NULL;
    }
    bw_stream_choose_stripes(stream);
}
