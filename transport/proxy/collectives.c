/* A chunk crosses as a frame with the same number. The frame's note is its slot's header. */
#include "transport/proxy/collectives.h"

#include <stdlib.h>
#include <string.h>

#include "transport/group/failure.h"
#include "transport/group/progress_wake.h"
#include "transport/path/net/state.h"
#include "transport/proxy/offer.h"

_Static_assert(BW_SLOTS <= BW_FRAMES, "each slot needs a frame");

enum {
    NOTE_CHECK,
    NOTE_TOTAL,
    NOTE_DATA, /* of a chunk that is inline */
};

#define FOR_REPLAYS UINT64_MAX

/* One direction of a pair. */
struct flow {
    uint64_t hello; /* the executor's latest, from which the next three come */
    struct bw_window window;
    uint64_t first; /* the stage's chunks */
    uint64_t end;
    uint64_t settled; /* the executor has been told of the frames before this one */
    struct bw_frame_queue queue;
};

/* A pair's collective traffic. Under the group's `lock`. */
struct bw_crossing {
    struct bw_peer *peer;
    struct bw_crossing *next; /* of those that are served */
    uint64_t until;       /* the ticket of the latest call that uses it; 0 if it is not served */
    struct flow flows[2]; /* by role */
};

/* A stage announces itself only when the one before has crossed. A failed kernel clears its hello.
 */
static void read_hello(const struct bw_net *net, const struct bw_fifo_flags *flags,
                       enum bw_role role, struct flow *flow)
{
    uint64_t hello = bw_load(&flags->hellos[role].check);
    if (hello == flow->hello || !hello)
        return;
    flow->hello = hello;
    flow->window = bw_window_decode(net, hello >> 32);
    flow->first = flow->end;
    flow->end += (uint32_t)(hello - flow->end);
}

static uint64_t index_of(const struct flow *flow, uint64_t number)
{
    return number & (flow->window.slot_count - 1);
}

static struct bw_frame *post_frame(struct flow *flow)
{
    struct bw_frame *frame = bw_frame_at(&flow->queue, flow->queue.posted);
    frame->body = flow->window.first_slot;
    frame->body.address =
        (char *)frame->body.address + index_of(flow, flow->queue.posted++) * frame->body.bytes;
    return frame;
}

static void post_chunks(const struct bw_fifo_flags *flags, struct flow *flow)
{
    for (uint64_t number; (number = flow->queue.posted) < flow->end;) {
        const struct bw_slot_header *header = &flags->headers[index_of(flow, number)];
        if (bw_load(&header->tail) != number + 1)
            return;

        struct bw_frame *frame = post_frame(flow);
        uint64_t bytes = bw_load(&header->bytes);
        frame->body.bytes = bytes > BW_INLINE ? bytes : 0;
        frame->header = (struct bw_frame_header){
            frame->body.bytes, {bw_load(&header->check), bw_load(&header->total)}};
        memcpy(&frame->header.note[NOTE_DATA], header->data, bytes > BW_INLINE ? 0 : bytes);
    }
}

static void post_slots(const struct bw_fifo_flags *flags, struct flow *flow)
{
    for (uint64_t number; (number = flow->queue.posted) < flow->end; post_frame(flow))
        if (number - flow->first >= flow->window.slot_count &&
            bw_load(&flags->heads[index_of(flow, number)]) + flow->window.slot_count <= number)
            return;
}

static void publish(struct bw_slot_header *header, const struct bw_frame *frame, uint64_t number)
{
    const uint64_t *note = frame->header.note;
    memcpy(header->data, &note[NOTE_DATA], BW_INLINE);
    bw_store(&header->total, note[NOTE_TOTAL]);
    bw_store(&header->check, note[NOTE_CHECK]);
    bw_store(&header->tail, number + 1);
}

