/*
 * An RDMA connection: the endpoint over a pair's rails.
 *
 * Each direction is cut into numbered segments, each written on any rail and ended by an immediate.
 * A segment goes from the sender's ring or, if lent, from its caller's memory; to the receiver's
 * ring or, if direct, to memory that the receiver has advertised. The sender keeps a segment until
 * the receiver, not the receiver's NIC, acknowledges it, and so can send it again over another
 * rail. While no rail is up, the pair's socket carries the same segments and acks.
 *
 * A frame is one or more segments, each with a copy of its header. It waits for its own CTS, and
 * all its segments count as lent.
 *
 * All control information goes in acks. An ack carries its sender's whole state, in counts that
 * only grow, so one that is lost, late or repeated does no harm.
 */
#ifndef BW_TRANSPORT_LINK_RDMA_CONN_H
#define BW_TRANSPORT_LINK_RDMA_CONN_H

#include "transport/link/rdma/rail.h"
#include "transport/link/rdma/region.h"

#define BW_SEGMENTS 64  /* segments that have been sent and not consumed */
#define BW_ACKS 24      /* acks on one rail that the peer has not answered */
#define BW_CTS_SLOTS 16 /* pieces on offer to the peer */
#define BW_LINE 64      /* segments start in a ring at multiples of this */

#define BW_SOCKET BW_RAILS_MAX /* in the place of a rail's index */

/* A rail that is slow but alive must finish one well within half of BW_SILENCE. */
#define BW_SEGMENT_MAX (512 * BW_KIB)

/* A smaller piece does not wait for its receiver: without a CTS, it is copied through the rings. */
#define BW_RENDEZVOUS_MIN (32 * BW_KIB)

_Static_assert(BW_SEGMENTS + BW_ACKS <= BW_RAIL_CREDITS, "a rail must have a receive for each");

/* An immediate: four flags, and for a segment its number modulo 128, how many more segments its
 * sender has consumed, and its line in the ring. */
#define BW_IS_ACK (UINT32_C(1) << 31)
#define BW_IS_DIRECT (UINT32_C(1) << 30)
#define BW_IS_LENT (UINT32_C(1) << 29)
#define BW_HAS_TRAILER (UINT32_C(1) << 28)
#define BW_NUMBER_SHIFT 21
#define BW_NUMBER_MASK 0x7f
#define BW_CREDIT_SHIFT 14
#define BW_CREDIT_MASK 0x7f
#define BW_LINE_MASK 0x3fff

_Static_assert(BW_RING_MAX / BW_LINE <= BW_LINE_MASK + 1, "an immediate must hold any line");

/* Clear to send: where the bytes from `start` to `end` of the stream, or of a frame, may be
 * written. A frame whose address is 0 goes through the ring. */
struct bw_cts {
    uint64_t start;
    uint64_t end;
    uint64_t address;
    uint32_t keys[BW_RAILS_MAX];
};

/* Follows a segment's bytes in a write of its own, which has the immediate. */
struct bw_trailer {
    uint64_t bytes;
    struct bw_frame_header header; /* only for a frame */
};

struct bw_ack {
    uint64_t arrived; /* segments, without a gap */
    uint64_t consumed;
    uint64_t wanted;      /* up to this byte there is room, and all that can be is advertised */
    uint64_t asked;       /* up to this byte the sender waits to hear that */
    uint64_t frames_from; /* the CTS entries of these frames have been written ahead of it */
    uint64_t frames_to;
    uint32_t generations[BW_RAILS_MAX]; /* of the rails; the next three are true only of those */
    uint64_t acks_read[BW_RAILS_MAX];
    uint32_t stopped;             /* a bit for each rail; `arrived` has all that came over those */
    uint8_t faults[BW_RAILS_MAX]; /* why each was */
    uint64_t cts_number;          /* from 1; 0 if it has none */
    struct bw_cts cts;
};

/* Only one rail writes this, so what is late on another cannot overwrite it. */
struct bw_rail_mail {
    struct bw_ack acks[BW_ACKS];
    struct bw_cts frames[BW_FRAMES];
};

/* What one end writes to the other, apart from payloads. */
struct bw_mailbox {
    struct bw_rail_mail rails[BW_RAILS_MAX];
    struct bw_trailer trailers[BW_SEGMENTS];
};

/* An endpoint's pinned memory starts with this. The two rings follow, the inward one first, and
 * with GPUDirect the socket's two bounce buffers. */
struct bw_mailboxes {
    _Alignas(4096) struct bw_mailbox in;
    struct bw_mailbox out;
};

/* One end's word on a phase of an attempt to take a rail back. */
struct bw_revival_step {
    uint32_t rail;
    uint32_t failed;
    struct bw_rail_address address; /* these two are of the first phase */
    uint64_t seed;
};

