/* The state of a group's network connections, and of the proxy on them. */
#ifndef BW_TRANSPORT_PATH_NET_STATE_H
#define BW_TRANSPORT_PATH_NET_STATE_H

#include "transport/link/nics.h"
#include "transport/path/net/connector.h"
#include "transport/path/net/net.h"
#include "transport/path/net/pool.h"

/* The messages that one call of an endpoint can span: each has a header and a body. */
#define BW_PROXY_DEPTH (BW_ENDPOINT_PIECES / 2)

/* The streams that are made at set-up for remote peers' ends, since making one later can block. */
#define BW_SPARE_STREAMS 128

/* Below this, a copy costs less than telling the peer where the buffer is. */
#define BW_IN_PLACE_FROM (64 * BW_KIB)

/* One direction of a pair's sends and receives. Under the group's `lock`. */
struct bw_proxy_flow {
    uint64_t number; /* the message that is crossing */
    uint64_t moved;  /* how much of its header and body has */
    uint64_t known;  /* the messages before this one have their header and region reference */
    uint64_t headers[BW_PROXY_DEPTH];
    struct bw_region_ref *region_refs[BW_PROXY_DEPTH];
    uint64_t position;             /* its first chunk, if it crosses the FIFO */
    uint64_t chunks;               /* how many of those have */
    struct bw_region *host_region; /* of the FIFO's slots */
    struct bw_region *device_region;
};

/* One of a pair's endpoints. */
struct bw_net_line {
    /* The connector releases it to the `lock`'s holders, who alone use and close it. They remove it
     * under the net's lock too, with which other threads give it extra sockets. */
    struct bw_endpoint *_Atomic endpoint;
    int socket;             /* which every kind of endpoint keeps; it is released with that */
    atomic_bool held_up[2]; /* these two are by role, and change under the `lock` */
    bool broken[2];
    /* From the listener to the connector: a socket plus one, which releases `tries_rdma`. */
    atomic_int accepted;
    bool tries_rdma;
    atomic_uint extra_sockets; /* that the connector is to dial; orders nothing */
};

struct bw_remote {
    struct bw_net_line lines[2];   /* by enum bw_purpose */
    struct bw_proxy_flow flows[2]; /* by role */
    /* A bit for each purpose. They order nothing: the connector's doorbell follows each change. */
    atomic_uint wanted;
    atomic_uint begun;
    atomic_bool refused; /* its listener has gone, so what is not begun never will be */
    bool connecting;     /* under the connector's lock: a thread has it, and owns the next three */
    uint8_t requested;
    uint8_t repeats;
    bw_time request_due;
    atomic_bool attached[2];       /* by traffic; releases the connections */
    struct bw_crossing *crossings; /* the proxy's, for collectives; from calloc(), at first use */
    struct bw_pair *on_rails; /* while every rail is lost, the pair as it was; under the `lock` */
};

struct bw_net {
    struct bw_remote *remotes;  /* by rank */
    struct bw_crossing *served; /* those that a call in flight may use; under the group's `lock` */
    struct bw_nics *nics;
    struct bw_rdma_facts own_facts;
    uint64_t trial_memory; /* on the GPU, if GPUDirect was tried */
    bool gpudirect;        /* it passed on some port */
    struct bw_connector_threads connector;
    bool closed; /* under the group's `lock`, as is the next */
    struct bw_region_ref *region_refs;

    pthread_mutex_t attach_lock; /* over these three */
    struct bw_pool pools[BW_POOLS];
    void *spare_streams[BW_SPARE_STREAMS];
    unsigned spare_count;

    pthread_mutex_t lock; /* over the rest, and changes to remote pairs' plans */
    char warned_of[BW_CODE_MAX];
    struct bw_notice breakage;
    const struct bw_peer *broke_with;
    bw_time broke_at;
};

static inline struct bw_remote *bw_remote_of(const struct bw_peer *peer)
{
    return &peer->group->net->remotes[peer->rank];
}

/* Is the pair on `rdma`, or on `tcp` only until a rail is back? */
static inline bool bw_uses_nics(const struct bw_peer *peer)
{
    struct bw_rail_count rails = atomic_load(&peer->rails);
    return peer->chosen == BYWAY_PATH_RDMA || rails.all;
}

/* As bw_net_broke(), with the last error as it is. No lock is needed. */
void bw_net_note_breakage(const struct bw_peer *peer, byway_status status);

/* choice.c: records a trial of a network. Fails if that leaves the pair no path that it may use. */
byway_status bw_net_revise(struct bw_peer *peer, byway_path path, const struct bw_trial *trial);

/* Under the group's `lock`: the pair is on `tcp` for want of a rail, or is no longer. */
void bw_net_leave_rails(struct bw_peer *peer, const char *why);
void bw_net_return_to_rails(struct bw_peer *peer);

/* regions.c, under the group's `lock`. A host buffer's registration with the NICs, or that of a
 * caller's device memory; or NULL. It lasts until returned. */
struct bw_region_ref *bw_region_ref_take(struct bw_net *net, const void *buffer, uint64_t bytes);
struct bw_region_ref *bw_region_ref_take_from(struct bw_net *net, const byway_memory *owner);
struct bw_region *bw_region_of_ref(const struct bw_region_ref *region_ref);
void bw_region_ref_return(struct bw_net *net, struct bw_region_ref *region_ref);
void bw_region_refs_free(struct bw_net *net);

#endif
