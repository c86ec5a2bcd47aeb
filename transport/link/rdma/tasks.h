/* Runs the verbs that can block, such as making a queue pair, on threads that last only meanwhile.
 */
#ifndef BW_TRANSPORT_LINK_RDMA_TASKS_H
#define BW_TRANSPORT_LINK_RDMA_TASKS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/* It starts zeroed. From its post until it is idle again, it belongs to the threads. */
struct bw_task {
    void (*run)(struct bw_task *task);
    void (*discard)(struct bw_task *task); /* needed only if it may be abandoned */
    struct bw_task *next;
    atomic_int state; /* each change releases what the task is part of */
};

struct bw_tasks {
    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t ended;
    struct bw_task *first;
    struct bw_task *last;
    unsigned threads;
};

#define BW_TASKS_INIT ((struct bw_tasks){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER})

/* The task must be idle. False if no thread can be started. */
bool bw_task_post(struct bw_tasks *tasks, struct bw_task *task);
bool bw_task_is_idle(const struct bw_task *task);

/* Has the task discarded: now if it is idle, and otherwise by its thread. */
void bw_task_abandon(struct bw_task *task);

/* Waits for all that was posted. Each verb has a limit of its own in the kernel. */
void bw_tasks_finish(struct bw_tasks *tasks);

#endif
