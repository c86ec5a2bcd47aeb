/* Chooses the method that carries out each send or receive. */
#ifndef BW_TRANSPORT_ENQUEUE_ROUTE_H
#define BW_TRANSPORT_ENQUEUE_ROUTE_H

#include "transport/group/group.h"

/* Host memory without a stream, which needs none of the three steps below. */
static inline bool bw_is_plain(const struct bw_call *call)
{
    return !call->on_device && !call->has_stream &&
           (call->bytes < BW_IN_PLACE || !call->end->peer->lends);
}

/* Finds the registrations of an end's new calls. It needs the registry's lock but not the group's,
 * so it may call the driver. */
void bw_route_prepare(struct bw_end *end, struct bw_call *calls);

/* The rest have both locks. This adds to the calls' signatures, once they are numbered. */
void bw_route_sign(struct bw_end *end, struct bw_call *calls);

/* Chooses their methods, once they are published. */
void bw_route_choose(struct bw_end *end, struct bw_call *calls);

#endif
