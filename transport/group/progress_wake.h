/* How other threads wake the progress thread. */
#ifndef BW_TRANSPORT_GROUP_PROGRESS_WAKE_H
#define BW_TRANSPORT_GROUP_PROGRESS_WAKE_H

#include "transport/group/group.h"

/* It outlives its thread and is never freed, since a wake may race with the group's stop. */
struct bw_progress_thread {
    struct bw_progress_thread *next;
    const struct bw_device_ops *ops; /* with `ordinal`, the GPU; NULL for groups without one */
    int ordinal;
    unsigned users;
    pthread_t id;
    atomic_bool stopping;

    pthread_mutex_t lock; /* over `groups`; the thread does not hold it during a visit */
    pthread_cond_t let_go;
    byway_group *groups;

    _Atomic uint32_t doorbell;           /* changes when some group has news or is stopping */
    _Atomic uint32_t *_Atomic asleep_on; /* `doorbell`, or a group's; NULL while it is awake */
    pthread_mutex_t wake_lock;           /* keeps the shared block that a waker is ringing mapped */
};

/* Has the thread look for groups that have news or are stopping. */
void bw_progress_wake_thread(struct bw_progress_thread *thread);

/* These two need the group's `lock`. The first makes sure that the thread sees to whatever has been
 * added to `cpu_pending`, or left by a caller that was waiting. */
void bw_progress_rouse(byway_group *group);
/* For operations that no caller is likely to be waiting on. */
void bw_progress_hurry(byway_group *group);

/* Has the thread visit the group now, if it is served. Any lock may be held. */
void bw_progress_wake(byway_group *group);

/* Such streams would crawl if they got a step only when a caller happened to look in. */
static inline bool bw_streams_are_unattended(const byway_group *group)
{
    return group->progress.streams_served && !group->progress.waiters &&
           !atomic_load_explicit(&group->progress.worker_attends, memory_order_relaxed);
}

#endif
