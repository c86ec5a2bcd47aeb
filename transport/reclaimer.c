#include "transport/reclaimer.h"

#include <stdlib.h>

#include "base/thread.h"
#include "transport/destroy.h"
#include "transport/group/quiesce.h"

/* Nothing signals that a GPU has become idle, so the thread polls. */
#define INTERVAL (100 * BW_MS)

/* A free can be waiting for work of the program's that never ends. */
#define EXIT_TIME (10 * BW_SECOND)

static bool running; /* under the process's lock */

/* The thread counts itself in and then reads `stopping`; exit() does the reverse. So one of them
 * sees the other. */
static atomic_uint working;
static atomic_bool stopping;

/* A forked child lacks the thread. */
static void start_afresh(void)
{
    running = false;
    atomic_store(&working, 0);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, start_afresh);
}

static void *reclaim(void *unused)
{
    bw_process_enter_background();
    for (bool more = true; more;) {
        bw_wait_fds(NULL, 0, bw_after(INTERVAL));
        byway_group **groups = bw_process_lock();
        atomic_fetch_add(&working, 1);
        more = running = !atomic_load(&stopping) && bw_dispose_step(groups, true);
        atomic_fetch_sub(&working, 1);
        bw_process_unlock();
    }
    return unused;
}

static bool is_resting(void *unused)
{
    (void)unused;
    return !atomic_load(&working);
}

static void stop(void)
{
    atomic_store(&stopping, true);
    bw_wait_until(is_resting, NULL, bw_after(EXIT_TIME));
}

/* Exit handlers run in reverse, and a driver has registered its own by now. */
void bw_reclaimer_watch_exit(const struct bw_device *device)
{
    static atomic_uint vendors; /* a bit for each; orders nothing */
    unsigned vendor = 1U << device->id.vendor;
    if (!(atomic_fetch_or(&vendors, vendor) & vendor) && atexit(stop))
        atomic_store(&stopping, true);
}

void bw_reclaimer_start(void)
{
    pthread_t thread;
    if (running || atomic_load(&stopping) ||
        bw_thread_create(&thread, reclaim, NULL, "byway-reclaimer"))
        return;
    pthread_detach(thread);
    running = true;
}

bool bw_reclaimer_is_stopping(void)
{
    return atomic_load(&stopping);
}
