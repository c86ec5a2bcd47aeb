/*
 * A registered buffer is read or written in place, while its stream waits as for a host buffer. Any
 * other crosses slots in device memory, which have the shape and the flags of the pinned ones.
 *
 * Each end chooses alone, as it posts, since the endpoint carries the same bytes either way. Until
 * the endpoint is there it is not known to reach the GPU, so a pair's first calls use the pinned
 * slots.
 */
#include "transport/path/net/direct.h"

#include "base/log.h"
#include "transport/path/mapped/registry.h"
#include "transport/path/net/state.h"

/* An export covers whole pages, which may have 64 KiB. A smaller allocation shares its own. */
#define TRIAL_ALLOCATION (2 * BW_MIB)

void bw_direct_prove(byway_group *group)
{
    struct bw_net *net = group->net;
    struct bw_device *device = group->device;
    if (!device || !net->nics || !bw_nics_are_near_gpu(net->nics))
        return;
    /* It is kept, since releasing it could wait for a parked stream. */
    if (device->ops->allocate(device, TRIAL_ALLOCATION, &net->trial_memory) == BYWAY_OK)
        net->gpudirect = bw_nics_try_gpu(net->nics, group->stream, net->trial_memory);
}

void bw_direct_make_slots(struct bw_end *end)
{
    byway_group *group = end->source.group;
    struct bw_proxy_flow *flow = &bw_remote_of(end->peer)->flows[end->role];
    struct bw_fifo *fifo = &end->conn->fifos[BW_FIFO_DEVICE];
    if (!group->net->gpudirect || !bw_uses_nics(end->peer))
        return;

    fifo->shape = end->conn->fifos[BW_FIFO_HOST].shape;
    uint64_t bytes = bw_shape_bytes(&fifo->shape);
    byway_status status = group->device->ops->allocate(group->device, bytes, &fifo->slots_on_gpu);
    if (status == BYWAY_OK) {
        group->footprint.device += bytes;
        status = bw_region_create(group->net->nics, BW_MEMORY_DEVICE, (void *)fifo->slots_on_gpu,
                                  bytes, &flow->device_region);
    }
    if (status != BYWAY_OK)
        bw_log(BW_LOG_WARN, "rank %d <-> rank %d: using pinned slots, not GPUDirect: %s",
               group->label, end->peer->label, byway_last_error());
}

void bw_direct_release(byway_group *group)
{
    struct bw_net *net = group->net;
    struct bw_device *device = group->device;
    if (!net || !net->trial_memory)
        return;
    BW_EACH_PEER (peer, group) {
        for (int role = 0; role < 2 && peer->remote; role++) {
            uint64_t slots = peer->conns[BW_MESSAGES][role].fifos[BW_FIFO_DEVICE].slots_on_gpu;
            bw_region_destroy(bw_remote_of(peer)->flows[role].device_region);
            if (slots)
                device->ops->release(device, slots);
        }
    }
    bw_nics_leave_gpu(net->nics);
    device->ops->release(device, net->trial_memory);
}

void bw_direct_prepare(struct bw_end *end, struct bw_call *calls)
{
    byway_group *group = end->source.group;
    for (struct bw_call *call = calls; call && group->net->gpudirect; call = call->next)
        if (call->on_device && call->bytes >= BW_IN_PLACE_FROM)
            call->registration = bw_registry_holder(group, call->buffer, call->bytes);
}

static bool may_go_direct(const struct bw_call *call)
{
    struct bw_peer *peer = call->end->peer;
    if (!call->on_device || call->bytes <= BW_COPY_MAX || !peer->remote ||
        !peer->group->net->gpudirect)
        return false;
    const struct bw_endpoint *endpoint = bw_net_endpoint(peer, false);
    return endpoint && endpoint->gpudirect && call->bytes >= endpoint->gpudirect_from;
}

bool bw_direct_uses_slots(const struct bw_call *call)
{
    return may_go_direct(call) &&
           bw_remote_of(call->end->peer)->flows[call->end->role].device_region;
}

void bw_direct_route(struct bw_end *end, struct bw_call *calls)
{
    for (struct bw_call *call = calls; call; call = call->next) {
        if (call->registration && may_go_direct(call))
            call->region_ref = bw_region_ref_take_from(end->source.group->net, call->registration);
        call->by_gpudirect = !call->region_ref && bw_direct_uses_slots(call);
    }
}
