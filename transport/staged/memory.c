#include "transport/staged/memory.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/file_limit.h"
#include "transport/control.h"
#include "transport/hold.h"
#include "transport/relay/layout.h"

/* What a rank's rings to and from its peers may come to. That leaves room under 64 MiB for the
 * home, its ring to itself, and the collectives' buffers. */
#define RING_BUDGET (48 * BW_MIB)

#define GPU_RING (16 * BW_MIB) /* a GPU needs large copies to reach full speed */
#define CPU_RING BW_MIB        /* a CPU needs the ring to stay in cache */
#define SMALLEST_RING (256 * BW_KIB)

_Static_assert(sizeof(struct bw_channel) <= BW_RING_OFFSET, "the ring must follow the channel");
_Static_assert(sizeof(struct bw_home) <= BW_HOME_BYTES, "the work lists must follow the home");

static uint64_t capacity_for(const struct bw_peer *peer)
{
    const byway_group *group = peer->group;
    if (bw_is_self(peer))
        return CPU_RING;
    uint64_t capacity = group->device || bw_has_gpu(peer->card) ? GPU_RING : CPU_RING;
    while (capacity > SMALLEST_RING &&
           2 * (group->island_size - 1) * (capacity + BW_RING_OFFSET) > RING_BUDGET)
        capacity /= 2;
    return capacity;
}

static uint64_t segment_bytes(const struct bw_end *end)
{
    return BW_RING_OFFSET + end->capacity + bw_pipe_bytes(end->peer);
}

static byway_status map_segment(int fd, size_t bytes, void **memory)
{
    struct stat file;
    /* If a peer could shrink it, touching it would kill this process. */
    if (fstat(fd, &file) || (size_t)file.st_size < bytes ||
        !(fcntl(fd, F_GET_SEALS) & F_SEAL_SHRINK))
        return bw_fail(BYWAY_ERR_MISMATCH, "shared memory from a peer is too small or not sealed");
    void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED)
        return bw_fail_errno("cannot map %zu bytes of shared memory", bytes);
    madvise(mapped, bytes, MADV_DONTFORK);
    *memory = mapped;
    return BYWAY_OK;
}

