/* A group's failure, which failure.c owns, and the hold that follows, which hold.c owns. */
#ifndef BW_TRANSPORT_GROUP_FAILURE_STATE_H
#define BW_TRANSPORT_GROUP_FAILURE_STATE_H

#include <pthread.h>

#include "base/deadline.h"
#include "transport/bootstrap/control_socket.h"

struct bw_failure_state {
    pthread_mutex_t lock;
    struct bw_notice notice; /* constant once `is_set`, which releases it */
    bw_time drain_at;        /* likewise; see BW_DRAIN_DELAY_NS */
    atomic_bool is_set;
    atomic_bool has_refused; /* a post of this rank's has failed with the group; orders nothing */
};

/* What the program knows of a group's failure. It only rises. */
enum bw_awareness {
    BW_UNAWARE,
    BW_TOLD, /* perhaps only a watchdog thread of its own was */
    BW_ACKNOWLEDGED,
};

struct bw_hold_state {
    _Atomic enum bw_awareness awareness;
    atomic_uint ending; /* calls of abort, destroy and shrink during which nothing is held */
};

#endif
