/*
 * Communicators. A handle is a number that is never used again, so a stale one is an error and not
 * a crash. Every call holds its communicator, and whoever lets go last ends the Byway group: that
 * is what lets one thread abort while another is inside a call.
 */
#ifndef BW_NCCL_COMM_H
#define BW_NCCL_COMM_H

#include <pthread.h>
#include <stdatomic.h>

#include "error.h"

/* Something of the caller's that lives as long as its communicator, at most. */
struct possession {
    struct possession *next;
    uintptr_t key;
};

struct comm {
    ncclComm_t handle;
    bool blocking;
    struct comm *next; /* under the list's lock */
    atomic_int holders;

    /* `forming` counts the unfinished tasks that make this communicator or derive from it. Lowering
     * it releases `group` and `setback` to those who then load it. */
    atomic_int forming;
    byway_group *_Atomic group;
    _Atomic ncclResult_t setback; /* why such a task failed; storing it releases the text */
    char setback_text[ERROR_MAX];

    /* These order nothing. */
    atomic_bool finalized;
    atomic_bool doomed; /* destroyed, as soon as the caller's group of calls ends */
    atomic_bool aborted;
    atomic_bool revoked;
    atomic_bool suspended;
    atomic_bool forgiven; /* the caller has dealt with the group's failure */

    pthread_mutex_t lock; /* over the two lists */
    struct possession *reductions;
    struct possession *registrations;
};

/* A listed communicator without a group, which the caller holds. */
ncclResult_t comm_create(bool blocking, struct comm **comm);

/* Holds the communicator of a handle, in whatever state it is. NULL if there is none. */
struct comm *comm_look_up(ncclComm_t handle);

/* The same, where that is an error. */
ncclResult_t comm_find(ncclComm_t handle, struct comm **comm);

/* The same, if it has a group. */
ncclResult_t comm_find_ready(ncclComm_t handle, struct comm **comm);

void comm_hold(struct comm *comm);
void comm_release(struct comm *comm);

/* Makes the handle stale. */
void comm_unlist(struct comm *comm);

/* Passes on a result that the program is about to be given. If that tells it of the communicator's
 * failure, the held streams wait longer for it to abort or shrink. */
ncclResult_t comm_tell(struct comm *comm, ncclResult_t result);

/* What ncclCommGetAsyncError() gives. */
ncclResult_t comm_state(struct comm *comm);

/* The lists own their entries, which come from malloc(). These need the communicator's lock. */
void possession_add(struct possession **list, struct possession *possession);
struct possession **possession_find(struct possession **list, uintptr_t key); /* or NULL */

#endif
