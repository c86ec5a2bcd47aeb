/*
 * A rank's control links: to its neighbours in the ring and in the tree, to the ranks that it
 * shares memory with, and to those that it has an endpoint to. The higher rank of a pair always
 * dials, so two attempts never cross. The lower one sends a connect request to ask for that.
 */
#ifndef BW_TRANSPORT_PATH_CONTROL_LINKS_H
#define BW_TRANSPORT_PATH_CONTROL_LINKS_H

#include "transport/bootstrap/dial.h"
#include "transport/group/group.h"

/* What a connection is for. The first two number a pair's endpoints. */
enum bw_purpose {
    BW_FOR_TRANSFERS,
    BW_FOR_COLLECTIVES,
    BW_FOR_CONTROL,
    BW_FOR_CONNECT_REQUEST,
};

struct bw_hello {
    int rank;
    uint32_t purpose;
    uint32_t wanted; /* in a connect request: a bit for each purpose */
    uint32_t tries_rdma;
    struct bw_mux_offer offer; /* for a control link */
};

/* For the group's listener. */
bw_hello_fn bw_links_on_hello;

/* For the rendezvous: makes the links that set-up needs. */
byway_status bw_links_start(void *group, const struct bw_limit *limit);

/* Dials the peer's listener, and waits for its ANSWER. Fails as bw_dial() does. */
byway_status bw_links_call(struct bw_peer *peer, struct bw_hello hello, unsigned ways,
                           const struct bw_limit *limit, struct bw_control_socket *sock);

/* The same for a control link, which is then in use. */
byway_status bw_links_dial(struct bw_peer *peer, unsigned ways, const struct bw_limit *limit);

/* Do the two need to swap their rulings, even if they share no memory? */
static inline bool bw_rules_differ(const struct bw_peer *peer)
{
    return peer->info->rules != peer->group->infos[peer->group->rank].rules;
}

#endif
