#include "transport/proxy/messages.h"

#include "transport/group/failure.h"
#include "transport/path/net/attach.h"
#include "transport/path/net/net.h"
#include "transport/path/net/state.h"
#include "transport/proxy/offer.h"

/* On the endpoint, a message is a header of one word and then its bytes. Both ends know every size
 * from their own calls, so the receiver offers its buffers at once, and checks headers later. */
#define HEADER sizeof(uint64_t)

/* Calls of the endpoint in one go, so that the group's other ends get their turn. */
#define TURNS 4

/* A message, as far as this rank has published it. A graph's kernel leaves only a signature. */
struct message {
    uint64_t number;
    uint64_t bytes;
    const struct bw_op *op; /* if it goes straight from or to its buffer */
    struct bw_fifo *slots;  /* else */
};

static bool find_message(const struct bw_end *end, uint64_t number, struct message *message)
{
    const struct bw_op *op = &end->ops[number % BW_WINDOW];
    if (number >= end->posted && number >= bw_load_counter(&end->mine->arrived))
        return false;

    uint64_t signature = bw_load(bw_signature_at(end->channel, end->role, number));
    *message = (struct message){
        number, signature & BW_SIZE_MAX,
        op->number == number && op->by_cpu && !op->replayed ? op : NULL,
        &end->conn->fifos[signature & BW_SIGN_GPUDIRECT ? BW_FIFO_DEVICE : BW_FIFO_HOST]};
    return BW_SIGNS(signature, number);
}

static uint64_t header_for(const struct message *message)
{
    return message->bytes | message->number << 48;
}

/* Adds what is left of the header. Gives how much of the body has crossed. */
static uint64_t offer_header(struct bw_end *end, struct bw_proxy_flow *flow,
                             const struct message *message, struct bw_offer *offer)
{
    const struct bw_op *op = message->op;
    uint64_t *header = &flow->headers[message->number % BW_PROXY_DEPTH];
    uint64_t moved = message->number == flow->number ? flow->moved : 0;
    if (message->number == flow->known) {
        struct bw_region_ref *region_ref = op ? op->region_ref : NULL;
        if (end->role == BW_SENDER) /* a peek may have begun to fill a receiver's */
            *header = header_for(message);
        flow->region_refs[flow->known++ % BW_PROXY_DEPTH] =
            op && !region_ref ? bw_region_ref_take(end->source.group->net, op->buffer, op->bytes)
                              : region_ref;
    }
    if (moved >= HEADER)
        return moved - HEADER;
    bw_offer_add(offer, (char *)header + moved, HEADER - moved, NULL);
    return 0;
}

static void offer_buffers(struct bw_end *end, struct bw_proxy_flow *flow, struct message *message,
                          struct bw_offer *offer)
{
    if (bw_load(&end->mine->done) < flow->number)
        return;
    if (!message->op->fenced && bw_load(&end->mine->arrived) <= flow->number)
        bw_store(&end->mine->arrived, flow->number + 1);

    do {
        const struct bw_op *op = message->op;
        if (op->fenced && bw_load(&end->mine->arrived) <= message->number)
            return;
        uint64_t moved = offer_header(end, flow, message, offer);
        bw_offer_add(offer, (void *)((uintptr_t)op->buffer + moved), op->bytes - moved,
                     bw_region_of_ref(flow->region_refs[message->number % BW_PROXY_DEPTH]));
    } while (message->number + 1 < flow->number + BW_PROXY_DEPTH &&
             find_message(end, message->number + 1, message) && message->op);
}

/* The GPU has filled the slot, or emptied it. */
static bool slot_is_ready(struct bw_end *end, uint64_t number)
{
    struct bw_fifo *fifo = &end->conn->fifos[BW_FIFO_HOST];
    return end->role == BW_SENDER ? bw_fifo_has_chunk(fifo, number)
                                  : bw_fifo_has_room(fifo, number);
}

/* Adds the message's chunks from `chunk` on. True if that was all of them. */
static bool offer_chunks(struct bw_end *end, struct bw_proxy_flow *flow,
                         const struct message *message, uint64_t position, uint64_t chunk,
                         struct bw_offer *offer)
{
    const struct bw_fifo *fifo = message->slots;
    uint64_t size = bw_message_chunk(fifo, message->bytes);
    if (!slot_is_ready(end, position + chunk))
        return false;

    for (uint64_t at = offer_header(end, flow, message, offer); at < message->bytes;
         at = ++chunk * size) {
        if (offer->count == BW_ENDPOINT_PIECES || !slot_is_ready(end, position + chunk))
            return false;
        uint64_t bytes = bw_min(message->bytes - chunk * size, size);
        uint64_t moved = at - chunk * size;
        uint64_t slot = bw_fifo_data(fifo, position + chunk, bytes, !fifo->slots);
        struct bw_region *region = fifo->slots ? flow->host_region : flow->device_region;
        bw_offer_add(offer, (void *)(slot + moved), bytes - moved,
                     fifo->inlines && bytes <= BW_INLINE ? NULL : region);
    }
    return true;
}

