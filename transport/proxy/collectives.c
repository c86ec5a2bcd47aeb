/* On the endpoint, a chunk is its slot's header without the tail, and then the slot's bytes. */
#include "transport/proxy/collectives.h"

#include "transport/group/failure.h"
#include "transport/group/progress_wake.h"
#include "transport/path/net/net.h"
#include "transport/path/net/state.h"
#include "transport/proxy/offer.h"

#define HEADER (sizeof(struct bw_slot_header) - offsetof(struct bw_slot_header, check))

/* Calls of the endpoint in one go, so that the group's other connections get their turn. */
#define TURNS 4

static uint64_t body_of(const struct bw_fifo *fifo, uint64_t number)
{
    uint64_t bytes = bw_load(&bw_fifo_header(fifo, number)->bytes);
    return bytes > BW_INLINE ? bytes : 0;
}

static void add_header(struct bw_offer *offer, const struct bw_fifo *fifo, uint64_t number,
                       uint64_t moved)
{
    if (moved < HEADER)
        bw_offer_add(offer, (char *)&bw_fifo_header(fifo, number)->check + moved, HEADER - moved,
                     NULL);
}

static void add_body(struct bw_offer *offer, const struct bw_fifo *fifo, uint64_t number,
                     uint64_t moved)
{
    uint64_t bytes = body_of(fifo, number);
    uint64_t at = bw_max(moved, HEADER) - HEADER;
    bw_offer_add(offer, (char *)bw_fifo_data(fifo, number, bytes, false) + at, bytes - at, NULL);
}

static bool send_some(struct bw_conn *conn, struct bw_crossing *crossing, uint64_t *moved)
{
    const struct bw_fifo *fifo = &conn->fifos[BW_FIFO_HOST];
    struct bw_offer offer;
    offer.count = offer.bytes = 0;
    for (uint64_t number = crossing->number;
         offer.count < BW_ENDPOINT_PIECES && bw_fifo_has_chunk(fifo, number); number++) {
        uint64_t sent = number == crossing->number ? crossing->moved : 0;
        add_header(&offer, fifo, number, sent);
        add_body(&offer, fifo, number, sent);
    }

    bool more = bw_offer_pass(conn->peer, BW_COLLECTIVES, BW_SENDER, &offer, moved);
    crossing->moved += *moved;
    while (crossing->moved && crossing->moved >= HEADER + body_of(fifo, crossing->number)) {
        crossing->moved -= HEADER + body_of(fifo, crossing->number);
        bw_fifo_take(fifo, crossing->number++);
    }
    return more;
}

static bool is_sound(const struct bw_conn *conn, uint64_t number)
{
    const struct bw_fifo *fifo = &conn->fifos[BW_FIFO_HOST];
    byway_group *group = conn->peer->group;
    if (body_of(fifo, number) <= fifo->shape.slot_bytes)
        return true;
    bw_group_fail(group,
                  bw_fail(BYWAY_ERR_MISMATCH, "rank %d sent rank %d a piece that is too large",
                          conn->peer->rank, group->rank));
    return false;
}

/* A kernel polls the check too, so that word arrives elsewhere, and is stored whole. */
static void await_header(struct bw_offer *offer, const struct bw_fifo *fifo,
                         struct bw_crossing *crossing, uint64_t number, uint64_t moved)
{
    uint64_t *check = &crossing->checks[number % 2];
    if (moved < sizeof *check)
        bw_offer_add(offer, (char *)check + moved, sizeof *check - moved, NULL);
    add_header(offer, fifo, number, bw_max(moved, sizeof *check));
}

/* A chunk's size is known only from its header, which is read together with the chunk before. */
static bool receive_some(struct bw_conn *conn, struct bw_crossing *crossing, uint64_t expected,
                         uint64_t *moved)
{
    struct bw_fifo *fifo = &conn->fifos[BW_FIFO_HOST];
    struct bw_offer offer;
    offer.count = offer.bytes = 0;
    bool has_header = crossing->moved >= HEADER;
    uint64_t next = crossing->number + has_header;
    if (has_header)
        add_body(&offer, fifo, crossing->number, crossing->moved);
    if (next < expected && bw_fifo_has_room(fifo, next))
        await_header(&offer, fifo, crossing, next, has_header ? 0 : crossing->moved);

    bool more = bw_offer_pass(conn->peer, BW_COLLECTIVES, BW_RECEIVER, &offer, moved);
    crossing->moved += *moved;
    while (crossing->moved >= HEADER) {
        if (!is_sound(conn, crossing->number))
            return false;
        if (crossing->moved < HEADER + body_of(fifo, crossing->number))
            break;
        crossing->moved -= HEADER + body_of(fifo, crossing->number);
        struct bw_slot_header *header = bw_fifo_header(fifo, crossing->number);
        bw_store(&header->check, crossing->checks[crossing->number % 2]);
        bw_store(&header->tail, ++crossing->number);
    }
    return more;
}

/* The host does not know how far a late call will go. */
static uint64_t serve_peer(struct bw_peer *peer, bool late)
{
    struct bw_conn *conns = peer->conns[BW_COLLECTIVES];
    struct bw_crossing *crossings = bw_remote_of(peer)->crossings;
    uint64_t expected =
        late ? UINT64_MAX : bw_load(&conns[BW_RECEIVER].state->positions[BW_COUNT_HOST]);
    uint64_t all = 0;
    uint64_t moved = 0;
    bool more = true;
    for (int turn = 0; turn < TURNS && more; turn++, all += moved)
        more = send_some(&conns[BW_SENDER], &crossings[BW_SENDER], &moved);
    more = true;
    for (int turn = 0; turn < TURNS && more; turn++, all += moved)
        more = receive_some(&conns[BW_RECEIVER], &crossings[BW_RECEIVER], expected, &moved);
    return all;
}

void bw_proxy_expect(struct bw_coll *coll, uint64_t ticket)
{
    byway_group *group = coll->source.group;
    group->progress.cpu_pending += !coll->proxy_until;
    group->progress.cpu_posted++;
    coll->proxy_until = ticket;
    if (bw_load(&coll->gpu_until) == ticket && !coll->proxy_serves_stream) {
        coll->proxy_serves_stream = true;
        group->progress.streams_served++;
    }
    bw_progress_rouse(group);
}

bool bw_proxy_collectives(struct bw_coll *coll)
{
    byway_group *group = coll->source.group;
    if (coll->proxy_until &&
        (bw_load(&coll->counters->completed) >= coll->proxy_until || bw_failed(group))) {
        group->progress.cpu_pending--;
        group->progress.streams_served -= coll->proxy_serves_stream;
        coll->proxy_until = 0;
        coll->proxy_serves_stream = false;
    }

    bool late = coll->late && !bw_coll_is_between_calls(coll->counters);
    uint64_t moved = 0;
    for (struct bw_peer *peer = atomic_load(&group->net->served);
         peer && (coll->proxy_until || late); peer = bw_remote_of(peer)->next_served)
        moved += serve_peer(peer, late);
    if (moved)
        bw_store(&coll->proxied, coll->proxied + moved);
    return moved;
}