/* Times are on the connection's `clock`. */
struct bw_revival {
    enum {
        BW_RESTING,
        BW_OPENING,
        BW_CONNECTING,
        BW_PROVING
    } phase;
    struct bw_attempt *attempt; /* from the first until the rail is back */
    uint64_t said;              /* these four count steps, which lie at their number modulo 2 */
    uint64_t sent;
    uint64_t heard;
    uint64_t done;
    struct bw_revival_step own[2];
    struct bw_revival_step peer[2];
    bw_time changed; /* when the rail was lost, or taken back */
    bw_time began;   /* when the rest or the proof did */
    bw_time rest;
    unsigned flaps; /* losses that each came soon after the last return */
};

struct bw_rdma_rail {
    struct bw_rail qp;
    uint32_t generation; /* how often it has been taken back, each time with a new queue pair */
    struct bw_route route;
    struct bw_revival revival;
    char name[96]; /* of both ports, for messages */
    uint32_t cost;
    uint32_t key; /* of the pinned block, here and at the peer */
    uint32_t peer_key;
    uint64_t acks_sent; /* these must not wrap, since BW_ACKS is no power of two */
    uint64_t acks_answered;
    uint64_t acks_read;
    uint64_t acks_told; /* `acks_read`, as last sent */
    bool owes_stop;     /* it has yet to carry the news that another rail has stopped */
    bool waiting;       /* at the last tick it had work that was not complete */
    uint64_t polled;    /* the rail's count at that tick */
    bw_time silent;
    uint64_t flushed; /* of the segments that it brought, the GPU sees those before this one */
};

struct bw_rdma_segment {
    struct bw_piece from;
    uint64_t to;
    uint32_t keys[BW_RAILS_MAX]; /* for `to`, if it is direct */
    uint32_t immediate;
    bool of_frame;
    bool ends_frame;
    uint64_t ring_end; /* the sender's count of ring bytes after it */
    uint64_t ticket;   /* its work request on that rail, or its number on the socket */
    int rail;          /* -1: it has to be sent again */
};

struct bw_outflow {
    struct bw_rdma_segment segments[BW_SEGMENTS];
    uint64_t made;    /* these four count segments */
    uint64_t settled; /* the caller's memory is no longer needed for them */
    uint64_t arrived;
    uint64_t consumed;
    bool has_orphans;  /* some segment's rail is -1 */
    bool held_up;      /* the last call left some of what it offered */
    uint64_t position; /* these five count bytes of the stream */
    uint64_t released; /* those of the settled segments */
    uint64_t taken;    /* as reported to the caller */
    uint64_t asked;
    uint64_t wanted;
    uint64_t ring_head; /* bytes of the ring that have been used, and freed */
    uint64_t ring_tail;
    uint64_t credits;    /* the sum of those in the peer's immediates */
    unsigned turn;       /* picks the rail for the next stripe */
    uint64_t cts_number; /* the first that may still be of use */
    uint64_t cts_numbers[BW_CTS_SLOTS];
    struct bw_cts cts_slots[BW_CTS_SLOTS];
    uint64_t frames_cleared; /* these three count frames: those that have a CTS, and so on */
    uint64_t frames_made;
    uint64_t frames_settled;
    uint64_t frame_made; /* and these two the bytes of the next one */
    uint64_t frame_settled;
    struct bw_cts frames[BW_FRAMES];
};

struct bw_landing {
    uint32_t immediate;
    uint32_t bytes;
    unsigned rail;
    bool has_come;
};

struct bw_inflow {
    struct bw_landing landings[BW_SEGMENTS];
    uint64_t arrived; /* these four count segments */
    uint64_t consumed;
    uint64_t told;     /* `consumed`, as the peer knows it */
    uint64_t credited; /* the sum of the credits in immediates */
    uint32_t partly;   /* the bytes of segment `consumed` that the caller has had */
    uint64_t position; /* these seven count bytes of the stream */
    uint64_t told_position;
    uint64_t landed; /* those of the segments that have arrived */
    uint64_t asked;
    uint64_t wanted;
    uint64_t told_wanted;
    uint64_t advertised;
    struct bw_cts cts_slots[BW_CTS_SLOTS]; /* by number */
    uint64_t cts_made;
    uint64_t cts_told;
    uint64_t cts_done;
    uint64_t frames_posted; /* these three count frames */
    uint64_t frames_told;
    uint64_t frames_done;
    uint64_t frame_done; /* the bytes of the next one */
    struct bw_cts frames[BW_FRAMES];
    struct bw_piece rooms[BW_FRAMES]; /* the memory of each CTS, at its own index */
    bool owes_ack;
    bool owes_arrival; /* and the peer waits for that ack, to reuse lent memory */
};