/* A chunk that goes in place is taken only a round trip later, so the next messages go with it. */
static void offer_slots(struct bw_end *end, struct bw_proxy_flow *flow, struct message *message,
                        struct bw_offer *offer)
{
    uint64_t position = flow->position;
    for (uint64_t chunk = flow->chunks; offer_chunks(end, flow, message, position, chunk, offer);
         chunk = 0) {
        position += bw_message_chunks(message->slots, message->bytes);
        if (message->number + 1 == flow->number + BW_PROXY_DEPTH ||
            !find_message(end, message->number + 1, message) || message->op)
            return;
    }
}

static bool check_header(struct bw_end *end, const struct bw_proxy_flow *flow,
                         const struct message *message)
{
    uint64_t header = flow->headers[flow->number % BW_PROXY_DEPTH];
    byway_group *group = end->source.group;
    if (header == header_for(message))
        return true;

    if ((header ^ header_for(message)) <= BW_SIZE_MAX)
        bw_fail_sizes(end, flow->number, message->bytes, header);
    else
        bw_group_fail(group, bw_fail(BYWAY_ERR_MISMATCH,
                                     "what rank %d received from rank %d is not the next message",
                                     group->label, end->peer->label));
    return false;
}

/* Hands the GPU the slots that have crossed whole. */
static void settle_slots(struct bw_end *end, struct bw_proxy_flow *flow,
                         const struct message *message)
{
    const struct bw_fifo *fifo = message->slots;
    uint64_t size = bw_message_chunk(fifo, message->bytes);
    uint64_t moved = flow->moved - HEADER;
    uint64_t whole = moved == message->bytes ? bw_chunk_count(moved, size) : moved / size;
    for (; flow->chunks < whole; flow->chunks++) {
        if (end->role == BW_SENDER)
            bw_fifo_take(fifo, flow->position + flow->chunks);
        else
            bw_fifo_publish(fifo, flow->position + flow->chunks,
                            bw_header_of_message(message->number, message->bytes), 0);
    }
}

static void finish_message(struct bw_end *end, struct bw_proxy_flow *flow,
                           const struct message *message)
{
    struct bw_region_ref *region_ref = flow->region_refs[flow->number % BW_PROXY_DEPTH];
    if (region_ref) {
        const struct bw_endpoint *endpoint = bw_net_endpoint(end->peer, BW_MESSAGES);
        end->bytes_in_place += endpoint && endpoint->path == BYWAY_PATH_RDMA ? message->bytes : 0;
        bw_region_ref_return(end->source.group->net, region_ref);
    }

    flow->number++;
    flow->position += flow->chunks;
    flow->moved = flow->chunks = 0;
    bw_store(&end->theirs->done, flow->number);
    if (!message->op)
        return;
    if (bw_load(&end->mine->arrived) < flow->number)
        bw_store(&end->mine->arrived, flow->number);
    bw_store(&end->mine->done, flow->number);
}

static void account(struct bw_end *end, struct bw_proxy_flow *flow, uint64_t moved)
{
    struct message message;
    bw_store(&end->theirs->progress, end->theirs->progress + moved);
    while (moved && find_message(end, flow->number, &message)) {
        uint64_t taken = bw_min(moved, HEADER + message.bytes - flow->moved);
        moved -= taken;
        flow->moved += taken;
        if (flow->moved < HEADER ||
            (end->role == BW_RECEIVER && !check_header(end, flow, &message)))
            return;

        if (!message.op)
            settle_slots(end, flow, &message);
        if (flow->moved == HEADER + message.bytes)
            finish_message(end, flow, &message);
    }
}

bool bw_proxy_advance(struct bw_end *end)
{
    struct bw_proxy_flow *flow = &bw_remote_of(end->peer)->flows[end->role];
    struct message message;
    bool any = false;
    bool more = true;
    for (int turn = 0; turn < TURNS && more && find_message(end, flow->number, &message); turn++) {
        struct bw_offer offer;
        offer.count = offer.bytes = 0;
        if (message.op)
            offer_buffers(end, flow, &message, &offer);
        else
            offer_slots(end, flow, &message, &offer);

        /* Asking for the endpoint starts to connect before the GPU's data is ready, and after a
         * failure makes the NICs release the buffers. */
        uint64_t moved;
        if (!offer.count)
            bw_net_endpoint(end->peer, BW_MESSAGES);
        more = bw_offer_pass(end->peer, BW_MESSAGES, end->role, &offer, &moved);
        if (moved)
            account(end, flow, moved);
        any |= moved > 0;
    }
    return any;
}

/* A byte is enough, and leaves it to the receive to finish the header. */
bool bw_proxy_peek(struct bw_peer *peer)
{
    struct bw_remote *remote = bw_remote_of(peer);
    struct bw_proxy_flow *flow = &remote->flows[BW_RECEIVER];
    if (bw_proxy_is_attached(peer) && bw_end_posted(peer->ends[BW_RECEIVER].mine) > flow->number)
        return false;

    struct bw_endpoint *endpoint = atomic_load(&remote->lines[BW_MESSAGES].endpoint);
    struct bw_piece first = {&flow->headers[flow->number % BW_PROXY_DEPTH], 1, NULL};
    size_t moved = 0;
    /* An endpoint that has failed, as when the peer has left, matters only to a receive. */
    if (endpoint && !flow->moved && endpoint->ops->receive(endpoint, &first, 1, &moved) == BYWAY_OK)
        flow->moved = moved;
    return flow->moved > 0;
}
