/*
 * Chooses a remote pair's network. Both ends compute the same choice from the peer infos, which all
 * ranks have.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "transport/link/pattern.h"
#include "transport/path/net/provider.h"
#include "transport/path/net/state.h"
#include "transport/path/pair.h"

/* This rank warns once of all its pairs that have the same thing to say. */
struct chorus {
    struct bw_pair first;
    int count;
};

static void join(struct chorus *chorus, const struct bw_pair *pair)
{
    if (!chorus->count++)
        chorus->first = *pair;
}

static bool plans_rdma(const struct bw_peer *peer)
{
    return peer->remote && peer->pair->plan.count && peer->pair->plan.order[0] == BYWAY_PATH_RDMA;
}

/* NCCL_IB_DISABLE leaves a plug-in alone, so it becomes a rule only once there is none. */
static bool deny_if_disabled(struct bw_ruling *ruling, const struct bw_rdma_facts *facts)
{
    if (strcmp(facts->code, BW_VERBS_DISABLED) != 0)
        return false;
    unsigned count = 0;
    for (unsigned i = 0; i < ruling->count; i++)
        if (ruling->order[i] != BYWAY_PATH_RDMA)
            ruling->order[count++] = ruling->order[i];
    ruling->count = count;
    bw_text_copy(ruling->denied_by[BYWAY_PATH_RDMA], sizeof *ruling->denied_by, facts->why);
    return true;
}

/* Gives the rank that keeps the pair from `rdma`, where that is a fallback; or -1. */
static int judge_nics(const struct bw_peer *peer, struct bw_pair *pair,
                      const struct bw_provider_row *all, const struct bw_refusal *refusal)
{
    const struct bw_end_facts *ends = pair->facts.ends;
    const struct bw_rdma_facts *facts[2] = {&all[ends[0].rank].facts, &all[ends[1].rank].facts};
    if (!plans_rdma(peer) || (facts[0]->usable && facts[1]->usable))
        return -1;
    int culprit = facts[0]->usable != 0;
    bool for_plugin = refusal->culprit >= 0 && !facts[culprit]->present;
    bool denied = false;
    for (int end = 0; end < 2 && !for_plugin; end++)
        denied |= deny_if_disabled(&pair->rulings[end], facts[end]);
    if (for_plugin)
        pair->trials[BYWAY_PATH_RDMA] = refusal->trial;
    if (for_plugin || denied) {
        bw_pair_decide(pair);
        return -1;
    }
    /* Where both have one obstacle, each rank names itself, so that its pairs can be shared. */
    bool alike = !facts[!culprit]->usable && !strncmp(facts[0]->code, facts[1]->code, BW_CODE_MAX);
    int end = alike ? bw_own_index(peer) : culprit;
    pair->facts.lacks_rdma = !facts[0]->present && !facts[1]->present;
    if (!pair->facts.lacks_rdma) {
        struct bw_trial *trial = &pair->trials[BYWAY_PATH_RDMA];
        *trial = (struct bw_trial){BW_TRIAL_NOT_RUN};
        snprintf(trial->code, sizeof trial->code, "%.*s", BW_CODE_MAX - 1, facts[end]->code);
        snprintf(trial->why, sizeof trial->why, "on rank %d, %.*s",
                 bw_label(peer->group, ends[end].rank), (int)sizeof facts[end]->why,
                 facts[end]->why);
    }
    bw_pair_decide(pair);
    return pair->facts.lacks_rdma ? -1 : ends[culprit].rank;
}

/* A whole cluster often has one obstacle, and then the first of its ranks speaks for all. */
static void tell_of_nics(const byway_group *group, const struct bw_provider_row *all,
                         const struct chorus *fallbacks)
{
    const struct bw_rdma_facts *own = &all[group->rank].facts;
    int alike = 0;
    for (int rank = 0; rank < group->ranks; rank++) {
        if (rank == group->rank || strncmp(all[rank].facts.code, own->code, sizeof own->code) != 0)
            continue;
        if (rank < group->rank) {
            bw_log(BW_LOG_INFO, "rank %d cannot use rdma: %s", group->label, own->why);
            return;
        }
        alike++;
    }
    struct bw_pair told = fallbacks->first;
    struct bw_reason *reason = &told.plan.reasons[BYWAY_PATH_RDMA];
    if (alike)
        bw_text_append(reason->why, sizeof reason->why, " (and likewise on %d more)", alike);
    bw_pair_tell_path(group, &told, fallbacks->count - 1);
}

static bool is_first_on_its_machine(const byway_group *group)
{
    for (int rank = 0; rank < group->rank; rank++)
        if (group->infos[rank].boot == group->infos[group->rank].boot)
            return false;
    return true;
}

