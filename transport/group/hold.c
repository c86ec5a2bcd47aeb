#include "transport/group/hold.h"

#include <string.h>
#include <sysexits.h>
#include <unistd.h>

#include "base/log.h"
#include "transport/group/coll_status.h"
#include "transport/group/failure.h"
#include "transport/group/graph_resources.h"
#include "transport/group/live.h"
#include "transport/group/monitor_wake.h"

/* The least deadline for a program that has been told, or whose peer left in good order. */
#define EXTENDED (600 * BW_SECOND)

/* One death fails each group of the dead process, but not at the same instant. */
#define SAME_LOSS (5 * BW_SECOND)

/* The lost process of which the program has most recently learnt. */
static struct {
    pthread_mutex_t lock;
    unsigned char process[sizeof((struct bw_peer_info){0}).process];
    enum bw_awareness awareness;
    bw_time until;
} known_loss = {PTHREAD_MUTEX_INITIALIZER};

static bw_time extended_deadline(const byway_group *group)
{
    return (bw_time)bw_max(group->config->timeouts.unnoticed, EXTENDED);
}

void bw_hold_init(byway_group *group)
{
    struct bw_failure_flags *flags = &group->shared_block->flags;
    bw_time longest = extended_deadline(group);
    flags->hold_limit_ns = longest + longest / 4; /* the monitor comes first, if it can run */
    for (unsigned kind = 0; kind < BW_HOLDS; kind++)
        bw_store(&flags->holds[kind].state, BW_STREAMS_RUN);
}

bool bw_hold_is_set(const byway_group *group)
{
    for (unsigned kind = 0; kind < BW_HOLDS && atomic_load(&group->open); kind++)
        if (bw_load(&group->shared_block->flags.holds[kind].state) == BW_STREAMS_HELD)
            return true;
    return false;
}

/* An operation that was posted on a caller's stream is not known to have succeeded. */
static bool has_posted_work(const byway_group *group)
{
    BW_EACH_ATTACHED (peer, group)
        for (const struct bw_end *end = peer->ends; end < peer->ends + 2; end++)
            if (bw_load(&end->stream_until) > bw_end_successes(end))
                return true;
    return bw_coll_awaits_stream(group);
}

bool bw_hold_may_apply(const byway_group *group)
{
    return has_posted_work(group) || bw_coll_follows_graphs(group);
}

static bool holds_streams(const byway_group *group)
{
    return atomic_load(&group->failure.is_set) &&
           atomic_load(&group->hold.awareness) != BW_ACKNOWLEDGED &&
           !atomic_load(&group->hold.ending) &&
           (has_posted_work(group) || bw_coll_is_replaying(group) ||
            bw_load(&group->shared_block->flags.holds[BW_HOLD_GRAPHS].in_kernel));
}

static void raise_awareness(byway_group *group, enum bw_awareness awareness)
{
    enum bw_awareness seen = atomic_load(&group->hold.awareness);
    while (seen < awareness &&
           !atomic_compare_exchange_weak(&group->hold.awareness, &seen, awareness))
        ;
    if (seen < awareness)
        bw_monitor_wake(group);
}

static const unsigned char *lost_process(const byway_group *group)
{
    int lost = group->failure.notice.lost;
    return lost > 0 && lost <= group->ranks ? group->infos[lost - 1].process : NULL;
}

static void remember_loss(const byway_group *group, enum bw_awareness awareness)
{
    const unsigned char *process = lost_process(group);
    if (!process)
        return;
    pthread_mutex_lock(&known_loss.lock);
    memcpy(known_loss.process, process, sizeof known_loss.process);
    known_loss.awareness = awareness;
    known_loss.until = bw_after(SAME_LOSS);
    pthread_mutex_unlock(&known_loss.lock);
}

static void recall_loss(byway_group *group)
{
    const unsigned char *process = lost_process(group);
    pthread_mutex_lock(&known_loss.lock);
    if (process && group->failure.drain_at < known_loss.until &&
        !memcmp(process, known_loss.process, sizeof known_loss.process))
        raise_awareness(group, known_loss.awareness);
    pthread_mutex_unlock(&known_loss.lock);
}

/* Raises the awareness of each failed group that has `at_least`. */
static void spread(enum bw_awareness awareness, enum bw_awareness at_least)
{
    for (byway_group *group = bw_live_lock(); group; group = group->next_live)
        if (bw_failed(group) && atomic_load(&group->hold.awareness) >= at_least)
            raise_awareness(group, awareness);
    bw_live_unlock();
}

/* Awareness of a failure counts for the whole process. But a program's own abort tells it nothing
 * of other groups. */
static void learn(byway_group *group, enum bw_awareness awareness)
{
    bool is_news = atomic_load(&group->hold.awareness) < awareness;
    raise_awareness(group, awareness);
    if (group->failure.notice.status == BYWAY_ERR_ABORTED)
        return;
    if (is_news)
        remember_loss(group, awareness);
    spread(awareness, BW_UNAWARE);
}

/* Ending a group whose failure is old news says nothing of later ones. Nor does a library's ending
 * it, since that may report nothing. */
static void learn_by_ending(byway_group *group)
{
    if (atomic_load(&group->hold.awareness) == BW_ACKNOWLEDGED)
        return;
    if (!group->lineage.options.manual_acknowledge) {
        learn(group, BW_ACKNOWLEDGED);
        return;
    }
    raise_awareness(group, BW_ACKNOWLEDGED);
    spread(BW_ACKNOWLEDGED, BW_TOLD);
}

static void release(byway_group *group, unsigned kind)
{
    bw_store(&group->shared_block->flags.holds[kind].state, BW_STREAMS_RELEASED);
}

