/* On the conduit, a message is a header of one word and then its bytes. Both ends know every size
 * from their own calls, so the receiver offers its buffers at once, and checks headers later. */
#include "transport/net/flow.h"

#include <string.h>

#include "transport/failure.h"
#include "transport/net/direct.h"
#include "transport/net/state.h"

#define HEADER sizeof(uint64_t)

/* Calls of the conduit in one go, so that the group's other ends get their turn. */
#define TURNS 4

#define DEVICE_TAIL UINT64_C(64) /* a NIC has to fetch it */

struct offer {
    struct bw_piece pieces[BW_CONDUIT_PIECES];
    unsigned count;
    uint64_t bytes;
};

static uint64_t header_for(uint64_t number, const struct bw_op *op)
{
    return op->bytes | number << 48;
}

static bool uses_ring(const struct bw_op *op)
{
    return !op->by_cpu || op->replayed;
}

/* A full offer takes no more, so it is always the start of what is due. */
static void add(struct offer *offer, void *address, uint64_t bytes, struct bw_region *region)
{
    if (!bytes || offer->count == BW_CONDUIT_PIECES)
        return;
    offer->pieces[offer->count++] = (struct bw_piece){address, bytes, region};
    offer->bytes += bytes;
}

/* Adds what is left of the header. Gives how much of the body has crossed. */
static uint64_t offer_header(struct bw_end *end, struct bw_flow *flow, uint64_t number,
                             struct offer *offer)
{
    const struct bw_op *op = &end->ops[number % BW_WINDOW];
    uint64_t *header = &flow->headers[number % BW_FLOW_DEPTH];
    uint64_t moved = number == flow->number ? flow->moved : 0;
    if (number == flow->known) {
        *header = header_for(number, op);
        flow->leases[flow->known++ % BW_FLOW_DEPTH] =
            op->lease || uses_ring(op)
                ? op->lease
                : bw_lease_take(end->source.group->net, op->buffer, op->bytes);
    }
    if (moved >= HEADER)
        return moved - HEADER;
    add(offer, (char *)header + moved, HEADER - moved, NULL);
    return 0;
}

/* A GPU's last position may land after its `done`, and must not land on top of the CPU's. */
static bool is_next(const struct bw_end *end, uint64_t number, const struct bw_op *op)
{
    return bw_load(&end->mine->done) >= number &&
           bw_load_counter(&end->mine->position) >= op->position;
}

/*
 * A failure releases the stream, which may then overwrite what the conduit is reading. So a sender
 * holds the tail of a message back until the rest has been taken, and sends a copy of it only if
 * the group had not failed by then: no peer succeeds on garbage. The tail lies within the GPU's
 * last chunk, so holding it back delays no earlier one. This gives where it starts.
 */
static uint64_t tail_of(const struct bw_op *op)
{
    uint64_t most = op->lease || op->by_lane ? DEVICE_TAIL : BW_SMALL;
    uint64_t finish = op->position + op->bytes;
    return op->bytes ? bw_max(op->position, (finish - 1) & ~(most - 1)) : finish;
}

/* `sent` bytes of the tail have crossed. */
static void offer_tail(struct bw_end *end, struct bw_flow *flow, const struct bw_piece *tail,
                       uint64_t sent, struct offer *offer)
{
    const struct bw_op *op = &end->ops[flow->number % BW_WINDOW];
    if (!flow->has_tail && (op->lease || op->by_lane)) {
        byway_status status = bw_nics_read_gpu(end->source.group->net->nics, flow->tail, tail);
        flow->broken = status != BYWAY_OK;
        if (flow->broken)
            bw_net_broke(end->peer, false, status);
    } else if (!flow->has_tail && tail->bytes) {
        memcpy(flow->tail, tail->address, tail->bytes);
    }
    flow->has_tail = true;
    atomic_thread_fence(memory_order_acquire); /* the copy, before the look at the failure flag */
    add(offer, flow->tail + sent, tail->bytes - sent, NULL);
}

static void offer_buffers(struct bw_end *end, struct bw_flow *flow, struct offer *offer)
{
    uint64_t last = bw_min(end->posted, flow->number + BW_FLOW_DEPTH);
    for (uint64_t number = flow->number; number < last; number++) {
        const struct bw_op *op = &end->ops[number % BW_WINDOW];
        if (uses_ring(op) || (op->gated && bw_load(&end->mine->arrived) <= number))
            return;
        uint64_t moved = offer_header(end, flow, number, offer);
        struct bw_region *region = bw_lease_region(flow->leases[number % BW_FLOW_DEPTH]);
        uint64_t body =
            op->gated && end->role == BW_SENDER ? tail_of(op) - op->position : op->bytes;
        if (moved < body)
            add(offer, (char *)op->buffer + moved, body - moved, region);
        if (body == op->bytes)
            continue;
        if (number == flow->number && moved >= body)
            offer_tail(end, flow,
                       &(struct bw_piece){(char *)op->buffer + body, op->bytes - body, region},
                       moved - body, offer);
        return;
    }
}

static struct bw_piece in_ring(const struct bw_end *end, const struct bw_flow *flow, uint64_t from,
                               uint64_t to)
{
    bool by_lane = end->ops[flow->number % BW_WINDOW].by_lane;
    char *ring = by_lane ? (char *)flow->lane : bw_ring_of(end);
    return (struct bw_piece){ring + (from & (end->capacity - 1)), to - from,
                             by_lane ? flow->lane_region : flow->ring};
}

