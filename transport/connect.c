#include "transport/connect.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "policy/matcher.h"
#include "transport/coll_setup.h"
#include "transport/group/control.h"
#include "transport/group/device_layout.h"
#include "transport/group/failure.h"
#include "transport/path/control_links.h"
#include "transport/path/mapped/device_buffers.h"
#include "transport/path/net/attach.h"
#include "transport/path/net/connector.h"
#include "transport/path/net/net.h"
#include "transport/path/pair.h"
#include "transport/path/shared_memory.h"
#include "transport/path/staged.h"
#include "transport/probe/rounds.h"

/* What only one rank may know about a pair: its container or its mask can hide the rest. */
struct view {
    struct bw_wiring wiring;
    int advertised;
};

/* Each rank names the lowest that it has met over a local socket. Containers can meet in chains, so
 * a rank whose choice has chosen another stays alone. */
static byway_status find_nodes(byway_group *group)
{
    int own = 0;
    while (own < group->rank && !bw_has_local_link(&group->peers[own]))
        own++;
    unsigned *lowest = calloc(group->ranks, sizeof *lowest);
    if (!lowest)
        return bw_fail_memory();
    byway_status status = bw_control_gather(group, &own, lowest, sizeof own);
    BW_EACH_PEER (peer, group) {
        unsigned choice = lowest[peer->rank];
        peer->node =
            choice < (unsigned)peer->rank && lowest[choice] == choice ? (int)choice : peer->rank;
    }
    free(lowest);
    BW_EACH_PEER (peer, group) {
        bool same = peer->node == group->peers[group->rank].node;
        group->node_size += same;
        peer->remote = !bw_is_self(peer) && !(same && bw_has_local_link(peer));
    }
    return status;
}

static byway_status gather_facts(struct bw_peer *peer)
{
    struct bw_pair_facts *facts = &peer->pair->facts;
    struct view views[2] = {0};
    int own = bw_own_index(peer);
    if (peer->group->device && bw_has_gpu(peer->info)) {
        BW_TRY(bw_wiring_between(peer->group->config, &facts->ends[0].gpu, &facts->ends[1].gpu,
                                 &views[own].wiring));
        views[own].advertised = bw_gpu_advertises_peer(&facts->ends[own].gpu, &peer->info->gpu);
    }
    BW_TRY(bw_control_swap(peer, &BW_CONTROL_MESSAGE(FACTS, &views[own]), &views[!own], NULL));
    facts->wiring = views[views[0].wiring.link == BW_LINK_UNKNOWN].wiring;
    facts->wiring.pcie = views[views[0].wiring.pcie == BW_PCIE_UNKNOWN].wiring.pcie;
    BW_TERMINATE(facts->wiring.suspect);
    if (!views[0].advertised || !views[1].advertised)
        facts->advertised = 0;
    else
        facts->advertised = views[0].advertised > 0 && views[1].advertised > 0 ? 1 : -1;
    return BYWAY_OK;
}

/* The matcher's end 0 is this rank. */
static void apply_rules(struct bw_matcher *matcher, const struct bw_peer *peer,
                        struct bw_pair *pair)
{
    int own = bw_own_index(peer);
    bw_matcher_set_end(matcher, 1, &pair->facts.ends[!own]);
    bw_matcher_rule(matcher, &(struct bw_matcher_pair){{0, 1}, &pair->facts}, &pair->rulings[own]);
}

static byway_status plan_pair(struct bw_matcher *matcher, struct bw_peer *peer)
{
    BW_TRY(gather_facts(peer));
    apply_rules(matcher, peer, peer->pair);
    BW_TRY(bw_pair_send_ruling(peer));
    BW_TRY(bw_pair_take_ruling(peer, peer->pair));
    bw_pair_decide(peer->pair);
    return BYWAY_OK;
}

/* Ranks with the same rules need not speak to know each other's ruling. */
static byway_status plan_distant_pairs(struct bw_matcher *matcher, byway_group *group)
{
    struct bw_pair pair;
    BW_EACH_PEER (peer, group) {
        if (!peer->remote)
            continue;
        bw_pair_init(peer, &pair);
        apply_rules(matcher, peer, &pair);
        pair.rulings[!bw_own_index(peer)] = pair.rulings[bw_own_index(peer)];
        bw_pair_decide(&pair);
        BW_TRY(bw_pair_store(peer, &pair));
        if (bw_rules_differ(peer))
            BW_TRY(bw_pair_send_ruling(peer));
    }
    BW_EACH_PEER (peer, group) {
        if (!peer->remote || !bw_rules_differ(peer))
            continue;
        bw_pair_load(peer, &pair);
        BW_TRY(bw_pair_take_ruling(peer, &pair));
        bw_pair_decide(&pair);
        BW_TRY(bw_pair_store(peer, &pair));
    }
    return BYWAY_OK;
}

static byway_status plan_pairs(byway_group *group)
{
    struct bw_matcher *matcher;
    BW_TRY(bw_matcher_create(group->config, 2, &matcher));
    bw_matcher_set_end(matcher, 0, &group->peers[group->rank].pair->facts.ends[0]);
    byway_status status = plan_distant_pairs(matcher, group);
    BW_EACH_PARTNER (peer, group)
        if (status == BYWAY_OK)
            status = plan_pair(matcher, peer);
    bw_matcher_free(matcher);
    return status;
}

