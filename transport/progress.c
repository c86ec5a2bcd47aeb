#include "transport/progress.h"

#include <sched.h>

#include "base/thread.h"
#include "transport/exec/cpu/messages.h"
#include "transport/failure.h"
#include "transport/net/net.h"
#include "transport/proxy/messages.h"
#include "transport/relay/relay.h"

#define SPIN (8 * BW_US)

#define YIELD (300 * BW_US)

/* An answer over a network takes longer, and so does waking for one, which goes by the monitor.
 * Were that to outlast the peer's patience, each rank would keep sending the other to sleep. */
#define NETWORK_PATIENCE 12

/* bw_ring() has no fence, so a peer can miss `armed` while its own store is still on its way. A
 * waiter polls for this much longer before it sleeps. At worst, the sleep's own limit ends it. */
#define SETTLE (20 * BW_US)
#define LONGEST_SLEEP (100 * BW_MS)

/* While callers make progress themselves the thread only looks in this often, so that posting needs
 * no system call. After this many looks with nothing posted, it sleeps until it is woken. */
#define LOOK (2 * BW_MS)
#define LOOKS_BEFORE_DORMANT 16

/* After a failure. It keeps the order, since `done` also lets the end's later GPU work go. */
static void abandon(struct bw_end *end, const struct bw_op *op)
{
    bw_u64 expected = end->retired;
    bw_group_check(end->source.group); /* first, so that this is not kept as a success */
    if (op->borrows ? bw_relay_replay_rests(end->source.group)
                    : !op->bridged || bw_load(&end->mine->bridged) > expected)
        __atomic_compare_exchange_n(&end->mine->done, &expected, expected + 1, false,
                                    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

/* The count was read before the failure flag is, so it cannot have come from a release. */
static void note_success(struct bw_end *end, uint64_t count)
{
    if (count > end->good && !bw_failed(end->source.group))
        bw_store(&end->good, count);
}

bool bw_progress_end(struct bw_end *end)
{
    byway_group *group = end->source.group;
    bool failed = end->peer->remote && bw_failed(group); /* first: then the NICs let go */
    if (bw_load(&end->captured))
        end->posted = bw_max(end->posted, bw_load(&end->mine->posted));
    bool moved = end->peer->remote && bw_flow_advance(end);
    while (end->retired < end->posted) {
        static const struct bw_op by_graph;
        const struct bw_op *op = &end->ops[end->retired % BW_WINDOW];
        if (op->number != end->retired)
            op = &by_graph;
        if (end->peer->remote && !failed && bw_load(&end->theirs->done) <= end->retired)
            break;
        if (op->by_cpu && bw_failed(group))
            abandon(end, op);
        else if (op->by_cpu && !op->replayed && !end->peer->remote)
            moved |= bw_cpu_advance(end, op);
        if (bw_load(&end->mine->done) <= end->retired) {
            note_success(end, bw_load_counter(&end->mine->repaid));
            break;
        }

        end->retired++;
        group->cpu_pending -= op->pending;
        note_success(end, end->retired);
        moved = true;
    }
    if (moved && !end->peer->remote)
        bw_ring(atomic_load_explicit(&end->peer->home, memory_order_relaxed));
    return moved;
}

bool bw_progress(byway_group *group)
{
    bool moved = bw_relay_progress(group);
    if (atomic_load_explicit(&group->tend_due, memory_order_relaxed))
        bw_net_tend(group);
    for (struct bw_end **link = &group->active; *link;) {
        struct bw_end *end = *link;
        moved |= bw_progress_end(end);
        end->active = end->retired < end->posted || bw_load(&end->captured);
        if (end->active)
            link = &end->next_active;
        else
            *link = end->next_active;
    }
    /* Another thread of this rank may be asleep on what this one has just finished. */
    if (moved)
        bw_ring(group->home);
    return moved;
}

void bw_progress_adopt(struct bw_end *end)
{
    byway_group *group = end->source.group;
    if (end->retired == end->posted && !bw_load(&end->captured))
        return;
    if (!end->active) {
        end->active = true;
        end->next_active = group->active;
        group->active = end;
    }
    bw_progress_rouse(group);
}

/* Such streams would crawl if they got a step only when a caller happened to look in. */
static bool streams_are_unattended(const byway_group *group)
{
    return group->streams_served && !group->waiters;
}

void bw_progress_rouse(byway_group *group)
{
    if (streams_are_unattended(group) && !group->standing_in && !group->hurried) {
        bw_progress_hurry(group);
    } else if (group->cpu_pending && group->dormant) {
        group->dormant = false;
        bw_wake_word(&group->progress_bell);
    }
    /* A sleeper has not polled what is new. */
    bw_ring(group->home);
}

void bw_progress_hurry(byway_group *group)
{
    group->hurried = true;
    bw_wake_word(&group->progress_bell);
}

unsigned bw_pace_polls(const byway_group *group)
{
    return group->crowded ? 1 : 16;
}

/* A GPU cannot ring the bell, so where there is one, sleeps are a small share of the wait so far.
 */
static bw_time sleep_for(const byway_group *group, bw_time idle)
{
    if (!group->any_gpu)
        return LONGEST_SLEEP;
    return bw_earlier(idle / 32, idle < BW_SECOND ? BW_MS : 8 * BW_MS);
}

void bw_pace(byway_group *group, struct bw_pace *pace, bool moved)
{
    struct bw_home *home = group->home;
    pace->now = bw_now();
    if (moved || !pace->idle_since)
        *pace = (struct bw_pace){.now = pace->now, .idle_since = pace->now};
    bw_time idle = pace->now - pace->idle_since;
    bw_time patience = group->any_remote && !group->crowded ? NETWORK_PATIENCE : 1;
    if (pace->armed_at && pace->bell != atomic_load(&home->bell))
        pace->armed_at = 0;
    if (!pace->armed_at && idle >= patience * YIELD) {
        pace->bell = atomic_load(&home->bell);
        atomic_store(&home->armed, 1);
        bw_net_arm(group);
        pace->armed_at = pace->now;
    }
    if (pace->armed_at && pace->now - pace->armed_at >= SETTLE)
        bw_wait_word(&home->bell, pace->bell, pace->now + sleep_for(group, idle));
    else if (!moved && (group->crowded || idle > patience * SPIN))
        sched_yield();
}

/* Makes progress until there is none to make, or a caller takes over. Holds the lock at both ends.
 */
static void stand_in(byway_group *group)
{
    struct bw_pace pace = {0};
    group->standing_in = true;
    for (uint64_t attended = group->attended;
         group->cpu_pending && (attended == group->attended || streams_are_unattended(group)) &&
         !atomic_load(&group->progress_stopping);) {
        bool moved = bw_progress(group);
        bw_unlock(&group->lock);
        bw_pace(group, &pace, moved);
        bw_lock(&group->lock);
    }
    group->standing_in = false;
}

static void *serve(void *argument)
{
    byway_group *group = argument;
    uint64_t attended = 0;
    uint64_t posted = 0;
    uint32_t rung = 0;
    unsigned idle_looks = LOOKS_BEFORE_DORMANT;
    for (;;) {
        uint32_t bell = atomic_load(&group->progress_bell);
        if (atomic_load(&group->progress_stopping))
            return NULL;
        bool dormant = false;
        /* If the lock is taken, a caller is at work, and must not be made to wake this thread. */
        bool locked = bw_lock_try(&group->lock);
        if (!locked && bell != rung) /* but one that has woken it is about to let go */
            locked = bw_wait_until(bw_lock_spin, &group->lock, bw_after(LOOK));
        rung = bell;
        if (locked) {
            bool hurried = group->hurried;
            group->hurried = false;
            if (hurried || attended == group->attended || streams_are_unattended(group))
                stand_in(group);
            idle_looks = group->cpu_pending || posted != group->cpu_posted ? 0 : idle_looks + 1;
            attended = group->attended;
            posted = group->cpu_posted;
            dormant = group->dormant = idle_looks >= LOOKS_BEFORE_DORMANT;
            bw_unlock(&group->lock);
        }
        bw_wait_word(&group->progress_bell, bell, bw_after(dormant ? 60 * BW_SECOND : LOOK));
    }
}

byway_status bw_progress_start(byway_group *group)
{
    BW_TRY(bw_thread_start(&group->progress_thread, serve, group, "byway-progress"));
    group->has_progress_thread = true;
    return BYWAY_OK;
}

void bw_progress_stop(byway_group *group)
{
    if (!group->has_progress_thread)
        return;
    atomic_store(&group->progress_stopping, true);
    bw_wake_word(&group->progress_bell);
    bw_wake_word(&group->home->bell);
    pthread_join(group->progress_thread, NULL);
    group->has_progress_thread = false;
}
