/* The part of a group that callers and the progress thread share, to tell who makes progress. */
#ifndef BW_TRANSPORT_GROUP_PROGRESS_STATE_H
#define BW_TRANSPORT_GROUP_PROGRESS_STATE_H

#include <byway/group.h>

#include "base/deadline.h"

/* The state of a wait, which spins briefly and then sleeps. It starts as all zero. */
struct bw_pace {
    bw_time now;
    bw_time idle_since;
    uint32_t doorbell;
    bw_time armed_at;
};

struct bw_progress {
    /* Under the group's `lock`. */
    uint64_t cpu_pending; /* operations that the CPU has yet to finish */
    uint64_t cpu_posted;
    uint64_t attended;       /* how often a caller has made progress */
    unsigned waiters;        /* callers that are doing so now */
    unsigned streams_served; /* of the pending, those on which a stream waits at every step */
    bool standing_in;        /* the thread is making progress */
    bool dormant;            /* the thread has stopped looking in, and needs waking */
    bool hurried;            /* and is to start without waiting to see whether a caller does */
    struct bw_pace pace;     /* the thread's, while it stands in */

    struct bw_progress_thread *_Atomic thread; /* from the start to the stop; else NULL */
    atomic_bool news;                          /* the thread is to visit now; orders nothing */

    /* A plug-in's worker polls anyway, so while it is awake it makes progress as a caller does. */
    const struct bw_attendant *attendant;
    struct bw_nics *_Atomic plugin; /* the group's NICs, if they are a plug-in's */
    atomic_bool worker_attends;     /* orders nothing */

    /* Under the thread's `lock`. */
    byway_group *next;
    bool stopping;

    /* The thread's own. */
    byway_group *next_due;
    bool urgent;           /* the thread visits in every round, and not only at a look */
    bw_time locked_out_at; /* since when it has found the group's lock taken; or 0 */
    uint64_t seen_attended;
    uint64_t seen_posted;
    unsigned looks_left; /* before the group is dormant */
};

#endif
