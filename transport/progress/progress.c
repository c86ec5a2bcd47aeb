#include "transport/progress/progress.h"

#include <sched.h>

#include "transport/exec/cpu/messages.h"
#include "transport/group/coll_status.h"
#include "transport/group/failure.h"
#include "transport/path/net/net.h"
#include "transport/progress/collectives.h"
#include "transport/proxy/messages.h"

#define SPIN (8 * BW_US)

#define YIELD (300 * BW_US)

/* An answer over a network takes longer, and so does waking for one, which goes by the monitor. If
 * that delay outlasted the peer's spin, each rank would keep sending the other to sleep. */
#define NETWORK_SPIN_FACTOR 12

/* bw_ring_doorbell() has no fence, so a peer can miss `armed` while its own store is still on its
 * way. A waiter polls for this much longer before it sleeps. At worst, the sleep's own limit ends
 * it. */
#define SETTLE (20 * BW_US)
#define LONGEST_SLEEP (100 * BW_MS)

/* After a failure. It keeps the order, since `done` also lets the end's later GPU work go. */
static void abandon(struct bw_end *end, const struct bw_op *op)
{
    bw_u64 expected = end->retired;
    bw_group_check(end->source.group); /* first, so that this is not kept as a success */
    if (op->borrows ? bw_coll_replay_rests(end->source.group)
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
    bool moved = end->peer->remote && bw_proxy_advance(end);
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
        group->progress.cpu_pending -= op->pending;
        note_success(end, end->retired);
        moved = true;
    }
    if (moved && !end->peer->remote)
        bw_ring_doorbell(atomic_load_explicit(&end->peer->shared_block, memory_order_relaxed));
    return moved;
}

bool bw_progress(byway_group *group)
{
    bool moved = bw_coll_progress(group);
    if (atomic_load_explicit(&group->poll_due, memory_order_relaxed))
        bw_net_poll(group);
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
        bw_ring_doorbell(group->shared_block);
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

unsigned bw_pace_polls(const byway_group *group)
{
    return group->oversubscribed ? 1 : 16;
}

static bw_time timeout_of(const byway_group *group)
{
    return group->any_remote && !group->oversubscribed ? NETWORK_SPIN_FACTOR : 1;
}

bool bw_pace_note(byway_group *group, struct bw_pace *pace, bool moved)
{
    struct bw_shared_block *shared_block = group->shared_block;
    pace->now = bw_now();
    if (moved || !pace->idle_since)
        *pace = (struct bw_pace){.now = pace->now, .idle_since = pace->now};
    if (pace->armed_at && pace->doorbell != atomic_load(&shared_block->doorbell))
        pace->armed_at = 0;
    if (pace->armed_at || pace->now - pace->idle_since < timeout_of(group) * YIELD)
        return false;

    pace->doorbell = atomic_load(&shared_block->doorbell);
    atomic_store(&shared_block->armed, 1);
    pace->armed_at = pace->now;
    return group->any_remote;
}

bw_time bw_pace_pause(const byway_group *group, const struct bw_pace *pace, bool moved,
                      bool hears_doorbell)
{
    bw_time idle = pace->now - pace->idle_since;
    if (!pace->armed_at || pace->now - pace->armed_at < SETTLE)
        return !moved && (group->oversubscribed || idle > timeout_of(group) * SPIN) ? BW_PAUSE_YIELD
                                                                                    : BW_PAUSE_NONE;
    if (hears_doorbell && !group->any_gpu) /* a GPU cannot ring */
        return LONGEST_SLEEP;
    /* Nothing may end the sleep, so it is a small share of the wait so far. */
    return bw_earlier(idle / 32, idle < BW_SECOND ? BW_MS : 8 * BW_MS);
}

void bw_pace(byway_group *group, struct bw_pace *pace, bool moved)
{
    if (bw_pace_note(group, pace, moved)) {
        bw_lock(&group->lock);
        bw_net_arm(group);
        bw_unlock(&group->lock);
    }
    bw_time pause = bw_pace_pause(group, pace, moved, true);
    if (pause == BW_PAUSE_YIELD)
        sched_yield();
    else if (pause != BW_PAUSE_NONE)
        bw_wait_word(&group->shared_block->doorbell, pace->doorbell, pace->now + pause);
}
