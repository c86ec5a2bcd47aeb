#include "transport/agent/peer.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "transport/agent/connect.h"
#include "transport/path/pair.h"

void bw_peer_drop(byway_peer *peer)
{
    if (--peer->references)
        return;
    for (struct bw_kept_plan *kept; (kept = peer->plans); free(kept))
        peer->plans = kept->next;
    peer->side.agent->references--;
    free(peer);
}

byway_status bw_peer_check(const byway_peer *peer)
{
    if (peer->failure.status == BYWAY_OK)
        return BYWAY_OK;
    return bw_fail(peer->failure.status, "%s: %s", peer->side.title, peer->failure.text);
}

void bw_peer_free_grant(byway_peer *peer, byway_region *region)
{
    peer->is_granted[region->grant] = false;
    free(region);
    bw_peer_drop(peer);
}

void bw_peer_release_grant(byway_peer *peer, byway_region *region)
{
    if (peer->failure.status != BYWAY_OK) {
        bw_peer_free_grant(peer, region);
        return;
    }
    LIST_INSERT_HEAD(&peer->to_release, region, entry);
    bw_side_wake(&peer->side);
}

void bw_peer_fail(byway_peer *peer, byway_status status)
{
    if (peer->failure.status != BYWAY_OK)
        return;
    bw_notice_fill(&peer->failure, status);
    for (byway_transfer *transfer = LIST_FIRST(&peer->transfers), *next; transfer;
         transfer = next) {
        next = LIST_NEXT(transfer, entry);
        bw_transfer_fail(transfer, bw_notice_raise(&peer->failure));
    }
    for (byway_region *region = LIST_FIRST(&peer->to_release), *next; region; region = next) {
        next = LIST_NEXT(region, entry);
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the caller has a reference */
        bw_peer_free_grant(peer, region);
    }
    LIST_INIT(&peer->to_release);
    atomic_store(&peer->side.stopping, true);
    bw_side_wake(&peer->side);
}

byway_status bw_peer_keep_plan(byway_peer *peer)
{
    const struct bw_peer *target = &peer->side.group->peers[BW_TARGET_RANK];
    const struct bw_pair *pair = target->pair;
    struct bw_kept_plan *kept = peer->plans;
    while (kept && kept->of != pair)
        kept = kept->next;
    if (!kept) {
        if (!(kept = malloc(sizeof *kept)))
            return bw_fail_memory();
        *kept = (struct bw_kept_plan){peer->plans, pair, pair->plan};
        peer->plans = kept;
    }
    peer->plan = &kept->plan;
    atomic_store(&peer->path, target->chosen);
    return BYWAY_OK;
}

/* Sends a request that has no pieces, and waits for its reply. With the agent's lock. */
static byway_status ask(byway_peer *peer, enum bw_verb verb, byway_region *import)
{
    byway_transfer *transfer = calloc(1, sizeof *transfer);
    if (!transfer)
        return bw_fail_memory();
    transfer->verb = verb;
    transfer->timeout = peer->side.agent->config->timeouts.connect;
    if ((transfer->import = import))
        import->references++;
    bw_transfer_start(transfer, peer);
    byway_status status = bw_transfer_wait(transfer);
    bw_transfer_drop(transfer);
    return status;
}

void bw_peer_disconnect(byway_peer *peer)
{
    bw_peer_fail(peer, bw_fail(BYWAY_ERR_CANCELLED, "this agent has disconnected"));
    while (!LIST_EMPTY(&peer->regions))
        bw_region_free_handle(LIST_FIRST(&peer->regions));
    LIST_REMOVE(peer, entry);
    bw_peer_drop(peer);
}

/* With the agent's lock. A network is tried at its first use, so the path is known only after a
 * reply. */
static byway_status prove(byway_peer *peer)
{
    struct bw_pair pair;
    BW_TRY(ask(peer, BW_VERB_PING, NULL));
    if (!peer->side.group) /* the peer has gone already, which the next call will say */
        return BYWAY_OK;
    BW_TRY(bw_peer_keep_plan(peer));
    bw_pair_load(&peer->side.group->peers[BW_TARGET_RANK], &pair);
    bw_pair_log_path(peer->side.group, &pair, 0);
    return BYWAY_OK;
}

static byway_status start(byway_peer *peer, byway_group *group)
{
    byway_agent *agent = peer->side.agent;
    bw_agent_lock(agent);
    agent->references++;
    LIST_INSERT_HEAD(&agent->peers, peer, entry);
    peer->side.group = group;
    peer->maps = group->device && bw_kernels_share_device_buffers(&group->peers[BW_TARGET_RANK]);
    byway_status status = bw_peer_keep_plan(peer);
    if (status == BYWAY_OK)
        status = bw_side_start(&peer->side, bw_initiator_run);
    bool has_thread = status == BYWAY_OK;
    peer->references += has_thread;
    struct bw_notice outcome;
    bw_notice_fill(&outcome, has_thread ? prove(peer) : status);
    if (outcome.status != BYWAY_OK)
        bw_peer_disconnect(peer);
    bw_agent_unlock(agent);
    if (!has_thread)
        byway_group_destroy(group);
    return bw_notice_raise(&outcome);
}

