#include "transport/watchdog.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "base/text.h"
#include "transport/control.h"
#include "transport/derive.h"
#include "transport/failure.h"
#include "transport/flood.h"
#include "transport/hold.h"
#include "transport/net/net.h"
#include "transport/probe/rounds.h"
#include "transport/quiet.h"
#include "transport/relay/relay.h"

#define TICK (200 * BW_MS)

uint64_t bw_progress_mark(const struct bw_end *end)
{
    uint64_t mark = 0;
    for (int role = 0; role < 2; role++) {
        const struct bw_side *side = &end->channel->sides[role];
        mark += bw_load(&side->position) + bw_load(&side->done) + bw_load(&side->progress);
    }
    return mark;
}

static uint64_t posted_by_peer(const struct bw_end *end)
{
    return end->peer->remote ? end->peer->posted[!end->role] : bw_load(&end->theirs->posted);
}

/* What the peer is doing about a message. */
static const char *whereabouts(const struct bw_end *end, uint64_t number, char *text, size_t size)
{
    const char *kind = end->role == BW_SENDER ? "receive" : "send";
    uint64_t posted = posted_by_peer(end);
    uint64_t done = bw_load(&end->theirs->done);
    if (!posted)
        snprintf(text, size, "it has posted no %s for this rank", kind);
    else if (posted <= number)
        snprintf(text, size, "the last %s that it posted for this rank is #%" PRIu64, kind, posted);
    else if (end->peer->remote && done <= number)
        snprintf(text, size, "it has posted its %s, which has not begun or gets nowhere", kind);
    else if (done > number)
        snprintf(text, size, "its %s is done, so this rank's stream is held up by other work",
                 kind);
    else if (bw_load(&end->theirs->arrived) <= done)
        snprintf(text, size, "its stream has not reached its %s #%" PRIu64, kind, done + 1);
    else
        snprintf(text, size, "its %s #%" PRIu64 " has begun", kind, done + 1);
    return text;
}

static void report_late(struct bw_end *end, uint64_t number, bool fatal)
{
    char call[BW_DESCRIPTION];
    char peer[BW_DESCRIPTION];
    bw_error_set("%s has waited %.1f s%s. Rank %d is alive: %s", bw_describe(end, number, call),
                 bw_seconds(end->watch.waited), fatal ? ", the `operation` deadline" : "",
                 end->peer->rank, whereabouts(end, number, peer, sizeof peer));
    if (fatal)
        bw_group_fail(end->source.group, BYWAY_ERR_TIMEOUT);
    else
        bw_log(BW_LOG_WARN, "%s", byway_last_error());
    end->watch.warned = end->watch.waited;
}

static void report_stall(struct bw_end *end, uint64_t number)
{
    struct bw_peer *peer = end->peer;
    const char *low = peer->pair->facts.ends[0].gpu.bus_id;
    const char *high = peer->pair->facts.ends[1].gpu.bus_id;
    bw_probe_forget(peer);
    char call[BW_DESCRIPTION];
    bw_error_set("%s has stalled: both ranks are there, and nothing has crossed between %s and %s "
                 "for %.1f s, the `stall` deadline. A new group will probe this link again",
                 bw_describe(end, number, call), low, high, bw_seconds(end->watch.stalled));
    bw_group_fail(peer->group, BYWAY_ERR_TIMEOUT);
}

/* Does the message wait for nothing now but the link between two GPUs? A copy has then been given
 * to the driver and has begun, or the kernels at both ends are running. */
static bool is_on_the_link(const struct bw_end *end, uint64_t number)
{
    return end->peer->chosen == BYWAY_PATH_P2P && bw_is_awake(end->peer) &&
           !bw_load(&end->enqueuing) &&
           (bw_load(&end->mine->copying) ||
            (bw_load(&end->mine->started) > number && bw_load(&end->theirs->started) > number));
}

/* The oldest unfinished message. A GPU is done with a send over a network once that is in the ring.
 */
static uint64_t oldest_message(const struct bw_end *end)
{
    uint64_t done = bw_load(&end->mine->done);
    return end->peer->remote ? bw_min(done, bw_load(&end->theirs->done)) : done;
}

static void watch_end(struct bw_end *end, bw_time elapsed)
{
    const struct bw_timeouts *timeouts = &end->source.group->config->timeouts;
    struct bw_watch *watch = &end->watch;
    bool left = atomic_load(&end->peer->left); /* first: after this its counts are final */
    uint64_t number = oldest_message(end);
    uint64_t posted = bw_load(&end->mine->posted);
    uint64_t mark = bw_progress_mark(end);
    uint64_t unmatched = bw_max(number, posted_by_peer(end));
    if (left && unmatched < posted) {
        char call[BW_DESCRIPTION];
        bw_error_set("rank %d left the group while %s was waiting for it", end->peer->rank,
                     bw_describe(end, unmatched, call));
        bw_group_fail_left(end->source.group);
    }
    if (number >= posted || bw_load(&end->mine->arrived) <= number || mark != watch->mark) {
        *watch = (struct bw_watch){.mark = mark};
        return;
    }
    watch->waited += elapsed;
    watch->stalled = is_on_the_link(end, number) ? watch->stalled + elapsed : 0;
    if (bw_failed(end->source.group))
        return;
    if (watch->stalled >= timeouts->stall)
        report_stall(end, number);
    else if (watch->waited >= timeouts->operation)
        report_late(end, number, true);
    else if (watch->waited >= bw_next_warning(end->source.group, watch->warned))
        report_late(end, number, false);
}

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
    BW_EACH_ATTACHED (peer, group)
        for (int role = 0; role < 2; role++)
            watch_end(&peer->ends[role], elapsed);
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

static void describe_waiting_end(const byway_group *group, char *text, size_t size)
{
    char call[BW_DESCRIPTION];
    char state[BW_DESCRIPTION];
    BW_EACH_ATTACHED (peer, group) {
        for (const struct bw_end *end = peer->ends; end < peer->ends + 2; end++) {
            uint64_t number = oldest_message(end);
            if (number < bw_load(&end->mine->posted) && bw_load(&end->mine->arrived) > number)
                bw_text_append(text, size, " %s was waiting for rank %d: %s.",
                               bw_describe(end, number, call), peer->rank,
                               whereabouts(end, number, state, sizeof state));
        }
    }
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
    describe_waiting_end(group, waits, sizeof waits);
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
