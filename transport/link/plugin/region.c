#include "transport/link/plugin/region.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/private_memory.h"
#include "base/text.h"
#include "transport/link/plugin/conn.h"

/* One region's registration with one comm. It is on the lists of both. */
struct bw_key {
    struct bw_plugin_region *region;
    struct bw_keys *keys;
    struct bw_key *next_of_region;
    struct bw_key *next_of_comm;
    void *key;
};

static struct bw_worker *worker_of(const struct bw_plugin_region *region)
{
    return (struct bw_worker *)region->region.nics;
}

byway_status bw_keys_find(struct bw_keys *keys, struct bw_region *memory, void **key)
{
    struct bw_plugin_region *region = bw_plugin_region(memory);
    struct bw_key *found = keys->first;
    while (found && found->region != region)
        found = found->next_of_comm;
    if (!found) {
        void *made = NULL;
        if (!(found = malloc(sizeof *found)))
            return bw_fail_memory();
        if (bw_session_register(&worker_of(region)->session, keys->comm, memory,
                                region->dmabuf.fd < 0 ? NULL : &region->dmabuf,
                                &made) != BYWAY_OK) {
            free(found);
            return BYWAY_ERR_SYSTEM;
        }
        *found = (struct bw_key){region, keys, region->keys, keys->first, made};
        region->keys = keys->first = found;
    }
    *key = found->key;
    return BYWAY_OK;
}

static void drop(struct bw_worker *worker, struct bw_key *key)
{
    struct bw_key **link = &key->region->keys;
    while (*link != key)
        link = &(*link)->next_of_region;
    *link = key->next_of_region;
    for (link = &key->keys->first; *link != key;)
        link = &(*link)->next_of_comm;
    *link = key->next_of_comm;
    bw_session_deregister(&worker->session, key->keys->comm, key->key);
    free(key);
}

void bw_keys_drop(struct bw_worker *worker, struct bw_keys *keys)
{
    for (struct bw_key *key = keys->first, *next; key; key = next) {
        next = key->next_of_comm;
        drop(worker, key);
    }
}

static struct bw_plugin_region *region_of(struct bw_job *job)
{
    return (struct bw_plugin_region *)((char *)job - offsetof(struct bw_plugin_region, job));
}

/* Where a plug-in caches registrations, this one also makes the later ones quick. */
static bool try_region(struct bw_job *job)
{
    struct bw_plugin_region *region = region_of(job);
    if (bw_keys_find(region->tried_on, &region->region, &(void *){NULL}) != BYWAY_OK)
        bw_text_copy(region->refusal, sizeof region->refusal, byway_last_error());
    atomic_store(&region->tried, true);
    return true;
}

static void free_region(struct bw_job *job)
{
    struct bw_plugin_region *region = region_of(job);
    for (struct bw_key *key = region->keys, *next; key; key = next) {
        next = key->next_of_region;
        drop(worker_of(region), key);
    }
    if (region->dmabuf.fd >= 0)
        close(region->dmabuf.fd);
    if (region->is_block)
        munmap(region->region.address, region->region.bytes);
    free(region);
}

static struct bw_plugin_region *new_region(struct bw_region memory)
{
    struct bw_plugin_region *region = malloc(sizeof *region);
    if (region)
        *region = (struct bw_plugin_region){
            memory, {try_region, NULL, free_region}, {.fd = -1, .needs_flush = memory.on_device}};
    return region;
}

byway_status bw_plugin_block_create(struct bw_worker *worker, size_t bytes,
                                    struct bw_region **block)
{
    void *memory;
    BW_TRY(bw_map_private(bytes, &memory));
    struct bw_plugin_region *region = new_region((struct bw_region){&worker->nics, memory, bytes});
    if (!region) {
        munmap(memory, bytes);
        return bw_fail_memory();
    }
    region->is_block = true;
    *block = &region->region;
    return BYWAY_OK;
}

/* The descriptor is kept for later comms: the worker cannot export while the program is in a free.
 */
static byway_status export_region(struct bw_worker *worker, struct bw_plugin_region *region)
{
    struct bw_device *gpu = worker->terms.gpu;
    struct bw_dmabuf dmabuf;
    bw_fd_reserve_standard();
    BW_TRY(gpu->ops->export_dmabuf(gpu, (uintptr_t)region->region.address, region->region.bytes,
                                   &dmabuf));
    dmabuf.needs_flush |= bw_worker_device(worker)->always_flush;
    region->dmabuf = dmabuf;
    return BYWAY_OK;
}

static bool is_tried(void *region)
{
    return atomic_load(&((struct bw_plugin_region *)region)->tried);
}

static byway_status offer(struct bw_worker *worker, struct bw_plugin_region *region)
{
    if (region->region.on_device && worker->by_dmabuf)
        BW_TRY(export_region(worker, region));
    region->tried_on = &worker->self->duplexes[BW_LOOP].comms[BW_INWARD].keys;
    bw_worker_post(worker, &region->job);
    BW_TRY(bw_worker_await(worker, is_tried, region,
                           worker->timeouts.probe * (1 + (bw_time)(region->region.bytes / BW_GIB)),
                           "registered memory"));
    return *region->refusal ? bw_fail(BYWAY_ERR_UNSUPPORTED, "%s", region->refusal) : BYWAY_OK;
}

byway_status bw_plugin_region_create(struct bw_worker *worker, enum bw_memory_kind kind,
                                     void *address, size_t bytes, struct bw_region **made)
{
    struct bw_plugin_region *region =
        new_region((struct bw_region){&worker->nics, address, bytes, kind == BW_MEMORY_DEVICE});
    if (!region)
        return bw_fail_memory();
    byway_status status = offer(worker, region);
    if (status == BYWAY_OK)
        *made = &region->region;
    else
        bw_worker_end(worker, &region->job);
    return status;
}

/* A plug-in's cache would give the old registration for new memory at the same address. */
void bw_plugin_region_destroy(struct bw_region *memory)
{
    if (!memory)
        return;
    struct bw_plugin_region *region = bw_plugin_region(memory);
    struct bw_worker *worker = worker_of(region);
    bool is_block = region->is_block;
    bw_worker_end(worker, &region->job);
    if (!is_block)
        bw_worker_settle(worker);
}
