/* The `tcp` path: a conduit over a socket. */
#ifndef BW_TRANSPORT_LINK_TCP_TCP_H
#define BW_TRANSPORT_LINK_TCP_TCP_H

#include "transport/link/endpoint.h"

/* With BYWAY_OK the conduit owns the connected socket, and *socket is -1. */
byway_status bw_tcp_conduit(int *socket, struct bw_conduit **conduit);

#endif
