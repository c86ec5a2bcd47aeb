#include "transport/path/shared_memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/private_memory.h"
#include "transport/bootstrap/config.h"
#include "transport/group/control.h"
#include "transport/group/device_layout.h"
#include "transport/group/hold.h"
#include "transport/path/segment.h"

#define CHANNEL_BYTES (40 * BW_KIB)
_Static_assert(sizeof(struct bw_channel) <= CHANNEL_BYTES,
               "the connection must follow its channel");
_Static_assert(sizeof(struct bw_shared_block) <= BW_SHARED_BLOCK_BYTES,
               "the positions must follow the home");

/* Processes on one GPU take turns at it, and a spinning kernel uses up the whole of its turn. On a
 * serial GPU it may also keep another thread's kernel from starting. */
static bool has_gpu_to_itself(const byway_group *group, const struct bw_peer_info *info)
{
    for (const struct bw_peer_info *other = group->infos; other < group->infos + group->ranks;
         other++)
        if (other != info && bw_has_gpu(other) && bw_may_share_kernel(other, info) &&
            bw_gpu_same(&other->gpu, &info->gpu) &&
            (info->gpu.serial || memcmp(other->process, info->process, sizeof info->process) != 0))
            return false;
    return true;
}

/* Sends and receives on several streams need several kernels at once, which a serial GPU may not
 * run. */
static void choose_executors(struct bw_peer *peer)
{
    const struct bw_gpu_id *gpu = &peer->info->gpu;
    enum bw_executor executor = BW_EXECUTOR_CPU;
    if (bw_has_gpu(peer->info))
        executor = !gpu->no_spin && has_gpu_to_itself(peer->group, peer->info) ? BW_EXECUTOR_KERNEL
                                                                               : BW_EXECUTOR_STREAM;
    peer->executors[BW_COLLECTIVES] = executor;
    peer->executors[BW_MESSAGES] = gpu->serial ? BW_EXECUTOR_STREAM : executor;
}

/* Most ranks of a large group send to a few remote peers. So the first get large FIFOs, and the
 * many of an all-to-all get less. */
static int ranks_to_make_room_for(const byway_group *group)
{
    int ranks = 4;
    BW_EACH_ATTACHED (peer, group)
        ranks += peer->remote;
    return (int)bw_min(ranks, group->ranks);
}

static void init_conns(struct bw_peer *peer, enum bw_traffic traffic)
{
    byway_group *group = peer->group;
    struct bw_conn_facts facts = {traffic,
                                  {bw_own_executor(group, traffic),
                                   peer->remote ? BW_EXECUTOR_CPU : peer->executors[traffic]},
                                  peer->remote ? ranks_to_make_room_for(group) : group->node_size,
                                  peer->remote,
                                  bw_is_self(peer)};
    if (group->title) /* agents only prove their path with these, so they get the smallest */
        facts.ranks = BW_RANKS_MAX;
    size_t first = 2 * ((traffic == BW_MESSAGES ? (size_t)group->ranks : 0) + peer->rank);
    for (int role = 0; role < 2; role++) {
        struct bw_conn *conn = &peer->conns[traffic][role];
        *conn =
            (struct bw_conn){peer, role, .state = &group->shared.positions->states[first + role]};
        bw_conn_init(conn, &facts);
    }
}

static size_t bytes_for(const struct bw_peer *peer, enum bw_traffic traffic)
{
    return (traffic == BW_MESSAGES ? CHANNEL_BYTES : 0) + bw_conn_host_bytes(peer->conns[traffic]);
}

byway_status bw_shared_block_create(byway_group *group)
{
    void *shared_block;
    group->shared.shared_block_bytes =
        BW_SHARED_BLOCK_BYTES + bw_round_up(bw_positions_bytes(group), 4 * BW_KIB);
    BW_TRY(bw_segment_make(group, group->shared.shared_block_bytes, &group->shared.shared_block_fd,
                           &shared_block));
    group->shared_block = shared_block;
    group->shared.positions = (struct bw_positions *)((char *)shared_block + BW_SHARED_BLOCK_BYTES);
    bw_hold_init(group);
    atomic_store(&group->peers[group->rank].shared_block, group->shared_block);
    return BYWAY_OK;
}