enum bw_record_kind {
    BW_RECORD_ACK,     /* its body, if it has CTS entries of frames, is their whole table */
    BW_RECORD_SEGMENT, /* and this one's is the payload */
    BW_RECORD_STEP,
};

/* The socket carries these, each followed by its body. */
struct bw_record {
    uint32_t kind;
    uint32_t bytes;
    union {
        struct bw_ack ack;
        struct {
            uint64_t to;
            uint32_t immediate;
            struct bw_frame_header header;
        } segment;
        struct bw_revival_step step;
    };
};

/* One direction of the socket, which has one record under way at a time. */
struct bw_socket_flow {
    struct bw_record record;
    struct bw_piece body;
    bool busy; /* it has a record, and has found the body */
    bool failed;
    size_t moved;  /* of the record and the body */
    size_t copied; /* of a body in device memory: to or from the bounce buffer */
    char *bounce;
};

struct bw_rdma_socket {
    struct bw_endpoint *tcp;
    struct bw_socket_flow out;
    struct bw_socket_flow in;
    struct bw_cts frames[BW_FRAMES]; /* the body of the last ack */
    size_t bounce_bytes;
    uint64_t segments_posted;
    uint64_t segments_written;
    bool owes_ack;  /* a rail has stopped or come back */
    bool unflushed; /* it may hold something that no rail will repeat */
    bool peer_has_no_rail;
    bool is_lost;
    bool in_use; /* it is read at every poll, and not only at a tick or before a sleep */
};

struct bw_rdma_conn {
    struct bw_endpoint endpoint;
    struct bw_verbs *verbs;
    struct bw_rdma_terms terms;
    struct bw_verbs_region *block;
    struct bw_mailboxes *mail;
    char *in_ring;
    char *out_ring;
    size_t ring_bytes;
    uint64_t peer_block;
    uint32_t segment_max;

    unsigned rail_count;
    struct bw_rdma_rail rails[BW_RAILS_MAX]; /* by cost */
    /* The best rails that are up, or else BW_SOCKET. The first carries the acks, even where the
     * count is 0 because the socket may not carry data. */
    unsigned stripe_count;
    unsigned stripes[BW_RAILS_MAX];
    struct bw_rdma_socket socket;

    struct bw_outflow out;
    struct bw_inflow in;

    /* Failover. The masks have a bit for each rail. */
    unsigned stopped;
    unsigned peer_stopped;
    unsigned agreed; /* stopped at both ends, and what they had not delivered is being resent */
    unsigned reported;
    unsigned outage;    /* the BW_LOSS_ kind that was reported and still holds; or 0 */
    bw_time clock;      /* for how long this process has run with the connection */
    bw_time unanswered; /* of that, for how long the peer has not agreed to a stop, */
    bw_time waited;     /* and for how long work that had no way has not moved */
    uint64_t arrived;   /* `out.arrived` at the last tick */
    bool came_back;     /* a rail did, during that wait */
    bw_time ticked;
    bool peer_gone;
    char loss[BW_WHY_MAX / 2];      /* the latest that was reported */
    char gpu_error[BW_WHY_MAX / 2]; /* unless empty, no NIC could make a copy since the last tick */

    byway_status failure;
    char error[BW_WHY_MAX];
};

static inline unsigned bw_every_rail(const struct bw_rdma_conn *conn)
{
    return (1U << conn->rail_count) - 1;
}

static inline bool bw_has_no_rail(const struct bw_rdma_conn *conn)
{
    return conn->stripes[0] == BW_SOCKET;
}

static inline size_t bw_block_bytes(const struct bw_rdma_conn *conn)
{
    return sizeof(struct bw_mailboxes) + 2 * (conn->ring_bytes + conn->socket.bounce_bytes);
}

static inline void bw_rdma_wake(const struct bw_rdma_conn *conn)
{
    if (conn->terms.wake)
        conn->terms.wake(conn->terms.owner);
}

static inline bool bw_is_on_device(const struct bw_piece *piece)
{
    return piece->region && piece->region->on_device;
}

static inline bool bw_goes_in_place(const struct bw_piece *piece)
{
    return piece->region && (piece->bytes > BW_COPY_MAX || piece->region->on_device);
}

/* The write that takes part of the outward mailbox to its place in the peer's inward one. */
static inline struct bw_write bw_mail_write(const struct bw_rdma_conn *conn, unsigned rail,
                                            const void *part, size_t bytes)
{
    return (struct bw_write){
        .opcode = IBV_WR_RDMA_WRITE,
        .local = part,
        .bytes = bytes,
        .local_key = conn->rails[rail].key,
        .remote = conn->peer_block + ((const char *)part - (const char *)&conn->mail->out),
        .remote_key = conn->rails[rail].peer_key,
    };
}

/* endpoint.c */

