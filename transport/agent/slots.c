#include "transport/agent/slots.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "transport/group/control.h"
#include "transport/path/net/net.h"
#include "transport/path/segment.h"
#include "transport/proxy/offer.h"

/* Two CPUs use only this much of a slot, which then stays in cache. A GPU needs more to be worth a
 * launch. */
#define DATA_FOR_CPUS (256 * BW_KIB)

#define SLOT_BYTES (BW_SLOT_DATA + BW_SLOT_PIECES * sizeof(struct bw_wire_piece))

_Static_assert(BYWAY_NOTIFICATION_MAX < SLOT_BYTES, "a notification takes one slot");

/* The slots follow it, first those that rank 0 fills. */
struct head {
    struct bw_mapped_state mapped;
    struct {
        _Alignas(128) _Atomic uint64_t sent; /* releases the slot and its header */
        struct bw_frame_header headers[BW_AGENT_SLOTS];
    } from[2];
};

#define HEAD_BYTES (128 * BW_KIB)

_Static_assert(sizeof(struct head) <= HEAD_BYTES, "the slots come after the head");

struct bw_slot bw_slot_of(const struct bw_slots *slots, enum bw_role role, uint64_t number)
{
    uint64_t filler = role == BW_SENDER ? slots->peer->group->rank : slots->peer->rank;
    size_t at = HEAD_BYTES + (filler * BW_AGENT_SLOTS + number % BW_AGENT_SLOTS) * SLOT_BYTES;
    return (struct bw_slot){slots->memory->memory + at, slots->memory->on_gpu + at};
}

