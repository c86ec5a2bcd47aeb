/* The library's own threads. */
#ifndef BW_BASE_THREAD_H
#define BW_BASE_THREAD_H

#include <errno.h>
#include <pthread.h>
#include <signal.h>

#include "base/status.h"
#include "base/util.h"

/* Signals are the application's, so the thread starts with them blocked. Faults stay open: a
 * blocked one would end the process without running the application's crash handler.
 * Gives an errno, or 0. */
static inline int bw_thread_create(pthread_t *thread, void *(*run)(void *), void *argument,
                                   const char *name)
{
    sigset_t all;
    sigset_t before;
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigfillset(&all);
    for (size_t i = 0; i < BW_COUNT(faults); i++)
        sigdelset(&all, faults[i]);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        pthread_setname_np(*thread, name);
    return error;
}

static inline byway_status bw_thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
                                           const char *name)
{
    int error = bw_thread_create(thread, run, argument, name);
    errno = error;
    return error ? bw_fail_errno("cannot start a thread") : BYWAY_OK;
}

#endif