/* Makes an endpoint of a zeroed connection, in which the caller has set all up to `rails`. Those
 * that are not live start as lost. With BYWAY_OK it owns the socket, and *socket is -1. */
byway_status bw_rdma_conn_start(struct bw_rdma_conn *conn, int *socket);
void bw_rdma_conn_free(struct bw_rdma_conn *conn);

/* Fails the connection for good, with the last error, unless it has failed already. */
void bw_rdma_conn_fail(struct bw_rdma_conn *conn, byway_status status);

/* Has a NIC copy between device memory and a ring, or without `from`, only flush. It starts with
 * the port of rail `first`. False if no NIC can now: the caller is to try again. */
bool bw_rdma_copy_by_nic(struct bw_rdma_conn *conn, unsigned first, const struct bw_piece *to,
                         const struct bw_piece *from);

/* acks.c */

/* Takes what has come on the rails, and stops those that have failed. */
void bw_rdma_conn_poll(struct bw_rdma_conn *conn);
void bw_rdma_poll_rail(struct bw_rdma_conn *conn, unsigned rail);

/* Sends the acks that are due, as far as credits allow. */
void bw_rdma_conn_tell(struct bw_rdma_conn *conn);

/* An ack that is `on_first` of the stripes also takes the CTS entries that are due. */
void bw_ack_fill(struct bw_rdma_conn *conn, bool on_first, struct bw_ack *ack);
bool bw_ack_is_due(const struct bw_rdma_conn *conn);

/* `frames` is the table of the rail, or the socket, that brought it. */
void bw_ack_apply(struct bw_rdma_conn *conn, const struct bw_ack *ack, const struct bw_cts *frames);

/* send.c; the first returns the bytes that the caller may reuse. */
size_t bw_outflow_send(struct bw_rdma_conn *conn, const struct bw_piece *pieces, unsigned count);
void bw_outflow_send_frames(struct bw_rdma_conn *conn, struct bw_frame_queue *queue);
void bw_outflow_resend(struct bw_rdma_conn *conn);
void bw_outflow_credit(struct bw_rdma_conn *conn, uint64_t arrived, uint64_t consumed);

/* receive.c; the first returns the bytes that the caller may read. */
size_t bw_inflow_receive(struct bw_rdma_conn *conn, const struct bw_piece *pieces, unsigned count);
void bw_inflow_post_frames(struct bw_rdma_conn *conn, struct bw_frame_queue *queue);
void bw_inflow_take_frames(struct bw_rdma_conn *conn, struct bw_frame_queue *queue);
void bw_inflow_land(struct bw_rdma_conn *conn, unsigned rail, struct bw_arrival arrival);

/* Finds where the payload of a segment on the socket may go. If nowhere, it fails the connection.
 */
bool bw_inflow_find_room(struct bw_rdma_conn *conn, uint32_t immediate, uint64_t to, size_t bytes,
                         struct bw_piece *room);

/* failover.c */
void bw_rdma_conn_choose_stripes(struct bw_rdma_conn *conn);
void bw_rdma_conn_tick(struct bw_rdma_conn *conn, bw_time now);

/* After a change of `stopped`: chooses the stripes, and has the peer told. */
void bw_rdma_conn_reroute(struct bw_rdma_conn *conn);

/* Serves the socket, stops the rails that have a fault or that the peer has stopped, and does what
 * follows. */
void bw_rdma_conn_recover(struct bw_rdma_conn *conn);

/* revival.c */
void bw_revival_note_loss(struct bw_rdma_conn *conn, unsigned rail);
void bw_revival_hear(struct bw_rdma_conn *conn, const struct bw_revival_step *step);
void bw_revival_end(struct bw_revival *revival);

/* Goes as far as it can with each lost rail. True if the peer may already be using one. */
bool bw_revival_advance(struct bw_rdma_conn *conn);

/* losses.c; the first tells of the rails that have newly stopped, and of what follows from that. */
void bw_rdma_report_losses(struct bw_rdma_conn *conn);
void bw_rdma_report_return(struct bw_rdma_conn *conn, unsigned rail);

/* socket.c */
void bw_rdma_socket_read(struct bw_rdma_conn *conn);

/* Goes on with the record that is under way, and then sends the steps and acks that are due. */
void bw_rdma_socket_write(struct bw_rdma_conn *conn);

/* A post needs room. It gives the segment's ticket. */
bool bw_rdma_socket_has_room(const struct bw_rdma_conn *conn);
uint64_t bw_rdma_socket_post(struct bw_rdma_conn *conn, const struct bw_rdma_segment *segment);

void bw_rdma_socket_poll(struct bw_rdma_conn *conn, bw_time now);
unsigned bw_rdma_socket_arm(struct bw_rdma_conn *conn, struct pollfd fds[BW_ENDPOINT_FDS]);

#endif
