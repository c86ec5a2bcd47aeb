#include "transport/monitor/transfers.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/log.h"
#include "base/text.h"
#include "transport/group/coll_state.h"
#include "transport/group/failure.h"
#include "transport/monitor/monitor.h"
#include "transport/path/control_links.h"
#include "transport/probe/rounds.h"

static uint64_t posted_by_peer(const struct bw_end *end)
{
    return end->peer->remote ? end->peer->posted[!end->role] : bw_end_posted(end->theirs);
}

/* A peer that is not watched gives its counts only when it is asked, and its turn may be long. */
static bool has_old_counts(const struct bw_end *end)
{
    const struct bw_peer *peer = end->peer;
    return peer->remote && !bw_is_watched(peer) && !atomic_load(&peer->left) &&
           bw_now() - peer->control.counted_at > end->watch.waited + 2 * peer->group->monitor.beat;
}

/* The peer's progress on a message. */
static const char *whereabouts(const struct bw_end *end, uint64_t number, char *text, size_t size)
{
    const char *kind = end->role == BW_SENDER ? "receive" : "send";
    uint64_t posted = posted_by_peer(end);
    uint64_t done = bw_load(&end->theirs->done);
    if (posted <= number && has_old_counts(end))
        snprintf(text, size, "it has not yet said whether it has posted its %s", kind);
    else if (!posted)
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
                 end->peer->label, whereabouts(end, number, peer, sizeof peer));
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

static bool is_copying(const struct bw_end *end)
{
    const struct bw_coll *coll = end->source.group->coll;
    return bw_load(&end->mine->copying) ||
           (bw_load(&coll->replayed_end) == (uintptr_t)end && bw_load(&coll->counters->copying));
}

/* Does the message wait for nothing now but the link between two GPUs? A copy has then been given
 * to the driver and has begun, or the kernels at both ends are running. */
static bool is_on_the_link(const struct bw_end *end, uint64_t number)
{
    return end->peer->chosen == BYWAY_PATH_P2P && bw_is_awake(end->peer) &&
           !bw_load(&end->enqueuing) &&
           (is_copying(end) ||
            (bw_load(&end->mine->started) > number && bw_load(&end->theirs->started) > number));
}

/* A GPU is done with a send over a network once that is in the ring. */
uint64_t bw_oldest_message(const struct bw_end *end)
{
    uint64_t done = bw_load(&end->mine->done);
    return end->peer->remote ? bw_min(done, bw_load(&end->theirs->done)) : done;
}

static void watch_end(struct bw_end *end, bw_time elapsed)
{
    const struct bw_timeouts *timeouts = &end->source.group->config->timeouts;
    struct bw_watch *watch = &end->watch;
    bool left = atomic_load(&end->peer->left); /* first: after this its counts are final */
    uint64_t number = bw_oldest_message(end);
    uint64_t posted = bw_end_posted(end->mine);
    uint64_t mark = number < posted ? bw_progress_mark(end) : 0;
    uint64_t unmatched = bw_max(number, posted_by_peer(end));
    if (left && unmatched < posted) {
        char call[BW_DESCRIPTION];
        bw_error_set("rank %d left the group while %s was waiting for it", end->peer->label,
                     bw_describe(end, unmatched, call));
        bw_group_fail_left(end->source.group);
    }
    if (number < posted)
        bw_compare_sizes(end, number);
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

void bw_transfers_watch(byway_group *group, bw_time elapsed)
{
    BW_EACH_ATTACHED (peer, group)
        for (int role = 0; role < 2; role++)
            watch_end(&peer->ends[role], elapsed);
}

void bw_transfers_describe_wait(const byway_group *group, char *text, size_t size)
{
    char call[BW_DESCRIPTION];
    char state[BW_DESCRIPTION];
    BW_EACH_ATTACHED (peer, group) {
        for (const struct bw_end *end = peer->ends; end < peer->ends + 2; end++) {
            uint64_t number = bw_oldest_message(end);
            if (number < bw_end_posted(end->mine) && bw_load(&end->mine->arrived) > number)
                bw_text_append(text, size, " %s was waiting for rank %d: %s.",
                               bw_describe(end, number, call), peer->label,
                               whereabouts(end, number, state, sizeof state));
        }
    }
}
