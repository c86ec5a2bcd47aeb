#include "transport/path/net/regions.h"

#include <stdlib.h>

#include "base/log.h"
#include "transport/path/net/state.h"

struct bw_lease {
    struct bw_lease *next;
    const byway_memory *owner; /* NULL once it is deregistered */
    uintptr_t address;
    size_t bytes;
    unsigned holders; /* the owner, and each message */
    bool on_device;
    struct bw_region *region;
};

static byway_status create_region(byway_group *group, struct bw_lease *lease)
{
    struct bw_device *device = group->device;
    struct bw_nics *nics = group->net->nics;
    void *buffer = (void *)lease->address;
    if (!lease->on_device)
        return bw_region_create(nics, BW_MEMORY_HOST, buffer, lease->bytes, &lease->region);
    BW_TRY(device->ops->enter(device));
    byway_status status =
        bw_region_create(nics, BW_MEMORY_DEVICE, buffer, lease->bytes, &lease->region);
    device->ops->leave(device);
    return status;
}

void bw_regions_add(byway_group *group, const byway_memory *owner, void *buffer, size_t bytes)
{
    struct bw_net *net = group->net;
    struct bw_pointer_info info = {BW_MEMORY_HOST};
    if (!net->nics || bytes < BW_IN_PLACE_FROM)
        return;
    if (group->classifier)
        group->classifier->classify(buffer, &info);
    bool on_device = info.kind == BW_MEMORY_DEVICE;
    bool reachable = !on_device || (net->gpudirect && info.ordinal == group->device->id.ordinal);
    struct bw_lease *lease = reachable ? malloc(sizeof *lease) : NULL;
    if (!lease)
        return;
    *lease = (struct bw_lease){NULL, owner, (uintptr_t)buffer, bytes, 1, on_device};
    if (create_region(group, lease) != BYWAY_OK) {
        bw_log(BW_LOG_INFO, "rank %d: rdma will copy registered memory: %s", group->rank,
               byway_last_error());
        free(lease);
        return;
    }
    bw_lock(&group->lock);
    lease->next = net->leases;
    net->leases = lease;
    bw_unlock(&group->lock);
}

static struct bw_lease *lease_of(const struct bw_net *net, const byway_memory *owner)
{
    struct bw_lease *lease = net->leases;
    while (lease && lease->owner != owner)
        lease = lease->next;
    return lease;
}

void bw_regions_remove(byway_group *group, const byway_memory *owner)
{
    if (!group->net->nics)
        return;
    bw_lock(&group->lock);
    struct bw_lease *lease = lease_of(group->net, owner);
    if (lease) {
        lease->owner = NULL;
        bw_lease_return(group->net, lease);
    }
    bw_unlock(&group->lock);
}

struct bw_lease *bw_lease_take(struct bw_net *net, const void *buffer, uint64_t bytes)
{
    uintptr_t address = (uintptr_t)buffer;
    for (struct bw_lease *lease = net->leases; lease && bytes >= BW_IN_PLACE_FROM;
         lease = lease->next) {
        if (lease->owner && !lease->on_device && address >= lease->address &&
            address + bytes <= lease->address + lease->bytes) {
            lease->holders++;
            return lease;
        }
    }
    return NULL;
}

struct bw_lease *bw_lease_take_from(struct bw_net *net, const byway_memory *owner)
{
    struct bw_lease *lease = lease_of(net, owner);
    if (lease)
        lease->holders++;
    return lease;
}

struct bw_region *bw_lease_region(const struct bw_lease *lease)
{
    return lease ? lease->region : NULL;
}

void bw_lease_return(struct bw_net *net, struct bw_lease *lease)
{
    if (--lease->holders)
        return;
    struct bw_lease **link = &net->leases;
    while (*link != lease)
        link = &(*link)->next;
    *link = lease->next;
    bw_region_destroy(lease->region);
    free(lease);
}

void bw_leases_free(struct bw_net *net)
{
    for (struct bw_lease *lease = net->leases, *next; lease; lease = next) {
        next = lease->next;
        bw_region_destroy(lease->region);
        free(lease);
    }
}