/* Before Linux 5.3 there is no pidfd, and the target goes by the control link alone. */
static byway_status offer_segment(struct bw_peer *peer, size_t bytes, void **memory)
{
    int fds[2] = {-1, bw_fd_above_standard((int)syscall(SYS_pidfd_open, getpid(), 0))};
    byway_status status = bw_segment_make(peer->group, bytes, &fds[0], memory);
    if (status == BYWAY_OK)
        status = bw_control_send(peer, &(struct bw_control_message){.step = BW_STEP_CHANNEL,
                                                                    .fds = fds,
                                                                    .fd_count = 1 + (fds[1] >= 0)});
    for (int i = 0; i < 2; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    return status;
}

static byway_status take_segment(struct bw_slots *slots, size_t bytes, void **memory)
{
    struct bw_message *message;
    BW_TRY(bw_control_expect(slots->peer, BW_STEP_CHANNEL, NULL, 0, &message));
    byway_status status =
        message->fd_count
            ? bw_segment_map(message->fds[0], bytes, memory)
            : bw_fail(BYWAY_ERR_SYSTEM, "the shared memory did not arrive: raise `ulimit -n`");
    if (message->fd_count == 2)
        slots->initiator = message->fds[--message->fd_count];
    bw_message_free(message);
    return status;
}

static byway_status share_segment(struct bw_slots *slots, size_t bytes, bool initiates)
{
    void *memory = NULL;
    byway_status status = initiates ? offer_segment(slots->peer, bytes, &memory)
                                    : take_segment(slots, bytes, &memory);
    if (status == BYWAY_OK)
        status = bw_own_memory_add(slots->peer->group, memory, bytes, &slots->memory);
    if (memory && !slots->memory)
        munmap(memory, bytes);
    return status;
}

byway_status bw_slots_open(struct bw_slots *slots, struct bw_peer *peer, bool initiates)
{
    byway_group *group = peer->group;
    slots->peer = peer;
    slots->initiator = -1;
    slots->data_bytes = group->device || bw_has_gpu(peer->info) ? BW_SLOT_DATA : DATA_FOR_CPUS;
    size_t bytes = HEAD_BYTES + SLOT_BYTES * BW_AGENT_SLOTS * 2;
    BW_TRY(peer->remote ? bw_own_memory_make(group, bytes, &slots->memory)
                        : share_segment(slots, bytes, initiates));
    bw_own_memory_register(group, slots->memory);
    slots->mapped = &((struct head *)slots->memory->memory)->mapped;
    slots->ended_on_gpu = slots->memory->on_gpu + offsetof(struct head, mapped.ended);
    return BYWAY_OK;
}

void bw_slots_close(struct bw_slots *slots)
{
    if (slots->peer && slots->initiator >= 0)
        close(slots->initiator);
}

static struct head *head_of(const struct bw_slots *slots)
{
    return (struct head *)slots->memory->memory;
}

/* The header is copied, so that the peer cannot change what has been checked. */
static bool receive_on_node(struct bw_slots *slots)
{
    struct bw_frame_queue *queue = &slots->queues[BW_RECEIVER];
    const struct head *head = head_of(slots);
    int rank = slots->peer->rank;
    if (queue->done == slots->released + BW_AGENT_SLOTS ||
        atomic_load_explicit(&head->from[rank].sent, memory_order_acquire) <= queue->done)
        return false;
    struct bw_frame_header *header = &bw_frame_at(queue, queue->done)->header;
    *header = head->from[rank].headers[queue->done++ % BW_AGENT_SLOTS];
    header->bytes = bw_min(header->bytes, SLOT_BYTES);
    return true;
}

static void post_frame(struct bw_slots *slots, enum bw_role role, size_t bytes)
{
    struct bw_frame_queue *queue = &slots->queues[role];
    bw_frame_at(queue, queue->posted)->body = (struct bw_piece){
        bw_slot_of(slots, role, queue->posted).memory, bytes, slots->memory->region};
    queue->posted++;
}

/* Under the group's `lock`. */
static bool move_frames(struct bw_slots *slots, enum bw_role role)
{
    struct bw_frame_queue *queue = &slots->queues[role];
    struct bw_endpoint *endpoint =
        queue->done < queue->posted ? bw_offer_begin(slots->peer, BW_COLLECTIVES, role) : NULL;
    if (!endpoint)
        return false;
    uint64_t done = queue->done;
    uint64_t moved = queue->moved;
    byway_status status = (role == BW_SENDER ? endpoint->ops->send_frames
                                             : endpoint->ops->receive_frames)(endpoint, queue);
    if (!bw_offer_end(slots->peer, BW_COLLECTIVES, role, status, queue->done < queue->posted))
        slots->is_broken |= role == BW_RECEIVER;
    return queue->done != done || queue->moved != moved;
}

bool bw_slots_progress(struct bw_slots *slots)
{
    byway_group *group = slots->peer->group;
    if (!slots->peer->remote)
        return receive_on_node(slots);
    while (slots->queues[BW_RECEIVER].posted < slots->released + BW_AGENT_SLOTS)
        post_frame(slots, BW_RECEIVER, SLOT_BYTES);
    bw_lock(&group->lock);
    bool moved = move_frames(slots, BW_SENDER);
    moved |= move_frames(slots, BW_RECEIVER);
    bw_net_poll(group);
    bw_unlock(&group->lock);
    return moved;
}

const struct bw_frame_header *bw_slots_header(struct bw_slots *slots, uint64_t number)
{
    return &bw_frame_at(&slots->queues[BW_RECEIVER], number)->header;
}

void bw_slots_send(struct bw_slots *slots, const struct bw_frame_header *header)
{
    struct bw_frame_queue *queue = &slots->queues[BW_SENDER];
    struct bw_peer *peer = slots->peer;
    if (peer->remote) {
        bw_frame_at(queue, queue->posted)->header = *header;
        post_frame(slots, BW_SENDER, header->bytes);
        return;
    }
    head_of(slots)->from[peer->group->rank].headers[queue->posted % BW_AGENT_SLOTS] = *header;
    queue->done = ++queue->posted;
    atomic_store(&head_of(slots)->from[peer->group->rank].sent, queue->posted);
    bw_ring_doorbell(atomic_load(&peer->shared_block));
}

bool bw_slots_are_flushed(struct bw_slots *slots)
{
    const struct bw_frame_queue *queue = &slots->queues[BW_SENDER];
    return slots->is_broken ||
           (queue->done == queue->posted && bw_net_is_flushed(slots->peer->group));
}