/* A rank's copies to itself cross no link, so no rule applies to them. */
static void plan_self(struct bw_peer *self)
{
    const struct bw_device *device = self->group->device;
    byway_path path = device && !device->id.no_kernels ? BYWAY_PATH_IPC : BYWAY_PATH_STAGED;
    self->pair->rulings[0] = self->pair->rulings[1] = (struct bw_ruling){
        .count = 3, .order = {BYWAY_PATH_P2P, BYWAY_PATH_IPC, BYWAY_PATH_STAGED}};
    bw_pair_decide(self->pair);
    for (byway_path other = 0; other < BW_PATH_COUNT; other++)
        if (bw_is_network(other))
            self->pair->plan.reasons[other] = (struct bw_reason){
                BYWAY_VERDICT_UNAVAILABLE, "same-rank", "a rank needs no network to reach itself"};

    self->chosen = path;
}

/* Decides afresh, and gives whether the pair is now for a network. */
static bool turns_remote(struct bw_peer *peer)
{
    const struct bw_plan *plan = &peer->pair->plan;
    bw_pair_decide(peer->pair);
    return plan->count && bw_is_network(plan->order[0]);
}

/* Tries the planned paths in order, on the real mapping, until one carries a pattern. Both ranks of
 * the pair fail; only the lower one warns. */
static byway_status connect_pair(struct bw_peer *peer)
{
    while (!turns_remote(peer) && !peer->connected) {
        if (!peer->pair->plan.count)
            return bw_pair_check(peer->group, peer->pair);
        byway_path path = peer->pair->plan.order[0];
        struct bw_trial trial;
        BW_TRY(path == BYWAY_PATH_STAGED ? bw_staged_connect(peer, &trial)
                                         : bw_device_buffers_connect(peer, &trial));
        peer->connected = trial.result == BW_TRIAL_PASSED;
        if (trial.result != BW_TRIAL_PASSED || peer->pair->trials[path].result == BW_TRIAL_NONE)
            peer->pair->trials[path] = trial;
        /* A mapping can be refused for reasons of this job's own, but bad data is the link's. */
        if (path == BYWAY_PATH_P2P && trial.result == BW_TRIAL_FAILED &&
            strncmp(trial.code, "cannot-", strlen("cannot-")) != 0)
            bw_probe_remember(peer, &trial);
    }
    if (!peer->connected) {
        bw_channels_drop(peer);
        peer->remote = true;
        return BYWAY_OK;
    }
    peer->chosen = peer->pair->plan.order[0];
    if (peer->group->rank < peer->rank)
        bw_pair_tell_difference(peer->group, peer->pair, 0);
    BW_TRY(bw_pair_check(peer->group, peer->pair));
    if (peer->group->rank < peer->rank)
        bw_pair_tell_path(peer->group, peer->pair, 0);
    return BYWAY_OK;
}

static byway_status create_streams(byway_group *group)
{
    struct bw_device *device = group->device;
    BW_EACH_ATTACHED (peer, group) {
        for (struct bw_end *end = peer->ends; end < peer->ends + 2; end++) {
            BW_TRY(device->ops->stream_create(device, &end->own_stream));
            BW_TRY(device->ops->stream_identify(device, end->own_stream, &end->own_stream_id,
                                                &(uint64_t){0}));
        }
    }
    return bw_proxy_create_streams(group);
}

static byway_status connect_neighbours(byway_group *group)
{
    BW_TRY(bw_probe_group(group));
    BW_EACH_PARTNER (peer, group)
        peer->remote = turns_remote(peer);

    BW_TRY(bw_channels_create(group));
    if (group->device)
        BW_TRY(bw_device_buffers_create(group));
    BW_EACH_PARTNER (peer, group)
        BW_TRY(connect_pair(peer));
    bw_conns_use_device_buffers(group);
    BW_EACH_PEER (peer, group) {
        group->any_remote |= peer->remote;
        if (!peer->remote)
            bw_note_attached(peer);
    }
    return group->device ? create_streams(group) : BYWAY_OK;
}

byway_status bw_connect(byway_group *group)
{
    BW_TRY(find_nodes(group));
    BW_EACH_PEER (peer, group)
        if (!peer->remote)
            BW_TRY(bw_pair_create(peer));
    plan_self(&group->peers[group->rank]);
    BW_TRY(plan_pairs(group));
    BW_TRY(connect_neighbours(group));
    BW_TRY(bw_net_plan(group));
    if (group->any_remote)
        BW_TRY(bw_connector_start(group));
    BW_TRY(bw_coll_create(group));
    /* Nobody starts before all have finished: set-up's driver calls could block behind a peer's
     * parked stream, and a failure must find every shared block mapped. */
    atomic_store(&group->open, true);
    BW_TRY(bw_control_gather(group, NULL, NULL, 0));
    /* Nor does anybody return before all know that, since it may then fail or exit at once. A
     * failure from here on is for the first call to tell. */
    byway_status status = bw_control_gather(group, NULL, NULL, 0);
    if (status != BYWAY_OK)
        bw_group_fail(group, status);
    atomic_store(&group->formed, true);
    return BYWAY_OK;
}
