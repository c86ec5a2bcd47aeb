/* Decides which of two streams makes a zero-copy transfer: that of the rank which posts second. */
#ifndef BW_TRANSPORT_EXEC_STREAM_LENDING_H
#define BW_TRANSPORT_EXEC_STREAM_LENDING_H

#include "transport/group/group.h"

/* Returns how many messages the peer had posted before this end's. Releases this end's signatures
 * and offers to the peer's claim, and acquires the peer's. */
uint64_t bw_lending_claim(struct bw_end *end);

/* The peer's buffer for the call, as mapped here, if the peer has offered it; or 0. */
uint64_t bw_lending_offer(const struct bw_end *end, const struct bw_call *call);

/* Both, for a published call that a graph replays: the peer's buffer if it is lent; or 0. */
uint64_t bw_lending_borrow(struct bw_end *end, const struct bw_call *call);

#endif
