#include "transport/monitor/flood.h"

#include <string.h>

#include "transport/group/control.h"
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

static void spread(byway_group *group, const struct bw_peer *from,
                   const struct bw_control_message *outgoing)
{
    BW_EACH_LINKED (peer, group)
        if (peer != from && bw_is_present(peer))
            bw_control_offer(peer, outgoing);
}

void bw_ring_mend(byway_group *group)
{
    for (int step = 1; step < group->ranks; step++) {
        struct bw_peer *next = &group->peers[(group->rank + step) % group->ranks];
        if (!bw_is_present(next))
            continue;
        if (!atomic_load(&next->control.linked))
            bw_connector_want(next, BW_FOR_CONTROL);
        return;
    }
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
    spread(group, from, &(struct bw_control_message){BW_STEP_FLOOD, message->body, message->bytes});
    if (atomic_load(&group->open))
        group->hear(group, (int)header->origin,
                    &(struct bw_message){.step = header->step,
                                         .bytes = message->bytes - sizeof *header,
                                         .body = (char *)message->body + sizeof *header});
}
