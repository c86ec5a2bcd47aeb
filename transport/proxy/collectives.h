/*
 * The proxy for collectives: it moves chunks between a remote peer's FIFOs and the endpoint. The
 * caller holds the group's `lock`.
 */
#ifndef BW_TRANSPORT_PROXY_COLLECTIVES_H
#define BW_TRANSPORT_PROXY_COLLECTIVES_H

#include "transport/group/coll_state.h"

/* Keeps the proxy at work until the call with that request has completed. */
void bw_proxy_expect(struct bw_coll *coll, uint64_t ticket);

/* True if anything moved. */
bool bw_proxy_collectives(struct bw_coll *coll);

#endif
