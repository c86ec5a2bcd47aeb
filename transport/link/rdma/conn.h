/*
 * An RDMA connection: the endpoint over a pair's rails.
 *
 * Each direction is cut into numbered segments, each written on any rail and ended by an immediate.
 * A segment goes from the sender's ring or, if lent, from its caller's memory; to the receiver's
 * ring or, if direct, to memory that the receiver has advertised. The sender keeps a segment until
 * the receiver, not the receiver's NIC, acknowledges it, and so can send it again over another
 * rail.
 *
 * A frame is one or more segments, each with a copy of its header. It waits for its own CTS, and
 * all its segments count as lent, so after the last rail the socket starts with a whole frame.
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

/* A rail that is slow but alive must finish one well within BW_SILENCE. */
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
    uint64_t wanted; /* up to this byte there is room, and all that can be is advertised */
    uint64_t asked;  /* up to this byte the sender waits to hear that */
    uint64_t frames; /* the CTS entries of so many have been written */
    uint64_t acks_read[BW_RAILS_MAX];
    uint32_t stopped;             /* a bit for each rail; `arrived` has all that came over those */
    uint8_t faults[BW_RAILS_MAX]; /* why each was */
    uint64_t cts_number;          /* from 1; 0 if it has none */
    struct bw_cts cts;
};

/* What one end writes to the other, apart from payloads. */
struct bw_mailbox {
    struct bw_ack acks[BW_RAILS_MAX][BW_ACKS];
    struct bw_trailer trailers[BW_SEGMENTS];
    struct bw_cts frames[BW_FRAMES];
};

/* An endpoint's pinned memory starts with this; the two rings follow, the inward one first. */
struct bw_mailboxes {
    _Alignas(4096) struct bw_mailbox in;
    struct bw_mailbox out;
};

struct bw_rdma_rail {
    struct bw_rail qp;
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
    uint64_t ticket;   /* its work request on that rail */
    int rail;          /* -1: it has to be sent again */
};

struct bw_outflow {
    struct bw_rdma_segment segments[BW_SEGMENTS];
    uint64_t made;    /* these four count segments */
    uint64_t settled; /* the caller's memory is no longer needed for them */
    uint64_t arrived;
    uint64_t consumed;
    bool has_orphans;  /* some segment's rail is -1 */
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
    bool by_socket;    /* frames now cross as bytes */
    uint32_t replayed; /* over the socket: the bytes of segment `arrived` that have gone, */
    uint64_t staged;   /* those of device memory that wait in the ring, */
    uint64_t unstaged; /* and those that have left it */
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
    /* After a failover: the first rail's request that repeats their CTS entries, or UINT64_MAX
     * until it is posted. New entries wait for it, since they could overtake it. */
    uint64_t retold;
    bool by_socket;    /* frames now cross as bytes */
    uint64_t unstaged; /* over the socket: the bytes of device memory that have left the ring */
    bool owes_ack;
    bool owes_arrival; /* and the peer waits for that ack, to reuse lent memory */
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
    unsigned stripe_count;
    unsigned stripes[BW_RAILS_MAX]; /* the best rails that are left */

    struct bw_outflow out;
    struct bw_inflow in;

    /* Failover. The masks have a bit for each rail. */
    unsigned stopped;
    unsigned peer_stopped;
    unsigned agreed; /* stopped at both ends, and what they had not delivered is being resent */
    unsigned reported;
    bw_time unanswered; /* for how long a stop has gone unreported */
    bw_time ticked;
    int socket; /* -1 once it has failed, or `tcp` owns it */
    size_t socket_got;
    struct bw_ack socket_ack;
    bool socket_ready; /* the peer's last ack has been read from it */
    bool peer_gone;
    char loss[BW_WHY_MAX / 2]; /* the latest that was reported */
    struct bw_endpoint *tcp;   /* carries all once no rail is left */

    byway_status failure;
    char error[BW_WHY_MAX];
};

static inline unsigned bw_every_rail(const struct bw_rdma_conn *conn)
{
    return (1U << conn->rail_count) - 1;
}

static inline size_t bw_block_bytes(size_t ring_bytes)
{
    return sizeof(struct bw_mailboxes) + 2 * ring_bytes;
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

/* Makes an endpoint of a zeroed connection, in which the caller has set all up to `rails`. */
void bw_rdma_conn_start(struct bw_rdma_conn *conn, int socket);
void bw_rdma_conn_free(struct bw_rdma_conn *conn);

/* Fails the connection for good, with the last error, unless it has failed already. */
void bw_rdma_conn_fail(struct bw_rdma_conn *conn, byway_status status);

/* Has a NIC copy between device memory and a ring, or without `from`, only flush. It starts with
 * the port of rail `first`. If no NIC can, it fails the connection and gives false. */
bool bw_rdma_copy_by_nic(struct bw_rdma_conn *conn, unsigned first, const struct bw_piece *to,
                         const struct bw_piece *from);

/* acks.c */

/* Takes what has come on the rails, and stops those that have failed. */
void bw_rdma_conn_poll(struct bw_rdma_conn *conn);
void bw_rdma_poll_rail(struct bw_rdma_conn *conn, unsigned rail);

/* Sends the acks that are due, as far as credits allow. */
void bw_rdma_conn_tell(struct bw_rdma_conn *conn);
void bw_ack_fill(const struct bw_rdma_conn *conn, struct bw_ack *ack);
void bw_ack_apply(struct bw_rdma_conn *conn, const struct bw_ack *ack);

/* send.c; the first returns the bytes that the caller may reuse. */
size_t bw_outflow_send(struct bw_rdma_conn *conn, const struct bw_piece *pieces, unsigned count);
void bw_outflow_send_frames(struct bw_rdma_conn *conn, struct bw_frame_queue *queue);
void bw_outflow_resend(struct bw_rdma_conn *conn);
void bw_outflow_settle(struct bw_rdma_conn *conn);
size_t bw_outflow_take(struct bw_outflow *out, const struct bw_piece *pieces, unsigned count);
void bw_outflow_credit(struct bw_rdma_conn *conn, uint64_t arrived, uint64_t consumed);

/* receive.c; the first returns the bytes that the caller may read. */
size_t bw_inflow_receive(struct bw_rdma_conn *conn, const struct bw_piece *pieces, unsigned count);
void bw_inflow_post_frames(struct bw_rdma_conn *conn, struct bw_frame_queue *queue);
void bw_inflow_take_frames(struct bw_rdma_conn *conn, struct bw_frame_queue *queue);
void bw_inflow_land(struct bw_rdma_conn *conn, unsigned rail, struct bw_arrival arrival);

/* failover.c */
void bw_rdma_conn_choose_stripes(struct bw_rdma_conn *conn);
void bw_rdma_conn_tick(struct bw_rdma_conn *conn, bw_time now);

/* Stops the rails that have a fault or that the peer has stopped, and does what follows. */
void bw_rdma_conn_recover(struct bw_rdma_conn *conn);

/* socket.c, once `tcp` is set */

/* Sends what the rails did not deliver. True if all that has gone. */
bool bw_rdma_conn_replay(struct bw_rdma_conn *conn);

/* These give the socket's status. Any other failure is the connection's. */
byway_status bw_rdma_socket_send(struct bw_rdma_conn *conn, const struct bw_piece *pieces,
                                 unsigned count, size_t *moved);
byway_status bw_rdma_socket_receive(struct bw_rdma_conn *conn, const struct bw_piece *pieces,
                                    unsigned count, size_t *moved);

#endif
