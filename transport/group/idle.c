/* Tells whether a group has work in flight. */
#include "transport/group/coll_status.h"
#include "transport/group/failure.h"
#include "transport/group/quiesce.h"
#include "transport/link/nics.h"

static bool end_gpu_is_idle(const struct bw_end *end)
{
    return bw_load(&end->mine->done) >= bw_load(&end->gpu_until) &&
           bw_load(&end->mine->arrived) >= bw_load(&end->fenced_until) &&
           bw_load(&end->mine->done) >= bw_load(&end->mine->started); /* a graph's kernel */
}

/*
 * A peer that posts after this rank has failed sees that, and copies nothing (admit.h). Nor do the
 * copies that wait behind its held stream write anything (method.c). They may read, which is
 * harmless through another process's mapping.
 */
static bool end_is_quiesced(const struct bw_end *end)
{
    uint64_t lent = bw_min(bw_load(&end->lent_until), bw_end_posted(end->theirs));
    if (!end->peer->lends) /* a kernel that comes later finds the hello gone */
        lent = bw_min(lent, bw_load(&end->theirs->arrived));
    else if (atomic_load(&end->source.group->failure.is_set) && !end->peer->same_process)
        lent =
            bw_min(lent, bw_max(bw_load(&end->theirs->started), bw_load(&end->theirs->unguarded)));
    return bw_load(&end->mine->done) >= bw_end_posted(end->mine) &&
           (bw_load(&end->theirs->done) >= lent || atomic_load(&end->peer->gone));
}

static bool holds_for_all(const byway_group *group, bool (*holds)(const struct bw_end *))
{
    if (!atomic_load(&group->open))
        return true;
    BW_EACH_ATTACHED (peer, group)
        if (!holds(&peer->ends[BW_SENDER]) || !holds(&peer->ends[BW_RECEIVER]))
            return false;
    return true;
}

bool bw_gpu_is_idle(const byway_group *group)
{
    return !atomic_load(&group->copies) && holds_for_all(group, end_gpu_is_idle) &&
           bw_coll_gpu_is_idle(group);
}

bool bw_is_quiesced(const byway_group *group)
{
    return holds_for_all(group, end_is_quiesced) && bw_coll_is_quiesced(group) &&
           !(bw_nics_hold_memory(group->progress.plugin) && bw_failed(group));
}
