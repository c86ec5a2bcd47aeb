/*
 * Makes a rank's links and endpoints after set-up, so that no caller waits for that. It has threads
 * only while connections are being made, each at work on one peer. Groups do not share them: a dial
 * blocks, and an `rdma` handshake needs a thread of each rank at once, even in one process.
 *
 * Dialling and answering have separate limits. A thread that dials may wait for the lower rank to
 * answer, but one that answers has its peer's thread waiting already. So no chain of waits forms.
 */
#ifndef BW_TRANSPORT_PATH_NET_CONNECTOR_H
#define BW_TRANSPORT_PATH_NET_CONNECTOR_H

#include "transport/path/control_links.h"

struct bw_connector_threads {
    _Atomic uint32_t doorbell; /* counts the requests */
    atomic_bool stopping;
    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t ended;
    bool started;
    unsigned threads;
    unsigned busy[2]; /* of those, how many dial and how many answer */
};

#define BW_CONNECTOR_INIT                                                    \
    {                                                                        \
        .lock = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER \
    }

/* Requests wait until the start, and are ignored after the stop. */
byway_status bw_connector_start(byway_group *group);
void bw_connector_stop(byway_group *group);

/* An endpoint brings a control link with it. Asking again costs one load. */
void bw_connector_want(struct bw_peer *peer, enum bw_purpose purpose);

/* Has a thread look for what is wanted. Fails if there is none, and none can start. */
byway_status bw_connector_wake(byway_group *group);

/* On the listener's thread: a connect request, or the socket for an endpoint. */
void bw_connector_on_hello(struct bw_peer *peer, const struct bw_hello *hello,
                           struct bw_control_socket *sock);

#endif