static byway_status choose(byway_group *group, const struct bw_provider_row *all,
                           const struct bw_refusal *refusal)
{
    struct chorus fallbacks = {0};
    struct chorus walls = {0};
    struct chorus differences = {0};
    struct bw_pair *pair = &(struct bw_pair){0};
    BW_EACH_PEER (peer, group) {
        if (!peer->remote)
            continue;
        bw_pair_load(peer, pair);
        int culprit = judge_nics(peer, pair, all, refusal);
        BW_TRY(bw_pair_store(peer, pair));
        BW_TRY(bw_pair_check(group, pair));
        if (!bw_is_network(pair->plan.order[0]))
            return bw_fail(BYWAY_ERR_MISMATCH, "the ruling of rank %d contradicts its peer info",
                           peer->label);
        peer->chosen = pair->plan.order[0];

        if (pair->plan.difference[0] && group->rank < peer->rank)
            join(&differences, pair);
        if (culprit == group->rank && pair->plan.fell_back_from == BYWAY_PATH_RDMA)
            join(&fallbacks, pair);
        else if (pair->plan.fell_back_from == BYWAY_PATH_STAGED && !pair->facts.shares_memory)
            join(&walls, pair);
        else if (group->rank < peer->rank && pair->plan.fell_back_from != BYWAY_PATH_RDMA)
            bw_pair_tell_path(group, pair, 0);
    }
    bw_provider_warn(group, all, refusal);
    if (differences.count)
        bw_pair_tell_difference(group, &differences.first, differences.count - 1);
    if (fallbacks.count)
        tell_of_nics(group, all, &fallbacks);
    if (walls.count && is_first_on_its_machine(group))
        bw_pair_tell_path(group, &walls.first, walls.count - 1);
    return BYWAY_OK;
}

byway_status bw_net_plan(byway_group *group)
{
    struct bw_refusal refusal;
    bool wants_nics = false;
    BW_EACH_PEER (peer, group)
        wants_nics |= plans_rdma(peer);
    struct bw_provider_row *all = calloc(group->ranks, sizeof *all);
    if (!all)
        return bw_fail_memory();
    byway_status status = bw_provider_choose(group, wants_nics, all, &refusal);
    group->net->own_facts = all[group->rank].facts;
    if (status == BYWAY_OK)
        status = choose(group, all, &refusal);
    free(all);
    return status;
}

static byway_status revise(struct bw_peer *peer, byway_path path, const struct bw_trial *trial)
{
    struct bw_net *net = peer->group->net;
    const struct bw_pair *earlier = peer->pair;
    struct bw_pair *pair = &(struct bw_pair){0};
    bw_pair_load(peer, pair);
    if (earlier->trials[path].result >= trial->result)
        return bw_pair_check(peer->group, pair);
    pair->trials[path] = *trial;
    bw_pair_decide(pair);
    if (trial->result == BW_TRIAL_PASSED && *trial->why) /* it names a plug-in */
        bw_text_copy(pair->plan.reasons[path].why, BW_WHY_MAX, trial->why);
    BW_TRY(bw_pair_store(peer, pair));
    BW_TRY(bw_pair_check(peer->group, pair));
    peer->chosen = pair->plan.order[0];
    /* An endpoint that loses its last rail has warned of that itself. */
    if (trial->result != BW_TRIAL_PASSED && earlier->trials[path].result == BW_TRIAL_NONE &&
        peer->group->rank < peer->rank && strcmp(net->warned_of, trial->code) != 0) {
        bw_text_copy(net->warned_of, sizeof net->warned_of, trial->code);
        bw_pair_tell_path(peer->group, pair, 0);
    }
    return BYWAY_OK;
}

byway_status bw_net_revise(struct bw_peer *peer, byway_path path, const struct bw_trial *trial)
{
    pthread_mutex_lock(&peer->group->net->lock);
    byway_status status = revise(peer, path, trial);
    pthread_mutex_unlock(&peer->group->net->lock);
    return status;
}

void bw_net_leave_rails(struct bw_peer *peer, const char *why)
{
    struct bw_trial trial;
    bw_trial_set(&trial, BW_TRIAL_FAILED, "rails-lost", "%s", why);
    bw_remote_of(peer)->on_rails = peer->pair;
    bw_net_revise(peer, BYWAY_PATH_RDMA, &trial);
}

void bw_net_return_to_rails(struct bw_peer *peer)
{
    struct bw_remote *remote = bw_remote_of(peer);
    if (!remote->on_rails)
        return;
    pthread_mutex_lock(&peer->group->net->lock);
    peer->pair = remote->on_rails;
    peer->chosen = remote->on_rails->plan.order[0];
    pthread_mutex_unlock(&peer->group->net->lock);
    remote->on_rails = NULL;
}
