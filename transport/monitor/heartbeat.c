#include "transport/monitor/heartbeat.h"

#include "transport/group/control.h"
#include "transport/monitor/flood.h"
#include "transport/monitor/hang_detector.h"
#include "transport/monitor/receive.h"
#include "transport/path/control_links.h"
#include "transport/path/net/net.h"

/* In one beat a rank asks so many of the peers that it is waiting for, or in a large group, enough
 * to have asked them all within so many beats. */
#define QUESTIONS 16
#define BEATS_PER_ROUND 8

/* False if the peer cannot be asked, or need not be. */
static bool ask_one(struct bw_peer *peer)
{
    if (!atomic_load(&peer->control.linked) || !bw_is_present(peer) || bw_is_watched(peer) ||
        peer->control.asked)
        return false;
    peer->control.asked = peer->control.heartbeat_due = true;
    return true;
}

static bool is_awaited(const struct bw_peer *peer)
{
    return peer->ends[BW_SENDER].watch.waited || peer->ends[BW_RECEIVER].watch.waited ||
           ((bw_net_holds_up_collective(peer, BW_SENDER) ||
             bw_net_holds_up_collective(peer, BW_RECEIVER)) &&
            bw_coll_waited(peer->group) >= peer->group->monitor.beat);
}

/* Asks the next peer after *turn, of all or of those that this rank is waiting for. Turns count
 * from this rank, so that the ranks do not all ask the same one. */
static bool ask_next(byway_group *group, int *turn, bool any)
{
    bw_time now = bw_now();
    for (int step = 1; step <= group->ranks; step++) {
        struct bw_peer *peer = &group->peers[(group->rank + *turn + step) % group->ranks];
        if (now - peer->control.counted_at >= group->monitor.beat && (any || is_awaited(peer)) &&
            ask_one(peer)) {
            *turn = (*turn + step) % group->ranks;
            return true;
        }
    }
    return false;
}

static void ask(byway_group *group, bool beats)
{
    struct bw_monitor *state = &group->monitor;
    /* If it has failed, it answers with the cause, which its neighbours may be too late with. */
    struct bw_peer *broken = group->any_remote ? bw_net_broken_peer(group) : NULL;
    if (broken)
        ask_one(broken);
    if (beats) {
        state->questions = 0;
        /* Firewalls forget a connection that is idle for long. */
        ask_next(group, &state->idle_turn, true);
    }
    unsigned most = bw_max(QUESTIONS, group->ranks / BEATS_PER_ROUND);
    while (state->questions < most && ask_next(group, &state->waiting_turn, false))
        state->questions++;
}

/* Any message on the connection shows that this process is alive, so a heartbeat can wait for room.
 * That leaves a paused peer's socket with space for goodbyes and notices. */
static void send_heartbeat(struct bw_peer *peer)
{
    struct bw_peer_counts counts = {0};
    if (!bw_is_present(peer) || !bw_mux_has_room(peer->control.channel))
        return;
    if (atomic_load(&peer->group->open))
        bw_peer_counts_fill(peer, &counts);
    counts.is_neighbour = bw_is_neighbour(peer);
    counts.asks = peer->control.asked;
    peer->control.heartbeat_due = !bw_control_offer(peer, &BW_CONTROL_MESSAGE(HEARTBEAT, &counts));
}

void bw_heartbeats_send(byway_group *group, bool beats)
{
    if (atomic_load(&group->open))
        ask(group, beats);
    BW_EACH_LINKED (peer, group) {
        peer->control.heartbeat_due |= beats && bw_is_watched(peer);
        if (peer->control.heartbeat_due)
            send_heartbeat(peer);
    }
}

static void watch_silence(struct bw_peer *peer, bw_time elapsed)
{
    byway_group *group = peer->group;
    uint64_t activity = bw_mux_activity(peer->control.channel);
    if (activity != peer->control.activity)
        peer->control.silent = 0;
    peer->control.activity = activity;
    peer->control.silent += elapsed;
    if (peer->control.silent >= group->config->timeouts.peer)
        bw_flood_loss(peer, bw_fail(BYWAY_ERR_PEER,
                                    "rank %d on %s is stopped or frozen%s: rank %d has heard "
                                    "nothing from it for %.1f s, the `peer` deadline%s",
                                    peer->label, peer->info->host,
                                    bw_mux_is_local(peer->control.channel) ? "" : ", or cut off",
                                    group->label, bw_seconds(peer->control.silent),
                                    bw_mux_is_refused(peer->control.channel)
                                        ? ". Its connection was reset and a new one is refused: a "
                                          "firewall rejects it, or the process has ended"
                                        : ""));
}

void bw_heartbeats_watch(byway_group *group, bw_time elapsed)
{
    if (atomic_load(&group->leaving))
        return;
    BW_EACH_LINKED (peer, group) {
        if (peer->control.hung_up && (peer->control.silent += elapsed) >= BW_NOTICE_TIME)
            bw_control_report_end(peer, BYWAY_ERR_PEER);
        else if (bw_is_present(peer) && (bw_is_watched(peer) || peer->control.asked))
            watch_silence(peer, elapsed);
    }
}
