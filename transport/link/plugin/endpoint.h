/* An endpoint over a plug-in's connection. */
#ifndef BW_TRANSPORT_LINK_PLUGIN_ENDPOINT_H
#define BW_TRANSPORT_LINK_PLUGIN_ENDPOINT_H

#include "transport/link/plugin/conn.h"

/* The transfers that each comm has made before the endpoint's first: the trial's. */
#define BW_TRIAL_TRANSFERS 1

#define BW_BOUNCES 4
#define BW_PARTS 64

/* A smaller piece crosses without its receive. */
#define BW_EAGER_BELOW (32 * BW_KIB)

/* A run of a stream's bytes that crosses whole, in a header or as one body. */
struct bw_part {
    struct bw_piece copy; /* where it arrives; the address is NULL if that is in place */
    uint64_t bytes;
    uint64_t bodies;  /* it has crossed once so many are done */
    uint64_t headers; /* once it is taken, so many headers and bounce buffers are free again */
    uint64_t bounces;
};

/* One direction. All counts start at 0. */
struct bw_plugin_flow {
    struct bw_comm *headers;
    struct bw_comm *bodies;
    struct bw_region *header_block;        /* these are made at their first use */
    struct bw_region *bounces[BW_BOUNCES]; /* for plain memory; used in turn */
    uint64_t bounces_used;
    uint64_t bounces_freed;

    /* The rest is for bytes. */
    struct bw_part parts[BW_PARTS];
    uint64_t parts_made;
    uint64_t parts_taken;
    uint64_t ahead;                     /* the bytes of the parts between those two */
    uint64_t bounce_bodies[BW_BOUNCES]; /* a sender's is free once so many bodies are done */
    uint64_t headers_read;
    uint64_t headers_freed;
    unsigned entry; /* how far into the header that is being read */
    size_t inline_at;
    uint64_t copying; /* bytes of the first part, until the loop has done `copied_at` transfers */
    uint64_t copied_at;
    struct bw_region *backlog; /* a receiver's, for parts that no receive has asked for */
    uint64_t announced;        /* headers that the sender has said it has posted */
    uint64_t announcement;     /* such a count, on its way over the socket */
    size_t announcement_moved;
};

struct bw_plugin_endpoint {
    struct bw_endpoint endpoint;
    struct bw_plugin_conn *conn;
    int socket;
    uint64_t posts_rung;            /* how many transfers the worker has been told of */
    struct bw_plugin_flow flows[2]; /* by direction */
};

/* These count the endpoint's own transfers. */
static inline uint64_t bw_comm_posted(const struct bw_comm *comm)
{
    return atomic_load_explicit(&comm->posted, memory_order_relaxed) - BW_TRIAL_TRANSFERS;
}

static inline uint64_t bw_comm_done(const struct bw_comm *comm)
{
    return atomic_load_explicit(&comm->done, memory_order_acquire) - BW_TRIAL_TRANSFERS;
}

static inline uint64_t bw_comm_received(struct bw_comm *comm, uint64_t number)
{
    return (uint64_t)bw_transfer_at(comm, number + BW_TRIAL_TRANSFERS)->received;
}

/* With BYWAY_OK the endpoint owns the connection and the socket. */
byway_status bw_plugin_endpoint_create(struct bw_plugin_conn *conn, int socket,
                                       struct bw_endpoint **endpoint);

/* Gives the slot of header `number`, in a block of `count` slots. */
byway_status bw_flow_header(struct bw_worker *worker, struct bw_plugin_flow *flow, uint64_t number,
                            size_t bytes, unsigned count, struct bw_piece *slot);

static inline bool bw_flow_has_bounce(const struct bw_plugin_flow *flow)
{
    return flow->bounces_used - flow->bounces_freed < BW_BOUNCES;
}

/* Takes the next bounce buffer, which must be free. */
byway_status bw_flow_bounce(struct bw_worker *worker, struct bw_plugin_flow *flow, size_t bytes,
                            struct bw_piece *bounce);

/* bytes.c */
byway_status bw_plugin_send(struct bw_plugin_endpoint *endpoint, const struct bw_piece *pieces,
                            unsigned count, size_t *moved);
byway_status bw_plugin_receive(struct bw_plugin_endpoint *endpoint, const struct bw_piece *pieces,
                               unsigned count, size_t *moved);
/* For each poll: has eager parts cross both ways, although no receive asks for them. */
byway_status bw_plugin_deliver(struct bw_plugin_endpoint *endpoint, bool flushed);

#endif
