#include "transport/path/own_memory.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/private_memory.h"
#include "transport/path/net/state.h"
#include "transport/path/segment.h"

byway_status bw_own_memory_add(byway_group *group, void *memory, size_t bytes,
                               struct bw_own_memory **added)
{
    struct bw_own_memory *own = malloc(sizeof *own);
    if (!own)
        return bw_fail_memory();
    *own = (struct bw_own_memory){group->own_memories, memory, bytes};
    *added = group->own_memories = own;
    return bw_segment_pin(group, memory, bytes, &own->on_gpu);
}

byway_status bw_own_memory_make(byway_group *group, size_t bytes, struct bw_own_memory **added)
{
    void *memory;
    BW_TRY(bw_map_private(bytes, &memory));
    bw_place_near_gpu(group, memory, bytes);
    byway_status status = bw_own_memory_add(group, memory, bytes, added);
    if (!*added)
        munmap(memory, bytes);
    return status;
}

void bw_own_memory_register(byway_group *group, struct bw_own_memory *own)
{
    if (group->net->nics && bw_region_create(group->net->nics, BW_MEMORY_HOST, own->memory,
                                             own->bytes, &own->region) != BYWAY_OK)
        bw_log(BW_LOG_WARN, "%s: rank %d will copy what crosses rdma once more: %s", group->title,
               group->label, byway_last_error());
}

void bw_own_memories_unpin(byway_group *group)
{
    for (const struct bw_own_memory *own = group->own_memories; own; own = own->next)
        if (own->on_gpu)
            group->device->ops->unpin(group->device, own->memory);
}

void bw_own_memories_free(byway_group *group)
{
    for (struct bw_own_memory *own; (own = group->own_memories); free(own)) {
        group->own_memories = own->next;
        bw_region_destroy(own->region);
        munmap(own->memory, own->bytes);
    }
}
