#include "transport/probe/rounds.h"

#include "base/log.h"
#include "transport/group/control.h"
#include "transport/group/failure.h"
#include "transport/link/pattern.h"
#include "transport/probe/cache.h"
#include "transport/probe/helper.h"

struct recollection {
    enum bw_probe_mode mode;
    struct bw_trial trial; /* BW_TRIAL_NONE if the cache has nothing */
};

static struct bw_cache_key key_of(const struct bw_peer *peer)
{
    const struct bw_peer_info *own = &peer->group->infos[peer->group->rank];
    return (struct bw_cache_key){{&own->gpu, &peer->info->gpu}, {own->masks, peer->info->masks}};
}

void bw_probe_remember(const struct bw_peer *peer, const struct bw_trial *trial)
{
    struct bw_cache_key key = key_of(peer);
    bw_cache_store(peer->group->config, &key, trial);
}

void bw_probe_forget(const struct bw_peer *peer)
{
    struct bw_cache_key key = key_of(peer);
    bw_cache_forget(peer->group->config, &key);
}

/* In exclusive mode the helper would get no context. Under MPS, killing one that hangs could hang
 * or corrupt the server's other clients. A fabric is then left to the pattern that every mapping
 * must carry. PCIe is not, since a hang is likelier there, and would be in the job's own context.
 */
static void do_without_helper(struct bw_peer *peer)
{
    const struct bw_end_facts *ends = peer->pair->facts.ends;
    const struct bw_gpu_id *gpu = &ends[ends[0].gpu.sharing == BW_SHARING_ISOLATED].gpu;
    if (gpu->sharing == BW_SHARING_ISOLATED)
        return;
    bool mps = gpu->sharing == BW_SHARING_MPS;
    peer->pair->needs_trial = false;
    if (peer->pair->facts.wiring.link <= BW_LINK_PCIE)
        bw_trial_set(&peer->pair->trials[BYWAY_PATH_P2P], BW_TRIAL_NOT_RUN, "probe-not-run",
                     "the probe cannot run beside a job on %s, which is %s. Run `topo-show "
                     "--probe` %s, or set BYWAY_PROBE=never",
                     gpu->bus_id, mps ? "under MPS" : "in exclusive mode",
                     mps ? "while MPS is off" : "before the job");
}

/* A trial is needed unless both ranks say `never`, or both caches give the same result. */
static byway_status consult_caches(struct bw_peer *peer)
{
    const struct bw_config *config = peer->group->config;
    struct bw_cache_key key = key_of(peer);
    struct recollection sides[2] = {0};
    int own = bw_own_index(peer);
    sides[own].mode = config->probe;
    if (config->probe != BW_PROBE_ALWAYS)
        bw_cache_recall(config, &key, &sides[own].trial);
    BW_TRY(bw_control_swap(peer, &BW_CONTROL_MESSAGE(TRIAL, &sides[own]), &sides[!own], NULL));
    if (sides[0].trial.result != BW_TRIAL_NONE && sides[0].trial.result == sides[1].trial.result)
        bw_trial_merge(&sides[0].trial, &sides[1].trial, &peer->pair->trials[BYWAY_PATH_P2P]);
    else
        peer->pair->needs_trial =
            sides[0].mode != BW_PROBE_NEVER || sides[1].mode != BW_PROBE_NEVER;
    if (peer->pair->needs_trial)
        do_without_helper(peer);
    return BYWAY_OK;
}

/* The lower rank makes the socket between the two helpers, and both pass their ends on. */
static byway_status order_trial(struct bw_peer *peer, struct bw_helper *helper)
{
    struct bw_order order = {peer->info->gpu, bw_own_index(peer) == 0};
    const struct bw_config *config = peer->group->config;
    if (!order.leads) {
        struct bw_message *message;
        BW_TRY(bw_control_expect(peer, BW_STEP_HELPER, NULL, 0, &message));
        byway_status status = BYWAY_OK;
        if (message->fd_count == 1)
            bw_helper_order(helper, config, &order, message->fds[--message->fd_count]);
        else
            status =
                bw_fail(BYWAY_ERR_SYSTEM, "the probe's socket did not arrive: raise `ulimit -n`");
        bw_message_free(message);
        return status;
    }
    int sockets[2];
    BW_TRY(bw_socket_pair(sockets));
    byway_status status = bw_control_send(
        peer, &(struct bw_control_message){BW_STEP_HELPER, NULL, 0, &sockets[1], 1});
    if (status == BYWAY_OK)
        bw_helper_order(helper, config, &order, sockets[0]);
    else
        bw_socket_close(&sockets[0]);
    bw_socket_close(&sockets[1]);
    return status;
}

static byway_status try_peer(struct bw_peer *peer, struct bw_helper *helper)
{
    byway_group *group = peer->group;
    struct bw_trial *trial = &peer->pair->trials[BYWAY_PATH_P2P];
    bw_helper_start(helper, group->config);
    while (!bw_helper_started(helper))
        BW_TRY(bw_group_check(group));
    *trial = helper->start;
    BW_TRY(bw_control_agree(peer, BW_STEP_TRIAL, trial));
    if (trial->result != BW_TRIAL_PASSED)
        return BYWAY_OK;
    BW_TRY(order_trial(peer, helper));
    bw_log(BW_LOG_DEBUG, "rank %d is trying p2p with rank %d", group->label, peer->label);
    while (!bw_helper_finished(helper, trial))
        BW_TRY(bw_group_check(group));
    BW_TRY(bw_control_agree(peer, BW_STEP_TRIAL, trial));
    bw_probe_remember(peer, trial);
    return BYWAY_OK;
}

static byway_status run_rounds(byway_group *group, struct bw_helper *helper)
{
    BW_EACH_PARTNER (peer, group) {
        if (!peer->pair->plan.count || peer->pair->plan.order[0] != BYWAY_PATH_P2P)
            continue;
        BW_TRY(consult_caches(peer));
        if (peer->pair
                ->needs_trial) /* a context takes long to make, so all ranks begin theirs now */
            bw_helper_start(helper, group->config);
    }
    BW_EACH_PARTNER (peer, group)
        if (peer->pair->needs_trial)
            BW_TRY(try_peer(peer, helper));
    return BYWAY_OK;
}

byway_status bw_probe_group(byway_group *group)
{
    struct bw_helper helper = {.gpu = group->infos[group->rank].gpu};
    byway_status status = run_rounds(group, &helper);
    bw_helper_stop(&helper);
    return status;
}
