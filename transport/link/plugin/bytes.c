/*
 * A stream of bytes over a plug-in's messages. The sender cuts its pieces into parts, and lists
 * them in headers. A small part travels in the header, and any other as a body.
 *
 * Each end moves a body in place if it lies whole in a piece with a region, and else through a
 * bounce buffer. What must get from there to device memory, the plug-in copies over the loop.
 *
 * A plug-in may deliver only to a posted receive, and cannot cancel one, so none is posted on the
 * off chance. Instead a sender that is held up announces on the socket how many headers it has
 * posted, and the receiver takes their eager parts into a backlog.
 */
#include <string.h>

#include "transport/bootstrap/socket.h"
#include "transport/link/plugin/endpoint.h"

#define LARGEST_BODY (256 * BW_KIB)
#define LARGEST_INLINE (4 * BW_KIB)
#define BACKLOG_BYTES BW_MIB
#define HEADERS 32
#define HEADER_BYTES (8 * BW_KIB)
#define ENTRIES 31
#define INLINE 0x80000000U
#define EAGER 0x40000000U /* small, or already counted as sent */
#define SIZE (EAGER - 1)

struct header {
    uint32_t count;
    uint32_t entries[ENTRIES]; /* each part's SIZE, with INLINE and EAGER */
    char data[HEADER_BYTES - (ENTRIES + 1) * sizeof(uint32_t)];
};

_Static_assert(BW_PARTS <= BW_TRANSFERS, "each part may have a body pending");

struct offer {
    const struct bw_piece *pieces;
    unsigned count;
};

/* The rest of the piece that holds that byte; empty past the last. */
static struct bw_piece piece_at(struct offer offer, uint64_t at)
{
    for (const struct bw_piece *piece = offer.pieces; piece < offer.pieces + offer.count; piece++) {
        if (at < piece->bytes)
            return (struct bw_piece){(char *)piece->address + at, piece->bytes - at, piece->region};
        at -= piece->bytes;
    }
    return (struct bw_piece){0};
}

static bool is_on_device(const struct bw_piece *piece)
{
    return piece->region && piece->region->on_device;
}

static bool has_room_for_part(const struct bw_plugin_flow *flow)
{
    return flow->parts_made - flow->parts_taken < BW_PARTS;
}

static void add_part(struct bw_plugin_flow *flow, struct bw_part part)
{
    flow->parts[flow->parts_made++ % BW_PARTS] = part;
    flow->ahead += part.bytes;
}

/* That part, if it has crossed; or NULL. */
static struct bw_part *crossed_part(struct bw_plugin_flow *flow, uint64_t number)
{
    struct bw_part *part = &flow->parts[number % BW_PARTS];
    return number < flow->parts_made && bw_comm_done(flow->bodies) >= part->bodies ? part : NULL;
}

static void take_from_part(struct bw_plugin_flow *flow, struct bw_part *part, uint64_t bytes,
                           size_t *moved)
{
    *moved += bytes;
    flow->ahead -= bytes;
    part->bytes -= bytes;
    flow->parts_taken += !part->bytes;
}

static void take_sent(struct bw_plugin_flow *flow, size_t *moved)
{
    for (struct bw_part *part; (part = crossed_part(flow, flow->parts_taken));)
        take_from_part(flow, part, part->bytes, moved);
    while (flow->bounces_freed < flow->bounces_used &&
           bw_comm_done(flow->bodies) >= flow->bounce_bodies[flow->bounces_freed % BW_BOUNCES])
        flow->bounces_freed++;
}

/* A part that has been copied needs to wait for nothing, so its body is counted here. */
static bool can_send_body(const struct bw_plugin_flow *flow, const struct bw_piece *piece)
{
    return bw_comm_posted(flow->bodies) - bw_comm_done(flow->bodies) < BW_TRANSFERS &&
           (piece->region || bw_flow_has_bounce(flow));
}

