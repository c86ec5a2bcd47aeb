/* The public queries on a group. */
#include "base/sized.h"
#include "transport/group/failure.h"
#include "transport/group/hold.h"
#include "transport/path/mapped/registry.h"
#include "transport/path/net/attach.h"
#include "transport/path/pair.h"
#include "transport/proxy/messages.h"

byway_status byway_group_status(byway_group *group)
{
    BW_TRY(bw_group_usable(group));
    bw_registry_attend(group);
    return bw_hold_answer_query(group, bw_group_check(group));
}

int byway_group_lost_rank(byway_group *group)
{
    if (bw_group_usable(group) != BYWAY_OK)
        return -1;
    int lost = atomic_load(&group->lineage.lost);
    if (!lost && bw_group_check(group) != BYWAY_OK)
        lost = group->failure.notice.lost;
    return lost > 0 && lost <= group->ranks ? lost - 1 : -1;
}

int byway_group_parent_rank(const byway_group *group, int rank)
{
    return group && rank >= 0 && rank < group->ranks ? group->peers[rank].parent_rank : -1;
}

int byway_group_rank(const byway_group *group)
{
    return group ? group->rank : -1;
}

int byway_group_size(const byway_group *group)
{
    return group ? group->ranks : -1;
}

int byway_group_gpu(const byway_group *group)
{
    return group ? group->gpu : -1;
}

byway_status byway_group_path(const byway_group *group, int peer, byway_path *path)
{
    BW_TRY(bw_check_peer(group, peer));
    if (!path)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_group_path: `path` is NULL");
    *path = group->peers[peer].chosen;
    return BYWAY_OK;
}

byway_status byway_group_reason(const byway_group *group, int peer, byway_path path,
                                byway_reason *reason)
{
    BW_TRY(bw_check_peer(group, peer));
    return bw_plan_give_reason(&group->peers[peer].pair->plan, path, reason);
}

byway_status byway_peek(byway_group *group, int peer, bool *sent)
{
    BW_TRY(bw_check_peer(group, peer));
    if (!sent)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_peek: `sent` is NULL");
    BW_TRY(bw_hold_answer_query(group, bw_group_check(group)));
    const struct bw_end *end = &group->peers[peer].ends[BW_RECEIVER];
    bw_lock(&group->lock);
    *sent = end->peer->remote ? bw_proxy_peek(end->peer)
                              : bw_end_posted(end->theirs) > bw_end_posted(end->mine);
    bw_unlock(&group->lock);
    return BYWAY_OK;
}

/* A graph's kernels count for themselves. */
static uint64_t messages_of(const struct bw_end *end)
{
    return bw_load(&end->captured) ? bw_max(end->posted, bw_load(&end->mine->posted)) : end->posted;
}

static uint64_t bytes_of(const struct bw_end *end)
{
    bool has_channel = !end->peer->remote || bw_proxy_is_attached(end->peer);
    return end->bytes + (has_channel ? bw_load(&end->mine->bytes_replayed) : 0);
}

byway_status byway_group_counters(byway_group *group, int peer, byway_counters *counters)
{
    BW_TRY(bw_check_peer(group, peer));
    const struct bw_end *out = &group->peers[peer].ends[BW_SENDER];
    const struct bw_end *in = &group->peers[peer].ends[BW_RECEIVER];
    uint64_t by_kernels = 0;
    bw_lock(&group->lock);
    for (const struct bw_end *end = out; end <= in && end->mapped; end++)
        by_kernels += bw_load(&end->mine->bytes_in_place);
    byway_counters whole = {.sends = messages_of(out),
                            .receives = messages_of(in),
                            .bytes_sent = bytes_of(out),
                            .bytes_received = bytes_of(in),
                            .bytes_in_place =
                                out->bytes_in_place + in->bytes_in_place + by_kernels};
    bw_unlock(&group->lock);
    return bw_sized_write(&bw_sized_counters, &whole, counters);
}

byway_status byway_group_footprint(const byway_group *group, byway_footprint *footprint)
{
    BW_TRY(bw_group_usable(group));
    byway_footprint whole = {.device = group->footprint.device, .pinned = group->footprint.pinned};
    return bw_sized_write(&bw_sized_footprint, &whole, footprint);
}
