#include "transport/group/failure.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "transport/group/call_log.h"
#include "transport/group/coll_status.h"
#include "transport/group/hold.h"
#include "transport/group/monitor_wake.h"
#include "transport/group/progress_wake.h"

const char *bw_describe(const struct bw_end *end, uint64_t number, char text[BW_DESCRIPTION])
{
    bool sends = end->role == BW_SENDER;
    uint64_t bytes = bw_load(bw_signature_at(end->channel, end->role, number)) & BW_SIZE_MAX;
    snprintf(text, BW_DESCRIPTION,
             "rank %d's %s #%" PRIu64 " of %" PRIu64 " bytes %s rank %d over %s",
             end->source.group->label, sends ? "send" : "receive", number + 1, bytes,
             sends ? "to" : "from", end->peer->label, byway_path_name(end->peer->chosen));
    return text;
}

/* Does nothing if the word has another value. */
static void replace(bw_u64 *word, bw_u64 expected, bw_u64 value)
{
    __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

/* A peer that has left needs nothing more. */
static struct bw_shared_block *shared_block_to_fail(const struct bw_peer *peer)
{
    return atomic_load(&peer->left) ? NULL : atomic_load(&peer->shared_block);
}

static void hold_streams(byway_group *group)
{
    BW_EACH_PEER (peer, group) {
        struct bw_shared_block *shared_block = shared_block_to_fail(peer);
        for (unsigned kind = 0; shared_block && kind < BW_HOLDS; kind++)
            replace(&shared_block->flags.holds[kind].state, BW_STREAMS_RUN, BW_STREAMS_HELD);
    }
}

/* A kernel that gives up raises the count too, but only after the abort flag is set. */
static void keep_count(const struct bw_shared_block *owner, const bw_u64 *count, bw_u64 *at_failure)
{
    uint64_t value = bw_load(count);
    replace(at_failure, 0, bw_load(&owner->flags.abort_flag) ? 1 : value + 1);
}

/*
 * Completed operations have succeeded, whether or not the caller has asked yet. This rank's failure
 * can make a peer's counts go on rising, over garbage, so this rank records the peer's counts as
 * well.
 */
static void keep_successes(byway_group *group)
{
    if (!atomic_load(&group->open))
        return;
    bw_coll_note_success(group);
    BW_EACH_ATTACHED (peer, group) {
        struct bw_shared_block *shared_block = peer->remote ? NULL : shared_block_to_fail(peer);
        if (shared_block)
            keep_count(shared_block, &shared_block->counters.completed,
                       &shared_block->counters.completed_at_failure);
        for (struct bw_end *end = peer->ends; end < peer->ends + 2; end++) {
            keep_count(group->shared_block, &end->mine->done, &end->mine->done_at_failure);
            if (shared_block)
                keep_count(shared_block, &end->theirs->done, &end->theirs->done_at_failure);
        }
    }
}

static void adopt(byway_group *group, const struct bw_notice *notice)
{
    group->failure.notice = *notice;
    BW_TERMINATE(group->failure.notice.text);
    if (notice->status == BYWAY_OK || notice->status == BYWAY_ERR_ABORTED)
        group->failure.notice.status = BYWAY_ERR_PEER;
}

/* Takes the cause from the rank that has failed this one through shared memory, if one has. */
static bool adopt_from_shared_block(byway_group *group)
{
    uint64_t origin = bw_load(&group->shared_block->failed);
    if (!origin || origin > (uint64_t)group->ranks)
        return false;
    struct bw_shared_block *shared_block = atomic_load(&group->peers[origin - 1].shared_block);
    if (shared_block)
        adopt(group, &shared_block->notice);
    return shared_block != NULL;
}

static void spread(byway_group *group)
{
    hold_streams(group);
    keep_successes(group);
    group->shared_block->notice = group->failure.notice;
    BW_EACH_PEER (peer, group) {
        struct bw_shared_block *shared_block = shared_block_to_fail(peer);
        if (shared_block) /* releases the notice to adopt_from_shared_block() */
            replace(&shared_block->failed, 0, group->rank + 1);
    }
    group->failure.drain_at = bw_after(BW_DRAIN_DELAY_NS);
    bw_store(&group->shared_block->flags.abort_flag, 1);
    atomic_store(&group->failure.is_set, true);
    BW_EACH_PEER (peer, group) {
        struct bw_shared_block *shared_block = atomic_load(&peer->shared_block);
        if (shared_block)
            bw_ring_doorbell(shared_block);
    }
    bw_wake_word(&group->control.inbox_doorbell);
    bw_monitor_wake(group);
    bw_progress_wake(group);
}

static void log_cause(const byway_group *group)
{
    const char *text = group->failure.notice.text;
    if (group->title && !strstr(text, group->title))
        bw_log(BW_LOG_ERROR, "%s: %s", group->title, text);
    else
        bw_log(BW_LOG_ERROR, "%s", text);
}

static void fail_once(byway_group *group, const struct bw_notice *notice, bool found_here)
{
    pthread_mutex_lock(&group->failure.lock);
    bool first = !atomic_load(&group->failure.is_set);
    if (first) {
        if (adopt_from_shared_block(group)) /* it can be this rank's notice, come round */
            found_here &= strcmp(notice->text, group->failure.notice.text) == 0 && notice->lost;
        else if (found_here)
            group->failure.notice = *notice;
        else
            adopt(group, notice);
        spread(group);
    }
    pthread_mutex_unlock(&group->failure.lock);
    /* A program that only watches its streams would otherwise never show the cause. */
    if (first && atomic_load(&group->open) && group->failure.notice.status != BYWAY_ERR_ABORTED &&
        (found_here || bw_hold_may_apply(group)))
        log_cause(group);
}

byway_status bw_group_fail(byway_group *group, byway_status status)
{
    struct bw_notice notice;
    bw_notice_fill(&notice, status);
    fail_once(group, &notice, true);
    return bw_fail(group->failure.notice.status, "%s", group->failure.notice.text);
}

byway_status bw_group_fail_left(byway_group *group)
{
    struct bw_notice notice;
    bw_notice_fill(&notice, BYWAY_ERR_PEER);
    notice.left = true;
    fail_once(group, &notice, true);
    return bw_notice_raise(&group->failure.notice);
}

void bw_group_fail_with(byway_group *group, const struct bw_notice *notice)
{
    fail_once(group, notice, true);
}

void bw_group_fail_from(byway_group *group, const struct bw_notice *notice)
{
    fail_once(group, notice, false);
}

byway_status bw_group_check(byway_group *group)
{
    if (!bw_failed(group))
        return BYWAY_OK;
    /* The cause given here stands only if no other is known. */
    uint64_t abort_flag = bw_load(&group->shared_block->flags.abort_flag);
    if (abort_flag == BW_ABORT_NAN || abort_flag == BW_ABORT_SIZES)
        return bw_group_fail(group, bw_coll_explain(group, abort_flag));
    if (abort_flag == BW_ABORT_TIMEOUT)
        return bw_group_fail(group, bw_fail(BYWAY_ERR_TIMEOUT,
                                            "a kernel of rank %d waited for a peer until past the "
                                            "`operation` deadline",
                                            group->label));
    return bw_group_fail(group,
                         bw_fail(BYWAY_ERR_PEER, "rank %d failed while the group was forming",
                                 bw_label(group, (int)bw_load(&group->shared_block->failed) - 1)));
}

byway_status bw_fail_sizes(struct bw_end *end, uint64_t number, uint64_t bytes, uint64_t signature)
{
    int ranks[2];
    uint64_t sizes[2];
    ranks[end->role] = end->source.group->label;
    ranks[!end->role] = end->peer->label;
    sizes[end->role] = bytes;
    sizes[!end->role] = signature & BW_SIZE_MAX;
    bw_error_set(
        "rank %d's send #%" PRIu64 " to rank %d has %" PRIu64 " bytes, but the receive that "
        "it matches has %" PRIu64 "; the two must be equal",
        ranks[BW_SENDER], number + 1, ranks[BW_RECEIVER], sizes[BW_SENDER], sizes[BW_RECEIVER]);
    return bw_group_fail(end->source.group, BYWAY_ERR_MISMATCH);
}

byway_status bw_compare_sizes(struct bw_end *end, uint64_t number)
{
    uint64_t mine = bw_load(bw_signature_at(end->channel, end->role, number));
    uint64_t theirs = bw_peer_signature(end, number);
    if (!theirs || !BW_SIGNS(mine, number) || !((mine ^ theirs) & BW_SIZE_MAX))
        return BYWAY_OK;
    return bw_fail_sizes(end, number, mine & BW_SIZE_MAX, theirs);
}
