#include "transport/monitor/step.h"

#include "base/log.h"
#include "transport/group/call_log.h"
#include "transport/group/failure.h"
#include "transport/group/hold.h"
#include "transport/group/lineage.h"
#include "transport/group/quiesce.h"
#include "transport/monitor/drain.h"
#include "transport/monitor/flood.h"
#include "transport/monitor/hang_detector.h"
#include "transport/monitor/heartbeat.h"
#include "transport/monitor/receive.h"
#include "transport/monitor/transfers.h"
#include "transport/monitor/waits.h"
#include "transport/path/net/net.h"

#define TICK (200 * BW_MS)

static void watch_all(byway_group *group, bw_time elapsed)
{
    bw_heartbeats_watch(group, elapsed);
    if (!atomic_load(&group->open))
        return;
    bw_transfers_watch(group, elapsed);
    bw_net_watch(group);
}

/* A framework's own timeout ends in an abort, and then this is the only account of the hang. The
 * steps go on until the roll call is over. */
static void abort_with_account(byway_group *group, bw_time now)
{
    struct bw_monitor *state = &group->monitor;
    char waits[BW_ERROR_MAX] = "";
    if (!state->roll_called_at && bw_coll_start_roll_call(group))
        state->roll_called_at = now;
    if (state->roll_called_at) {
        if (!bw_coll_roll_is_over(group, now - state->roll_called_at))
            return;
        bw_coll_describe_wait(group, waits, sizeof waits);
    }
    bw_transfers_describe_wait(group, waits, sizeof waits);
    bw_error_set("rank %d aborted the group%s%s", group->label, *waits ? ":" : "", waits);
    if (bw_group_fail(group, BYWAY_ERR_ABORTED) == BYWAY_ERR_ABORTED && *waits)
        bw_log(BW_LOG_WARN, "%s", byway_last_error());
}

/* Periods are counted from the clock's start, so that one wake-up serves all groups. */
static bw_time next_period(bw_time after, bw_time period)
{
    return (after / period + 1) * period;
}

static bw_time watch_healthy(byway_group *group, bw_time now)
{
    struct bw_monitor *state = &group->monitor;
    if (atomic_load(&state->abort_due)) {
        abort_with_account(group, now);
        return now + BW_MS;
    }
    if (now >= next_period(state->last_tick, state->tick)) {
        /* Time for which this process was itself stopped is not held against the others. */
        bw_time elapsed = bw_earlier(now - state->last_tick, 2 * state->tick);
        bw_ring_mend(group);
        bw_heartbeats_send(group, now >= next_period(state->last_tick, state->beat));
        state->last_tick = now;
        watch_all(group, elapsed);
        bw_coll_watch(group, elapsed);
    }
    bw_time next_tick = next_period(state->last_tick, state->tick);
    return bw_earlier(next_tick, bw_waits_sample(group, now, next_tick));
}

static void announce_failure(byway_group *group, bw_time now)
{
    struct bw_monitor *state = &group->monitor;
    bw_flood_notice(group, false);
    if (state->failed_at)
        return;
    state->failed_at = state->last_tick = now;
    bw_derive_call_off(group);
    if (group->failure.notice.status == BYWAY_ERR_TIMEOUT)
        bw_coll_print_recorder(group);
}

static bw_time watch_failed(byway_group *group, bw_time now)
{
    struct bw_monitor *state = &group->monitor;
    announce_failure(group, now);
    bool drains = bw_may_drain(group);
    bw_drain_streams(group);
    bw_hold_watch(group, &state->held_for, bw_earlier(now - state->last_tick, 2 * TICK));
    state->last_tick = now;
    if (!drains)
        return group->failure.drain_at;
    if (bw_gpu_is_idle(group))
        return next_period(now, TICK);
    return now + bw_earlier(BW_MS / 4 + (now - state->failed_at) / 64, TICK / 16);
}

void bw_monitor_step_begin(byway_group *group)
{
    struct bw_monitor *state = &group->monitor;
    bw_time beat = INT64_MAX;
    BW_EACH_PEER (peer, group)
        beat = bw_earlier(beat, peer->info->shortest_timeout / 8);
    state->beat = beat > BW_MS ? beat : BW_MS;
    state->tick = bw_earlier(TICK, state->beat);
    state->last_tick = bw_now();
    state->id = bw_hash(group->infos[0].addresses.token, BW_TOKEN_BYTES);
}

bw_time bw_monitor_step(byway_group *group)
{
    BW_EACH_LINKED (peer, group)
        if (!atomic_load(&peer->gone))
            bw_control_read(peer);
    bw_time due = bw_group_check(group) == BYWAY_OK ? watch_healthy(group, bw_now()) : 0;
    return bw_group_check(group) == BYWAY_OK ? due : watch_failed(group, bw_now());
}

void bw_monitor_step_end(byway_group *group)
{
    if (bw_group_check(group) == BYWAY_OK)
        return;
    announce_failure(group, bw_now());
    /* On each link the notice takes the place of a goodbye. */
    bw_flood_notice(group, true);
}
