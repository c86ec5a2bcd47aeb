/* The `tcp` path: an endpoint over a socket. */
#ifndef BW_TRANSPORT_LINK_TCP_TCP_H
#define BW_TRANSPORT_LINK_TCP_TCP_H

#include "transport/link/endpoint.h"

/* With BYWAY_OK the endpoint owns the connected socket, and *socket is -1. */
byway_status bw_tcp_endpoint(int *socket, struct bw_endpoint **endpoint);

#endif
