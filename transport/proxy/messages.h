/*
 * The proxy for sends and receives with a remote peer.
 *
 * Each end has a channel and a FIFO in private memory, on which the proxy is the other end. A host
 * buffer goes straight to or from the endpoint, and takes no place in the FIFO.
 */
#ifndef BW_TRANSPORT_PROXY_MESSAGES_H
#define BW_TRANSPORT_PROXY_MESSAGES_H

#include "transport/group/group.h"

/* Moves what it can of the end's messages, under the group's `lock`. True if anything moved. */
bool bw_proxy_advance(struct bw_end *end);

/* As byway_peek(), under the group's `lock`. */
bool bw_proxy_peek(struct bw_peer *peer);

#endif
