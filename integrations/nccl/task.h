/* Making a communicator's group. That blocks until the ranks have met, so each has a thread. */
#ifndef BW_NCCL_TASK_H
#define BW_NCCL_TASK_H

#include "comm.h"

struct task {
    /* Leaves *group NULL for a rank that ends up in none. */
    byway_status (*run)(const struct task *task, byway_group **group);
    struct comm *parent; /* the task holds both; either may be NULL */
    struct comm *child;
    struct task *next;

    byway_group_options options; /* with what the communicator's config sets */
    byway_id id;
    int rank;
    int ranks;
    int gpu;
    int colour;
    int key;
    bool aborts_parent;
    int excluded_count;
    int excluded[];
};

/* Takes over a list of tasks from malloc(). If any of their communicators is non-blocking, it
 * returns ncclInProgress at once. */
ncclResult_t tasks_run(struct task *tasks);

/* Fails them instead, with the process's last error. */
void tasks_cancel(struct task *tasks, ncclResult_t result);

#endif
