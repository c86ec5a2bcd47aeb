#include "transport/progress/thread.h"

#include <sched.h>
#include <stdlib.h>

#include "base/stderr.h"
#include "base/thread.h"
#include "transport/group/failure.h"
#include "transport/group/progress_wake.h"
#include "transport/link/plugin/plugin.h"
#include "transport/path/net/net.h"
#include "transport/path/net/state.h"
#include "transport/progress/progress.h"

/* While callers make progress themselves the thread only looks in this often, so that posting needs
 * no system call. After this many looks with nothing posted, it waits to be woken for the group. */
#define LOOK (2 * BW_MS)
#define LOOKS_BEFORE_DORMANT 16

#define IDLE (60 * BW_SECOND)
#define NEVER INT64_MAX

/* Over the list and each entry's `users`. It is held while a thread starts or ends. */
static pthread_mutex_t users_lock = PTHREAD_MUTEX_INITIALIZER;
static struct bw_progress_thread *threads;

static void reset(struct bw_progress_thread *thread)
{
    *thread = (struct bw_progress_thread){.next = thread->next,
                                          .ops = thread->ops,
                                          .ordinal = thread->ordinal,
                                          .lock = PTHREAD_MUTEX_INITIALIZER,
                                          .let_go = PTHREAD_COND_INITIALIZER,
                                          .wake_lock = PTHREAD_MUTEX_INITIALIZER};
}

/* A forked child lacks the threads. */
static void start_afresh(void)
{
    users_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (struct bw_progress_thread *thread = threads; thread; thread = thread->next)
        reset(thread);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, start_afresh);
}

/* With the group's lock held. The thread stands in from when no caller has made progress since its
 * last visit, until one does. */
static void decide(byway_group *group)
{
    struct bw_progress *state = &group->progress;
    if (!state->standing_in || state->hurried)
        state->pace = (struct bw_pace){0};
    state->standing_in =
        state->cpu_pending && (state->hurried || state->seen_attended == state->attended ||
                               bw_streams_are_unattended(group) || bw_failed(group));
    state->urgent = state->standing_in;
    state->hurried = false;

    if (state->cpu_pending || state->seen_posted != state->cpu_posted)
        state->looks_left = LOOKS_BEFORE_DORMANT;
    else if (state->looks_left)
        state->looks_left--;
    state->dormant = !state->looks_left;
    state->seen_attended = state->attended;
    state->seen_posted = state->cpu_posted;
}

/* Nobody rings when a lock is let go, so the thread tries again, less and less often. */
static bw_time pause_for_lock(struct bw_progress *state)
{
    bw_time now = bw_now();
    if (!state->locked_out_at)
        state->locked_out_at = now;
    bw_time waited = now - state->locked_out_at;
    return waited < 200 * BW_US ? BW_PAUSE_YIELD : bw_earlier(waited / 32, BW_MS);
}

/* Gives the group one turn, and returns the longest pause that the group can bear. */
static bw_time visit(byway_group *group, bool alone)
{
    struct bw_progress *state = &group->progress;
    /* At a look, a taken lock means that a caller is at work. */
    if (!(state->urgent ? bw_lock_spin(&group->lock) : bw_lock_try(&group->lock)))
        return state->urgent ? pause_for_lock(state) : NEVER;
    state->locked_out_at = 0;

    bw_time pause = NEVER;
    decide(group);
    if (state->standing_in) {
        bool moved = bw_progress(group);
        if (bw_pace_note(group, &state->pace, moved))
            bw_net_arm(group);
        pause = bw_pace_pause(group, &state->pace, moved, alone);
    }
    bw_unlock(&group->lock);
    return pause;
}

/* The state of the thread's loop. */
struct round {
    byway_group *due; /* the groups to visit */
    uint32_t rung;    /* the thread's doorbell, from before they were listed */
    bw_time look_at;
};

/* Lists the groups to visit, and lets go of those that are stopping. */
static void list_due(struct bw_progress_thread *thread, struct round *round, bool looks)
{
    round->due = NULL;
    pthread_mutex_lock(&thread->lock);
    for (byway_group **link = &thread->groups, *group; (group = *link);) {
        struct bw_progress *state = &group->progress;
        if (state->stopping) {
            *link = state->next;
            state->stopping = false;
            pthread_cond_broadcast(&thread->let_go);
            continue;
        }

        if (atomic_load(&state->news) && atomic_exchange(&state->news, false))
            state->urgent = true;
        if (state->urgent || (looks && state->looks_left)) {
            state->next_due = round->due;
            round->due = group;
        }
        link = &state->next;
    }
    pthread_mutex_unlock(&thread->lock);
}

/* Visits each due group once, and keeps the urgent ones listed. Returns the shortest of their
 * pauses. *soonest is the group that asked for it, if there is any. */
static bw_time visit_due(struct round *round, byway_group **soonest)
{
    bool alone = round->due && !round->due->progress.next_due;
    bw_time shortest = IDLE;
    for (byway_group **link = &round->due, *group; (group = *link);) {
        struct bw_progress *state = &group->progress;
        bw_time pause = visit(group, alone);
        if (pause < shortest) {
            shortest = pause;
            *soonest = group;
        }
        if (state->urgent) {
            link = &state->next_due;
            continue;
        }

        *link = state->next_due;
        if (state->looks_left && round->look_at == NEVER)
            round->look_at = bw_after(LOOK);
    }
    return shortest;
}