static byway_status open_conn(struct bw_conn *conn, enum bw_traffic traffic, char *memory,
                              uint64_t on_gpu)
{
    struct bw_end *end = &conn->peer->ends[conn->role];
    size_t offset = traffic == BW_MESSAGES ? CHANNEL_BYTES : 0;
    bw_conn_use_host(conn, memory + offset, on_gpu ? on_gpu + offset : 0);
    if (traffic == BW_COLLECTIVES)
        return BYWAY_OK;

    enum bw_executor own = bw_own_executor(conn->peer->group, BW_MESSAGES);
    enum bw_executor peers =
        conn->peer->remote ? BW_EXECUTOR_CPU : conn->peer->executors[BW_MESSAGES];
    end->unchecked = own != BW_EXECUTOR_KERNEL && peers != BW_EXECUTOR_KERNEL &&
                     (own == BW_EXECUTOR_STREAM || peers == BW_EXECUTOR_STREAM);
    end->conn = conn;
    end->channel = (struct bw_channel *)memory;
    end->on_gpu = on_gpu;
    end->mine = &end->channel->sides[end->role];
    end->theirs = &end->channel->sides[!end->role];
    end->ops = calloc(BW_WINDOW, sizeof *end->ops);
    return end->ops ? BYWAY_OK : bw_fail_memory();
}

/* The connection then owns the mapping, whatever the outcome. */
static byway_status adopt(struct bw_conn *conn, enum bw_traffic traffic, void *memory, size_t bytes)
{
    uint64_t on_gpu = 0;
    conn->mapping = memory;
    conn->mapping_bytes = bytes;
    BW_TRY(bw_segment_pin(conn->peer->group, memory, bytes, &on_gpu));
    conn->pinned = on_gpu != 0;
    return open_conn(conn, traffic, memory, on_gpu);
}

static size_t segment_bytes(const struct bw_peer *peer)
{
    return bytes_for(peer, BW_MESSAGES) + bytes_for(peer, BW_COLLECTIVES);
}

/* One segment holds both connections of a direction. */
static byway_status adopt_segment(struct bw_peer *peer, enum bw_role role, char *memory)
{
    size_t offset = bytes_for(peer, BW_MESSAGES);
    BW_TRY(adopt(&peer->conns[BW_MESSAGES][role], BW_MESSAGES, memory, segment_bytes(peer)));
    uint64_t on_gpu = peer->ends[role].on_gpu;
    return open_conn(&peer->conns[BW_COLLECTIVES][role], BW_COLLECTIVES, memory + offset,
                     on_gpu ? on_gpu + offset : 0);
}

/* The receiver makes a segment, so that its pages are near the rank that polls them. */
static byway_status offer_channel(struct bw_peer *peer)
{
    int fds[2] = {peer->group->shared.shared_block_fd, -1};
    void *memory;
    choose_executors(peer);
    init_conns(peer, BW_MESSAGES);
    init_conns(peer, BW_COLLECTIVES);
    byway_status status = bw_segment_make(peer->group, segment_bytes(peer), &fds[1], &memory);
    if (status == BYWAY_OK)
        status = adopt_segment(peer, BW_RECEIVER, memory);
    if (status == BYWAY_OK && !bw_is_self(peer))
        status =
            bw_control_send(peer, &(struct bw_control_message){BW_STEP_CHANNEL, NULL, 0, fds, 2});
    if (fds[1] >= 0)
        close(fds[1]);
    return status;
}

