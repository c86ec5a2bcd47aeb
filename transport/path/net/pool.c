#include "transport/path/net/pool.h"

#include <sys/mman.h>

#include "base/log.h"
#include "base/private_memory.h"
#include "transport/group/failure.h"
#include "transport/path/net/state.h"
#include "transport/path/segment.h"
#include "transport/plan/remote_fifo.h"
#include "transport/plan/steps.h"

/* The fields of a window, from the top: its pool, two shifts, and its offset in slots. */
#define POOL_AT 28
#define SLOT_SHIFT_AT 23
#define COUNT_SHIFT_AT 20

static uint64_t bytes_of(unsigned index)
{
    return (uint64_t)BW_POOL_BYTES << index / 2;
}

static bool is_on_device(unsigned index)
{
    return index % 2;
}

struct bw_window bw_window_decode(const struct bw_net *net, uint32_t window)
{
    const struct bw_pool *pool = &net->pools[window >> POOL_AT];
    uint64_t slot = UINT64_C(1) << (window >> SLOT_SHIFT_AT & 31);
    uint64_t base = pool->memory ? (uintptr_t)pool->memory : pool->on_gpu;
    return (struct bw_window){
        {(void *)(base + (window & ((1U << COUNT_SHIFT_AT) - 1)) * slot), slot, pool->region},
        1U << (window >> COUNT_SHIFT_AT & 7)};
}

static byway_status make_pinned(byway_group *group, struct bw_pool *pool, uint64_t bytes)
{
    void *memory;
    BW_TRY(bw_map_private(bytes, &memory));
    bw_place_near_gpu(group, memory, bytes);
    pool->memory = memory;
    BW_TRY(bw_segment_pin(group, memory, bytes, &pool->on_gpu));

    if (group->net->nics && bw_region_create(group->net->nics, BW_MEMORY_HOST, memory, bytes,
                                             &pool->region) != BYWAY_OK)
        bw_log(BW_LOG_WARN, "rank %d: a CPU will copy what its collectives send over rdma: %s",
               group->label, byway_last_error());
    return BYWAY_OK;
}

/* Without a region the pool is not used. */
static void make_on_device(byway_group *group, struct bw_pool *pool, uint64_t bytes)
{
    byway_status status = group->device->ops->allocate(group->device, bytes, &pool->on_gpu);
    if (status == BYWAY_OK) {
        group->footprint.device += bytes;
        status = bw_region_create(group->net->nics, BW_MEMORY_DEVICE, (void *)pool->on_gpu, bytes,
                                  &pool->region);
    }
    if (status != BYWAY_OK)
        bw_log(BW_LOG_WARN, "rank %d: its collectives use pinned memory, not GPUDirect: %s",
               group->label, byway_last_error());
}

static byway_status make_pool(byway_group *group, unsigned index)
{
    struct bw_pool *pool = &group->net->pools[index];
    struct bw_device *device = group->device;
    byway_status status = BYWAY_OK;
    BW_TRY(bw_group_check(group));
    if (atomic_load(&pool->made))
        return BYWAY_OK;

    if (device)
        BW_TRY(device->ops->enter(device));
    if (is_on_device(index))
        make_on_device(group, pool, bytes_of(index));
    else
        status = make_pinned(group, pool, bytes_of(index));
    if (device)
        device->ops->leave(device);
    atomic_store(&pool->made, status == BYWAY_OK);
    return status;
}

static byway_status open_pool(byway_group *group, unsigned index)
{
    struct bw_net *net = group->net;
    if (index < BW_POOLS && atomic_load(&net->pools[index].made))
        return BYWAY_OK;

    pthread_mutex_lock(&net->attach_lock);
    byway_status status = index < BW_POOLS ? make_pool(group, index) : bw_fail_memory();
    if (status != BYWAY_OK)
        status = bw_group_fail(group, bw_fail(status, "rank %d cannot make room for its peers: %s",
                                              group->label, byway_last_error()));
    pthread_mutex_unlock(&net->attach_lock);
    return status;
}

