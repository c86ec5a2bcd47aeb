#include "transport/group/lineage.h"

#include "transport/group/control.h"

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

void bw_lineage_fence(byway_group *parent, const uint8_t *left_out)
{
    BW_EACH_LINKED (peer, parent)
        if (left_out[peer->rank])
            bw_control_offer(
                peer, &(struct bw_control_message){BW_STEP_LEFT_OUT, left_out, parent->ranks});
}

void bw_lineage_take_fence(byway_group *group, const struct bw_message *message)
{
    const uint8_t *left_out = message->body;
    if (message->bytes != (size_t)group->ranks || !left_out[group->rank] ||
        atomic_load(&group->lineage.left_out))
        return;
    bw_lineage_fence(group, left_out); /* first, since the program may exit as soon as it knows */
    atomic_store(&group->lineage.left_out, true);
}
