#include "transport/coll_setup.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "transport/enqueue/launch_order.h"
#include "transport/exec/kernel/pool.h"
#include "transport/exec/queue.h"
#include "transport/group/graph_resources.h"
#include "transport/monitor/hang_detector.h"
#include "transport/path/link_table_rows.h"
#include "transport/path/multicast.h"

/* One bounce buffer is for collectives, and one for the NaN check of sends. */
static size_t office_bytes(const byway_group *group)
{
    bool bounces = group->device && group->device->id.no_kernels;
    return bw_round_up(sizeof(struct bw_office) + (bounces ? 2 * BW_BOUNCE_PIECE : 0), 64 * BW_KIB);
}

static byway_status open_office(struct bw_relay *relay)
{
    byway_group *group = relay->source.group;
    size_t bytes = office_bytes(group);
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return bw_fail_errno("cannot map %zu bytes for collectives", bytes);
    madvise(memory, bytes, MADV_DONTFORK);
    relay->office = memory;
    relay->office_bytes = bytes;
    if (group->device) {
        BW_TRY(group->device->ops->pin(group->device, memory, bytes, &relay->office_on_gpu));
        group->footprint.pinned += bytes;
    }
    relay->eager.counter = &relay->office->eager;
    relay->eager.on_gpu = relay->office_on_gpu + offsetof(struct bw_office, eager);
    relay->replay.counter = &relay->office->replay;
    relay->replay.on_gpu = relay->office_on_gpu + offsetof(struct bw_office, replay);
    return BYWAY_OK;
}

static byway_status open_streams(struct bw_relay *relay)
{
    const byway_group *group = relay->source.group;
    const struct bw_peer *self = &group->peers[group->rank];
    struct bw_device *device = group->device;
    uint64_t capture;

    BW_EACH_PEER (peer, group) {
        if (peer->chosen == BYWAY_PATH_P2P)
            relay->copying = bw_ledger_on_gpu(group, offsetof(struct bw_ledger, copying));
        relay->checks_hold |= peer->island == self->island && !atomic_load(&peer->home);
    }
    BW_TRY(device->ops->stream_create(device, &relay->own_stream));
    BW_TRY(bw_order_create(relay));
    return device->ops->stream_identify(device, relay->own_stream, &relay->own_stream_id, &capture);
}

byway_status bw_relay_create(byway_group *group)
{
    struct bw_relay *relay = calloc(1, sizeof *relay);
    if (!relay)
        return bw_fail_memory();
    relay->source = (struct bw_source){.group = group, .kind = BW_FROM_RELAY};
    relay->ledger = &group->home->ledger;
    pthread_mutex_init(&relay->post_lock, NULL);
    pthread_mutex_init(&group->kernel.pool_lock, NULL);
    pthread_mutex_init(&relay->screen_lock, NULL);
    pthread_mutex_init(&relay->stray_lock, NULL);
    bw_store(&relay->ledger->finished, BW_CALL_END(0));
    bw_store(&relay->ledger->clean, 1);

    relay->lookout = bw_lookout_create(group->ranks);
    byway_status status = relay->lookout ? open_office(relay) : bw_fail_memory();
    if (status == BYWAY_OK && group->device)
        status = open_streams(relay);
    /* Releases it to the rank's two threads. Even in part, it is freed with the group. */
    atomic_store(&group->relay, relay);
    BW_TRY(status);
    group->hear = bw_lookout_hear;
    BW_TRY(bw_chart_gather(group, &relay->chart));
    return bw_chart_is_all_staged(group, relay->chart) ? bw_multicast_create(group) : BYWAY_OK;
}

void bw_relay_unpin(byway_group *group)
{
    struct bw_relay *relay = group->relay;
    struct bw_device *device = group->device;
    if (!relay)
        return;
    if (relay->own_stream)
        device->ops->stream_destroy(device, relay->own_stream);
    bw_order_release(relay);
    bw_pool_unpin(group);
    bw_multicast_unpin(group);
    if (relay->office_on_gpu)
        device->ops->unpin(device, relay->office);
}

void bw_relay_free(byway_group *group)
{
    struct bw_relay *relay = group->relay;
    if (!relay)
        return;
    bw_graphs_free(relay);
    bw_order_free(relay);
    for (; relay->jobs_out < relay->jobs_in; relay->jobs_out++)
        free(relay->jobs[relay->jobs_out % BW_LOG].program);
    if (relay->office)
        munmap(relay->office, relay->office_bytes);
    bw_chart_free(relay->chart);
    free(relay->lookout);
    bw_pool_free(group);
    bw_multicast_free(group);
    bw_queues_free(group);
    free(relay);
}
