#include "transport/group/quiesce.h"

#include "transport/group/hold.h"

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static byway_group *groups;
static atomic_bool wedged; /* orders nothing */

/* A thread that posts holds one of these to read, and a pause holds all to write. A single one
 * would travel between the cores of thread ranks at every call. */
#define GATES 8
static struct {
    _Alignas(128) pthread_rwlock_t lock;
} gates[GATES];

static pthread_rwlock_t *own_gate(void)
{
    static atomic_uint threads; /* only a count, ordering nothing */
    static _Thread_local pthread_rwlock_t *gate;
    if (!gate)
        gate = &gates[atomic_fetch_add(&threads, 1) % GATES].lock;
    return gate;
}

static void open_gates(unsigned count)
{
    while (count--)
        pthread_rwlock_unlock(&gates[count].lock);
}

void bw_process_post_begin(void)
{
    pthread_rwlock_rdlock(own_gate());
}

void bw_process_post_end(void)
{
    pthread_rwlock_unlock(own_gate());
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
    while (shut < GATES && !pthread_rwlock_trywrlock(&gates[shut].lock))
        shut++;
    bool idle = shut == GATES && !atomic_load(&wedged);
    for (const byway_group *group = groups; group && idle; group = group->teardown.next)
        idle = bw_gpu_is_idle(group) && !bw_hold_is_set(group);
    if (!idle)
        open_gates(shut);
    return idle;
}

void bw_process_resume(void)
{
    open_gates(GATES);
}

void bw_process_set_wedged(void)
{
    atomic_store(&wedged, true);
}

/* A forked child has neither the groups' threads nor their shared memory. */
static void start_afresh(void)
{
    list_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (unsigned i = 0; i < GATES; i++)
        gates[i].lock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
    groups = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
    start_afresh();
    pthread_atfork(NULL, NULL, start_afresh);
}
