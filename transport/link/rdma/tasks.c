#include "transport/link/rdma/tasks.h"

#include "base/thread.h"

/* Several, so that a few links which do not answer do not hold up those that are back. */
#define THREADS 8

enum state {
    IDLE,
    POSTED,
    ABANDONED,
};

static void *run_tasks(void *argument)
{
    struct bw_tasks *tasks = argument;
    pthread_mutex_lock(&tasks->lock);
    for (struct bw_task *task; (task = tasks->first);) {
        tasks->first = task->next;
        pthread_mutex_unlock(&tasks->lock);
        if (atomic_load(&task->state) == POSTED)
            task->run(task);
        if (atomic_exchange(&task->state, IDLE) == ABANDONED)
            task->discard(task);
        pthread_mutex_lock(&tasks->lock);
    }
    tasks->threads--;
    pthread_cond_broadcast(&tasks->ended);
    pthread_mutex_unlock(&tasks->lock);
    return NULL;
}

bool bw_task_post(struct bw_tasks *tasks, struct bw_task *task)
{
    pthread_t thread;
    pthread_mutex_lock(&tasks->lock);
    if (tasks->threads < THREADS && !bw_thread_create(&thread, run_tasks, tasks, "byway-rails")) {
        pthread_detach(thread);
        tasks->threads++;
    }
    bool posted = tasks->threads;
    if (posted) {
        atomic_store(&task->state, POSTED);
        task->next = NULL;
        *(tasks->first ? &tasks->last->next : &tasks->first) = task;
        tasks->last = task;
    }
    pthread_mutex_unlock(&tasks->lock);
    return posted;
}

bool bw_task_is_idle(const struct bw_task *task)
{
    return atomic_load(&task->state) == IDLE;
}

void bw_task_abandon(struct bw_task *task)
{
    if (atomic_exchange(&task->state, ABANDONED) == IDLE)
        task->discard(task);
}

void bw_tasks_finish(struct bw_tasks *tasks)
{
    pthread_mutex_lock(&tasks->lock);
    while (tasks->threads)
        pthread_cond_wait(&tasks->ended, &tasks->lock);
    pthread_mutex_unlock(&tasks->lock);
}