static void add_ring(const struct bw_end *end, const struct bw_flow *flow, uint64_t from,
                     uint64_t to, struct offer *offer)
{
    while (from < to) {
        struct bw_piece part =
            in_ring(end, flow, from, bw_min((from | (end->capacity - 1)) + 1, to));
        add(offer, part.address, part.bytes, part.region);
        from += part.bytes;
    }
}

static void offer_ring(struct bw_end *end, struct bw_flow *flow, const struct bw_op *op,
                       struct offer *offer)
{
    uint64_t position = bw_load_counter(&end->mine->position);
    uint64_t finish = op->position + op->bytes;
    if (end->role == BW_SENDER && position <= op->position)
        return;
    uint64_t at = op->position + offer_header(end, flow, flow->number, offer);
    if (end->role == BW_RECEIVER) {
        add_ring(end, flow, at, bw_min(position + end->capacity, finish), offer);
        return;
    }
    uint64_t start = tail_of(op);
    struct bw_piece tail = in_ring(end, flow, start, finish);
    add_ring(end, flow, at, bw_min(position, start), offer);
    if (at >= start && position >= finish)
        offer_tail(end, flow, &tail, at - start, offer);
}

static void gather(struct bw_end *end, struct bw_flow *flow, struct offer *offer)
{
    const struct bw_op *op = &end->ops[flow->number % BW_WINDOW];
    offer->count = 0;
    offer->bytes = 0;
    if (flow->number == end->posted)
        return;
    if (uses_ring(op)) {
        offer_ring(end, flow, op, offer);
    } else if (is_next(end, flow->number, op)) {
        if (!op->gated && bw_load(&end->mine->arrived) <= flow->number)
            bw_store(&end->mine->arrived, flow->number + 1);
        offer_buffers(end, flow, offer);
    }
}

static bool check_header(struct bw_end *end, const struct bw_flow *flow, const struct bw_op *op)
{
    uint64_t header = flow->headers[flow->number % BW_FLOW_DEPTH];
    byway_group *group = end->source.group;
    if (header == header_for(flow->number, op))
        return true;
    if ((header ^ header_for(flow->number, op)) <= BW_SIZE_MAX)
        bw_fail_sizes(end, flow->number, op->bytes, header);
    else
        bw_group_fail(group, bw_fail(BYWAY_ERR_MISMATCH,
                                     "what rank %d received from rank %d is not the next message",
                                     group->rank, end->peer->rank));
    return false;
}

static void finish_message(struct bw_end *end, struct bw_flow *flow, const struct bw_op *op,
                           const struct bw_conduit *conduit)
{
    uint64_t finish = op->position + BW_SPAN(op->bytes);
    struct bw_lease *lease = flow->leases[flow->number % BW_FLOW_DEPTH];
    if (lease) {
        end->bytes_in_place += conduit->path == BYWAY_PATH_RDMA ? op->bytes : 0;
        bw_lease_return(end->source.group->net, lease);
    }
    flow->number++;
    flow->moved = 0;
    flow->has_tail = false;
    bw_store(&end->theirs->position, finish);
    bw_store(&end->theirs->done, flow->number);
    if (uses_ring(op))
        return;
    if (bw_load(&end->mine->arrived) < flow->number)
        bw_store(&end->mine->arrived, flow->number);
    bw_store(&end->mine->position, finish);
    bw_store(&end->mine->done, flow->number);
}

static void account(struct bw_end *end, struct bw_flow *flow, const struct bw_conduit *conduit,
                    uint64_t moved)
{
    bw_store(&end->theirs->progress, end->theirs->progress + moved);
    while (moved) {
        const struct bw_op *op = &end->ops[flow->number % BW_WINDOW];
        uint64_t taken = bw_min(moved, HEADER + op->bytes - flow->moved);
        moved -= taken;
        flow->moved += taken;
        if (flow->moved < HEADER || (end->role == BW_RECEIVER && !check_header(end, flow, op)))
            return;
        if (flow->moved == HEADER + op->bytes)
            finish_message(end, flow, op, conduit);
        else if (uses_ring(op) && flow->moved > HEADER)
            bw_store(&end->theirs->position, op->position + flow->moved - HEADER);
    }
}

bool bw_flow_advance(struct bw_end *end)
{
    struct bw_peer *peer = end->peer;
    struct bw_flow *flow = &bw_remote_of(peer)->flows[end->role];
    struct offer offer;
    bool any = false;
    bool held_up = false;
    for (int turn = 0; turn < TURNS && !held_up && flow->number < end->posted; turn++) {
        gather(end, flow, &offer);
        /* After the gathering, since a failure releases the flags that it has read. */
        struct bw_conduit *conduit = bw_net_conduit(peer, false);
        if (!conduit || !offer.count || flow->broken)
            break;
        size_t moved = 0;
        byway_status status = (end->role == BW_SENDER ? conduit->ops->send : conduit->ops->receive)(
            conduit, offer.pieces, offer.count, &moved);
        flow->broken = status != BYWAY_OK;
        if (flow->broken) {
            bw_net_broke(peer, false, status);
            break;
        }
        if (moved)
            account(end, flow, conduit, moved);
        any |= moved > 0;
        held_up = moved < offer.bytes;
    }
    bw_net_await(peer, false, end->role, held_up);
    return any;
}

static byway_status route(struct bw_end *end, struct bw_call *calls)
{
    BW_TRY(bw_staged_ops.route(end, calls));
    bw_direct_route(end, calls);
    return BYWAY_OK;
}

const struct bw_path_ops bw_net_ops = {
    .plain_below = UINT64_MAX, .prepare = bw_direct_prepare, .route = route};
