/*
 * Sends and receives with a remote peer.
 *
 * Each end has a channel and a FIFO in private memory, on which the proxy is the other end. A host
 * buffer goes straight to or from the conduit, and takes no place in the FIFO.
 */
#ifndef BW_TRANSPORT_PROXY_MESSAGES_H
#define BW_TRANSPORT_PROXY_MESSAGES_H

#include "transport/group/group.h"

/* Gives a remote peer its connections, unless it has them. Only callers do this. */
byway_status bw_flow_attach(struct bw_peer *peer, enum bw_traffic traffic);
bool bw_flow_is_attached(const struct bw_peer *peer);

/* Moves what it can of the end's messages, under the group's `lock`. True if anything moved. */
bool bw_flow_advance(struct bw_end *end);

/* Make and destroy the streams that are kept for attaching. The device is entered. */
byway_status bw_flow_create_streams(byway_group *group);
void bw_flow_destroy_streams(byway_group *group);

#endif
