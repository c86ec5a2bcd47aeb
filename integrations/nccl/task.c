#include "task.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The first failure stands. */
static void set_back(struct comm *comm, ncclResult_t result, const char *text)
{
    pthread_mutex_lock(&comm->lock);
    if (comm->setback == ncclSuccess) {
        snprintf(comm->setback_text, sizeof comm->setback_text, "%s", text);
        comm->setback = result;
    }
    pthread_mutex_unlock(&comm->lock);
}

static void leave(struct comm *comm)
{
    if (!comm)
        return;
    comm->forming--;
    comm_release(comm);
}

static void finish(struct task *task, ncclResult_t result, const char *text)
{
    if (result != ncclSuccess && task->child)
        set_back(task->child, result, text);
    /* The caller of a non-blocking split watches the parent. */
    if (result != ncclSuccess && task->parent && !task->parent->blocking)
        set_back(task->parent, result, text);
    if (task->parent)
        comm_tell(task->parent, result);
    leave(task->child);
    leave(task->parent);
    free(task);
}

void tasks_cancel(struct task *tasks, ncclResult_t result)
{
    for (struct task *next; tasks; tasks = next) {
        next = tasks->next;
        finish(tasks, result, error_text());
    }
}

/* Runs tasks in order, and returns the first failure. */
static void *run_chain(void *chain)
{
    ncclResult_t first = ncclSuccess;
    for (struct task *task = chain, *next; task; task = next) {
        byway_group *group = NULL;
        next = task->next;
        ncclResult_t result = error_from(task->run(task, &group));
        if (group)
            task->child->group = group;
        first = first == ncclSuccess ? result : first;
        finish(task, result, byway_last_error());
    }
    return (void *)(uintptr_t)first;
}

/* Takes the first task from the list, with all others of its parent: those must go one by one. */
static struct task *take_chain(struct task **tasks)
{
    struct task *first = *tasks;
    struct task *last = first;
    *tasks = first->next;
    for (struct task **link = tasks; first->parent && *link;) {
        if ((*link)->parent == first->parent) {
            last = last->next = *link;
            *link = last->next;
        } else {
            link = &(*link)->next;
        }
    }
    last->next = NULL;
    return first;
}

/* The thread takes none of the application's signals. */
static ncclResult_t start_chain(struct task *chain, pthread_t *thread)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run_chain, chain);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        return ncclSuccess;
    tasks_cancel(chain, FAIL(ncclSystemError, "cannot start a thread: %s", strerror(error)));
    return ncclSystemError;
}

/* Each thread ends by Byway's `connect` deadline. */
static ncclResult_t await_chain(pthread_t thread)
{
    void *result;
    pthread_join(thread, &result);
    return (ncclResult_t)(uintptr_t)result;
}

ncclResult_t tasks_run(struct task *tasks)
{
    bool blocking = true;
    size_t count = 0;
    for (const struct task *task = tasks; task; task = task->next, count++)
        blocking = blocking && (task->parent ? task->parent : task->child)->blocking;
    if (!count)
        return ncclSuccess;
    pthread_t *threads = calloc(count, sizeof *threads);
    ncclResult_t result = threads ? ncclSuccess : FAIL_MEMORY();
    size_t started = 0;
    while (tasks && result == ncclSuccess) {
        result = start_chain(take_chain(&tasks), &threads[started]);
        started += result == ncclSuccess;
    }
    tasks_cancel(tasks, result);
    for (size_t i = 0; i < started; i++) {
        if (!blocking) {
            pthread_detach(threads[i]);
            continue;
        }
        ncclResult_t outcome = await_chain(threads[i]);
        result = result == ncclSuccess ? outcome : result;
    }
    free(threads);
    return result == ncclSuccess && !blocking ? ncclInProgress : result;
}
