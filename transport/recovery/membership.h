/*
 * A membership is shared by a group, the first parent, and by all that are recovered from it or
 * from each other. So when a death lets a new group form on only some ranks, those that recover
 * that group meet those that are still recovering its parent.
 */
#ifndef BW_TRANSPORT_RECOVERY_MEMBERSHIP_H
#define BW_TRANSPORT_RECOVERY_MEMBERSHIP_H

#include "transport/group/group.h"
#include "transport/recovery/vote.h"

/* Ranks have their numbers in the first parent. */
struct bw_membership {
    atomic_uint groups; /* that share it; the last one's decrement acquires the rest */
    atomic_bool busy;   /* with a recovery, which has the rest to itself; releases that */
    int rank;
    int ranks;
    struct bw_listener *listener; /* the first parent's */
    struct bw_vote *vote;
    uint64_t ballots;                   /* that this rank has led */
    struct bw_address_list addresses[]; /* of each rank's listener in the first parent */
};

/* Gives the group one, if it has none. */
byway_status bw_membership_open(byway_group *group);

void bw_membership_publish(const struct bw_membership *membership);

/* Adds a recovered group, which takes the set of its `members`. */
void bw_membership_share(struct bw_membership *membership, byway_group *group, uint8_t *members);

/* For a group that is ending. It may have none. */
void bw_membership_leave(byway_group *group);

#endif
