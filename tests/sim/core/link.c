#include "tests/sim/core/link.h"

#include <inttypes.h>
#include <stdio.h>

#include "tests/sim/core/regions.h"

#define SLOW_NS_PER_BYTE 10 /* 100 MB/s */
#define CORRUPT_EVERY 4096

/* [who accesses][whose memory]. A row belongs to that GPU's engine. */
static struct link {
    uint64_t moved;
    bw_time busy_until;
} links[BW_SIM_MAX_GPUS][BW_SIM_MAX_GPUS];

static bool is_mapped_for(const struct bw_sim_context *context, const struct bw_sim_region *region,
                          unsigned access)
{
    if (region->kind == BW_SIM_PLAIN && (atomic_load(&context->peers) & (1U << region->gpu)))
        return true;
    return (access & BW_SIM_WRITE ? region->writers : region->readers) & (1U << context->gpu);
}

static enum bw_sim_view view_for(unsigned faults, unsigned access)
{
    if ((faults & BW_SIM_NO_READ) && !(access & BW_SIM_WRITE))
        return BW_SIM_ZERO_VIEW;
    return faults & BW_SIM_DROP ? BW_SIM_PRIVATE_VIEW : BW_SIM_TRUE_VIEW;
}

/* Only virtual memory may continue into the next region. */
static bool covers(const struct bw_sim_context *context, const struct bw_sim_region *region,
                   uint64_t end, unsigned access)
{
    while (region->base + region->bytes < end) {
        if (region->kind != BW_SIM_VIRTUAL)
            return false;
        region = bw_sim_region_at(region->base + region->bytes);
        if (!region || region->kind != BW_SIM_VIRTUAL || !is_mapped_for(context, region, access))
            return false;
    }
    return true;
}

static bool find_route(const struct bw_sim_context *context, uint64_t address, uint64_t bytes,
                       unsigned access, struct bw_sim_route *route)
{
    const struct bw_sim_region *region = bw_sim_region_at(address);
    if (!region || bytes > UINT64_MAX - address ||
        !covers(context, region, address + bytes, access))
        return false;
    bool mapped = is_mapped_for(context, region, access);
    if (!mapped && (!(access & BW_SIM_BY_COPY) || region->kind == BW_SIM_VIRTUAL))
        return false;
    *route = (struct bw_sim_route){.memory = (void *)(uintptr_t)address,
                                   .owner = -1,
                                   .managed = region->kind == BW_SIM_MANAGED,
                                   .cached = region->cached};
    if (!bw_sim_on_device(region))
        return true;
    route->owner = bw_sim_extent_gpu(&region->extent);
    /* An import stays on its link whichever context copies it. */
    int accessor = mapped ? context->gpu : region->gpu;
    route->over_link = route->owner != accessor;
    if (route->over_link)
        route->faults = bw_sim_machine()->faults[accessor][route->owner];
    route->memory = bw_sim_view(address, view_for(route->faults, access));
    return true;
}

bool bw_sim_route(const struct bw_sim_context *context, uint64_t address, uint64_t bytes,
                  unsigned access, struct bw_sim_route *route)
{
    pthread_rwlock_rdlock(&bw_sim_regions_lock);
    bool found = find_route(context, address, bytes, access, route);
    pthread_rwlock_unlock(&bw_sim_regions_lock);
    return found;
}

bool bw_sim_route_or_fault(struct bw_sim_context *context, uint64_t address, uint64_t bytes,
                           unsigned access, struct bw_sim_route *route)
{
    if (bw_sim_route(context, address, bytes, access, route))
        return true;
    if (atomic_exchange(&context->error, BW_SIM_ILLEGAL_ADDRESS) == BW_SIM_OK)
        fprintf(stderr, "simulator: GPU %d may not %s %" PRIu64 " bytes at 0x%" PRIx64 "\n",
                context->gpu, access & BW_SIM_WRITE ? "write" : "read", bytes, address);
    return false;
}

bw_time bw_sim_cross(const struct bw_sim_context *context, const struct bw_sim_route *route,
                     uint64_t bytes)
{
    if (bytes && (route->over_link || route->owner < 0))
        bw_sim_count(route->over_link ? BW_SIM_LINK_BYTES : BW_SIM_HOST_BYTES, bytes);
    if (!route->faults)
        return 0;
    struct link *link = &links[context->gpu][route->owner];
    link->moved += bytes;
    if ((route->faults & BW_SIM_HANG) || ((route->faults & BW_SIM_LATE_HANG) &&
                                          link->moved > (uint64_t)bw_sim_machine()->hang_after))
        return BW_SIM_NEVER;
    if (!(route->faults & BW_SIM_SLOW))
        return 0;
    link->busy_until = (bw_time)(bw_max(link->busy_until, bw_now()) + bytes * SLOW_NS_PER_BYTE);
    return link->busy_until;
}

void bw_sim_corrupt(void *memory, uint64_t bytes)
{
    unsigned char *data = memory;
    for (uint64_t at = bw_min(bytes, CORRUPT_EVERY) / 2; at < bytes; at += CORRUPT_EVERY)
        data[at]++;
}
