#include "transport/monitor/monitor.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/stderr.h"
#include "base/thread.h"
#include "transport/bootstrap/reconnect.h"
#include "transport/group/monitor_wake.h"
#include "transport/monitor/status.h"
#include "transport/monitor/step.h"

#define IDLE (60 * BW_SECOND)

/* Held while the thread starts or ends. The descriptors are constant while it has users. */
static pthread_mutex_t users_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned users;
static uint64_t serials;
static pthread_t thread;
static atomic_bool stopping;
static int connections; /* see bw_mux_start() */
static int outages;     /* see bw_reconnect_start() */

/* The thread holds it for each round, so that a group cannot go in the middle of its step. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static byway_group *groups;

/* A forked child lacks the thread. */
static void start_afresh(void)
{
    users_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    users = 0;
    groups = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, start_afresh);
}

byway_group *bw_monitor_groups(void)
{
    return groups;
}

/* An event carries a serial number, since its group may have gone. */
static void ring_armed(void)
{
    struct epoll_event events[64];
    int count = epoll_wait(bw_monitor_fds.armed, events, BW_COUNT(events), 0);
    for (const byway_group *group = groups; group; group = group->monitor.next)
        for (int i = 0; i < count; i++)
            if (events[i].data.u64 == group->monitor.serial)
                bw_ring_doorbell(group->shared_block);
}

static bw_time step_all(void)
{
    bw_time now = bw_now();
    bw_time next = now + IDLE;
    for (byway_group *group = groups; group; group = group->monitor.next) {
        struct bw_monitor *state = &group->monitor;
        if (atomic_exchange(&state->news, false) || now >= state->due)
            state->due = bw_monitor_step(group);
        next = bw_earlier(next, state->due);
    }
    return next;
}

static void *run_monitor(void *unused)
{
    bw_stderr_never_wait();
    struct pollfd fds[4 + BW_STATUS_FDS] = {{bw_monitor_fds.doorbell, POLLIN},
                                            {connections, POLLIN},
                                            {bw_monitor_fds.armed, POLLIN},
                                            {outages, POLLIN}};
    unsigned status_count = 0;
    for (bw_time next = 0; !atomic_load(&stopping);) {
        bw_wait_fds(fds, 4 + status_count, next);
        if (fds[0].revents)
            eventfd_read(bw_monitor_fds.doorbell, &(eventfd_t){0});
        next = bw_reconnect_progress(fds[3].revents);
        if (fds[1].revents)
            bw_mux_progress();
        pthread_mutex_lock(&lock);
        if (fds[2].revents)
            ring_armed();
        bw_status_serve(fds + 4, status_count);
        next = bw_earlier(next, step_all());
        status_count = bw_status_fds(fds + 4, &next);
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static void close_descriptors(void)
{
    if (bw_monitor_fds.doorbell >= 0)
        close(bw_monitor_fds.doorbell);
    if (bw_monitor_fds.armed >= 0)
        close(bw_monitor_fds.armed);
    bw_mux_stop();
    bw_reconnect_stop();
    bw_status_stop();
}

static byway_status start_thread(const byway_group *group)
{
    bw_status_start(&group->infos[group->rank]);
    bw_monitor_fds.doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    bw_monitor_fds.armed = epoll_create1(EPOLL_CLOEXEC);
    atomic_store(&stopping, false);
    byway_status status = bw_monitor_fds.doorbell < 0 || bw_monitor_fds.armed < 0
                              ? bw_fail_errno("cannot make an eventfd or an epoll")
                              : bw_mux_start(&connections);
    if (status == BYWAY_OK)
        status = bw_reconnect_start(&outages);
    if (status == BYWAY_OK)
        status = bw_thread_start(&thread, run_monitor, NULL, "byway-monitor");
    if (status != BYWAY_OK)
        close_descriptors();
    return status;
}

byway_status bw_monitor_retain(byway_group *group)
{
    pthread_mutex_lock(&users_lock);
    byway_status status = users ? BYWAY_OK : start_thread(group);
    if (status == BYWAY_OK) {
        users++;
        group->monitor.serial = ++serials;
    }
    pthread_mutex_unlock(&users_lock);
    return status;
}

void bw_monitor_release(byway_group *group)
{
    if (!group->monitor.serial)
        return;
    pthread_mutex_lock(&users_lock);
    if (!--users) {
        atomic_store(&stopping, true);
        eventfd_write(bw_monitor_fds.doorbell, 1);
        pthread_join(thread, NULL);
        close_descriptors();
    }
    pthread_mutex_unlock(&users_lock);
}

void bw_monitor_start(byway_group *group)
{
    group->monitor.watched = true;
    pthread_mutex_lock(&lock);
    bw_monitor_step_begin(group);
    group->monitor.next = groups;
    groups = group;
    pthread_mutex_unlock(&lock);
    bw_monitor_wake(group);
}

void bw_monitor_catch_up(byway_group *group)
{
    bw_monitor_read_now();
    pthread_mutex_lock(&lock);
    bw_monitor_step(group);
    pthread_mutex_unlock(&lock);
}

void bw_monitor_stop(byway_group *group)
{
    if (!group->monitor.watched)
        return;
    group->monitor.watched = false;
    pthread_mutex_lock(&lock);
    byway_group **link = &groups;
    while (*link != group)
        link = &(*link)->monitor.next;
    *link = group->monitor.next;
    pthread_mutex_unlock(&lock);
    bw_monitor_step_end(group);
    bw_stderr_catch_up(); /* the program may go on to _exit() */
}