byway_status byway_peer_connect(byway_agent *agent, const byway_address *address, byway_peer **peer)
{
    byway_group *group;
    BW_TRY(bw_agent_usable(agent, "agent"));
    if (!address || !peer)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_peer_connect: `%s` is NULL",
                       peer ? "address" : "peer");
    byway_peer *made = calloc(1, sizeof *made);
    if (!made)
        return bw_fail_memory();
    made->side.agent = agent;
    made->references = 1;
    TAILQ_INIT(&made->to_request);
    TAILQ_INIT(&made->to_launch);
    TAILQ_INIT(&made->launched);
    byway_status status = bw_connect_call(&made->side, address, &group);
    if (status != BYWAY_OK) {
        free(made);
        return status;
    }
    BW_TRY(start(made, group));
    *peer = made;
    return BYWAY_OK;
}

static bool has_no_transfers(void *peer)
{
    return LIST_EMPTY(&((byway_peer *)peer)->transfers);
}

byway_status byway_peer_disconnect(byway_peer *peer)
{
    if (bw_peer_usable(peer) != BYWAY_OK)
        return BYWAY_OK;
    byway_agent *agent = peer->side.agent;
    byway_status status = BYWAY_OK;
    bw_agent_lock(agent);
    peer->references++;
    bw_peer_disconnect(peer);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): this call has taken a reference */
    if (!bw_agent_await(agent, has_no_transfers, peer, agent->config->timeouts.stall))
        status = bw_fail(BYWAY_ERR_LENT,
                         "%s: a transfer's memory stays lent, since a copy had not stopped by the "
                         "`stall` deadline",
                         peer->side.title);
    bw_peer_drop(peer);
    bw_agent_unlock(agent);
    return status;
}

byway_status byway_peer_status(byway_peer *peer)
{
    BW_TRY(bw_peer_usable(peer));
    bw_agent_lock(peer->side.agent);
    byway_status status = bw_peer_check(peer);
    bw_agent_unlock(peer->side.agent);
    return status;
}

byway_status byway_peer_path(byway_peer *peer, byway_path *path)
{
    BW_TRY(bw_peer_usable(peer));
    if (!path)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_peer_path: `path` is NULL");
    *path = atomic_load(&peer->path);
    return BYWAY_OK;
}

byway_status byway_peer_reason(byway_peer *peer, byway_path path, byway_reason *reason)
{
    BW_TRY(bw_peer_usable(peer));
    bw_agent_lock(peer->side.agent);
    const struct bw_plan *plan = peer->plan;
    bw_agent_unlock(peer->side.agent);
    return bw_plan_give_reason(plan, path, reason);
}

/* With the agent's lock. */
static byway_status review_mapping(byway_peer *peer, const byway_region *region)
{
    static const char why[] =
        "the peer's GPU memory cannot be mapped, as managed and pool memory cannot; BYWAY_LOG=info "
        "at both ends gives the cause";
    if (!peer->maps || !region->on_device || region->address || !region->rights)
        return BYWAY_OK;
    if (peer->plan->fail_on_fallback)
        return bw_fail(BYWAY_ERR_NO_PATH, "%s: `on_fallback` is `fail`, and %s", peer->side.title,
                       why);
    if (!peer->has_warned)
        bw_log(BW_LOG_WARN, "%s: using host memory for a region, not %s: %s", peer->side.title,
               byway_path_name(atomic_load(&peer->path)), why);
    peer->has_warned = true;
    return BYWAY_OK;
}

/* With the agent's lock. */
static byway_status import(byway_peer *peer, const byway_key *key, byway_region **region)
{
    const uint8_t *unused = memchr(peer->is_granted, false, sizeof peer->is_granted);
    if (!unused)
        return bw_fail(BYWAY_ERR_NO_MEMORY, "at most %d regions can be imported from one peer",
                       BW_GRANTS);
    byway_region *made = malloc(sizeof *made);
    if (!made)
        return bw_fail_memory();
    *made = (byway_region){peer->side.agent, peer, .key = *key, .grant = unused - peer->is_granted,
                           .references = 1};
    peer->is_granted[made->grant] = true;
    peer->references++;
    byway_status status = ask(peer, BW_VERB_IMPORT, made);
    if (status == BYWAY_OK)
        status = review_mapping(peer, made);
    if (status != BYWAY_OK) {
        bw_region_drop(made);
        return status;
    }
    LIST_INSERT_HEAD(&peer->regions, made, entry);
    *region = made;
    return BYWAY_OK;
}

byway_status byway_region_import(byway_peer *peer, const byway_key *key, byway_region **region)
{
    BW_TRY(bw_peer_usable(peer));
    if (!key || !region)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_region_import: `%s` is NULL",
                       region ? "key" : "region");
    byway_agent *agent = peer->side.agent;
    bw_agent_lock(agent);
    byway_status status = import(peer, key, region);
    bw_agent_unlock(agent);
    return status;
}
