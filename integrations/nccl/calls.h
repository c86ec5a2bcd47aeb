/*
 * A thread's group of calls, between ncclGroupStart() and ncclGroupEnd(). Its operations are one
 * Byway batch. If one of its calls is refused, none takes effect.
 */
#ifndef BW_NCCL_CALLS_H
#define BW_NCCL_CALLS_H

#include "task.h"

/* Brackets a call that can be part of a group. Outside one, calls_end() carries it out. */
void calls_begin(void);
ncclResult_t calls_end(ncclResult_t result);

/* Holds the communicator until the end, and there waits for it if it is being finalized. */
ncclResult_t calls_involve(struct comm *comm);

/* The group's batch; NULL outside a group. The communicator becomes involved, and *stream becomes
 * the first that the group has named for it: all its calls run there, tied to the other streams. */
ncclResult_t calls_batch(struct comm *comm, byway_batch **batch, void **stream);

/* Passes on the outcome of an operation, which spoils the group if it is a failure. */
ncclResult_t calls_note(ncclResult_t result);

void calls_add_task(struct task *task);
int calls_count_tasks(const struct comm *parent);

#endif
