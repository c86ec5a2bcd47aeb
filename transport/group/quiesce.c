#include "transport/group/quiesce.h"

#include "transport/group/graph_resources.h"
#include "transport/group/hold.h"

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static byway_group *groups;
static atomic_bool wedged; /* orders nothing */

/* A thread that posts holds one of these to read, and a pause holds all to write. A single one
 * would travel between the cores of thread ranks at every call. */
#define POST_LOCKS 8
static struct {
    _Alignas(128) pthread_rwlock_t lock;
} post_locks[POST_LOCKS];

static _Thread_local bool is_in_background;
static atomic_bool is_left_to_callers; /* orders nothing */

void bw_process_enter_background(void)
{
    is_in_background = true;
}

bool bw_process_take_leftovers(void)
{
    return atomic_load(&is_left_to_callers) && atomic_exchange(&is_left_to_callers, false);
}

static pthread_rwlock_t *own_post_lock(void)
{
    static atomic_uint threads; /* only a count, ordering nothing */
    static _Thread_local pthread_rwlock_t *post_lock;
    if (!post_lock)
        post_lock = &post_locks[atomic_fetch_add(&threads, 1) % POST_LOCKS].lock;
    return post_lock;
}

static void unlock_posts(unsigned count)
{
    while (count--)
        pthread_rwlock_unlock(&post_locks[count].lock);
}

void bw_process_post_begin(void)
{
    pthread_rwlock_rdlock(own_post_lock());
}

bool bw_process_post_try(void)
{
    return pthread_rwlock_tryrdlock(own_post_lock()) == 0;
}

void bw_process_post_end(void)
{
    pthread_rwlock_unlock(own_post_lock());
}

byway_group **bw_process_lock(void)
{
    pthread_mutex_lock(&list_lock);
    return &groups;
}

bool bw_process_try_lock(void)
{
    return pthread_mutex_trylock(&list_lock) == 0;
}

void bw_process_unlock(void)
{
    pthread_mutex_unlock(&list_lock);
}

bool bw_process_pause(void)
{
    unsigned shut = 0;
    while (shut < POST_LOCKS && !pthread_rwlock_trywrlock(&post_locks[shut].lock))
        shut++;
    bool idle = shut == POST_LOCKS && !atomic_load(&wedged);
    for (byway_group *group = groups; group; group = group->teardown.next) {
        bool defers = is_in_background && bw_coll_has_graphs(group);
        if (defers)
            atomic_store(&is_left_to_callers, true);
        idle = idle && !defers && bw_gpu_is_idle(group) && !bw_hold_is_set(group);
    }
    if (!idle)
        unlock_posts(shut);
    return idle;
}

void bw_process_resume(void)
{
    unlock_posts(POST_LOCKS);
}

void bw_process_set_wedged(void)
{
    atomic_store(&wedged, true);
}

/* A forked child has neither the groups' threads nor their shared memory. */
static void start_afresh(void)
{
    list_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (unsigned i = 0; i < POST_LOCKS; i++)
        post_locks[i].lock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
    groups = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
    start_afresh();
    pthread_atfork(NULL, NULL, start_afresh);
}
