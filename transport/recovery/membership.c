#include "transport/recovery/membership.h"

#include <stdlib.h>
#include <string.h>

byway_status bw_membership_open(byway_group *group)
{
    if (group->lineage.membership)
        return BYWAY_OK;
    int ranks = group->ranks;
    struct bw_membership *membership =
        calloc(1, sizeof *membership + ranks * sizeof *membership->addresses);
    struct bw_vote *vote = calloc(1, bw_vote_bytes(ranks));
    uint8_t *members = calloc(1, bw_set_bytes(ranks));
    if (!membership || !vote || !members ||
        !bw_listener_keep(group->control.listener, bw_vote_bytes(ranks))) {
        free(membership);
        free(vote);
        free(members);
        return bw_fail_memory();
    }
    membership->rank = group->rank;
    membership->ranks = ranks;
    membership->listener = group->control.listener;
    membership->vote = vote;
    for (int rank = 0; rank < ranks; rank++) {
        membership->addresses[rank] = group->infos[rank].addresses;
        bw_set_put(members, rank, true);
    }
    for (enum bw_vote_set set = 0; set <= BW_SET_ALLOWED; set++)
        memcpy(bw_vote_set(vote, set, ranks), members, bw_set_bytes(ranks));
    bw_listener_hold_file(membership->listener);
    bw_membership_share(membership, group, members);
    return BYWAY_OK;
}

void bw_membership_publish(const struct bw_membership *membership)
{
    bw_listener_set_vote(membership->listener, membership->vote);
}

void bw_membership_share(struct bw_membership *membership, byway_group *group, uint8_t *members)
{
    atomic_fetch_add(&membership->groups, 1);
    group->lineage.membership = membership;
    group->lineage.members = members;
}

void bw_membership_leave(byway_group *group)
{
    struct bw_membership *membership = group->lineage.membership;
    free(group->lineage.members);
    if (!membership || atomic_fetch_sub(&membership->groups, 1) > 1)
        return;
    membership->vote->phase = BW_PHASE_LEFT;
    bw_membership_publish(membership);
    bw_listener_release_file(membership->listener);
    bw_listener_close(membership->listener);
    free(membership->vote);
    free(membership);
}
