#include "transport/path/multicast.h"

#include <sys/mman.h>
#include <unistd.h>

#include "transport/group/control.h"
#include "transport/path/segment.h"

static uint64_t slots_offset(const byway_group *group)
{
    return group->ranks * BW_FIFO_FLAGS_BYTES;
}

static void open_fifo(struct bw_conn *conn, const struct bw_peer *sender, int receiver)
{
    const struct bw_multicast_segment *segment = &sender->multicast;
    uint64_t flags = receiver * BW_FIFO_FLAGS_BYTES;
    uint64_t slots = slots_offset(sender->group);
    conn->multicast =
        (struct bw_fifo){.shape = conn->fifos[BW_FIFO_HOST].shape,
                         .counter = BW_COUNT_MULTICAST,
                         .flags = (struct bw_fifo_flags *)((char *)segment->mapping + flags),
                         .slots = (unsigned char *)segment->mapping + slots,
                         .near = segment->on_gpu + flags,
                         .far = segment->on_gpu + flags,
                         .slots_on_gpu = segment->on_gpu + slots};
}

static byway_status pin(struct bw_peer *peer, size_t bytes)
{
    peer->multicast.bytes = bytes;
    return bw_segment_pin(peer->group, peer->multicast.mapping, bytes, &peer->multicast.on_gpu);
}

static byway_status swap_segments(struct bw_peer *peer, int fd)
{
    byway_group *group = peer->group;
    const struct bw_peer *self = &group->peers[group->rank];
    size_t bytes = self->multicast.bytes;
    struct bw_message *message;
    BW_TRY(bw_control_send(peer, &(struct bw_control_message){BW_STEP_CHANNEL, NULL, 0, &fd, 1}));
    BW_TRY(bw_segment_expect(peer, 1, &message));
    byway_status status = bw_segment_map(message->fds[0], bytes, &peer->multicast.mapping);
    bw_message_free(message);
    BW_TRY(status);
    BW_TRY(pin(peer, bytes));

    open_fifo(&peer->conns[BW_COLLECTIVES][BW_SENDER], self, peer->rank);
    open_fifo(&peer->conns[BW_COLLECTIVES][BW_RECEIVER], peer, group->rank);
    return BYWAY_OK;
}

static byway_status share(byway_group *group, size_t bytes, int *fd)
{
    struct bw_peer *self = &group->peers[group->rank];
    BW_TRY(bw_segment_make(group, bytes, fd, &self->multicast.mapping));
    BW_TRY(pin(self, bytes));
    BW_EACH_PARTNER (peer, group)
        BW_TRY(swap_segments(peer, *fd));
    return BYWAY_OK;
}

byway_status bw_multicast_create(byway_group *group)
{
    if (group->ranks <= 2 || group->ranks > BW_FAN)
        return BYWAY_OK;

    const struct bw_conn *any = group->peers[!group->rank].conns[BW_COLLECTIVES];
    int fd;
    byway_status status =
        share(group, slots_offset(group) + bw_shape_bytes(&any->fifos[BW_FIFO_HOST].shape), &fd);
    if (fd >= 0)
        close(fd);
    return status;
}

void bw_multicast_unpin(byway_group *group)
{
    BW_EACH_PEER (peer, group)
        if (peer->multicast.on_gpu)
            group->device->ops->unpin(group->device, peer->multicast.mapping);
}

void bw_multicast_free(byway_group *group)
{
    BW_EACH_PEER (peer, group)
        if (peer->multicast.mapping)
            munmap(peer->multicast.mapping, peer->multicast.bytes);
}