static byway_status send_body(struct bw_worker *worker, struct bw_plugin_flow *flow,
                              struct bw_piece piece)
{
    uint64_t bodies = bw_comm_posted(flow->bodies) + 1;
    if (piece.bytes < BW_EAGER_BELOW && !is_on_device(&piece) && bw_flow_has_bounce(flow))
        piece.region = NULL;
    struct bw_piece body = piece;
    if (!piece.region) {
        flow->bounce_bodies[flow->bounces_used % BW_BOUNCES] = bodies;
        BW_TRY(bw_flow_bounce(worker, flow, piece.bytes, &body));
        memcpy(body.address, piece.address, piece.bytes);
    }
    bw_comm_post(flow->bodies, body);
    add_part(flow, (struct bw_part){.bytes = piece.bytes, .bodies = piece.region ? bodies : 0});
    return BYWAY_OK;
}

/* Sends as much as one header can list. `taken` bytes of the offer are already counted. */
static byway_status send_header(struct bw_worker *worker, struct bw_plugin_flow *flow,
                                struct offer offer, uint64_t taken, bool *sent)
{
    struct bw_piece slot;
    BW_TRY(
        bw_flow_header(worker, flow, bw_comm_posted(flow->headers), HEADER_BYTES, HEADERS, &slot));
    struct header *header = slot.address;
    size_t inlined = 0;
    for (header->count = 0; header->count < ENTRIES && has_room_for_part(flow); header->count++) {
        struct bw_piece piece = piece_at(offer, taken + flow->ahead);
        bool is_inline = piece.bytes <= LARGEST_INLINE && !is_on_device(&piece);
        piece.bytes = bw_min(piece.bytes, LARGEST_BODY);
        if (!piece.bytes || (is_inline ? inlined + piece.bytes > sizeof header->data
                                       : !can_send_body(flow, &piece)))
            break;
        header->entries[header->count] =
            (uint32_t)piece.bytes | (is_inline ? INLINE : 0) |
            (piece.bytes < BW_EAGER_BELOW || !piece.region ? EAGER : 0);
        if (!is_inline) {
            BW_TRY(send_body(worker, flow, piece));
            continue;
        }
        memcpy(header->data + inlined, piece.address, piece.bytes);
        inlined += piece.bytes;
        add_part(flow, (struct bw_part){.bytes = piece.bytes});
    }
    slot.bytes = offsetof(struct header, data) + inlined;
    *sent = header->count;
    if (*sent)
        bw_comm_post(flow->headers, slot);
    return BYWAY_OK;
}

byway_status bw_plugin_send(struct bw_plugin_endpoint *endpoint, const struct bw_piece *pieces,
                            unsigned count, size_t *moved)
{
    struct bw_plugin_flow *flow = &endpoint->flows[BW_OUTWARD];
    *moved = 0;
    take_sent(flow, moved);
    for (bool sent = true;
         sent && bw_comm_posted(flow->headers) - bw_comm_done(flow->headers) < HEADERS;) {
        BW_TRY(send_header(endpoint->conn->worker, flow, (struct offer){pieces, count}, *moved,
                           &sent));
        take_sent(flow, moved);
    }
    return BYWAY_OK;
}

/* Copies the start of a part that has arrived elsewhere. Gives how many bytes are in place now. */
static uint64_t copy_out(struct bw_plugin_endpoint *endpoint, const struct bw_part *part,
                         struct offer offer, uint64_t at)
{
    struct bw_plugin_flow *flow = &endpoint->flows[BW_INWARD];
    struct bw_piece to = piece_at(offer, at);
    if (to.bytes && !is_on_device(&to)) {
        memcpy(to.address, part->copy.address, bw_min(to.bytes, part->bytes));
        return bw_min(to.bytes, part->bytes);
    }
    bool starts = !flow->copying;
    for (; starts && is_on_device(&to) && flow->copying < part->bytes;
         to = piece_at(offer, at + flow->copying)) {
        to.bytes = bw_min(to.bytes, part->bytes - flow->copying);
        struct bw_piece from = {(char *)part->copy.address + flow->copying, to.bytes,
                                part->copy.region};
        flow->copied_at = bw_plugin_conn_copy(endpoint->conn, to, from);
        flow->copying += to.bytes;
    }
    uint64_t copied = flow->copying;
    if (!bw_duplex_has_done(&endpoint->conn->duplexes[BW_LOOP], flow->copied_at))
        return 0;
    flow->copying = 0;
    return copied;
}

