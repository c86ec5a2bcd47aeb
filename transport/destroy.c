/*
 * A destroyed group with a GPU goes in three stages.
 *
 * 1. Once this rank's GPU has finished with it, the rank tells its peers that it has retired. When
 *    all have, a new group can take over the arena.
 * 2. When the process has nothing in flight, the rank closes what it has mapped, and says so by
 *    shutting its links.
 * 3. When the peers have done the same or died, and nothing is in flight, it frees the rest.
 *
 * Every create and destroy goes as far as it can. The reclaimer's thread does the rest.
 */
#include "transport/destroy.h"

#include <stdlib.h>

#include "transport/coll_setup.h"
#include "transport/enqueue/launch_order.h"
#include "transport/group/coll_status.h"
#include "transport/group/control.h"
#include "transport/group/failure.h"
#include "transport/group/graph_resources.h"
#include "transport/group/hold.h"
#include "transport/group/live.h"
#include "transport/group/monitor_wake.h"
#include "transport/group/quiesce.h"
#include "transport/link/nics.h"
#include "transport/monitor/monitor.h"
#include "transport/monitor/receive.h"
#include "transport/path/mapped/arena.h"
#include "transport/path/mapped/device_buffers.h"
#include "transport/path/mapped/registry.h"
#include "transport/path/net/attach.h"
#include "transport/path/net/direct.h"
#include "transport/path/net/net.h"
#include "transport/path/net/pool.h"
#include "transport/path/own_memory.h"
#include "transport/path/pair.h"
#include "transport/path/shared_memory.h"
#include "transport/progress/progress.h"
#include "transport/progress/thread.h"
#include "transport/progress/wait.h"
#include "transport/reclaimer.h"
#include "transport/recovery/membership.h"

/* Closing a socket can discard what it has yet to send, such as a goodbye or a notice. */
#define LAST_WORDS (500 * BW_MS)

static void stop_threads(byway_group *group)
{
    bw_monitor_stop(group);
    bw_progress_stop(group);
}

static void free_group(byway_group *group)
{
    bw_listener_close(group->control.listener);
    bw_net_close(group);
    bw_coll_free(group);
    bw_own_memories_free(group);
    bw_net_free(group);
    if (group->peers) {
        bw_channels_free(group);
        BW_EACH_PEER (peer, group)
            bw_control_close(peer);
    }
    bw_pairs_free(group);
    bw_registry_free(group);
    if (group->device)
        group->device->ops->close(group->device);
    bw_monitor_release(group);
    bw_config_free(group->config);
    free(group->peers);
    free(group->title);
    free((char *)group->lineage.options.policy_file);
    free(group->lineage.shrinks);
    free(group->infos);
    free(group);
}

static bool is_at_work(struct bw_device *device, void *stream)
{
    bool idle = true;
    return stream && (device->ops->stream_idle(device, stream, &idle) != BYWAY_OK || !idle);
}

static void destroy_streams(byway_group *group)
{
    struct bw_device *device = group->device;
    if (group->teardown.streams_destroyed)
        return;
    group->teardown.streams_destroyed = true;
    BW_EACH_PEER (peer, group)
        for (struct bw_end *end = peer->ends; end < peer->ends + 2; end++)
            if (end->own_stream)
                device->ops->stream_destroy(device, end->own_stream);
    bw_coll_destroy_streams(group);
    bw_proxy_destroy_streams(group);
    if (group->stream)
        device->ops->stream_destroy(device, group->stream);
}

/* NVIDIA's driver waits for all the GPU's work whenever it needs room for more streams, so a new
 * group must find this one's places free, even while others have work in flight. Destroying an idle
 * stream waits for nothing. */
static void destroy_streams_early(byway_group *group)
{
    struct bw_device *device = group->device;
    if (group->teardown.streams_destroyed || device->ops->enter(device) != BYWAY_OK)
        return;
    bool busy = is_at_work(device, group->stream) ||
                (group->coll && is_at_work(device, group->coll->own_stream));
    BW_EACH_ATTACHED (peer, group)
        for (struct bw_end *end = peer->ends; end < peer->ends + 2; end++)
            busy = busy || is_at_work(device, end->own_stream);
    if (!busy)
        destroy_streams(group);
    device->ops->leave(device);
}

static void unmap_all(byway_group *group)
{
    bw_mappings_close_all(group);
    bw_device_buffers_unmap(group);
    bw_channels_unpin(group);
    bw_coll_unpin(group);
    destroy_streams(group);
    BW_EACH_PEER (peer, group)
        bw_mux_shut(peer->control.channel);
    bw_pools_leave_gpu(group);
    bw_own_memories_unpin(group);
    bw_direct_release(group);
    group->teardown.unmapped = true;
    bw_monitor_read_now(); /* for the peers that are threads of this process */
}

static bool peers_have_unmapped(const byway_group *group)
{
    BW_EACH_PEER (peer, group)
        if (peer->device_buffer && !bw_is_self(peer) && !bw_mux_has_ended(peer->control.channel))
            return false;
    return true;
}

