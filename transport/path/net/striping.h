/* Gives a `tcp` endpoint its terms for extra sockets, and makes them through the peer's listener.
 */
#ifndef BW_TRANSPORT_PATH_NET_STRIPING_H
#define BW_TRANSPORT_PATH_NET_STRIPING_H

#include <byway/group.h>

#include "transport/bootstrap/dial.h"
#include "transport/link/tcp/tcp.h"

struct bw_peer;

/* From the settings, and from the CPUs that the rank shares with others. */
struct bw_tcp_terms bw_striping_terms(byway_group *group, int peer);

void bw_striping_allow(struct bw_peer *peer, struct bw_endpoint *endpoint);

/* On a connector's thread: dials what the pair's endpoints have asked for, as far as it can. */
void bw_striping_dial(struct bw_peer *peer, const struct bw_limit *limit);

/* On the listener's thread: the other end of such a socket. */
void bw_striping_accept(struct bw_peer *peer, int which, struct bw_control_socket *sock);

#endif