/* The caller closes *fd, whatever the outcome. */
static byway_status make_segment(size_t bytes, int *fd, void **memory)
{
    *fd = -1;
    if (!bw_file_may_reach(bytes))
        return bw_fail(BYWAY_ERR_SYSTEM,
                       "cannot make %zu bytes of shared memory: raise `ulimit -f`", bytes);
    *fd = bw_fd_above_standard(memfd_create("byway", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (*fd < 0 || ftruncate(*fd, (off_t)bytes) ||
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
        return bw_fail_errno("cannot make %zu bytes of shared memory", bytes);
    return map_segment(*fd, bytes, memory);
}

static size_t home_bytes_for(const byway_group *group, int slots)
{
    return BW_HOME_BYTES + (group->device ? 2 * slots * BW_WINDOW * sizeof(struct bw_work) : 0);
}

/* It has room for every rank, but only the slots in use are ever touched. */
byway_status bw_home_create(byway_group *group)
{
    void *home;
    group->home_bytes = home_bytes_for(group, group->ranks);
    BW_TRY(make_segment(group->home_bytes, &group->home_fd, &home));
    group->home = home;
    bw_hold_init(group);
    atomic_store(&group->peers[group->rank].home, group->home);
    return BYWAY_OK;
}

static byway_status pin(byway_group *group, void *memory, size_t bytes, uint64_t *on_gpu)
{
    if (!group->device)
        return BYWAY_OK;
    BW_TRY(group->device->ops->pin(group->device, memory, bytes, on_gpu));
    group->footprint.pinned += bytes;
    return BYWAY_OK;
}

static byway_status attach(struct bw_end *end, struct bw_channel *channel)
{
    end->channel = channel;
    end->mine = &channel->sides[end->role];
    end->theirs = &channel->sides[!end->role];
    end->ops = calloc(BW_WINDOW, sizeof *end->ops);
    if (!end->ops)
        return bw_fail_memory();
    if (end->role == BW_SENDER && bw_is_self(end->peer)) {
        end->on_gpu = end->peer->ends[BW_RECEIVER].on_gpu;
        return BYWAY_OK;
    }
    return pin(end->source.group, channel, segment_bytes(end), &end->on_gpu);
}

/* The receiver makes a channel, so that its pages are near the rank that polls them. */
static byway_status offer_channel(struct bw_peer *peer)
{
    struct bw_end *end = &peer->ends[BW_RECEIVER];
    int fds[2] = {peer->group->home_fd, -1};
    void *channel;
    end->capacity = peer->ends[BW_SENDER].capacity = capacity_for(peer);
    byway_status status = make_segment(segment_bytes(end), &fds[1], &channel);
    if (status == BYWAY_OK)
        status = attach(end, channel);
    if (status == BYWAY_OK && !bw_is_self(peer))
        status = bw_control_send(peer, &(struct bw_parcel){BW_STEP_CHANNEL, NULL, 0, fds, 2});
    if (fds[1] >= 0)
        close(fds[1]);
    return status;
}

static byway_status map_offer(struct bw_peer *peer, const struct bw_message *message)
{
    struct bw_end *end = &peer->ends[BW_SENDER];
    void *memory;
    if (message->fd_count != 2)
        return bw_fail(BYWAY_ERR_SYSTEM,
                       "the shared memory of rank %d did not arrive: raise "
                       "`ulimit -n`",
                       peer->rank);
    BW_TRY(map_segment(message->fds[0], BW_HOME_BYTES, &memory));
    atomic_store(&peer->home, memory);
    BW_TRY(map_segment(message->fds[1], segment_bytes(end), &memory));
    return attach(end, memory);
}

static void share_express_line(struct bw_peer *peer)
{
    int own = bw_own_index(peer);
    struct bw_express *line = peer->ends[own ? BW_RECEIVER : BW_SENDER].channel->express;
    for (int role = 0; role < 2; role++) {
        peer->ends[role].express[0] = &line[own];
        peer->ends[role].express[1] = &line[!own];
    }
}

byway_status bw_channels_create(byway_group *group)
{
    struct bw_peer *self = &group->peers[group->rank];
    BW_TRY(pin(group, group->home, home_bytes_for(group, group->slots), &group->home_on_gpu));
    BW_TRY(offer_channel(self));
    BW_TRY(attach(&self->ends[BW_SENDER], self->ends[BW_RECEIVER].channel));
    BW_EACH_PARTNER (peer, group) {
        struct bw_message *message;
        BW_TRY(offer_channel(peer));
        BW_TRY(bw_control_expect(peer, BW_STEP_CHANNEL, NULL, 0, &message));
        byway_status status = map_offer(peer, message);
        bw_message_free(message);
        BW_TRY(status);
    }
    BW_EACH_PEER (peer, group)
        if (!peer->remote)
            share_express_line(peer);
    return BYWAY_OK;
}

byway_status bw_channels_create_private(struct bw_peer *peer, uint64_t capacity)
{
    for (struct bw_end *end = peer->ends; end < peer->ends + 2; end++) {
        void *channel = mmap(NULL, BW_RING_OFFSET + capacity, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (channel == MAP_FAILED)
            return bw_fail_memory();
        madvise(channel, BW_RING_OFFSET + capacity, MADV_DONTFORK);
        end->capacity = capacity;
        BW_TRY(attach(end, channel));
    }
    return BYWAY_OK;
}

void bw_channels_drop(struct bw_peer *peer)
{
    struct bw_device *device = peer->group->device;
    for (struct bw_end *end = peer->ends; end < peer->ends + 2; end++) {
        if (end->on_gpu) {
            device->ops->unpin(device, end->channel);
            peer->group->footprint.pinned -= segment_bytes(end);
        }
        munmap(end->channel, segment_bytes(end));
        free(end->ops);
        end->channel = NULL;
        end->ops = NULL;
        end->on_gpu = 0;
    }
}

static bool owns_mapping(const struct bw_end *end)
{
    return end->channel && (end->role == BW_RECEIVER || !bw_is_self(end->peer));
}

void bw_channels_unpin(byway_group *group)
{
    struct bw_device *device = group->device;
    BW_EACH_PEER (peer, group)
        for (struct bw_end *end = peer->ends; end < peer->ends + 2; end++)
            if (owns_mapping(end) && end->on_gpu)
                device->ops->unpin(device, end->channel);
    if (group->home_on_gpu)
        device->ops->unpin(device, group->home);
}

void bw_channels_free(byway_group *group)
{
    BW_EACH_PEER (peer, group) {
        for (struct bw_end *end = peer->ends; end < peer->ends + 2; end++) {
            if (owns_mapping(end))
                munmap(end->channel, segment_bytes(end));
            free(end->ops);
        }
        struct bw_home *home = atomic_load(&peer->home);
        if (home)
            munmap(home, bw_is_self(peer) ? group->home_bytes : BW_HOME_BYTES);
    }
    if (group->home_fd >= 0)
        close(group->home_fd);
}
