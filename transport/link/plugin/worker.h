/* A rank's plug-in, and the thread that calls it. */
#ifndef BW_TRANSPORT_LINK_PLUGIN_WORKER_H
#define BW_TRANSPORT_LINK_PLUGIN_WORKER_H

#include <pthread.h>

#include "transport/link/plugin/library.h"

/* Something that the worker sees to, such as a connection or a region. It calls the functions. */
struct bw_job {
    bool (*run)(struct bw_job *job);     /* gives whether anything moved */
    bool (*is_busy)(struct bw_job *job); /* then it is run again; NULL if it never is */
    void (*finish)(struct bw_job *job);  /* undoes and frees it */
    struct bw_job *next;
    struct bw_job *next_ended;
    bool listed; /* under the worker's lock */
};

struct bw_worker {
    struct bw_nics nics;
    struct bw_plugin_terms terms; /* a stuck thread outlives what these point to */
    struct bw_timeouts timeouts;
    struct bw_session session;

    /* These are set before any endpoint is made. */
    char name[BW_PLUGIN_NAME_MAX];
    struct bw_plugin_conn *self; /* to this rank; each new region is tried on it */
    bool gpudirect;
    bool by_dmabuf;
    char failure[BW_WHY_MAX / 2]; /* why `self` is NULL */

    struct bw_plugin_conn *_Atomic shelved; /* read only once nobody connects */
    atomic_uint borrowed;       /* unfinished transfers in regions that are not the link's own */
    atomic_uint unfinished;     /* jobs that have been ended */
    atomic_uint holders;        /* the thread and the owner */
    _Atomic uint64_t warned_of; /* a value of session.calls; orders nothing */

    pthread_mutex_t attendant_lock; /* held during its calls */
    const struct bw_attendant *attendant;

    pthread_mutex_t lock; /* over the rest */
    struct bw_job *inbox, **inbox_end;
    struct bw_job *ended, **ended_end;
    atomic_bool has_mail; /* the thread peeks without the lock */
    _Atomic uint32_t doorbell;
    bool asleep;
    bool closing;
    uint64_t seen_calls; /* these three time the call that the thread is in */
    bw_time seen_at;
    bw_time stuck_for;
};

static inline const struct bw_plugin_device *bw_worker_device(const struct bw_worker *worker)
{
    return &worker->session.library->devices[worker->session.device];
}

byway_status bw_worker_start(const struct bw_plugin_terms *terms, struct bw_worker **worker);

/* The worker is freed once its thread has finished its jobs, for which this waits briefly. */
void bw_worker_close(struct bw_worker *worker);

/* Has the worker run the job, for as long as that is busy. */
void bw_worker_post(struct bw_worker *worker, struct bw_job *job);

/* Hands the job over for good. Jobs finish in the order in which they were ended. */
void bw_worker_end(struct bw_worker *worker, struct bw_job *job);

/* Waits briefly for the ended jobs, unless this is the worker's own thread. */
void bw_worker_settle(struct bw_worker *worker);

/* Fails if the worker has been in one call for that long, or has stopped. */
byway_status bw_worker_check(struct bw_worker *worker, bw_time timeout);

/* For when the group needs the worker. A call may only be waiting for the GPU's driver, so this
 * warns of a long one, and fails just before the `operation` deadline, which could not name it. */
byway_status bw_worker_watch(struct bw_worker *worker);

/* Waits for what the worker does. The error says that the plug-in has not `done_what`. */
byway_status bw_worker_await(struct bw_worker *worker, bool (*ready)(void *), void *argument,
                             bw_time timeout, const char *done_what);

#endif
