#include "transport/path/net/regions.h"

#include <stdlib.h>

#include "base/log.h"
#include "transport/path/net/state.h"

struct bw_region_ref {
    struct bw_region_ref *next;
    const byway_memory *owner; /* NULL once it is deregistered */
    uintptr_t address;
    size_t bytes;
    unsigned holders; /* the owner, and each message */
    bool on_device;
    struct bw_region *region;
};

static byway_status create_region(byway_group *group, struct bw_region_ref *region_ref)
{
    struct bw_device *device = group->device;
    struct bw_nics *nics = group->net->nics;
    void *buffer = (void *)region_ref->address;
    if (!region_ref->on_device)
        return bw_region_create(nics, BW_MEMORY_HOST, buffer, region_ref->bytes,
                                &region_ref->region);
    BW_TRY(device->ops->enter(device));
    byway_status status =
        bw_region_create(nics, BW_MEMORY_DEVICE, buffer, region_ref->bytes, &region_ref->region);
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
    struct bw_region_ref *region_ref = reachable ? malloc(sizeof *region_ref) : NULL;
    if (!region_ref)
        return;
    *region_ref = (struct bw_region_ref){NULL, owner, (uintptr_t)buffer, bytes, 1, on_device};
    if (create_region(group, region_ref) != BYWAY_OK) {
        bw_log(BW_LOG_INFO, "rank %d: rdma will copy registered memory: %s", group->label,
               byway_last_error());
        free(region_ref);
        return;
    }
    bw_lock(&group->lock);
    region_ref->next = net->region_refs;
    net->region_refs = region_ref;
    bw_unlock(&group->lock);
}

static struct bw_region_ref *region_ref_of(const struct bw_net *net, const byway_memory *owner)
{
    struct bw_region_ref *region_ref = net->region_refs;
    while (region_ref && region_ref->owner != owner)
        region_ref = region_ref->next;
    return region_ref;
}

void bw_regions_remove(byway_group *group, const byway_memory *owner)
{
    if (!group->net->nics)
        return;
    bw_lock(&group->lock);
    struct bw_region_ref *region_ref = region_ref_of(group->net, owner);
    if (region_ref) {
        region_ref->owner = NULL;
        bw_region_ref_return(group->net, region_ref);
    }
    bw_unlock(&group->lock);
}

struct bw_region_ref *bw_region_ref_take(struct bw_net *net, const void *buffer, uint64_t bytes)
{
    uintptr_t address = (uintptr_t)buffer;
    for (struct bw_region_ref *region_ref = net->region_refs;
         region_ref && bytes >= BW_IN_PLACE_FROM; region_ref = region_ref->next) {
        if (region_ref->owner && !region_ref->on_device && address >= region_ref->address &&
            address + bytes <= region_ref->address + region_ref->bytes) {
            region_ref->holders++;
            return region_ref;
        }
    }
    return NULL;
}

struct bw_region_ref *bw_region_ref_take_from(struct bw_net *net, const byway_memory *owner)
{
    struct bw_region_ref *region_ref = region_ref_of(net, owner);
    if (region_ref)
        region_ref->holders++;
    return region_ref;
}

struct bw_region *bw_region_of_ref(const struct bw_region_ref *region_ref)
{
    return region_ref ? region_ref->region : NULL;
}

void bw_region_ref_return(struct bw_net *net, struct bw_region_ref *region_ref)
{
    if (--region_ref->holders)
        return;
    struct bw_region_ref **link = &net->region_refs;
    while (*link != region_ref)
        link = &(*link)->next;
    *link = region_ref->next;
    bw_region_destroy(region_ref->region);
    free(region_ref);
}

void bw_region_refs_free(struct bw_net *net)
{
    for (struct bw_region_ref *region_ref = net->region_refs, *next; region_ref;
         region_ref = next) {
        next = region_ref->next;
        bw_region_destroy(region_ref->region);
        free(region_ref);
    }
}
