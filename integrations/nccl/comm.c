#include "comm.h"

#include <stdlib.h>

/* No address looks like this, so no other library's communicator does. */
#define FIRST_HANDLE ((uintptr_t)0xb7 << (8 * sizeof(uintptr_t) - 8))

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct comm *list;
static uintptr_t handles = FIRST_HANDLE;

ncclResult_t comm_create(bool blocking, struct comm **comm)
{
    struct comm *made = malloc(sizeof *made);
    if (!made)
        return FAIL_MEMORY();
    /* The list holds it too. */
    *made = (struct comm){.blocking = blocking, .holders = 2, .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_mutex_lock(&list_lock);
    made->handle = (ncclComm_t)(handles += 16);
    made->next = list;
    list = made;
    pthread_mutex_unlock(&list_lock);
    *comm = made;
    return ncclSuccess;
}

void comm_hold(struct comm *comm)
{
    comm->holders++;
}

struct comm *comm_look_up(ncclComm_t handle)
{
    pthread_mutex_lock(&list_lock);
    struct comm *found = list;
    while (found && found->handle != handle)
        found = found->next;
    if (found)
        comm_hold(found);
    pthread_mutex_unlock(&list_lock);
    return found;
}

ncclResult_t comm_find(ncclComm_t handle, struct comm **comm)
{
    *comm = comm_look_up(handle);
    if (*comm)
        return ncclSuccess;
    if (!handle)
        return FAIL(ncclInvalidArgument, "the communicator is NULL");
    return FAIL(ncclInvalidArgument, "the communicator %p %s", (void *)handle,
                (uintptr_t)handle > FIRST_HANDLE ? "has been destroyed or aborted"
                                                 : "was not made by Byway's NCCL library");
}

static ncclResult_t setback_of(struct comm *comm)
{
    ncclResult_t result = comm->setback;
    if (result != ncclSuccess)
        error_set(comm->setback_text);
    return result;
}

ncclResult_t comm_find_ready(ncclComm_t handle, struct comm **comm)
{
    TRY(comm_find(handle, comm));
    if ((*comm)->group)
        return ncclSuccess;
    ncclResult_t result = setback_of(*comm);
    comm_release(*comm);
    if (result != ncclSuccess)
        return result;
    return FAIL(ncclInvalidArgument,
                "the communicator is still being made: end the group of calls, "
                "and wait until ncclCommGetAsyncError gives ncclSuccess");
}

static void free_possessions(struct possession *first)
{
    for (struct possession *next; first; first = next) {
        next = first->next;
        free(first);
    }
}

void comm_release(struct comm *comm)
{
    if (--comm->holders)
        return;
    if (comm->aborted)
        byway_group_discard(comm->group);
    else
        byway_group_destroy(comm->group);
    free_possessions(comm->reductions);
    free_possessions(comm->registrations);
    pthread_mutex_destroy(&comm->lock);
    free(comm);
}

void comm_unlist(struct comm *comm)
{
    pthread_mutex_lock(&list_lock);
    struct comm **link = &list;
    while (*link && *link != comm)
        link = &(*link)->next;
    if (*link) {
        *link = comm->next;
        comm->holders--; /* never the last: the caller holds it */
    }
    pthread_mutex_unlock(&list_lock);
}

ncclResult_t comm_tell(struct comm *comm, ncclResult_t result)
{
    byway_group *group = comm->group;
    if (group && result != ncclSuccess && result == error_code(byway_group_status(group)))
        byway_group_extend_hold(group);
    return result;
}

ncclResult_t comm_state(struct comm *comm)
{
    if (comm->forming && !(comm->blocking && comm->group))
        return ncclInProgress;
    TRY(setback_of(comm));
    if (comm->forgiven)
        return ncclSuccess;
    bool done = true;
    byway_status status =
        comm->finalized ? byway_group_test(comm->group, &done) : byway_group_status(comm->group);
    if (status != BYWAY_OK)
        error_set(byway_last_error());
    return done ? comm_tell(comm, error_code(status)) : ncclInProgress;
}

void possession_add(struct possession **first, struct possession *possession)
{
    possession->next = *first;
    *first = possession;
}

struct possession **possession_find(struct possession **link, uintptr_t key)
{
    while (*link && (*link)->key != key)
        link = &(*link)->next;
    return *link ? link : NULL;
}
