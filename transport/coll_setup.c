#include "transport/coll_setup.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "transport/enqueue/launch_order.h"
#include "transport/exec/kernel/pool.h"
#include "transport/exec/queue.h"
#include "transport/group/graph_resources.h"
#include "transport/monitor/hang_detector.h"
#include "transport/path/link_table.h"
#include "transport/path/multicast.h"

/* One bounce buffer is for collectives, and one for the NaN check of sends. */
static size_t control_block_bytes(const byway_group *group)
{
    bool bounces = group->device && group->device->id.no_kernels;
    return bw_round_up(sizeof(struct bw_control_block) + (bounces ? 2 * BW_BOUNCE_CHUNK : 0),
                       64 * BW_KIB);
}

static byway_status open_control_block(struct bw_coll *coll)
{
    byway_group *group = coll->source.group;
    size_t bytes = control_block_bytes(group);
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return bw_fail_errno("cannot map %zu bytes for collectives", bytes);
    madvise(memory, bytes, MADV_DONTFORK);
    coll->control_block = memory;
    coll->control_block_bytes = bytes;
    if (group->device) {
        BW_TRY(group->device->ops->pin(group->device, memory, bytes, &coll->control_block_on_gpu));
        group->footprint.pinned += bytes;
    }
    coll->eager.counter = &coll->control_block->eager;
    coll->eager.on_gpu = coll->control_block_on_gpu + offsetof(struct bw_control_block, eager);
    coll->replay.counter = &coll->control_block->replay;
    coll->replay.on_gpu = coll->control_block_on_gpu + offsetof(struct bw_control_block, replay);
    return BYWAY_OK;
}

static byway_status open_streams(struct bw_coll *coll)
{
    const byway_group *group = coll->source.group;
    const struct bw_peer *self = &group->peers[group->rank];
    struct bw_device *device = group->device;
    uint64_t capture;

    BW_EACH_PEER (peer, group) {
        if (peer->chosen == BYWAY_PATH_P2P)
            coll->copying =
                bw_coll_counters_on_gpu(group, offsetof(struct bw_coll_counters, copying));
        coll->checks_hold |= peer->node == self->node && !atomic_load(&peer->shared_block);
    }
    BW_TRY(device->ops->stream_create(device, &coll->own_stream));
    BW_TRY(bw_order_create(coll));
    return device->ops->stream_identify(device, coll->own_stream, &coll->own_stream_id, &capture);
}

byway_status bw_coll_create(byway_group *group)
{
    struct bw_coll *coll = calloc(1, sizeof *coll);
    if (!coll)
        return bw_fail_memory();
    coll->source = (struct bw_source){.group = group, .kind = BW_FROM_COLL};
    coll->counters = &group->shared_block->counters;
    pthread_mutex_init(&coll->post_lock, NULL);
    pthread_mutex_init(&group->kernel.pool_lock, NULL);
    pthread_mutex_init(&coll->nan_check_lock, NULL);
    pthread_mutex_init(&coll->stray_lock, NULL);
    bw_store(&coll->counters->finished, BW_CALL_END(0));
    bw_store(&coll->counters->clean, 1);

    coll->hang_detector = bw_hang_detector_create(group->ranks);
    byway_status status = coll->hang_detector ? open_control_block(coll) : bw_fail_memory();
    if (status == BYWAY_OK && group->device)
        status = open_streams(coll);
    /* Releases it to the rank's two threads. Even in part, it is freed with the group. */
    atomic_store(&group->coll, coll);
    BW_TRY(status);
    BW_TRY(bw_link_table_gather(group, &coll->link_table));
    if (bw_link_table_is_all_staged(coll->link_table))
        BW_TRY(bw_multicast_create(group));
    coll->link_table->multicasts = group->peers[group->rank].multicast.mapping != NULL;
    return BYWAY_OK;
}

void bw_coll_destroy_streams(byway_group *group)
{
    struct bw_coll *coll = group->coll;
    if (!coll)
        return;
    if (coll->own_stream)
        group->device->ops->stream_destroy(group->device, coll->own_stream);
    bw_order_release(coll);
}

void bw_coll_unpin(byway_group *group)
{
    struct bw_coll *coll = group->coll;
    struct bw_device *device = group->device;
    if (!coll)
        return;

    bw_pool_unpin(group);
    bw_multicast_unpin(group);
    if (coll->control_block_on_gpu)
        device->ops->unpin(device, coll->control_block);
}

void bw_coll_free(byway_group *group)
{
    struct bw_coll *coll = group->coll;
    if (!coll)
        return;
    bw_graphs_free(coll);
    bw_order_free(coll);
    for (; coll->calls_out < coll->calls_in; coll->calls_out++)
        free(coll->calls[coll->calls_out % BW_LOG].plan);
    if (coll->control_block)
        munmap(coll->control_block, coll->control_block_bytes);
    bw_link_table_free(coll->link_table);
    free(coll->hang_detector);
    bw_pool_free(group);
    bw_multicast_free(group);
    bw_queues_free(group);
    free(coll);
}
