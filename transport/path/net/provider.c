#include "transport/path/net/provider.h"

#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "transport/group/control.h"
#include "transport/link/pattern.h"
#include "transport/link/rdma/rdma.h"
#include "transport/path/net/direct.h"
#include "transport/path/net/state.h"

/* "IB" is NCCL's name for its own verbs. */
static bool net_name_allows_verbs(const struct bw_config *config)
{
    return !config->net_name || !strcasecmp(config->net_name, "IB");
}

static void open_verbs(byway_group *group, struct bw_provider_row *own)
{
    const struct bw_config *config = group->config;
    *own = (struct bw_provider_row){.needs_nics = true};
    if (!net_name_allows_verbs(config)) {
        own->facts = (struct bw_rdma_facts){.code = "not-nccl-net"};
        own->facts.present = config->net_plugins && !strcasecmp(config->net_plugins, "none");
        bw_text_append(own->facts.why, sizeof own->facts.why,
                       "NCCL_NET is %s, but NCCL_NET_PLUGIN is none", config->net_name);
    } else if (config->verbs_disabled) {
        own->facts = (struct bw_rdma_facts){.code = BW_VERBS_DISABLED, .why = "NCCL_IB_DISABLE=1"};
    } else {
        bw_verbs_open(config, group->device, group->rank, group->label, group->ranks, &own->facts,
                      &group->net->nics);
    }
    bw_direct_prove(group);
}

static int local_rank(const byway_group *group)
{
    int earlier = 0;
    for (int rank = 0; rank < group->rank; rank++)
        earlier += group->infos[rank].boot == group->infos[group->rank].boot;
    return earlier;
}

/* False if this rank has no plug-in, and wants none. */
static bool open_plugin(byway_group *group, struct bw_provider_row *own)
{
    const struct bw_config *config = group->config;
    if (config->net_plugins && !strcasecmp(config->net_plugins, "none"))
        return false;
    bw_plugin_open(&(struct bw_plugin_terms){config, group->device, group->rank, local_rank(group),
                                             group->oversubscribed, group->progress.attendant,
                                             group, group->label},
                   &own->facts, own->plugin, &group->net->nics);
    group->progress.plugin = group->net->nics;
    own->by_plugin =
        config->net_name ? own->facts.usable || !net_name_allows_verbs(config) : own->facts.present;
    return own->by_plugin;
}

/* The memory of a GPUDirect trial is given up, since a stuck plug-in may still write to it. */
static void close_plugin(byway_group *group)
{
    struct bw_net *net = group->net;
    group->progress.plugin = NULL;
    bw_nics_close(net->nics);
    net->nics = NULL;
    net->gpudirect = false;
    net->trial_memory = 0;
}

static byway_status gather(byway_group *group, const struct bw_provider_row *own,
                           struct bw_provider_row *rows)
{
    BW_TRY(bw_control_gather(group, own, rows, sizeof *own));
    for (struct bw_provider_row *row = rows; row < rows + group->ranks; row++) {
        BW_TERMINATE(row->plugin);
        BW_TERMINATE(row->facts.code);
        BW_TERMINATE(row->facts.why);
    }
    return BYWAY_OK;
}

static int first_with_plugin(const byway_group *group, const struct bw_provider_row *rows)
{
    for (int rank = 0; rank < group->ranks; rank++)
        if (rows[rank].by_plugin)
            return rank;
    return -1;
}

/* Gives the first rank that keeps the group from the plug-in of rank `first`; or -1. */
static int find_culprit(const byway_group *group, const struct bw_provider_row *rows, int first,
                        struct bw_trial *refusal)
{
    for (int rank = 0; rank < group->ranks; rank++) {
        if (rows[rank].by_plugin && !rows[rank].facts.usable) {
            bw_trial_set(refusal, BW_TRIAL_NOT_RUN, rows[rank].facts.code, "on rank %d, %s",
                         bw_label(group, rank), rows[rank].facts.why);
            return rank;
        }
    }
    for (int rank = 0; rank < group->ranks; rank++) {
        if (rows[rank].needs_nics && strcmp(rows[rank].plugin, rows[first].plugin) != 0) {
            bw_trial_set(refusal, BW_TRIAL_NOT_RUN, "plugins-differ",
                         "rank %d has the plug-in %s, but rank %d has %s", bw_label(group, first),
                         rows[first].plugin, bw_label(group, rank),
                         rows[rank].by_plugin ? rows[rank].plugin : "none");
            return rank;
        }
    }
    return -1;
}

void bw_provider_warn(const byway_group *group, const struct bw_provider_row *rows,
                      const struct bw_refusal *refusal)
{
    bool verbs = true;
    for (int rank = 0; rank < group->ranks; rank++)
        verbs &= !rows[rank].needs_nics || rows[rank].facts.usable;
    if (refusal->culprit == group->rank)
        bw_log(BW_LOG_WARN, "using %s, not a network plug-in: %s", verbs ? "verbs" : "tcp",
               refusal->trial.why);
}

byway_status bw_provider_choose(byway_group *group, bool needs_nics, struct bw_provider_row *rows,
                                struct bw_refusal *refusal)
{
    struct bw_provider_row own = {.needs_nics = needs_nics};
    *refusal = (struct bw_refusal){-1};
    if (needs_nics && !open_plugin(group, &own))
        open_verbs(group, &own);
    BW_TRY(gather(group, &own, rows));
    int first = first_with_plugin(group, rows);
    if (first < 0)
        return BYWAY_OK;

    refusal->culprit = find_culprit(group, rows, first, &refusal->trial);
    if (refusal->culprit < 0) {
        bw_direct_prove(group);
        if (own.by_plugin)
            bw_plugin_review(group->net->nics, &own.facts);
        BW_TRY(gather(group, &own, rows));
        refusal->culprit = find_culprit(group, rows, first, &refusal->trial);
    }
    if (refusal->culprit < 0)
        return BYWAY_OK;

    if (own.by_plugin) {
        close_plugin(group);
        open_verbs(group, &own);
    }
    return gather(group, &own, rows);
}