static bool plugin_has_let_go(void *group)
{
    return !bw_nics_hold_memory(((byway_group *)group)->progress.plugin);
}

static bool is_finished_with(byway_group *group)
{
    return bw_is_quiesced(group) && !bw_coll_has_graphs(group) && plugin_has_let_go(group);
}

/* After a failure the counters are forced, so they do not prove that the arena is out of use. */
static void finish(byway_group *group)
{
    struct bw_teardown *state = &group->teardown;
    if (!state->destroyed || state->finished || !bw_gpu_is_idle(group) || !is_finished_with(group))
        return;
    stop_threads(group);
    state->finished = true;
    state->retired = atomic_load(&group->formed) && !bw_failed(group);
    BW_EACH_PEER (peer, group)
        if (state->retired && peer->device_buffer && !bw_is_self(peer))
            bw_control_offer(peer, BW_SIGNAL(RETIRED));
}

static bool can_advance(const byway_group *group)
{
    return group->teardown.finished && (!group->teardown.unmapped || peers_have_unmapped(group));
}

/* True if nothing is left of the group on its GPU. The process is paused. */
static bool take_apart(byway_group *group)
{
    struct bw_device *device = group->device;
    if (device->ops->enter(device) != BYWAY_OK)
        return false;
    if (!group->teardown.unmapped)
        unmap_all(group);
    bool free_to_go = peers_have_unmapped(group);
    if (free_to_go)
        bw_arena_release(group);
    device->ops->leave(device);
    return free_to_go;
}

bool bw_dispose_step(byway_group **groups, bool by_reclaimer)
{
    bool paused = false;
    bool any_left = false;
    for (byway_group *group = *groups; group; group = group->teardown.next) {
        finish(group);
        if (group->teardown.finished && !by_reclaimer)
            destroy_streams_early(group);
    }
    if (*groups)
        bw_monitor_read_now();
    /* Twice, since a rank later in the list may be what an earlier one waits for. */
    for (int pass = 0; pass < 2; pass++) {
        any_left = false;
        for (byway_group **link = groups, *group; (group = *link);) {
            if (can_advance(group) && (paused || (paused = bw_process_pause())) &&
                !(by_reclaimer && bw_reclaimer_is_stopping()) && take_apart(group)) {
                *link = group->teardown.next;
                free_group(group);
            } else {
                any_left |= group->teardown.destroyed;
                link = &group->teardown.next;
            }
        }
    }
    if (paused)
        bw_process_resume();
    return any_left;
}

void bw_dispose_leftovers(void)
{
    bw_dispose_step(bw_process_lock(), false);
    bw_process_unlock();
}

static bool links_are_flushed(void *group)
{
    BW_EACH_LINKED (peer, (byway_group *)group)
        if (bw_is_present(peer) && !bw_mux_is_flushed(peer->control.channel))
            return false;
    return true;
}

/* After this the rank gets no new link, so a goodbye reaches all who could miss it. */
static void stop_connecting(byway_group *group)
{
    if (group->control.listener)
        bw_listener_refuse(group->control.listener);
    bw_net_stop(group);
}

void bw_group_dispose(byway_group *group)
{
    bw_live_remove(group);
    bw_hold_lift(group);
    stop_connecting(group);
    bw_membership_leave(group);
    bw_net_close(group);
    /* Without a monitor it has mapped nothing, and only this tells the peers that it has gone. */
    if (!group->monitor.watched)
        BW_EACH_LINKED (peer, group)
            bw_mux_shut(peer->control.channel);
    /* Until the streams have drained, the monitor must go on releasing their flags. */
    if (bw_gpu_is_idle(group) && (!group->device || is_finished_with(group)))
        stop_threads(group);
    bw_wait_until(links_are_flushed, group, bw_after(LAST_WORDS));
    if (group->control.listener)
        bw_listener_shut(group->control.listener);
    if (!group->teardown.listed) {
        /* A stuck plug-in keeps the group's slots, and so the group. */
        if (bw_wait_until(plugin_has_let_go, group, bw_after(LAST_WORDS)))
            free_group(group);
        return;
    }
    byway_group **groups = bw_process_lock();
    group->teardown.destroyed = true;
    if (bw_dispose_step(groups, false))
        bw_reclaimer_start();
    bw_process_unlock();
}

static bool has_quiesced(void *argument)
{
    byway_group *group = argument;
    if (bw_failed(group) && !plugin_has_let_go(group))
        atomic_store(&group->poll_due, true); /* which closes every endpoint */
    bw_lock(&group->lock);
    bw_progress(group);
    bw_unlock(&group->lock);
    return bw_is_quiesced(group);
}

static byway_status await_quiescence(byway_group *group)
{
    byway_status status = BYWAY_OK;
    const bw_time timeout = group->config->timeouts.stall;
    for (bw_time waited = 0; status == BYWAY_OK;) {
        bw_time turn = bw_earlier(timeout - waited, BW_BEHIND_HOLD);
        if (bw_wait_until(has_quiesced, group, bw_after(turn)))
            break;
        waited += turn;
        status = bw_hold_check_process(waited, true);
        if (status == BYWAY_OK && waited == timeout)
            status =
                bw_fail(BYWAY_ERR_TIMEOUT,
                        "rank %d has aborted, but %s on its buffers had not ended by the `stall` "
                        "deadline: they must not be used again",
                        group->label, plugin_has_let_go(group) ? "GPU work" : "a plug-in's work");
    }
    atomic_store(&group->teardown.gave_up, status != BYWAY_OK);
    return status;
}

