/* Queries on a rank's collectives that any thread may make without a lock. */
#include "transport/group/failure.h"
#include "transport/group/graph_resources.h"

uint64_t bw_coll_posted(const byway_group *group)
{
    return group->coll ? bw_load(&group->coll->posted) : 0;
}

byway_request bw_coll_latest(byway_group *group)
{
    uint64_t posted = bw_coll_posted(group);
    return posted ? bw_request(&group->coll->source, posted) : (byway_request){0};
}

static void raise_to(bw_u64 *word, uint64_t value)
{
    bw_u64 seen = bw_load(word);
    while (seen < value && !__atomic_compare_exchange_n(word, &seen, value, true, __ATOMIC_RELEASE,
                                                        __ATOMIC_RELAXED))
        ;
}

/* The counts are read before the failure flag is, so they cannot have come from a release. */
void bw_coll_note_success(byway_group *group)
{
    struct bw_coll *coll = group->coll;
    if (!coll)
        return;
    uint64_t completed = bw_load(&coll->counters->completed);
    uint64_t finished = bw_load(&coll->counters->finished);
    if (bw_failed(group))
        return;
    raise_to(&coll->good, completed);
    raise_to(&coll->finished_well, finished);
}

static uint64_t successes(const struct bw_coll *coll)
{
    return bw_max(bw_load(&coll->good) + 1, bw_load(&coll->counters->completed_at_failure)) - 1;
}

bool bw_coll_succeeded(byway_group *group, uint64_t count)
{
    struct bw_coll *coll = group->coll;
    if (successes(coll) >= count)
        return true;
    uint64_t completed = bw_load(&coll->counters->completed);
    if (completed < count || bw_failed(group))
        return false;
    raise_to(&coll->good, completed);
    return true;
}

bool bw_coll_awaits_stream(const byway_group *group)
{
    return bw_load(&group->coll->stream_until) > successes(group->coll);
}

bool bw_coll_follows_graphs(const byway_group *group)
{
    return atomic_load_explicit(&group->coll->late, memory_order_relaxed);
}

bool bw_coll_is_replaying(const byway_group *group)
{
    return bw_load(&group->coll->control_block->replay.reached) != 0;
}

bool bw_coll_replay_rests(const byway_group *group)
{
    const struct bw_work_fifo *work_fifo = &group->coll->replay;
    return !bw_work_fifo_reached(work_fifo) || bw_work_fifo_is_waited_at(work_fifo);
}

bool bw_coll_was_posted_by(const byway_group *group, pthread_t thread)
{
    struct bw_coll *coll = group->coll;
    bool found = bw_graphs_exist(coll) && pthread_equal(coll->capturer, thread);
    uint64_t oldest = bw_max(successes(coll), bw_max(coll->posted, BW_LOG) - BW_LOG);
    for (uint64_t ticket = coll->posted; ticket > oldest && !found; ticket--)
        found = pthread_equal(coll->posters[ticket % BW_LOG], thread);
    return found;
}

bool bw_coll_gpu_is_idle(const byway_group *group)
{
    const struct bw_coll *coll = group->coll;
    if (!coll || !group->device || !atomic_load(&group->open))
        return true;
    uint64_t entered = bw_load(&coll->counters->entered);
    bool in_kernel =
        entered > bw_load(&coll->counters->finished) && entered != bw_load(&coll->cpu_stage);
    return bw_load(&coll->counters->completed) >= bw_load(&coll->gpu_until) && !in_kernel &&
           !bw_coll_is_replaying(group) &&
           bw_load(&coll->control_block->strays_over) >= bw_load(&coll->strays);
}

/* A failed kernel takes back its hellos before it ends, so of a peer's kernels only one that is
 * running now can have been given this rank's buffers. */
static bool peer_kernels_rest(const byway_group *group)
{
    BW_EACH_ATTACHED (peer, group) {
        if (!peer->peer_device_buffer || bw_is_self(peer) || atomic_load(&peer->gone))
            continue;
        const struct bw_coll_counters *counters = &atomic_load(&peer->shared_block)->counters;
        uint64_t entered = bw_load(&counters->entered);
        if (entered > bw_load(&counters->finished))
            return false;
    }
    return true;
}

bool bw_coll_is_quiesced(const byway_group *group)
{
    const struct bw_coll *coll = group->coll;
    if (!coll || !atomic_load(&group->open))
        return true;
    return bw_load(&coll->counters->completed) >= bw_load(&coll->posted) &&
           bw_coll_gpu_is_idle(group) &&
           (!bw_failed(group) || !bw_load(&coll->has_lent) || peer_kernels_rest(group));
}

/* Until the work descriptors are blank, a released stream would repeat old tasks. */
void bw_coll_release(byway_group *group)
{
    struct bw_coll *coll = group->coll;
    if (!coll || !bw_may_drain(group))
        return;
    bw_store(&coll->counters->clean, 1);
    if (bw_own_executor(group, BW_COLLECTIVES) == BW_EXECUTOR_STREAM &&
        bw_load(&coll->counters->completed) < bw_load(&coll->gpu_until))
        BW_EACH_ATTACHED (peer, group)
            for (int role = 0; role < 2 && !peer->remote; role++)
                bw_conn_release(&peer->conns[BW_COLLECTIVES][role]);
    if (!bw_load(&coll->blanked))
        return;
    bw_store(&coll->control_block->eager.granted, BW_RELEASED);
    bw_store(&coll->control_block->replay.granted, BW_RELEASED);
}
