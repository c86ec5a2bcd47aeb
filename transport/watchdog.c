#include "transport/watchdog.h"

#include <sys/eventfd.h>

#include "base/log.h"
#include "transport/control.h"
#include "transport/derive.h"
#include "transport/failure.h"
#include "transport/flood.h"
#include "transport/hold.h"
#include "transport/monitor/transfers.h"
#include "transport/net/net.h"
#include "transport/quiet.h"
#include "transport/relay/relay.h"

#define TICK (200 * BW_MS)

static void watch_peer(struct bw_peer *peer, bw_time elapsed)
{
    byway_group *group = peer->group;
    if (bw_is_present(peer) && !atomic_load(&group->leaving))
        peer->silent += elapsed;
    if (peer->silent >= group->config->timeouts.peer)
        bw_group_lose(peer, bw_fail(BYWAY_ERR_PEER,
                                    "rank %d on %s is stopped or frozen%s: rank %d has heard "
                                    "nothing from it for %.1f s, the `peer` deadline",
                                    peer->rank, peer->card->host,
                                    bw_socket_is_local(peer->wire.fd) ? "" : ", or cut off",
                                    group->rank, bw_seconds(peer->silent)));
}

static void watch_all(byway_group *group, bw_time elapsed)
{
    BW_EACH_LINKED (peer, group)
        watch_peer(peer, elapsed);
    if (!atomic_load(&group->open))
        return;
    bw_transfers_watch(group, elapsed);
    bw_net_watch(group);
    bw_ring_mend(group);
}

static void send_heartbeats(byway_group *group)
{
    BW_EACH_LINKED (peer, group) {
        struct bw_tally tally = {0};
        if (atomic_load(&group->open))
            bw_tally_fill(peer, &tally);
        if (bw_is_present(peer))
            bw_control_offer(peer, &BW_PARCEL(HEARTBEAT, &tally));
    }
}

/* Every rank that learns of a failure does this, and so it floods the group. */
static void tell_of_failure(byway_group *group)
{
    BW_EACH_LINKED (peer, group)
        if (bw_is_present(peer) && !peer->told)
            peer->told = bw_control_offer(peer, &BW_PARCEL(NOTICE, &group->failure));
}

static void listen_until(byway_group *group, struct pollfd *fds, bw_time deadline)
{
    struct bw_peer *first = atomic_load(&group->linked);
    size_t count = 0;
    fds[count++] = (struct pollfd){group->watchdog_bell, POLLIN};
    fds[count++] = (struct pollfd){bw_net_news(group), POLLIN};
    for (struct bw_peer *peer = first; peer; peer = peer->next_linked)
        fds[count++] = (struct pollfd){atomic_load(&peer->gone) ? -1 : peer->wire.fd, POLLIN};
    bw_wait_fds(fds, count, deadline);
    if ((fds++)->revents)
        eventfd_read(group->watchdog_bell, &(eventfd_t){0});
    if ((fds++)->revents)
        bw_net_take_news(group);
    for (struct bw_peer *peer = first; peer; peer = peer->next_linked)
        if ((fds++)->revents)
            bw_control_read(peer);
}

/* A framework's own timeout ends in an abort, and then this is the only account of the hang. */
static void abort_with_account(byway_group *group, struct pollfd *fds)
{
    char waits[BW_ERROR_MAX] = "";
    if (bw_relay_call_roll(group)) {
        for (bw_time start = bw_now(); !bw_relay_roll_is_over(group, bw_now() - start);)
            listen_until(group, fds, bw_after(BW_MS));
        bw_relay_describe_wait(group, waits, sizeof waits);
    }
    bw_transfers_describe_wait(group, waits, sizeof waits);
    bw_error_set("rank %d aborted the group%s%s", group->rank, *waits ? ":" : "", waits);
    if (bw_group_fail(group, BYWAY_ERR_ABORTED) == BYWAY_ERR_ABORTED && *waits)
        bw_log(BW_LOG_WARN, "%s", byway_last_error());
}

static void keep_watch(byway_group *group, struct pollfd *fds)
{
    bw_time beat = INT64_MAX;
    BW_EACH_PEER (peer, group)
        beat = bw_earlier(beat, peer->card->patience / 8);
    bw_time tick = bw_earlier(TICK, beat > BW_MS ? beat : BW_MS);
    bw_time last_tick = bw_now();
    bw_time last_beat = 0;
    while (!atomic_load(&group->stopping) && bw_group_check(group) == BYWAY_OK) {
        listen_until(group, fds, last_tick + tick);
        if (atomic_load(&group->abort_due))
            abort_with_account(group, fds);
        bw_time now = bw_now();
        if (now < last_tick + tick)
            continue;
        /* Time for which this process was itself stopped is not held against the others. */
        bw_time elapsed = bw_earlier(now - last_tick, 2 * tick);
        last_tick = now;
        if (now - last_beat >= beat) {
            send_heartbeats(group);
            last_beat = now;
        }
        watch_all(group, elapsed);
        bw_relay_watch(group, elapsed);
    }
}

void *bw_watchdog(void *argument)
{
    byway_group *group = argument;
    keep_watch(group, group->watchdog_fds);
    if (bw_group_check(group) == BYWAY_OK)
        return NULL;
    tell_of_failure(group);
    bw_derive_call_off(group);
    if (group->failure.status == BYWAY_ERR_TIMEOUT)
        bw_relay_print_recorder(group);
    bw_time failed_at = bw_now();
    bw_time held_for = 0;
    for (bw_time last = failed_at; !atomic_load(&group->stopping);) {
        bw_time now = bw_now();
        bool drains = bw_may_drain(group);
        bw_drain_streams(group);
        bw_hold_watch(group, &held_for, bw_earlier(now - last, 2 * TICK));
        last = now;
        bw_time pause = bw_earlier(BW_MS / 4 + (now - failed_at) / 64, TICK / 16);
        listen_until(group, group->watchdog_fds,
                     !drains ? group->drain_at : bw_after(bw_gpu_is_idle(group) ? TICK : pause));
        tell_of_failure(group);
    }
    return NULL;
}
