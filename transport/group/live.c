#include "transport/group/live.h"

static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
static byway_group *groups;

void bw_live_add(byway_group *group)
{
    pthread_rwlock_wrlock(&lock);
    group->next_live = groups;
    groups = group;
    pthread_rwlock_unlock(&lock);
}

void bw_live_remove(byway_group *group)
{
    pthread_rwlock_wrlock(&lock);
    byway_group **link = &groups;
    while (*link && *link != group)
        link = &(*link)->next_live;
    if (*link)
        *link = group->next_live;
    pthread_rwlock_unlock(&lock);
}

byway_group *bw_live_lock(void)
{
    pthread_rwlock_rdlock(&lock);
    return groups;
}

void bw_live_unlock(void)
{
    pthread_rwlock_unlock(&lock);
}

/* A forked child cannot use its parent's groups. */
static void start_afresh(void)
{
    lock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
    groups = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, start_afresh);
}
