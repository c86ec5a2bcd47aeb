/* What can be told of a rank's collectives from any thread, without a lock. */
#include "transport/group/failure.h"
#include "transport/group/graph_resources.h"

uint64_t bw_relay_posted(const byway_group *group)
{
    return group->relay ? bw_load(&group->relay->posted) : 0;
}

byway_request bw_relay_latest(byway_group *group)
{
    uint64_t posted = bw_relay_posted(group);
    return posted ? bw_request(&group->relay->source, posted) : (byway_request){0};
}

static void raise_to(bw_u64 *word, uint64_t value)
{
    bw_u64 seen = bw_load(word);
    while (seen < value && !__atomic_compare_exchange_n(word, &seen, value, true, __ATOMIC_RELEASE,
                                                        __ATOMIC_RELAXED))
        ;
}

/* The counts are read before the failure flag is, so they cannot have come from a release. */
void bw_relay_note_success(byway_group *group)
{
    struct bw_relay *relay = group->relay;
    if (!relay)
        return;
    uint64_t completed = bw_load(&relay->ledger->completed);
    uint64_t finished = bw_load(&relay->ledger->finished);
    if (bw_failed(group))
        return;
    raise_to(&relay->good, completed);
    raise_to(&relay->finished_well, finished);
}

static uint64_t successes(const struct bw_relay *relay)
{
    return bw_max(bw_load(&relay->good) + 1, bw_load(&relay->ledger->completed_at_failure)) - 1;
}

bool bw_relay_succeeded(byway_group *group, uint64_t count)
{
    struct bw_relay *relay = group->relay;
    if (successes(relay) >= count)
        return true;
    uint64_t completed = bw_load(&relay->ledger->completed);
    if (completed < count || bw_failed(group))
        return false;
    raise_to(&relay->good, completed);
    return true;
}

bool bw_relay_awaits_stream(const byway_group *group)
{
    return bw_load(&group->relay->stream_until) > successes(group->relay);
}

bool bw_relay_follows_graphs(const byway_group *group)
{
    return atomic_load_explicit(&group->relay->late, memory_order_relaxed);
}

bool bw_relay_is_replaying(const byway_group *group)
{
    return bw_load(&group->relay->office->replay.reached) != 0;
}

bool bw_relay_replay_rests(const byway_group *group)
{
    const struct bw_desk *desk = &group->relay->replay;
    return !bw_desk_reached(desk) || bw_desk_is_waited_at(desk);
}

bool bw_relay_was_posted_by(const byway_group *group, pthread_t thread)
{
    struct bw_relay *relay = group->relay;
    bool found = bw_graphs_exist(relay) && pthread_equal(relay->capturer, thread);
    uint64_t oldest = bw_max(successes(relay), bw_max(relay->posted, BW_LOG) - BW_LOG);
    for (uint64_t ticket = relay->posted; ticket > oldest && !found; ticket--)
        found = pthread_equal(relay->posters[ticket % BW_LOG], thread);
    return found;
}

bool bw_relay_gpu_is_idle(const byway_group *group)
{
    const struct bw_relay *relay = group->relay;
    if (!relay || !group->device || !atomic_load(&group->open))
        return true;
    uint64_t entered = bw_load(&relay->ledger->entered);
    bool in_kernel =
        entered > bw_load(&relay->ledger->finished) && entered != bw_load(&relay->cpu_stage);
    return bw_load(&relay->ledger->completed) >= bw_load(&relay->gpu_until) && !in_kernel &&
           !bw_relay_is_replaying(group) &&
           bw_load(&relay->office->strays_over) >= bw_load(&relay->strays);
}

/* A failed kernel takes back its hellos before it ends, so of a peer's kernels only one that is
 * running now can have been let at this rank's buffers. */
static bool peer_kernels_rest(const byway_group *group)
{
    BW_EACH_ATTACHED (peer, group) {
        if (!peer->peer_lane || bw_is_self(peer) || atomic_load(&peer->gone))
            continue;
        const struct bw_ledger *ledger = &atomic_load(&peer->home)->ledger;
        uint64_t entered = bw_load(&ledger->entered);
        if (entered > bw_load(&ledger->finished))
            return false;
    }
    return true;
}

bool bw_relay_is_quiet(const byway_group *group)
{
    const struct bw_relay *relay = group->relay;
    if (!relay || !atomic_load(&group->open))
        return true;
    return bw_load(&relay->ledger->completed) >= bw_load(&relay->posted) &&
           bw_relay_gpu_is_idle(group) &&
           (!bw_failed(group) || !bw_load(&relay->has_lent) || peer_kernels_rest(group));
}

/* Until the sheets are blank, a released stream would repeat old tasks. */
void bw_relay_release(byway_group *group)
{
    struct bw_relay *relay = group->relay;
    if (!relay || !bw_may_drain(group))
        return;
    bw_store(&relay->ledger->clean, 1);
    if (bw_own_executor(group, BW_COLLECTIVES) == BW_EXECUTOR_STREAM &&
        bw_load(&relay->ledger->completed) < bw_load(&relay->gpu_until))
        BW_EACH_ATTACHED (peer, group)
            for (int role = 0; role < 2 && !peer->remote; role++)
                bw_conn_release(&peer->conns[BW_COLLECTIVES][role]);
    if (!bw_load(&relay->blanked))
        return;
    bw_store(&relay->office->eager.granted, BW_RELEASED);
    bw_store(&relay->office->replay.granted, BW_RELEASED);
}
