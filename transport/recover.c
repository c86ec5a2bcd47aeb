/* byway_group_recover(): agrees on the members, and forms their group as a shrink does. */
#include <stdlib.h>
#include <string.h>

#include "transport/derive.h"
#include "transport/group/hold.h"
#include "transport/group/lineage.h"
#include "transport/recovery/agreement.h"

/* Each has room for all the parent's ranks, so that nothing can fail once the group has formed. */
struct scratch {
    struct bw_peer_info *infos;
    const struct bw_peer_info **former;
    uint8_t *left_out; /* by rank of the parent */
    uint8_t *members;  /* for the new group to keep */
};

static byway_status form(byway_group *parent, struct bw_agreement *agreement,
                         const byway_group_options *options, const struct scratch *scratch,
                         bool *was_ready, byway_group **group)
{
    struct bw_membership *membership = parent->lineage.membership;
    struct bw_vote *vote = membership->vote;
    struct bw_bootstrap_config bootstrap = {
        .tag = bw_derive_tag(BW_DERIVE_RECOVER, vote->leader, vote->ballot),
        .former = scratch->former,
        .watch = bw_agreement_watch,
        .watched = agreement,
        .was_ready = was_ready};
    memcpy(scratch->members, bw_vote_set(vote, BW_SET_ALLOWED, membership->ranks),
           bw_set_bytes(membership->ranks));
    for (int rank = 0, in_parent = 0; rank < membership->ranks; rank++) {
        if (!bw_set_has(parent->lineage.members, rank))
            continue;
        struct bw_peer_info *info = &scratch->infos[in_parent];
        *info = parent->infos[in_parent];
        info->addresses = membership->addresses[rank];
        scratch->left_out[in_parent++] = !bw_set_has(scratch->members, rank);
        if (bw_set_has(scratch->members, rank))
            bootstrap.former[bootstrap.ranks++] = info;
    }
    return bw_derive(parent, membership->listener, options, &bootstrap, group);
}

static byway_status recover(byway_group *parent, const byway_group_options *options,
                            struct scratch *scratch, byway_group **group)
{
    struct bw_agreement *agreement;
    struct bw_config *config = NULL;
    /* If the options are wrong, the other ranks hear of that when the group forms. */
    bool has_config = bw_options_load(options, &config) == BYWAY_OK;
    byway_status status =
        bw_agreement_open(parent, &(has_config ? config : parent->config)->timeouts, &agreement);
    if (has_config)
        bw_config_free(config);
    BW_TRY(status);
    while ((status = bw_agree(agreement)) == BYWAY_OK) {
        bool was_ready = false;
        status = form(parent, agreement, options, scratch, &was_ready, group);
        if (status == BYWAY_OK || !bw_agreement_goes_on(agreement, status, was_ready))
            break;
    }
    if (status == BYWAY_OK) {
        bw_lineage_fence(parent, scratch->left_out);
        bw_membership_share(parent->lineage.membership, *group, scratch->members);
        scratch->members = NULL;
    }
    return bw_agreement_close(agreement, status);
}

byway_status byway_group_recover(byway_group *parent, const byway_group_options *given,
                                 byway_group **group)
{
    byway_group_options options;
    BW_TRY(bw_derive_options(parent, given, group, &options));
    /* The new group is likely to use the same buffers. */
    byway_status status = byway_group_abort(parent);
    bw_hold_note_recovery(parent);
    BW_TRY(status);
    BW_TRY(bw_membership_open(parent));
    struct scratch scratch = {calloc(parent->ranks, sizeof *scratch.infos),
                              calloc(parent->ranks, sizeof(struct bw_peer_info *)),
                              calloc(parent->ranks, 1),
                              calloc(bw_set_bytes(parent->lineage.membership->ranks), 1)};
    status = scratch.infos && scratch.former && scratch.left_out && scratch.members
                 ? recover(parent, &options, &scratch, group)
                 : bw_fail_memory();
    free(scratch.infos);
    free((void *)scratch.former);
    free(scratch.left_out);
    free(scratch.members);
    return status;
}
