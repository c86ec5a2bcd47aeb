/* The proxy for collectives: it moves chunks between a remote peer's FIFOs and the endpoint. */
#ifndef BW_TRANSPORT_PROXY_COLLECTIVES_H
#define BW_TRANSPORT_PROXY_COLLECTIVES_H

#include "transport/group/coll_state.h"

/* Under the group's `lock`: keeps the proxy at work on the plan's remote peers until the call with
 * that request has completed. */
void bw_proxy_expect(const struct bw_coll_plan *plan, uint64_t ticket);

/* For a captured plan: the proxy serves its remote peers during every later call. */
void bw_proxy_expect_replays(const struct bw_coll_plan *plan);

/* Under the group's `lock`. True if anything moved. */
bool bw_proxy_collectives(struct bw_coll *coll);

#endif
