#include "transport/bootstrap/closer.h"

#include <stdatomic.h>
#include <unistd.h>

#include "base/thread.h"

#define CLOSERS_MAX 64

static atomic_uint closers; /* orders nothing */

/* A forked child lacks the threads. */
static void start_afresh(void)
{
    closers = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, start_afresh);
}

static void *run_closer(void *fd)
{
    close((int)(intptr_t)fd);
    closers--;
    return NULL;
}

void bw_closer_start(int fd)
{
    pthread_t thread;
    closers++;
    if (bw_thread_create(&thread, run_closer, (void *)(intptr_t)fd, "byway-closer"))
        closers--;
    else
        pthread_detach(thread);
}

bool bw_closer_is_full(void)
{
    return closers >= CLOSERS_MAX;
}
