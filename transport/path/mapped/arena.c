#include "transport/path/mapped/arena.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "transport/group/control.h"
#include "transport/group/monitor_wake.h"
#include "transport/group/quiesce.h"

/* Another process's arena, as one GPU context of this process has mapped it. */
struct mapping {
    struct bw_import import; /* first, since a peer points to it */
    LIST_ENTRY(mapping) entry;
    unsigned char process[sizeof((struct bw_peer_info){0}).process];
    uint64_t serial;
    struct bw_device place; /* only to compare with */
    uint64_t allocation;
    unsigned holders;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* after the process's */
static LIST_HEAD(, mapping) mappings;

static void start_afresh(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    LIST_INIT(&mappings);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, start_afresh);
}

static bool same_context(const struct bw_device *a, const struct bw_device *b)
{
    return a->ops == b->ops && a->id.ordinal == b->id.ordinal && a->context == b->context;
}

/* The id of the device allocation at an address, plus one; or 0 if there is none. A reset of the
 * device changes it. */
static uint64_t allocation_at(const struct bw_device *device, uint64_t address)
{
    struct bw_pointer_info info;
    device->ops->classify((const void *)(uintptr_t)address, &info);
    return info.kind == BW_MEMORY_DEVICE && info.bytes ? info.id + 1 : 0;
}

/* No GPU will touch the group's device buffers again. A death does not show that: the dead
 * process's kernels can outlast its sockets. */
static bool all_have_retired(const byway_group *group)
{
    if (!group->teardown.retired)
        return false;
    BW_EACH_PEER (peer, group)
        if (peer->device_buffer && !bw_is_self(peer) && !bw_control_has_retired(peer))
            return false;
    return true;
}

/* It must not be more than twice the size, since the new group may keep it for good. */
static bool can_take_over(const byway_group *group, const byway_group *old, uint64_t bytes)
{
    const struct bw_arena *arena = old->device_memory.arena;
    return arena && arena->user == old && arena->bytes >= bytes && arena->bytes <= 2 * bytes &&
           same_context(old->device, group->device) && all_have_retired(old) && arena->allocation &&
           arena->allocation == allocation_at(group->device, arena->address);
}

static uint64_t lease_in(const struct bw_arena *arena)
{
    return arena->address + arena->bytes - BW_ARENA_TAIL +
           (uint64_t)arena->takeovers * BW_ARENA_LINE % BW_ARENA_TAIL;
}

static bool take_over(byway_group *group, uint64_t bytes)
{
    struct bw_arena *best = NULL;
    bw_monitor_read_now();
    for (const byway_group *old = *bw_process_lock(); old; old = old->teardown.next)
        if (old->teardown.destroyed && can_take_over(group, old, bytes) &&
            (!best || old->device_memory.arena->bytes < best->bytes))
            best = old->device_memory.arena;
    if (best) {
        best->holders++;
        best->takeovers++;
        best->user = group;
        group->device_memory.lease_on_gpu = lease_in(best);
    }
    group->device_memory.arena = best;
    bw_process_unlock();
    return best != NULL;
}

byway_status bw_arena_acquire(byway_group *group, uint64_t bytes)
{
    static _Atomic uint64_t serials; /* only a count, ordering nothing */
    struct bw_device *device = group->device;
    if (take_over(group, bytes))
        return BYWAY_OK;
    struct bw_arena *arena = malloc(sizeof *arena);
    if (!arena)
        return bw_fail_memory();
    *arena = (struct bw_arena){.bytes = bytes, .serial = ++serials, .holders = 1, .user = group};
    byway_status status = device->ops->allocate(device, bytes, &arena->address);
    if (status != BYWAY_OK) {
        free(arena);
        return status;
    }
    arena->allocation = allocation_at(device, arena->address);
    group->device_memory.arena = arena;
    group->device_memory.lease_on_gpu = lease_in(arena);
    return BYWAY_OK;
}

void bw_arena_release(byway_group *group)
{
    struct bw_arena *arena = group->device_memory.arena;
    if (!arena)
        return;
    group->device_memory.arena = NULL;
    if (arena->user == group)
        arena->user = NULL;
    if (--arena->holders)
        return;
    group->device->ops->release(group->device, arena->address);
    free(arena);
}

static struct mapping *find_mapping(const struct bw_peer *peer, uint64_t serial, uint64_t bytes)
{
    const struct bw_device *device = peer->group->device;
    struct mapping *mapping;
    LIST_FOREACH (mapping, &mappings, entry)
        if (mapping->serial == serial && mapping->import.bytes == bytes &&
            !memcmp(mapping->process, peer->info->process, sizeof mapping->process) &&
            same_context(&mapping->place, device) && mapping->allocation &&
            mapping->allocation == allocation_at(device, mapping->import.base))
            return mapping;
    return NULL;
}

static byway_status add_mapping(const struct bw_peer *peer, uint64_t serial,
                                const struct bw_export *shared, struct mapping **added)
{
    struct bw_device *device = peer->group->device;
    struct mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return bw_fail_memory();
    *mapping = (struct mapping){.serial = serial, .place = *device};
    memcpy(mapping->process, peer->info->process, sizeof mapping->process);
    byway_status status = device->ops->map(device, shared, &mapping->import);
    if (status != BYWAY_OK) {
        free(mapping);
        return status;
    }
    mapping->allocation = allocation_at(device, mapping->import.base);
    LIST_INSERT_HEAD(&mappings, mapping, entry);
    *added = mapping;
    return BYWAY_OK;
}

byway_status bw_arena_map(struct bw_peer *peer, uint64_t serial, const struct bw_export *shared)
{
    if (peer->arena) /* for an earlier path, whose trial failed */
        return peer->arena->bytes == shared->bytes
                   ? BYWAY_OK
                   : bw_fail(BYWAY_ERR_MISMATCH, "it has shared two different arenas");
    pthread_mutex_lock(&lock);
    struct mapping *mapping = find_mapping(peer, serial, shared->bytes);
    byway_status status = mapping ? BYWAY_OK : add_mapping(peer, serial, shared, &mapping);
    if (mapping) {
        mapping->holders++;
        peer->arena = &mapping->import;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void bw_arena_unmap(struct bw_peer *peer)
{
    struct bw_device *device = peer->group->device;
    struct mapping *mapping = (struct mapping *)peer->arena;
    if (!mapping)
        return;
    peer->arena = NULL;
    pthread_mutex_lock(&lock);
    if (!--mapping->holders) {
        LIST_REMOVE(mapping, entry);
        device->ops->unmap(device, &mapping->import);
        free(mapping);
    }
    pthread_mutex_unlock(&lock);
}