static bool has_failed(void *group)
{
    return bw_failed(group);
}

byway_status byway_group_abort(byway_group *group)
{
    BW_TRY(bw_group_usable(group));
    bw_hold_suspend(group);
    if (!bw_failed(group) && !bw_is_quiesced(group)) {
        atomic_store(&group->monitor.abort_due, true);
        bw_monitor_wake(group);
        bw_wait_until(has_failed, group, bw_after(BW_SECOND));
    }
    bw_group_fail(group, bw_fail(BYWAY_ERR_ABORTED, "rank %d aborted the group", group->label));
    bw_hold_resume(group);
    return await_quiescence(group);
}

static byway_status await_posted(byway_group *group)
{
    BW_EACH_ATTACHED (peer, group)
        for (struct bw_end *end = peer->ends; end < peer->ends + 2; end++)
            BW_TRY(bw_await_count(end, bw_load(&end->mine->posted)));
    return bw_await_collectives(group, bw_coll_posted(group));
}

/* A graph's messages are counted only as they run. The first wait keeps long transfers, which a
 * launch may be behind, from using up the deadline of the wait for launches. */
static byway_status drain(byway_group *group)
{
    BW_TRY(await_posted(group));
    BW_TRY(bw_coll_await_launches(group));
    BW_TRY(await_posted(group));
    BW_TRY(bw_net_flush(group));
    return bw_group_check(group);
}

/* An exit can reset the link of a peer that is no neighbour, as a firewall would. No notice of it
 * comes to a rank that has said goodbye, but the pair's endpoints show it. */
static bool goodbyes_are_settled(void *group)
{
    BW_EACH_LINKED (peer, (byway_group *)group)
        if (bw_is_present(peer) && !bw_mux_is_flushed(peer->control.channel) &&
            !bw_net_is_closed_by(peer))
            return bw_failed(group);
    return true;
}

/* A peer that missed the goodbye would take this rank for lost, so an outage is waited out. */
static void say_goodbye(byway_group *group)
{
    BW_EACH_LINKED (peer, group) {
        struct bw_peer_counts counts;
        bw_peer_counts_fill(peer, &counts);
        counts.collectives = bw_coll_begun(group);
        bw_control_send(peer, &BW_CONTROL_MESSAGE(GOODBYE, &counts));
    }
    bw_wait_until(goodbyes_are_settled, group, bw_after(group->config->timeouts.peer));
}

/* A receive's data is in, but a send's may have yet to cross a network. */
static bool has_sent_all(void *group)
{
    has_quiesced(group);
    BW_EACH_ATTACHED (peer, (byway_group *)group) {
        const struct bw_end *end = &peer->ends[BW_SENDER];
        if (peer->remote && bw_load(&end->theirs->done) < bw_load(&end->mine->posted))
            return bw_failed(group);
    }
    return true;
}

void bw_group_leave_if_finished(byway_group *group)
{
    if (bw_failed(group) || atomic_load(&group->hold.ending) || atomic_load(&group->leaving) ||
        !bw_wait_until(has_quiesced, group, bw_after(LAST_WORDS)) ||
        !bw_coll_is_between_calls(&group->shared_block->counters) ||
        !bw_wait_until(has_sent_all, group, bw_after(group->config->timeouts.operation)) ||
        bw_net_flush(group) != BYWAY_OK)
        return;
    struct bw_extension *extension = atomic_load(&group->extension);
    if (extension)
        extension->at_exit(extension);
    stop_connecting(group);
    atomic_store(&group->leaving, true);
    say_goodbye(group);
    bw_wait_until(links_are_flushed, group, bw_after(LAST_WORDS));
}

byway_status byway_group_destroy(byway_group *group)
{
    if (!group || group->fork_count != bw_fork_count) /* in a child, it is the parent's */
        return BYWAY_OK;
    struct bw_extension *extension = atomic_load(&group->extension);
    if (extension)
        BW_TRY(extension->may_close(extension));
    struct bw_notice outcome;
    bw_hold_suspend(group); /* for good */
    bw_notice_fill(&outcome, drain(group));
    bw_hold_note_ending(group);
    if (!atomic_load(&group->teardown.gave_up))
        await_quiescence(group);
    bw_live_remove(group); /* or another thread's exit() could use what goes next */
    if (extension)
        BW_TRY(extension->close(extension));
    stop_connecting(group);
    atomic_store(&group->leaving, true);
    if (outcome.status == BYWAY_OK)
        say_goodbye(group);
    bw_group_dispose(group);
    return bw_notice_raise(&outcome);
}

bool bw_group_is_flushed(byway_group *group)
{
    return bw_net_is_flushed(group);
}
