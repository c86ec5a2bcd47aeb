/* The control plane's part of a group, and of each peer. control.c and control_links.c own it. */
#ifndef BW_TRANSPORT_GROUP_CONTROL_STATE_H
#define BW_TRANSPORT_GROUP_CONTROL_STATE_H

#include <pthread.h>

#include "transport/bootstrap/listener.h"
#include "transport/bootstrap/mux.h"

/* Messages that the monitor has read; under the group's `inbox_lock`. */
struct bw_message_queue {
    struct bw_message *first;
    struct bw_message *last;
};

/* The control link, which not every pair has. Only the monitor receives. */
struct bw_control_peer {
    atomic_bool linked; /* releases `channel` */
    struct bw_peer *next_linked;
    struct bw_mux_channel *channel;
    struct bw_message_queue inbox;
    struct bw_message_queue rows; /* for bw_control_gather() */

    /* The monitor's. */
    uint64_t activity; /* see bw_mux_activity() */
    bw_time silent;
    bw_time counted_at; /* its latest heartbeat */
    bool heartbeat_due;
    bool asked;       /* for a heartbeat, which has yet to come */
    bool adopted;     /* as a neighbour, to close the ring */
    bool has_adopted; /* it takes this rank for a neighbour */
    bool hung_up;     /* without a goodbye; `silent` times the wait for a notice */
    bool heard;       /* the peer knows of the link, and so would say goodbye on it */
    bool told;        /* of the group's failure */
    bool retired;     /* see bw_control_has_retired() */
    uint64_t floods;
};

struct bw_control {
    struct bw_access access;
    struct bw_listener *listener;
    /* The peers that have a control link. It only grows, and a store releases the new link. */
    struct bw_peer *_Atomic linked;
    pthread_mutex_t inbox_lock;
    _Atomic uint32_t inbox_doorbell;
    atomic_bool has_met; /* the rendezvous is over; orders nothing */
};

#endif
