#include "transport/quiet.h"

#include "transport/hold.h"
#include "transport/relay/relay.h"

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

static bool end_gpu_is_idle(const struct bw_end *end)
{
    return bw_load(&end->mine->done) >= bw_load(&end->gpu_until) &&
           bw_load(&end->mine->arrived) >= bw_load(&end->gated_until);
}

/*
 * A peer that posts after this rank has failed sees that, and copies nothing (post.c). Nor do the
 * copies that wait behind its held stream write anything (method.c). They may read, which is
 * harmless through another process's mapping.
 */
static bool end_is_quiet(const struct bw_end *end)
{
    uint64_t lent = bw_min(bw_load(&end->lent_until), bw_load(&end->theirs->posted));
    if (atomic_load(&end->source.group->has_failed) && !end->peer->same_process)
        lent =
            bw_min(lent, bw_max(bw_load(&end->theirs->started), bw_load(&end->theirs->unguarded)));
    return bw_load(&end->mine->done) >= bw_load(&end->mine->posted) &&
           (bw_load(&end->theirs->done) >= lent || atomic_load(&end->peer->gone));
}

static bool holds_for_all(const byway_group *group, bool (*holds)(const struct bw_end *))
{
    if (!atomic_load(&group->open))
        return true;
    BW_EACH_ATTACHED (peer, group)
        if (!holds(&peer->ends[BW_SENDER]) || !holds(&peer->ends[BW_RECEIVER]))
            return false;
    return true;
}

bool bw_gpu_is_idle(const byway_group *group)
{
    return holds_for_all(group, end_gpu_is_idle) && bw_relay_gpu_is_idle(group);
}

bool bw_is_quiet(const byway_group *group)
{
    return holds_for_all(group, end_is_quiet) && bw_relay_is_quiet(group);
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
    for (const byway_group *group = groups; group && idle; group = group->next)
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