#define EACH_REMOTE_BINDING(binding, stage)                                   \
    for (struct bw_fifo_binding * (binding) = (stage)->bindings;              \
         (binding) < (stage)->bindings + (stage)->binding_count; (binding)++) \
        if ((binding)->conn->peer->remote)

/* The shape of each of the stage's FIFOs. Gives a pinned pool that has room for them all: the
 * smallest, unless that would be new and a larger one is in use. */
static unsigned divide(const struct bw_net *net, const struct bw_stage *stage,
                       struct bw_fifo_shape *shape)
{
    uint64_t fifos = 0;
    uint64_t chunks = 0;
    EACH_REMOTE_BINDING (binding, stage) {
        fifos++;
        chunks = bw_max(chunks, binding->advance);
    }

    *shape = bw_remote_fifo_shape(stage, fifos, chunks);
    unsigned index = 0;
    while (bytes_of(index) < fifos * bw_shape_bytes(shape))
        index += 2;
    for (unsigned made = index; made < BW_POOLS; made++)
        if (atomic_load(&net->pools[made].made))
            return made - is_on_device(made);
    return index;
}

static void give_window(struct bw_fifo_binding *binding, const struct bw_fifo_shape *shape,
                        unsigned index, uint64_t first_slot)
{
    const struct bw_pool *pool = &binding->conn->peer->group->net->pools[index];
    uint64_t offset = first_slot * shape->slot_bytes;
    binding->window = index << POOL_AT | __builtin_ctz(shape->slot_bytes) << SLOT_SHIFT_AT |
                      __builtin_ctz(shape->slot_count) << COUNT_SHIFT_AT | first_slot;
    binding->pooled = *binding->fifo;
    binding->pooled.shape = *shape;
    binding->pooled.slots = pool->memory ? pool->memory + offset : NULL;
    binding->pooled.slots_on_gpu = pool->on_gpu ? pool->on_gpu + offset : 0;
    binding->fifo = &binding->pooled;
}

/* Each end chooses its kind of memory alone. Until a pair has connected, its endpoint is not known
 * to reach the GPU. */
static void find_gpudirect(byway_group *group, const struct bw_stage *stage)
{
    bw_lock(&group->lock);
    EACH_REMOTE_BINDING (binding, stage) {
        const struct bw_endpoint *endpoint = bw_net_endpoint(binding->conn->peer, BW_COLLECTIVES);
        binding->by_gpudirect = endpoint && endpoint->gpudirect;
    }
    bw_unlock(&group->lock);
}

byway_status bw_pools_give_slots(struct bw_coll_plan *plan)
{
    byway_group *group = plan->group;
    bool by_gpu = bw_on_device(plan) && !group->device->id.no_kernels && group->net->gpudirect;
    for (struct bw_stage *stage = plan->stages; stage < plan->stages + plan->stage_count; stage++) {
        struct bw_fifo_shape shape;
        unsigned pinned = divide(group->net, stage, &shape);
        uint64_t first_slot = 0;
        if (by_gpu && stage->networked)
            find_gpudirect(group, stage);
        EACH_REMOTE_BINDING (binding, stage) {
            bool direct = binding->by_gpudirect;
            if (direct)
                BW_TRY(open_pool(group, pinned + 1));
            unsigned index = pinned + (direct && group->net->pools[pinned + 1].region);
            BW_TRY(open_pool(group, index));
            give_window(binding, &shape, index, first_slot);
            first_slot += shape.slot_count;
        }
    }
    return BYWAY_OK;
}

void bw_pools_leave_gpu(byway_group *group)
{
    struct bw_device *device = group->device;
    for (unsigned index = 0; group->net && index < BW_POOLS; index++) {
        struct bw_pool *pool = &group->net->pools[index];
        if (!pool->on_gpu)
            continue;
        bw_region_destroy(pool->region);
        pool->region = NULL;
        if (pool->memory)
            device->ops->unpin(device, pool->memory);
        else
            device->ops->release(device, pool->on_gpu);
    }
}

void bw_pools_free(struct bw_net *net)
{
    for (unsigned index = 0; index < BW_POOLS; index++) {
        bw_region_destroy(net->pools[index].region);
        if (net->pools[index].memory)
            munmap(net->pools[index].memory, bytes_of(index));
    }
}
