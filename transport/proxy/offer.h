/*
 * An offer is the scatter-gather list that the proxy passes to one send or receive of an endpoint.
 */
#ifndef BW_TRANSPORT_PROXY_OFFER_H
#define BW_TRANSPORT_PROXY_OFFER_H

#include "transport/group/group.h"
#include "transport/link/endpoint.h"

struct bw_offer {
    unsigned count;
    uint64_t bytes;
    struct bw_piece pieces[BW_ENDPOINT_PIECES];
};

/* A full offer takes no more, so it is always the start of what is due. */
static inline void bw_offer_add(struct bw_offer *offer, void *address, uint64_t bytes,
                                struct bw_region *region)
{
    if (!bytes || offer->count == BW_ENDPOINT_PIECES)
        return;
    offer->pieces[offer->count++] = (struct bw_piece){address, bytes, region};
    offer->bytes += bytes;
}

/* These two go round a call of an endpoint, under the group's `lock`. The first gives NULL if there
 * is none to call. The second takes the call's status, and whether anything is left waiting for the
 * endpoint; false if that direction has broken. */
struct bw_endpoint *bw_offer_begin(struct bw_peer *peer, enum bw_traffic traffic,
                                   enum bw_role role);
bool bw_offer_end(struct bw_peer *peer, enum bw_traffic traffic, enum bw_role role,
                  byway_status status, bool held_up);

/* Under the group's `lock`. True if all of it has moved, so that there may be more. It moves
 * nothing once the group has failed, so it comes after the flags that the offer was made from. */
bool bw_offer_pass(struct bw_peer *peer, enum bw_traffic traffic, enum bw_role role,
                   const struct bw_offer *offer, uint64_t *moved);

#endif
