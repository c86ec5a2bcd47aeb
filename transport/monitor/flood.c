#include "transport/monitor/flood.h"

#include <string.h>

#include "transport/group/control.h"
#include "transport/group/failure.h"
#include "transport/monitor/hang_detector.h"
#include "transport/path/net/connector.h"

struct header {
    uint32_t origin;
    uint32_t step;
    uint64_t serial; /* counts the origin's floods from 1 */
};

struct flood {
    struct header header;
    unsigned char body[BW_FLOOD_BYTES];
};

/* Until the next rank has a link, the first beyond it that has one stands in. */
void bw_ring_mend(byway_group *group)
{
    bool may_connect = atomic_load(&group->open) && !bw_failed(group);
    for (int step = 1; step < group->ranks; step++) {
        struct bw_peer *next = &group->peers[(group->rank + step) % group->ranks];
        if (!bw_is_present(next))
            continue;
        if (atomic_load(&next->control.linked)) {
            next->control.heartbeat_due |= !bw_is_neighbour(next);
            next->control.adopted = true;
            return;
        }
        if (may_connect)
            bw_connector_want(next, BW_FOR_CONTROL);
        may_connect = false;
    }
}

static void spread(byway_group *group, const struct bw_peer *from,
                   const struct bw_control_message *outgoing)
{
    bw_ring_mend(group);
    BW_EACH_LINKED (peer, group)
        if (peer != from && bw_is_neighbour(peer) && bw_is_present(peer))
            bw_control_offer(peer, outgoing);
}

void bw_control_flood(byway_group *group, const struct bw_control_message *outgoing)
{
    struct flood flood;
    size_t bytes = bw_min(outgoing->bytes, sizeof flood.body);
    flood.header =
        (struct header){group->rank, outgoing->step, ++group->peers[group->rank].control.floods};
    if (bytes)
        memcpy(flood.body, outgoing->body, bytes);
    spread(group, NULL,
           &(struct bw_control_message){BW_STEP_FLOOD, &flood, sizeof flood.header + bytes});
}

void bw_flood_take(struct bw_peer *from, const struct bw_message *message)
{
    byway_group *group = from->group;
    const struct header *header = message->body;
    if (message->bytes < sizeof *header || header->origin >= (uint32_t)group->ranks ||
        header->serial <= group->peers[header->origin].control.floods)
        return;
    group->peers[header->origin].control.floods = header->serial;
    struct bw_message inner = {.step = header->step,
                               .bytes = message->bytes - sizeof *header,
                               .body = (char *)message->body + sizeof *header};
    bool open = atomic_load(&group->open);
    if (!open || bw_hang_detector_passes_on(group, &inner))
        spread(group, from,
               &(struct bw_control_message){BW_STEP_FLOOD, message->body, message->bytes});
    if (open)
        bw_hang_detector_hear(group, (int)header->origin, &inner);
}

static void tell(struct bw_peer *peer, const struct bw_notice *notice)
{
    if (!peer->control.told && bw_is_present(peer))
        peer->control.told = bw_control_offer(peer, &BW_CONTROL_MESSAGE(NOTICE, notice));
}

void bw_flood_notice(byway_group *group, bool all)
{
    bw_ring_mend(group);
    BW_EACH_LINKED (peer, group)
        if (all || bw_is_watched(peer) || peer->control.heartbeat_due)
            tell(peer, &group->failure.notice);
}

/* Peers that share memory with this rank learn through that. */
static void tell_ahead(byway_group *group, const struct bw_notice *notice)
{
    bw_ring_mend(group);
    BW_EACH_LINKED (peer, group)
        if (bw_is_watched(peer) && !atomic_load(&peer->shared_block))
            tell(peer, notice);
}

void bw_flood_take_notice(byway_group *group, const struct bw_notice *notice)
{
    if (!bw_failed(group))
        tell_ahead(group, notice);
    bw_group_fail_from(group, notice);
}

void bw_flood_loss(const struct bw_peer *peer, byway_status status)
{
    struct bw_notice notice;
    bw_notice_fill(&notice, status);
    notice.lost = peer->rank + 1;
    if (bw_group_check(peer->group) != BYWAY_OK)
        return;
    tell_ahead(peer->group, &notice);
    bw_group_fail_with(peer->group, &notice);
}
