#include "transport/agent/side.h"

#include <sched.h>
#include <stdlib.h>

#include "base/thread.h"
#include "transport/agent/connect.h"
#include "transport/destroy.h"
#include "transport/enqueue/launch_order.h"
#include "transport/group/failure.h"
#include "transport/group/graph_resources.h"
#include "transport/group/live.h"
#include "transport/group/quiesce.h"
#include "transport/path/mapped/registry.h"
#include "transport/path/net/net.h"
#include "transport/progress/progress.h"

/* A GPU cannot wake the thread, and the shortest sleep takes about 100 us. So a kernel is polled
 * for until that is a small share of its time. */
#define GPU_SPIN (5 * BW_MS)

static atomic_uint threads;
static atomic_bool exiting; /* orders nothing */

static void start_afresh(void)
{
    atomic_store(&threads, 0);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, start_afresh);
}

static bool have_ended(void *unused)
{
    (void)unused;
    return !atomic_load(&threads);
}

static void stop_all(void)
{
    atomic_store(&exiting, true);
    bw_wait_until(have_ended, NULL, bw_after(BW_LEAVING_TIME));
}

/* Exit handlers run in reverse, and a driver has registered its own by now. */
void bw_sides_watch_exit(const struct bw_device *device)
{
    static atomic_uint vendors; /* a bit for each; orders nothing */
    unsigned vendor = 1U << (device ? device->id.vendor : BYWAY_VENDOR_NONE);
    if (!(atomic_fetch_or(&vendors, vendor) & vendor))
        atexit(stop_all);
}

byway_status bw_side_start(struct bw_agent_side *side, void *(*run)(void *))
{
    pthread_t thread;
    BW_TRY(bw_thread_start(&thread, run, side, "byway-agent"));
    pthread_detach(thread);
    atomic_fetch_add(&threads, 1);
    side->agent->references++;
    LIST_INSERT_HEAD(&side->agent->sides, side, entry);
    return BYWAY_OK;
}

void bw_side_end(struct bw_agent_side *side)
{
    LIST_REMOVE(side, entry);
    side->agent->references--;
    bw_agent_wake(side->agent);
    atomic_fetch_sub(&threads, 1);
}

void bw_side_wake(const struct bw_agent_side *side)
{
    if (side->group)
        bw_ring_doorbell(side->group->shared_block);
}

byway_status bw_side_fail(struct bw_agent_side *side, byway_status status)
{
    byway_group *group = side->group;
    return bw_group_fail(group, bw_fail(status, "rank %d: %s", group->label, byway_last_error()));
}

static byway_status set_up(struct bw_agent_side *side, bool initiates)
{
    struct bw_device *device = side->group->device;
    side->peer = &side->group->peers[!side->group->rank];
    BW_TRY(device ? device->ops->enter(device) : BYWAY_OK);
    side->has_entered = device;
    BW_TRY(bw_slots_open(&side->slots, side->peer, initiates));
    return bw_copier_open(&side->copier, side->group);
}

byway_status bw_side_open(struct bw_agent_side *side, bool initiates)
{
    byway_status status = set_up(side, initiates);
    return status == BYWAY_OK ? status : bw_side_fail(side, status);
}

byway_status bw_side_check(struct bw_agent_side *side)
{
    byway_status status = bw_copier_check(&side->copier);
    uint32_t inbox = atomic_load(&side->group->control.inbox_doorbell);
    /* An unmap that must wait is tried only now and then, since a try holds up others' posts. */
    if (inbox != side->inbox || side->pace.now - side->attended >= BW_AGENT_TICK / 2) {
        side->inbox = inbox;
        side->attended = side->pace.now;
        bw_registry_attend(side->group);
    }
    return status == BYWAY_OK ? bw_group_check(side->group) : bw_side_fail(side, status);
}

bool bw_side_is_stopping(const struct bw_agent_side *side)
{
    return atomic_load(&side->stopping) || atomic_load(&exiting);
}

void bw_side_pause(struct bw_agent_side *side, bool moved, bool polls)
{
    byway_group *group = side->group;
    if (bw_pace_note(group, &side->pace, moved)) {
        bw_lock(&group->lock);
        bw_net_arm(group);
        bw_unlock(&group->lock);
    }
    bw_time pause = bw_pace_pause(group, &side->pace, moved, false);
    bool awaits_gpu = bw_copier_is_busy(&side->copier);
    if (pause == BW_PAUSE_YIELD ||
        (pause && awaits_gpu && side->pace.now - side->pace.idle_since < GPU_SPIN))
        sched_yield();
    else if (pause != BW_PAUSE_NONE)
        bw_wait_word(&group->shared_block->doorbell, side->pace.doorbell,
                     side->pace.now + (polls || awaits_gpu ? pause : BW_AGENT_TICK));
}

bool bw_side_await(bool (*ready)(void *), void *argument)
{
    while (!bw_wait_until(ready, argument, bw_after(BW_AGENT_TICK)))
        if (atomic_load(&exiting))
            return false;
    return true;
}

/* At exit, the group says its goodbye as any other does. */
void bw_side_close(struct bw_agent_side *side)
{
    bw_agent_lock(side->agent);
    byway_group *group = side->group;
    side->group = NULL;
    bw_agent_unlock(side->agent);
    if (!group)
        return;
    bw_slots_close(&side->slots);
    if (side->has_entered)
        group->device->ops->leave(group->device);
    bw_net_close(group); /* or a stopped peer would be waited for, to take what is of no use */
    if (!atomic_load(&exiting))
        byway_group_destroy(group);
}

/* A free would wait for a replay, which may wait for this process. Where ranks are threads, one can
 * begin a replay at any moment that needs another's launch. */
static bool may_be_replaying(byway_group *group)
{
    if (!bw_coll_has_graphs(group))
        return false;
    BW_EACH_PEER (peer, group)
        if (peer->same_process && !bw_is_self(peer))
            return true;
    return !bw_coll_launches_are_over(group);
}

void bw_sides_tidy(void)
{
    if (!bw_process_take_leftovers())
        return;
    bool may_free = true;
    byway_group *groups = bw_live_lock();
    for (byway_group *group = groups; group && may_free; group = group->next_live)
        may_free = !may_be_replaying(group);
    for (byway_group *group = groups; group && may_free; group = group->next_live)
        if (group->title && group->rank == BW_INITIATOR_RANK)
            bw_registry_attend(group);
    bw_live_unlock();
    if (may_free)
        bw_dispose_leftovers();
}
