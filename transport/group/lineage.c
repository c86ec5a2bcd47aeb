#include "transport/group/lineage.h"

uint64_t bw_derive_tag(enum bw_derivation kind, uint64_t detail, uint64_t count)
{
    return bw_hash((uint64_t[]){kind, detail, count}, 3 * sizeof(uint64_t));
}

uint64_t bw_derive_grow_tag(const byway_group *group)
{
    return bw_derive_tag(BW_DERIVE_GROW, 0, atomic_load(&group->lineage.grows));
}

void bw_derive_call_off(byway_group *group)
{
    struct bw_announcement announcement = {.tag = bw_derive_grow_tag(group),
                                           .failure = group->failure.notice};
    if (announcement.failure.status == BYWAY_ERR_ABORTED)
        announcement.failure.status = BYWAY_ERR_PEER;
    if (!group->rank)
        bw_listener_announce(group->control.listener, &announcement);
}
