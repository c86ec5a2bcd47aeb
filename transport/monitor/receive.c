#include "transport/monitor/receive.h"

#include <string.h>

#include "transport/group/control.h"
#include "transport/group/failure.h"
#include "transport/group/lineage.h"
#include "transport/monitor/flood.h"
#include "transport/monitor/status.h"
#include "transport/path/control_links.h"
#include "transport/path/net/attach.h"

void bw_peer_counts_fill(const struct bw_peer *peer, struct bw_peer_counts *counts)
{
    *counts = (struct bw_peer_counts){0};
    for (int role = 0; role < 2 && peer->remote && bw_proxy_is_attached(peer); role++)
        counts->posted[role] = bw_load(&peer->ends[role].mine->posted);
}

void bw_control_report_end(struct bw_peer *peer, byway_status status)
{
    byway_group *group = peer->group;
    if (status == BYWAY_ERR_PEER)
        bw_error_set("rank %d on %s exited or was killed without leaving the group", peer->label,
                     peer->info->host);
    else
        bw_error_set("rank %d lost its link to rank %d: %s", group->label, peer->label,
                     byway_last_error());
    bool attached = atomic_load(&group->open) && (!peer->remote || bw_proxy_is_attached(peer));
    for (int role = 0; role < 2 && attached; role++) {
        const struct bw_end *end = &peer->ends[role];
        uint64_t done = bw_load(&end->mine->done);
        char text[BW_DESCRIPTION];
        if (done < bw_load(&end->mine->posted))
            bw_error_set("%s; %s was waiting for it", byway_last_error(),
                         bw_describe(end, done, text));
    }
    if (status == BYWAY_ERR_NO_MEMORY) /* the peer is not to blame */
        bw_group_fail(group, status);
    else
        bw_flood_loss(peer, status);
}

static void lose(struct bw_peer *peer, byway_status status)
{
    byway_group *group = peer->group;
    bool is_fault =
        peer->control.heard && !atomic_load(&peer->left) && !atomic_load(&group->leaving);
    peer->control.silent = 0;
    peer->control.hung_up = is_fault && status == BYWAY_ERR_PEER && !bw_tells_at_once(peer);
    if (status == BYWAY_ERR_NO_MEMORY || (is_fault && !peer->control.hung_up))
        bw_control_report_end(peer, status);
    /* The peer may be alive, and this is its last chance to learn the cause. */
    if (status != BYWAY_ERR_PEER && atomic_load(&group->failure.is_set))
        bw_control_offer(peer, &BW_CONTROL_MESSAGE(NOTICE, &group->failure.notice));
    atomic_store(&peer->gone, true);
    bw_ring_doorbell(group->shared_block);
}

static void take_heartbeat(struct bw_peer *peer, const struct bw_peer_counts *counts)
{
    struct bw_control_peer *control = &peer->control;
    control->counted_at = bw_now();
    control->asked = false;
    control->heartbeat_due |= counts->asks || (counts->is_neighbour && !bw_is_neighbour(peer));
    control->has_adopted |= counts->is_neighbour != 0;
}

/* False if the message is for a caller. */
static bool take_in(struct bw_peer *peer, struct bw_message *message)
{
    byway_group *group = peer->group;
    if (message->step == BW_STEP_NOTICE && message->bytes == sizeof(struct bw_notice)) {
        peer->control.told = true;
        bw_flood_take_notice(group, message->body);
    } else if (message->step == BW_STEP_RETIRED) {
        peer->control.retired = true;
    } else if (message->step == BW_STEP_LEFT_OUT) {
        bw_lineage_take_fence(group, message);
    } else if (message->step == BW_STEP_FLOOD) {
        bw_flood_take(peer, message);
    } else if (message->step == BW_STEP_STATUS) {
        bw_status_relay(message);
    } else if (message->step != BW_STEP_HEARTBEAT && message->step != BW_STEP_GOODBYE) {
        return false;
    } else if (message->bytes == sizeof(struct bw_peer_counts)) {
        const struct bw_peer_counts *counts = message->body;
        memcpy(peer->posted, counts->posted, sizeof peer->posted);
        if (message->step == BW_STEP_GOODBYE) /* a heartbeat can follow it */
            peer->collectives = counts->collectives;
        else
            take_heartbeat(peer, counts);
    }
    if (message->step == BW_STEP_GOODBYE) {
        atomic_store(&peer->left, true);
        bw_wake_word(&group->control.inbox_doorbell);
        bw_ring_doorbell(group->shared_block);
    }
    return true;
}

void bw_control_read(struct bw_peer *peer)
{
    struct bw_message *message;
    byway_status status;
    while ((status = bw_mux_receive(peer->control.channel, &message)) == BYWAY_OK) {
        peer->control.heard = true;
        if (take_in(peer, message))
            bw_message_free(message);
        else
            bw_control_deliver(peer, message);
    }
    if (status != BYWAY_ERR_TIMEOUT)
        lose(peer, status);
}
