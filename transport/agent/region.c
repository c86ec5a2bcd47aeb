#include "transport/agent/region.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "transport/agent/peer.h"
#include "transport/create.h"

/* A key starts with a number that finds its region. The rest is random. */
#define SERIAL_BYTES sizeof(uint64_t)

void bw_region_drop(byway_region *region)
{
    if (--region->references)
        return;
    if (region->peer) {
        bw_peer_release_grant(region->peer, region);
        return;
    }
    region->agent->references--;
    free(region);
}

void bw_region_free_handle(byway_region *region)
{
    LIST_REMOVE(region, entry);
    bw_region_drop(region);
}

void bw_region_use(byway_region *region)
{
    region->uses++;
    region->references++;
}

void bw_region_unuse(byway_region *region)
{
    if (!--region->uses && region->is_withdrawn)
        bw_agent_wake(region->agent);
    bw_region_drop(region);
}

byway_region *bw_region_find(const byway_agent *agent, const byway_key *key)
{
    byway_region *region;
    LIST_FOREACH (region, &agent->regions, entry)
        if (!memcmp(&region->key, key, SERIAL_BYTES))
            break;
    return region && !region->is_withdrawn && !sodium_memcmp(&region->key, key, sizeof *key)
               ? region
               : NULL;
}

/* What this process may do with host memory, since a transfer must not be able to crash it. */
static unsigned access_to(uint64_t address, uint64_t end)
{
    unsigned access = BYWAY_READ | BYWAY_WRITE;
    FILE *maps = fopen("/proc/self/maps", "re");
    char *line = NULL;
    if (!maps)
        return access;
    for (size_t room = 0; address < end && getline(&line, &room, maps) > 0;) {
        char *rest;
        uint64_t from = strtoull(line, &rest, 16);
        uint64_t to = strtoull(rest + 1, &rest, 16);
        if (from > address || to <= address)
            continue;
        access &= (rest[1] == 'r' ? BYWAY_READ : 0) | (rest[2] == 'w' ? BYWAY_WRITE : 0);
        address = to;
    }
    free(line);
    fclose(maps);
    return address < end ? 0 : access;
}

static byway_status check_host_memory(byway_region *region)
{
    unsigned access = access_to(region->address, region->address + region->bytes);
    region->is_read_only = !(access & BYWAY_WRITE);
    if (access & BYWAY_READ && !(region->rights & ~access))
        return BYWAY_OK;
    return bw_fail(BYWAY_ERR_ARGUMENT, "the %zu bytes at %p are not all %s", (size_t)region->bytes,
                   (void *)region->address,
                   access & BYWAY_READ ? "writable, as BYWAY_WRITE needs" : "mapped and readable");
}

static byway_status check_gpu(const struct bw_device *device, const void *at,
                              const struct bw_pointer_info *info)
{
    if (!device)
        return bw_fail(BYWAY_ERR_ARGUMENT,
                       "%p is GPU memory, but the agent has no GPU: set `gpu` in its options", at);
    if (info->vendor && info->vendor != device->id.vendor)
        return bw_fail(BYWAY_ERR_ARGUMENT, "%p is on a GPU of %s, but the agent uses one of %s", at,
                       byway_vendor_name(info->vendor), byway_vendor_name(device->id.vendor));
    if (info->ordinal >= 0 && info->ordinal != device->id.ordinal)
        return bw_fail(BYWAY_ERR_ARGUMENT, "%p is on GPU %d, but the agent uses GPU %d", at,
                       info->ordinal, device->id.ordinal);
    return BYWAY_OK;
}

/* Virtual memory may be mapped in many pieces. */
static byway_status classify(byway_region *region)
{
    const struct bw_device *device = region->agent->device;
    const struct bw_device_ops *classifier = bw_classifier_for(device);
    for (uint64_t at = region->address; at < region->address + region->bytes;) {
        struct bw_pointer_info info = {BW_MEMORY_HOST};
        if (classifier)
            classifier->classify((const void *)at, &info);
        if (info.kind == BW_MEMORY_HOST && !region->on_device)
            return check_host_memory(region);
        if (info.kind == BW_MEMORY_HOST)
            return bw_fail(BYWAY_ERR_ARGUMENT,
                           "the %zu bytes at %p run past the end of their GPU memory",
                           (size_t)region->bytes, (void *)region->address);
        BW_TRY(check_gpu(device, (const void *)at, &info));
        region->on_device = true;
        if (info.base + info.bytes <= at) /* the driver does not say where it ends */
            break;
        at = info.base + info.bytes;
    }
    return BYWAY_OK;
}

