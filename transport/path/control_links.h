/*
 * A rank's control links: to its neighbours in the ring and in the tree, to the ranks that it
 * shares memory with, and to those that it has an endpoint to. The higher rank of a pair always
 * dials, so two attempts never cross. The lower one sends a connect request to ask for that.
 *
 * Regular traffic keeps to the neighbours and the node, so that it does not grow with the links.
 */
#ifndef BW_TRANSPORT_PATH_CONTROL_LINKS_H
#define BW_TRANSPORT_PATH_CONTROL_LINKS_H

#include "transport/bootstrap/dial.h"
#include "transport/bootstrap/reconnect.h"
#include "transport/bootstrap/rendezvous.h"
#include "transport/group/group.h"

/* How long a failure's notice may take to come by way of other ranks. */
#define BW_NOTICE_TIME (2 * BW_SECOND)

/* Before a dial is repeated. */
#define BW_DIAL_AGAIN (100 * BW_MS)

/* What a connection is for. The first two number a pair's endpoints. */
enum bw_purpose {
    BW_FOR_TRANSFERS,
    BW_FOR_COLLECTIVES,
    BW_FOR_CONTROL,
    BW_FOR_LIVENESS, /* of a control connection between neighbours; see reconnect.h */
    BW_FOR_CONNECT_REQUEST,
};

struct bw_hello {
    int rank;
    uint32_t purpose;
    /* In a connect request, a bit for each purpose. Otherwise it is set for an extra socket. */
    uint32_t wanted;
    uint32_t tries_rdma;
    struct bw_mux_offer offer; /* for a control link */
    /* For resuming the socket. A HELLO can come before the peer infos do. */
    unsigned char nonce[BW_NONCE_BYTES];
    struct bw_address_list addresses;
};

/* For the group's listener. */
bw_hello_fn bw_links_on_hello;

/* For the rendezvous: makes the links that set-up needs. */
byway_status bw_links_start(void *group, const struct bw_limit *limit);

/* Dials the peer's listener, and waits for its ANSWER. Fails as bw_dial() does. A TCP socket is
 * resumable from the HELLO on. */
byway_status bw_links_call(struct bw_peer *peer, struct bw_hello hello, unsigned ways,
                           const struct bw_limit *limit, struct bw_control_socket *sock);

/* The same for a control link, which is then in use. */
byway_status bw_links_dial(struct bw_peer *peer, unsigned ways, const struct bw_limit *limit);

/* Do the two need to swap their rulings, even if they share no memory? */
static inline bool bw_rules_differ(const struct bw_peer *peer)
{
    return peer->info->rules != peer->group->infos[peer->group->rank].rules;
}

/* The two may be of one node. */
static inline bool bw_has_local_link(const struct bw_peer *peer)
{
    return atomic_load(&peer->control.linked) && bw_mux_is_local(peer->control.channel) &&
           !peer->info->solitary && !peer->group->infos[peer->group->rank].solitary;
}

/* In the ring or in the tree, as the group was formed. */
static inline bool bw_is_adjacent(const struct bw_peer *peer)
{
    int low = (int)bw_min(peer->rank, peer->group->rank);
    int high = (int)bw_max(peer->rank, peer->group->rank);
    return low == high - 1 || low == bw_tree_parent(high) ||
           (!low && high == peer->group->ranks - 1);
}

/* The rest is for the monitor. Floods go to the neighbours. */
static inline bool bw_is_neighbour(const struct bw_peer *peer)
{
    return bw_is_adjacent(peer) || peer->control.adopted || peer->control.has_adopted;
}

/* Heartbeats and notices go to the watched peers. */
static inline bool bw_is_watched(const struct bw_peer *peer)
{
    return bw_is_neighbour(peer) || bw_has_local_link(peer);
}

/* The peer watches this rank, and so sends its notice straight here. Any other's connections can
 * close up to BW_NOTICE_TIME before the cause is known. */
static inline bool bw_tells_at_once(const struct bw_peer *peer)
{
    return bw_is_adjacent(peer) || peer->control.has_adopted || bw_has_local_link(peer);
}

#endif
