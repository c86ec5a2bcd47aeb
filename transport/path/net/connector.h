/*
 * Makes a rank's links and endpoints after set-up, so that no caller waits for that. It has a
 * thread only while a connection is being made. Groups do not share that thread: a dial blocks, and
 * an `rdma` handshake needs both ranks' connectors at once, even if they are in one process.
 */
#ifndef BW_TRANSPORT_PATH_NET_CONNECTOR_H
#define BW_TRANSPORT_PATH_NET_CONNECTOR_H

#include "transport/path/control_links.h"

struct bw_connector_thread {
    _Atomic uint32_t doorbell; /* counts the requests */
    atomic_bool stopping;
    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t ended;
    bool started;
    bool running; /* it has a thread */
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

/* On the listener's thread: a connect request, or the socket for an endpoint. */
void bw_connector_on_hello(struct bw_peer *peer, const struct bw_hello *hello,
                           struct bw_control_socket *sock);

#endif
