#include "transport/path/net/attach.h"

#include <stdlib.h>

#include "transport/group/failure.h"
#include "transport/path/net/direct.h"
#include "transport/path/net/state.h"
#include "transport/path/shared_memory.h"

byway_status bw_proxy_create_streams(byway_group *group)
{
    struct bw_net *net = group->net;
    struct bw_device *device = group->device;
    BW_EACH_PEER (peer, group) {
        for (int role = 0; role < 2 && peer->remote && net->spare_count < BW_SPARE_STREAMS;
             role++) {
            BW_TRY(device->ops->stream_create(device, &net->spare_streams[net->spare_count]));
            net->spare_count++;
        }
    }
    return BYWAY_OK;
}

void bw_proxy_destroy_streams(byway_group *group)
{
    struct bw_net *net = group->net;
    while (net && net->spare_count)
        group->device->ops->stream_destroy(group->device, net->spare_streams[--net->spare_count]);
}

static byway_status prepare_for_gpu(struct bw_end *end, struct bw_proxy_flow *flow)
{
    struct bw_net *net = end->source.group->net;
    struct bw_device *device = end->source.group->device;
    if (net->spare_count)
        end->own_stream = net->spare_streams[--net->spare_count];
    else
        BW_TRY(device->ops->stream_create(device, &end->own_stream));
    BW_TRY(
        device->ops->stream_identify(device, end->own_stream, &end->own_stream_id, &(uint64_t){0}));
    /* Without a region, the endpoint copies. */
    const struct bw_fifo *fifo = &end->conn->fifos[BW_FIFO_HOST];
    if (bw_uses_nics(end->peer))
        bw_region_create(net->nics, BW_MEMORY_HOST, fifo->slots, bw_shape_bytes(&fifo->shape),
                         &flow->host_region);
    bw_direct_make_slots(end);
    return BYWAY_OK;
}

static byway_status make_conns(struct bw_peer *peer, enum bw_traffic traffic)
{
    byway_group *group = peer->group;
    struct bw_remote *remote = bw_remote_of(peer);
    BW_TRY(bw_channels_create_private(peer, traffic));
    for (int role = 0; role < 2 && group->device && traffic == BW_MESSAGES; role++)
        BW_TRY(prepare_for_gpu(&peer->ends[role], &remote->flows[role]));

    if (traffic == BW_MESSAGES)
        bw_note_attached(peer);
    atomic_store(&remote->attached[traffic], true);
    return BYWAY_OK;
}

static bool is_attached(const struct bw_peer *peer, enum bw_traffic traffic)
{
    return atomic_load_explicit(&bw_remote_of(peer)->attached[traffic], memory_order_acquire);
}

bool bw_proxy_is_attached(const struct bw_peer *peer)
{
    return is_attached(peer, BW_MESSAGES);
}

static byway_status attach(struct bw_peer *peer, enum bw_traffic traffic)
{
    struct bw_device *device = peer->group->device;
    BW_TRY(bw_group_check(peer->group));
    if (is_attached(peer, traffic))
        return BYWAY_OK;
    if (!device)
        return make_conns(peer, traffic);

    BW_TRY(device->ops->enter(device));
    byway_status status = make_conns(peer, traffic);
    device->ops->leave(device);
    return status;
}

byway_status bw_proxy_attach(struct bw_peer *peer, enum bw_traffic traffic)
{
    byway_group *group = peer->group;
    if (is_attached(peer, traffic))
        return BYWAY_OK;

    pthread_mutex_lock(&group->net->attach_lock);
    byway_status status = attach(peer, traffic);
    if (status != BYWAY_OK)
        status = bw_group_fail(group, bw_fail(status, "rank %d cannot make room for rank %d: %s",
                                              group->label, peer->label, byway_last_error()));
    pthread_mutex_unlock(&group->net->attach_lock);
    return status;
}
