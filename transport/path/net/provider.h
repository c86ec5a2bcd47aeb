/*
 * Chooses what carries a group's `rdma` path: a plug-in, if every rank that needs one has the same
 * one working, and else verbs.
 */
#ifndef BW_TRANSPORT_PATH_NET_PROVIDER_H
#define BW_TRANSPORT_PATH_NET_PROVIDER_H

#include "transport/group/group.h"
#include "transport/link/plugin/plugin.h"

/* The code in the facts of a rank that NCCL_IB_DISABLE keeps from verbs. */
#define BW_VERBS_DISABLED "verbs-disabled"

/* What a rank tells the others. Plain data: it crosses the wire. */
struct bw_provider_row {
    struct bw_rdma_facts facts;
    uint8_t needs_nics;
    uint8_t by_plugin;               /* the facts are about a plug-in */
    char plugin[BW_PLUGIN_NAME_MAX]; /* its name, if it is usable */
};

/* Why the group cannot use a plug-in that some rank has. */
struct bw_refusal {
    int culprit; /* -1 if nothing was refused */
    struct bw_trial trial;
};

/* Every rank calls it. It opens the group's NICs, tries GPUDirect, and fills in each rank's row. */
byway_status bw_provider_choose(byway_group *group, bool needs_nics, struct bw_provider_row *rows,
                                struct bw_refusal *refusal);

/* Once it is known that the group can do without the plug-in: one rank warns of any refusal. */
void bw_provider_warn(const byway_group *group, const struct bw_provider_row *rows,
                      const struct bw_refusal *refusal);

#endif
