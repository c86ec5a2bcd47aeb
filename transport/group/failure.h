/* Fails a group. Only the first failure counts, it is permanent, and it reaches every rank. */
#ifndef BW_TRANSPORT_GROUP_FAILURE_H
#define BW_TRANSPORT_GROUP_FAILURE_H

#include "transport/group/group.h"

static inline bool bw_failed(const byway_group *group)
{
    return bw_load(&group->shared_block->failed) || bw_load(&group->shared_block->flags.abort_flag);
}

/* Fails the group with `status` and the last error, unless it has failed already. Either way it
 * returns the group's failure, and sets the last error to that. Any lock may be held. */
byway_status bw_group_fail(byway_group *group, byway_status status);

/* The same, where the cause is that a peer has left in good order. */
byway_status bw_group_fail_left(byway_group *group);

/* The same, for a failure that was found here earlier. */
void bw_group_fail_with(byway_group *group, const struct bw_notice *notice);

/* The same, for a failure that another rank reports. */
void bw_group_fail_from(byway_group *group, const struct bw_notice *notice);

/* BYWAY_OK, or the failure as above. */
byway_status bw_group_check(byway_group *group);

/* Fails the group because this end's message is not the size that the peer's signature gives. */
byway_status bw_fail_sizes(struct bw_end *end, uint64_t number, uint64_t bytes, uint64_t signature);

/* Calls bw_fail_sizes() if both ends have signed the message, and their sizes differ. */
byway_status bw_compare_sizes(struct bw_end *end, uint64_t number);

/* Whether a failed group's streams may drain yet: see BW_DRAIN_DELAY_NS. */
static inline bool bw_may_drain(const byway_group *group)
{
    return atomic_load(&group->failure.is_set) && bw_now() >= group->failure.drain_at;
}

/* "rank 0's send #3 of 1024 bytes to rank 1 over staged" */
#define BW_DESCRIPTION 128
const char *bw_describe(const struct bw_end *end, uint64_t number, char text[BW_DESCRIPTION]);

#endif
