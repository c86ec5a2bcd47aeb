/*
 * The `tcp` path: an endpoint over a socket, and over extra ones for a direction that is busy.
 *
 * The sender invites the receiver to dial those, so each end has checked that it can spare the
 * descriptors. Until they are there, or if they never come, all bytes cross the first socket.
 */
#ifndef BW_TRANSPORT_LINK_TCP_TCP_H
#define BW_TRANSPORT_LINK_TCP_TCP_H

#include <sched.h>

#include "transport/link/endpoint.h"

#define BW_TCP_SOCKETS_MAX 64

struct bw_tcp_terms {
    unsigned sockets; /* the most extra ones in each direction */
    unsigned threads; /* with none, the endpoint's user serves them */
    const cpu_set_t *cpus;
    /* Neither callback may block, and neither is called after the endpoint's close. The first asks
     * the owner to dial so many sockets. The second takes the place of news on a descriptor from
     * `arm`: a worker has moved bytes, or there is another socket to wait for. */
    void (*dial)(void *owner, const struct bw_endpoint *endpoint, unsigned sockets);
    void (*wake)(void *owner);
    void *owner;
};

/* With BYWAY_OK the endpoint owns the connected socket, and *socket is -1. */
byway_status bw_tcp_endpoint(int *socket, struct bw_endpoint **endpoint);

/* Before its first use. Without this an endpoint keeps to its one socket. */
void bw_tcp_allow_stripes(struct bw_endpoint *endpoint, const struct bw_tcp_terms *terms);

/*
 * Any thread may call these two on any kind of endpoint, if it keeps the endpoint from closing. The
 * receiver's owner dials one socket after another. Each goes to the sender's endpoint and then to
 * the receiver's, which take it unless they give false. At a failure, or after the last, it ends.
 */
bool bw_tcp_add_socket(struct bw_endpoint *endpoint, bool sending, int socket);
void bw_tcp_end_dialling(struct bw_endpoint *endpoint);

#endif