/* Gives a count that rises with the bytes that cross. */
static uint64_t serve(struct bw_peer *peer, enum bw_role role, struct flow *flow)
{
    struct bw_fifo_flags *flags = peer->conns[BW_COLLECTIVES][role].fifos[BW_FIFO_HOST].flags;
    struct bw_frame_queue *queue = &flow->queue;
    read_hello(peer->group->net, flags, role, flow);
    (role == BW_SENDER ? post_chunks : post_slots)(flags, flow);
    struct bw_endpoint *endpoint =
        queue->done < queue->posted ? bw_offer_begin(peer, BW_COLLECTIVES, role) : NULL;
    if (!endpoint)
        return 0;

    uint64_t moved = queue->moved;
    byway_status status = (role == BW_SENDER ? endpoint->ops->send_frames
                                             : endpoint->ops->receive_frames)(endpoint, queue);
    if (!bw_offer_end(peer, BW_COLLECTIVES, role, status, queue->done < queue->posted))
        return 0;

    uint64_t count = queue->done - flow->settled + (queue->moved != moved);
    for (; flow->settled < queue->done; flow->settled++) {
        uint64_t index = index_of(flow, flow->settled);
        if (role == BW_SENDER)
            bw_store(&flags->heads[index], flow->settled + 1);
        else
            publish(&flags->headers[index], bw_frame_at(queue, flow->settled), flow->settled);
    }
    return count;
}

static void serve_until(struct bw_peer *peer, uint64_t until)
{
    struct bw_net *net = peer->group->net;
    struct bw_crossing **crossing = &bw_remote_of(peer)->crossings;
    if (!*crossing && !(*crossing = calloc(1, sizeof **crossing))) {
        bw_group_fail(peer->group, bw_fail_memory());
        return;
    }
    if (!(*crossing)->until) {
        (*crossing)->peer = peer;
        (*crossing)->next = net->served;
        net->served = *crossing;
    }
    (*crossing)->until = bw_max((*crossing)->until, until);
}

static void serve_peers(const struct bw_coll_plan *plan, uint64_t until)
{
    for (const struct bw_stage *stage = plan->stages; stage < plan->stages + plan->stage_count;
         stage++)
        for (unsigned i = 0; i < stage->binding_count; i++)
            if (stage->bindings[i].conn->peer->remote)
                serve_until(stage->bindings[i].conn->peer, until);
}

void bw_proxy_expect(const struct bw_coll_plan *plan, uint64_t ticket)
{
    byway_group *group = plan->group;
    struct bw_coll *coll = group->coll;
    serve_peers(plan, ticket);
    group->progress.cpu_pending += !coll->proxy_until;
    group->progress.cpu_posted++;
    coll->proxy_until = ticket;
    if (bw_load(&coll->gpu_until) == ticket && !coll->proxy_serves_stream) {
        coll->proxy_serves_stream = true;
        group->progress.streams_served++;
    }
    bw_progress_rouse(group);
}

void bw_proxy_expect_replays(const struct bw_coll_plan *plan)
{
    bw_lock(&plan->group->lock);
    serve_peers(plan, FOR_REPLAYS);
    bw_unlock(&plan->group->lock);
}

bool bw_proxy_collectives(struct bw_coll *coll)
{
    byway_group *group = coll->source.group;
    uint64_t completed = bw_load(&coll->counters->completed);
    if (coll->proxy_until && (completed >= coll->proxy_until || bw_failed(group))) {
        group->progress.cpu_pending--;
        group->progress.streams_served -= coll->proxy_serves_stream;
        coll->proxy_until = 0;
        coll->proxy_serves_stream = false;
    }
    if (!coll->proxy_until && (!coll->late || bw_coll_is_between_calls(coll->counters)))
        return false;

    uint64_t moved = 0;
    for (struct bw_crossing **link = &group->net->served, *crossing; (crossing = *link);) {
        if (crossing->until <= completed) {
            crossing->until = 0;
            *link = crossing->next;
            continue;
        }
        for (int role = 0; role < 2; role++)
            moved += serve(crossing->peer, role, &crossing->flows[role]);
        link = &crossing->next;
    }
    if (moved)
        bw_store(&coll->proxied, coll->proxied + moved);
    return moved;
}