static byway_status map_offer(struct bw_peer *peer, const struct bw_message *message)
{
    void *memory;
    BW_TRY(bw_segment_map(message->fds[0], BW_SHARED_BLOCK_BYTES, &memory));
    atomic_store(&peer->shared_block, memory);
    BW_TRY(bw_segment_map(message->fds[1], segment_bytes(peer), &memory));
    BW_TRY(adopt_segment(peer, BW_SENDER, memory));
    struct bw_conn *conns = peer->conns[BW_COLLECTIVES];
    if (!peer->group->device && !bw_has_gpu(peer->info))
        bw_slot_pool_init(&peer->slot_pool, &conns[BW_SENDER].fifos[BW_FIFO_HOST],
                          &conns[BW_RECEIVER].fifos[BW_FIFO_HOST], bw_own_index(peer));
    return BYWAY_OK;
}

byway_status bw_channels_create(byway_group *group)
{
    struct bw_peer *self = &group->peers[group->rank];
    const struct bw_end *receiver = &self->ends[BW_RECEIVER];
    BW_TRY(bw_segment_pin(group, group->shared_block, group->shared.shared_block_bytes,
                          &group->shared.shared_block_on_gpu));
    BW_TRY(offer_channel(self));
    BW_TRY(open_conn(&self->conns[BW_MESSAGES][BW_SENDER], BW_MESSAGES, (char *)receiver->channel,
                     receiver->on_gpu));

    BW_EACH_PARTNER (peer, group) {
        struct bw_message *message;
        BW_TRY(offer_channel(peer));
        BW_TRY(bw_segment_expect(peer, 2, &message));
        byway_status status = map_offer(peer, message);
        bw_message_free(message);
        BW_TRY(status);
    }
    return BYWAY_OK;
}

byway_status bw_channels_create_private(struct bw_peer *peer, enum bw_traffic traffic)
{
    init_conns(peer, traffic);
    size_t bytes = bytes_for(peer, traffic);
    for (int role = 0; role < 2; role++) {
        void *memory;
        BW_TRY(bw_map_private(bytes, &memory));
        bw_place_near_gpu(peer->group, memory, bytes);
        BW_TRY(adopt(&peer->conns[traffic][role], traffic, memory, bytes));
    }
    return BYWAY_OK;
}

#define EACH_CONN(conn, peer)                                                          \
    for (int index_ = 0; index_ < 4; index_++)                                         \
        for (struct bw_conn * (conn) = &(peer)->conns[index_ / 2][index_ % 2]; (conn); \
             (conn) = NULL)

static void unpin_peer(struct bw_peer *peer)
{
    struct bw_device *device = peer->group->device;
    EACH_CONN (conn, peer) {
        if (!conn->pinned)
            continue;
        device->ops->unpin(device, conn->mapping);
        peer->group->footprint.pinned -= conn->mapping_bytes;
    }
}

static void free_peer(struct bw_peer *peer)
{
    EACH_CONN (conn, peer) {
        if (conn->mapping)
            munmap(conn->mapping, conn->mapping_bytes);
        if (conn->peer) /* an unused one stays on untouched pages */
            *conn = (struct bw_conn){0};
    }
    for (struct bw_end *end = peer->ends; end < peer->ends + 2; end++) {
        free(end->ops);
        end->channel = NULL;
        end->ops = NULL;
    }
}

void bw_channels_drop(struct bw_peer *peer)
{
    unpin_peer(peer);
    free_peer(peer);
}

void bw_channels_unpin(byway_group *group)
{
    BW_EACH_PEER (peer, group)
        unpin_peer(peer);
    if (group->shared.shared_block_on_gpu)
        group->device->ops->unpin(group->device, group->shared_block);
}

void bw_channels_free(byway_group *group)
{
    BW_EACH_PEER (peer, group) {
        struct bw_shared_block *shared_block = atomic_load(&peer->shared_block);
        free_peer(peer);
        if (shared_block)
            munmap(shared_block,
                   bw_is_self(peer) ? group->shared.shared_block_bytes : BW_SHARED_BLOCK_BYTES);
    }
    if (group->shared.shared_block_fd >= 0)
        close(group->shared.shared_block_fd);
}