/* The thread can sleep on only one doorbell, so the other groups have asked for short pauses. */
static void sleep_on(struct bw_progress_thread *thread, byway_group *group, uint32_t rung,
                     bw_time deadline)
{
    bool is_armed = group && !group->progress.locked_out_at;
    _Atomic uint32_t *word = is_armed ? &group->shared_block->doorbell : &thread->doorbell;
    atomic_store(&thread->asleep_on, word);
    if (atomic_load(&thread->doorbell) == rung)
        bw_wait_word(word, is_armed ? group->progress.pace.doorbell : rung, deadline);
    atomic_store(&thread->asleep_on, NULL);
}

static void *run_thread(void *argument)
{
    struct bw_progress_thread *thread = argument;
    struct round round = {.look_at = 0};
    bw_stderr_never_wait();
    for (;;) {
        uint32_t doorbell = atomic_load(&thread->doorbell);
        if (atomic_load(&thread->stopping))
            return NULL;
        bool looks = round.look_at != NEVER && bw_now() >= round.look_at;
        if (looks)
            round.look_at = NEVER;
        if (looks || doorbell != round.rung)
            list_due(thread, &round, looks);
        round.rung = doorbell;

        byway_group *soonest = NULL;
        bw_time pause = visit_due(&round, &soonest);
        if (pause == BW_PAUSE_YIELD)
            sched_yield();
        else if (pause != BW_PAUSE_NONE)
            sleep_on(thread, soonest, doorbell, bw_earlier(bw_after(pause), round.look_at));
    }
}

/* If the worker gets stuck in its plug-in, the thread finds at its next look that nobody attends.
 */
static bool attend_as_worker(void *argument)
{
    byway_group *group = argument;
    if (!atomic_load(&group->open) || !bw_lock_spin(&group->lock))
        return false;
    atomic_store_explicit(&group->progress.worker_attends, true, memory_order_relaxed);
    group->progress.attended++;
    bool moved = bw_progress(group);
    bw_unlock(&group->lock);
    return moved;
}

/* The doorbell is for those who hold the lock, or sleep, as the worker's last transfer ends. */
static void leave_as_worker(void *argument)
{
    byway_group *group = argument;
    if (!atomic_load(&group->open))
        return;
    atomic_store(&group->progress.worker_attends, false);
    bw_ring_doorbell(group->shared_block);
    bw_progress_wake(group);
}

static bool wants_connections(void *argument)
{
    byway_group *group = argument;
    return !bw_failed(group) && !atomic_load(&group->net->connector.stopping);
}

/* With `users_lock` held. NULL if there is no memory. */
static struct bw_progress_thread *thread_for(const struct bw_device *device)
{
    const struct bw_device_ops *ops = device ? device->ops : NULL;
    int ordinal = device ? device->id.ordinal : 0;
    struct bw_progress_thread *thread = threads;
    while (thread && (thread->ops != ops || thread->ordinal != ordinal))
        thread = thread->next;
    if (thread || !(thread = malloc(sizeof *thread)))
        return thread;

    *thread = (struct bw_progress_thread){.next = threads, .ops = ops, .ordinal = ordinal};
    reset(thread);
    threads = thread;
    return thread;
}

byway_status bw_progress_start(byway_group *group)
{
    static const struct bw_attendant attendant = {attend_as_worker, leave_as_worker,
                                                  wants_connections};
    group->progress.attendant = &attendant;
    pthread_mutex_lock(&users_lock);
    struct bw_progress_thread *thread = thread_for(group->device);
    byway_status status = BYWAY_OK;
    if (thread && !thread->users) {
        atomic_store(&thread->stopping, false);
        status = bw_thread_start(&thread->id, run_thread, thread, "byway-proxy");
    }
    if (thread && status == BYWAY_OK)
        thread->users++;
    pthread_mutex_unlock(&users_lock);
    if (!thread)
        return bw_fail_memory();
    BW_TRY(status);

    group->progress.dormant = true;
    pthread_mutex_lock(&thread->lock);
    group->progress.next = thread->groups;
    thread->groups = group;
    pthread_mutex_unlock(&thread->lock);
    atomic_store(&group->progress.thread, thread);
    return BYWAY_OK;
}

void bw_progress_stop(byway_group *group)
{
    bw_plugin_dismiss(group->progress.plugin);
    struct bw_progress_thread *thread = atomic_exchange(&group->progress.thread, NULL);
    if (!thread)
        return;
    pthread_mutex_lock(&thread->lock);
    group->progress.stopping = true;
    bw_progress_wake_thread(thread);
    while (group->progress.stopping)
        pthread_cond_wait(&thread->let_go, &thread->lock);
    pthread_mutex_unlock(&thread->lock);

    /* Another group's waker may have found the thread asleep on this group's doorbell. */
    pthread_mutex_lock(&thread->wake_lock);
    pthread_mutex_unlock(&thread->wake_lock);

    pthread_mutex_lock(&users_lock);
    if (!--thread->users) {
        atomic_store(&thread->stopping, true);
        bw_progress_wake_thread(thread);
        pthread_join(thread->id, NULL);
    }
    pthread_mutex_unlock(&users_lock);
}