static byway_status check_size(struct bw_plugin_flow *flow, const struct bw_part *part)
{
    if (part->bodies && bw_comm_received(flow->bodies, part->bodies - 1) != part->copy.bytes)
        return bw_fail(BYWAY_ERR_MISMATCH, "the plug-in delivered a message of the wrong size");
    return BYWAY_OK;
}

static void free_buffers(struct bw_plugin_flow *flow, const struct bw_part *part)
{
    flow->headers_freed = part->headers;
    flow->bounces_freed = part->bounces;
}

static byway_status take_received(struct bw_plugin_endpoint *endpoint, struct offer offer,
                                  size_t *moved)
{
    struct bw_plugin_flow *flow = &endpoint->flows[BW_INWARD];
    for (struct bw_part *part; (part = crossed_part(flow, flow->parts_taken));) {
        BW_TRY(check_size(flow, part));
        uint64_t bytes = part->copy.address ? copy_out(endpoint, part, offer, *moved) : part->bytes;
        if (!bytes)
            break;
        take_from_part(flow, part, bytes, moved);
        if (part->bytes)
            part->copy.address = (char *)part->copy.address + bytes;
        else
            free_buffers(flow, part);
    }
    return BYWAY_OK;
}

static bool is_sound(const struct header *header, uint64_t bytes)
{
    uint64_t expected = offsetof(struct header, data);
    bool sound = bytes >= expected && header->count && header->count <= ENTRIES;
    for (unsigned i = 0; sound && i < header->count; i++) {
        uint32_t size = header->entries[i] & SIZE;
        sound = size && size <= LARGEST_BODY;
        expected += header->entries[i] & INLINE ? size : 0;
    }
    return sound && bytes == expected && bytes <= sizeof *header;
}

/* Makes the header's next entry a part, unless that must wait for room or for a bounce buffer. */
static byway_status expect_part(struct bw_worker *worker, struct bw_plugin_flow *flow,
                                struct header *header, struct bw_piece room, bool *made)
{
    uint32_t entry = header->entries[flow->entry];
    struct bw_part part = {.copy.bytes = entry & SIZE, .bytes = entry & SIZE};
    bool in_place = room.region && room.bytes >= part.bytes;
    *made =
        (room.bytes || entry & EAGER) && (entry & INLINE || in_place || bw_flow_has_bounce(flow));
    if (!*made)
        return BYWAY_OK;
    if (entry & INLINE) {
        part.copy =
            (struct bw_piece){header->data + flow->inline_at, part.bytes, flow->header_block};
        flow->inline_at += part.bytes;
    } else {
        room.bytes = part.bytes;
        if (!in_place)
            BW_TRY(bw_flow_bounce(worker, flow, part.bytes, &part.copy));
        bw_comm_post(flow->bodies, in_place ? room : part.copy);
        part.bodies = bw_comm_posted(flow->bodies);
    }
    if (++flow->entry == header->count) {
        flow->headers_read++;
        flow->entry = flow->inline_at = 0;
    }
    part.headers = flow->headers_read;
    part.bounces = flow->bounces_used;
    add_part(flow, part);
    return BYWAY_OK;
}

/* A header is asked for if it was announced, or the user offers room that no earlier one covers. */
static byway_status expect_parts(struct bw_worker *worker, struct bw_plugin_flow *flow,
                                 struct offer offer, uint64_t taken)
{
    for (bool made = true; made && has_room_for_part(flow);) {
        struct bw_piece slot, room = piece_at(offer, taken + flow->ahead);
        uint64_t number = flow->headers_read;
        uint64_t wanted = bw_min(bw_max(flow->announced, number + (room.bytes != 0)),
                                 flow->headers_freed + HEADERS);
        for (uint64_t next; (next = bw_comm_posted(flow->headers)) < wanted;) {
            BW_TRY(bw_flow_header(worker, flow, next, HEADER_BYTES, HEADERS, &slot));
            bw_comm_post(flow->headers, slot);
        }
        if (number == wanted || bw_comm_done(flow->headers) <= number)
            break;
        BW_TRY(bw_flow_header(worker, flow, number, HEADER_BYTES, HEADERS, &slot));
        if (!flow->entry && !is_sound(slot.address, bw_comm_received(flow->headers, number)))
            return bw_fail(BYWAY_ERR_MISMATCH, "the plug-in delivered a malformed header");
        BW_TRY(expect_part(worker, flow, slot.address, room, &made));
    }
    return BYWAY_OK;
}

