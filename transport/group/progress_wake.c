#include "transport/group/progress_wake.h"

/* Either this sees `asleep_on`, or the thread sees the new count. */
void bw_progress_wake_thread(struct bw_progress_thread *thread)
{
    atomic_fetch_add(&thread->doorbell, 1);
    pthread_mutex_lock(&thread->wake_lock);
    _Atomic uint32_t *word = atomic_load(&thread->asleep_on);
    if (word)
        bw_wake_word(word);
    pthread_mutex_unlock(&thread->wake_lock);
}

void bw_progress_wake(byway_group *group)
{
    struct bw_progress_thread *thread = atomic_load(&group->progress.thread);
    if (thread && !atomic_exchange(&group->progress.news, true))
        bw_progress_wake_thread(thread);
}

void bw_progress_hurry(byway_group *group)
{
    group->progress.hurried = true;
    bw_progress_wake(group);
}

void bw_progress_rouse(byway_group *group)
{
    struct bw_progress *state = &group->progress;
    if (state->standing_in) {
        if (state->pace.armed_at) /* the thread may be asleep on another group's doorbell */
            bw_progress_wake(group);
    } else if (bw_streams_are_unattended(group)) {
        bw_progress_hurry(group);
    } else if (state->cpu_pending && state->dormant) {
        state->dormant = false;
        bw_progress_wake(group);
    }
    /* A sleeper has not polled what is new. */
    bw_ring_doorbell(group->shared_block);
}