static const char *complaint_about(const void *buffer, size_t bytes, unsigned rights)
{
    if (!buffer)
        return "the buffer is NULL";
    if (!bytes)
        return "the size is 0";
    if (bytes > BW_OFFSET_MAX || bytes > UINTPTR_MAX - (uintptr_t)buffer)
        return "the size is too large";
    return rights & ~(BYWAY_READ | BYWAY_WRITE)
               ? "`rights` may hold only BYWAY_READ and BYWAY_WRITE"
               : NULL;
}

byway_status byway_region_register(byway_agent *agent, void *buffer, size_t bytes, unsigned rights,
                                   byway_region **region)
{
    BW_TRY(bw_agent_usable(agent, "agent"));
    const char *complaint = region ? complaint_about(buffer, bytes, rights) : "`region` is NULL";
    if (complaint)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_region_register: %s", complaint);
    byway_region checked = {agent, NULL, (uintptr_t)buffer, bytes, rights, .references = 1};
    BW_TRY(classify(&checked));
    bw_sides_tidy();
    byway_region *made = malloc(sizeof *made);
    if (!made)
        return bw_fail_memory();
    *made = checked;
    randombytes_buf(&made->key, sizeof made->key);
    bw_agent_lock(agent);
    agent->serials++;
    memcpy(&made->key, &agent->serials, SERIAL_BYTES);
    agent->references++;
    LIST_INSERT_HEAD(&agent->regions, made, entry);
    bw_agent_unlock(agent);
    *region = made;
    return BYWAY_OK;
}

static byway_status check_own(const byway_region *region, const char *call)
{
    BW_TRY(bw_agent_usable(region ? region->agent : NULL, "region"));
    if (region->peer)
        return bw_fail(BYWAY_ERR_ARGUMENT, "%s: the region is imported, and not the agent's own",
                       call);
    return BYWAY_OK;
}

byway_status byway_region_key(const byway_region *region, byway_key *key)
{
    BW_TRY(check_own(region, "byway_region_key"));
    if (!key)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_region_key: `key` is NULL");
    *key = region->key;
    return BYWAY_OK;
}

size_t byway_region_bytes(const byway_region *region)
{
    return region ? region->bytes : 0;
}

static bool is_unused(void *region)
{
    return !((byway_region *)region)->uses;
}

byway_status byway_region_withdraw(byway_region *region, double seconds)
{
    struct bw_agent_side *side;
    BW_TRY(check_own(region, "byway_region_withdraw"));
    if (!(seconds >= 0))
        return bw_fail(BYWAY_ERR_ARGUMENT, "`seconds` is negative, or not a number");
    byway_agent *agent = region->agent;
    bw_time duration = seconds > 0 ? bw_duration_of(seconds) : agent->config->timeouts.stall;
    byway_status status = BYWAY_OK;
    bw_agent_lock(agent);
    region->is_withdrawn = true;
    if (region->uses) {
        agent->withdrawals++;
        LIST_FOREACH (side, &agent->sides, entry)
            bw_side_wake(side);
    }
    if (bw_agent_await(agent, is_unused, region, duration))
        bw_region_free_handle(region);
    else
        status = bw_fail(BYWAY_ERR_LENT,
                         "the key is withdrawn, but after %.3g s a transfer of this agent's, its "
                         "GPU or a peer's can still touch the %zu bytes at %p, which stay lent",
                         bw_seconds(duration), (size_t)region->bytes, (void *)region->address);
    bw_agent_unlock(agent);
    return status;
}

byway_status byway_region_release(byway_region *region)
{
    if (bw_agent_usable(region ? region->agent : NULL, "region") != BYWAY_OK)
        return BYWAY_OK;
    if (!region->peer)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_region_release: the region is the agent's own; "
                                           "call byway_region_withdraw()");
    byway_agent *agent = region->agent;
    bw_agent_lock(agent);
    bw_region_free_handle(region);
    bw_agent_unlock(agent);
    return BYWAY_OK;
}