void bw_hold_lift(byway_group *group)
{
    if (!group->device || !group->shared_block)
        return;
    while (atomic_load(&group->failure.is_set) && !bw_may_drain(group))
        bw_wait_fds(NULL, 0, group->failure.drain_at);
    release(group, BW_HOLD_POSTED);
    release(group, BW_HOLD_GRAPHS);
}

static void acknowledge(byway_group *group)
{
    learn(group, BW_ACKNOWLEDGED);
    bw_hold_lift(group);
}

static bool has_failed_work_of(byway_group *group, pthread_t thread)
{
    bw_lock(&group->lock);
    bool found = bw_coll_was_posted_by(group, thread);
    BW_EACH_ATTACHED (peer, group) {
        for (const struct bw_end *end = peer->ends; end < peer->ends + 2; end++) {
            uint64_t oldest =
                bw_max(bw_end_successes(end), bw_max(end->posted, BW_WINDOW) - BW_WINDOW);
            for (uint64_t number = oldest; number < end->posted && !found; number++)
                found = pthread_equal(end->ops[number % BW_WINDOW].poster, thread);
        }
    }
    bw_unlock(&group->lock);
    return found;
}

static bool thread_has_failed_work(void)
{
    bool found = false;
    for (byway_group *group = bw_live_lock(); group && !found; group = group->next_live)
        found = bw_failed(group) && has_failed_work_of(group, pthread_self());
    bw_live_unlock();
    return found;
}

void bw_hold_note_answer(byway_group *group, byway_status status, bool own_work_only)
{
    if (group->fork_count == bw_fork_count && atomic_load(&group->failure.is_set) &&
        status == group->failure.notice.status && !group->lineage.options.manual_acknowledge &&
        (!own_work_only || thread_has_failed_work()))
        acknowledge(group);
}

void bw_hold_note_ending(byway_group *group)
{
    if (!atomic_load(&group->failure.is_set))
        return;
    learn_by_ending(group);
    bw_hold_lift(group);
}

void bw_hold_suspend(byway_group *group)
{
    atomic_fetch_add(&group->hold.ending, 1);
    if (bw_group_check(group) != BYWAY_OK)
        bw_hold_note_ending(group);
}

void bw_hold_resume(byway_group *group)
{
    bw_hold_note_ending(group);
    atomic_fetch_sub(&group->hold.ending, 1);
}

void bw_hold_note_recovery(byway_group *parent)
{
    if (bw_failed(parent))
        spread(BW_ACKNOWLEDGED, BW_UNAWARE);
}

/* Another thread's failed work may be on an unrelated stream, and that thread may yet ask. */
static bool is_likely_ahead(const byway_group *holder, bw_time waited)
{
    return holds_streams(holder) &&
           (holder->lineage.options.manual_acknowledge ||
            waited >= holder->config->timeouts.stall || thread_has_failed_work());
}

byway_status bw_hold_check_process(bw_time waited, bool answers)
{
    if (waited < BW_BEHIND_HOLD)
        return BYWAY_OK;
    byway_group *group = bw_live_lock();
    while (group && !is_likely_ahead(group, waited))
        group = group->next_live;
    byway_status status = BYWAY_OK;
    if (group)
        status = bw_fail(group->failure.notice.status,
                         "the failure of another group of this process holds its GPU streams: %s",
                         group->failure.notice.text);
    if (group && answers)
        bw_hold_answer_query(group, status);
    bw_live_unlock();
    return status;
}

/* No driver call can be counted on to interrupt a program that is waiting for its GPU. */
static _Noreturn void end_process(const byway_group *group, bw_time held_for)
{
    bw_log(BW_LOG_ERROR,
           "rank %d ends its process with status %d, so that nothing uses the output of a failed "
           "operation: its GPU streams have been held for %.1f s, and the program has not dealt "
           "with the failure. BYWAY_TIMEOUT_UNNOTICED (`timeouts.unnoticed`) gives it longer. The "
           "cause: %s",
           group->label, EX_SOFTWARE, bw_seconds(held_for), group->failure.notice.text);
    bw_log_flush(BW_SECOND);
    _exit(EX_SOFTWARE);
}

void bw_hold_watch(byway_group *group, bw_time *held_for, bw_time elapsed)
{
    if (!group->device || !bw_may_drain(group))
        return;
    recall_loss(group);
    if (atomic_load(&group->hold.ending) && !atomic_load(&group->leaving))
        learn_by_ending(group);
    bool known = !atomic_load(&group->open) || atomic_load(&group->hold.ending) ||
                 atomic_load(&group->hold.awareness) == BW_ACKNOWLEDGED;
    /* A stream may also be at a hold after an operation that has succeeded. */
    if (known || !has_posted_work(group))
        release(group, BW_HOLD_POSTED);
    if (known || !bw_coll_has_graphs(group))
        release(group, BW_HOLD_GRAPHS);
    if (known || !holds_streams(group))
        return;
    *held_for += elapsed;
    bool extended = group->failure.notice.left || atomic_load(&group->hold.awareness) == BW_TOLD;
    if (*held_for >= (extended ? extended_deadline(group) : group->config->timeouts.unnoticed))
        end_process(group, *held_for);
}

byway_status byway_group_acknowledge(byway_group *group)
{
    BW_TRY(bw_group_usable(group));
    if (bw_group_check(group) != BYWAY_OK)
        acknowledge(group);
    return BYWAY_OK;
}

byway_status byway_group_extend_hold(byway_group *group)
{
    BW_TRY(bw_group_usable(group));
    if (bw_group_check(group) != BYWAY_OK)
        learn(group, BW_TOLD);
    return BYWAY_OK;
}
