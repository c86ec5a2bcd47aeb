/* Gives a remote peer its connections and streams, at the first post to it. */
#ifndef BW_TRANSPORT_PATH_NET_ATTACH_H
#define BW_TRANSPORT_PATH_NET_ATTACH_H

#include "transport/group/group.h"

/* Gives a remote peer its connections, unless it has them. Only callers do this. */
byway_status bw_proxy_attach(struct bw_peer *peer, enum bw_traffic traffic);
bool bw_proxy_is_attached(const struct bw_peer *peer);

/* Make and destroy the streams that are kept for attaching. The device is entered. */
byway_status bw_proxy_create_streams(byway_group *group);
void bw_proxy_destroy_streams(byway_group *group);

#endif