byway_status bw_plugin_receive(struct bw_plugin_endpoint *endpoint, const struct bw_piece *pieces,
                               unsigned count, size_t *moved)
{
    struct bw_plugin_flow *flow = &endpoint->flows[BW_INWARD];
    struct offer offer = {pieces, count};
    *moved = 0;
    for (uint64_t mark = UINT64_MAX; mark != flow->parts_made + *moved;) {
        mark = flow->parts_made + *moved;
        BW_TRY(expect_parts(endpoint->conn->worker, flow, offer, *moved));
        BW_TRY(take_received(endpoint, offer, moved));
    }
    return BYWAY_OK;
}

/* Frees the headers and bounce buffers of announced parts, by merging those into one first part
 * that lies in the backlog. */
static byway_status fill_backlog(struct bw_worker *worker, struct bw_plugin_flow *flow)
{
    for (struct bw_part *first; flow->headers_freed < flow->announced && !flow->copying &&
                                (first = crossed_part(flow, flow->parts_taken));) {
        uint64_t kept = flow->backlog && first->copy.region == flow->backlog ? first->bytes : 0;
        struct bw_part *part = crossed_part(flow, flow->parts_taken + (kept != 0));
        if (!part || !part->copy.address || kept + part->bytes > BACKLOG_BYTES)
            break;
        BW_TRY(check_size(flow, part));
        if (!flow->backlog)
            BW_TRY(bw_plugin_block_create(worker, BACKLOG_BYTES, &flow->backlog));
        if (first->copy.address != flow->backlog->address)
            memmove(flow->backlog->address, first->copy.address, kept);
        memcpy(flow->backlog->address + kept, part->copy.address, part->bytes);
        part->bytes += kept;
        part->copy = (struct bw_piece){flow->backlog->address, part->bytes, flow->backlog};
        part->bodies = 0;
        flow->parts_taken += kept != 0;
        free_buffers(flow, part);
    }
    return BYWAY_OK;
}

/* Gives whether anything moved. The control links tell of a peer's end, so errors are ignored. */
static bool move_announcement(int socket, struct bw_plugin_flow *flow, bool sends)
{
    size_t moved;
    struct iovec rest = {(char *)&flow->announcement + flow->announcement_moved,
                         sizeof flow->announcement - flow->announcement_moved};
    bw_socket_move(socket, sends, &rest, 1, &moved);
    flow->announcement_moved += moved;
    if (moved == rest.iov_len) {
        flow->announced = flow->announcement;
        flow->announcement_moved = 0;
    }
    return moved;
}

byway_status bw_plugin_deliver(struct bw_plugin_endpoint *endpoint, bool flushed)
{
    struct bw_plugin_flow *out = &endpoint->flows[BW_OUTWARD], *in = &endpoint->flows[BW_INWARD];
    if (!flushed && out->parts_made && !out->announcement_moved)
        out->announcement = bw_comm_posted(out->headers);
    if (out->announcement != out->announced)
        move_announcement(endpoint->socket, out, true);
    while (move_announcement(endpoint->socket, in, false))
        continue;
    for (uint64_t mark = UINT64_MAX; mark != in->parts_made + in->parts_taken;) {
        mark = in->parts_made + in->parts_taken;
        BW_TRY(fill_backlog(endpoint->conn->worker, in));
        BW_TRY(expect_parts(endpoint->conn->worker, in, (struct offer){0}, 0));
    }
    return BYWAY_OK;
}
