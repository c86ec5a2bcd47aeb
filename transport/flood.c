#include "transport/flood.h"

#include <string.h>

#include "transport/control.h"
#include "transport/net/dialler.h"

struct envelope {
    uint32_t origin;
    uint32_t step;
    uint64_t serial; /* counts the origin's floods from 1 */
};

struct letter {
    struct envelope envelope;
    unsigned char body[BW_FLOOD_BYTES];
};

static void spread(byway_group *group, const struct bw_peer *from, const struct bw_parcel *parcel)
{
    BW_EACH_LINKED (peer, group)
        if (peer != from && bw_is_present(peer))
            bw_control_offer(peer, parcel);
}

void bw_ring_mend(byway_group *group)
{
    for (int step = 1; step < group->ranks; step++) {
        struct bw_peer *next = &group->peers[(group->rank + step) % group->ranks];
        if (!bw_is_present(next))
            continue;
        if (!atomic_load(&next->control.linked))
            bw_dialler_want(next, BW_FOR_CONTROL);
        return;
    }
}

void bw_control_flood(byway_group *group, const struct bw_parcel *parcel)
{
    struct letter letter;
    size_t bytes = bw_min(parcel->bytes, sizeof letter.body);
    letter.envelope =
        (struct envelope){group->rank, parcel->step, ++group->peers[group->rank].control.floods};
    if (bytes)
        memcpy(letter.body, parcel->body, bytes);
    spread(group, NULL,
           &(struct bw_parcel){BW_STEP_FLOOD, &letter, sizeof letter.envelope + bytes});
}

void bw_flood_take(struct bw_peer *from, const struct bw_message *message)
{
    byway_group *group = from->group;
    const struct envelope *envelope = message->body;
    if (message->bytes < sizeof *envelope || envelope->origin >= (uint32_t)group->ranks ||
        envelope->serial <= group->peers[envelope->origin].control.floods)
        return;
    group->peers[envelope->origin].control.floods = envelope->serial;
    spread(group, from, &(struct bw_parcel){BW_STEP_FLOOD, message->body, message->bytes});
    if (atomic_load(&group->open))
        group->hear(group, (int)envelope->origin,
                    &(struct bw_message){.step = envelope->step,
                                         .bytes = message->bytes - sizeof *envelope,
                                         .body = (char *)message->body + sizeof *envelope});
}
