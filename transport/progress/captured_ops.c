#include "transport/progress/captured_ops.h"

#include "transport/exec/stream/lending.h"
#include "transport/group/coll_state.h"
#include "transport/group/failure.h"
#include "transport/path/mapped/registry.h"
#include "transport/path/net/direct.h"
#include "transport/progress/admit.h"

static struct bw_fifo *fifo_of(const struct bw_call *call)
{
    return &call->end->conn->fifos[BW_FIFO_HOST];
}

uint64_t bw_captured_op_tasks(const struct bw_call *call, uint64_t *largest)
{
    if (!call->on_device && (call->bytes < BW_IN_PLACE || !call->end->peer->lends))
        return 0;
    *largest = bw_max(*largest, bw_min(bw_message_chunk(fifo_of(call), call->bytes), call->bytes));
    return bw_message_chunks(fifo_of(call), call->bytes);
}

void bw_captured_ops_begin(struct bw_captured_ops *captured_ops)
{
    captured_ops->oldest = 0;
    for (struct bw_captured_op *op = captured_ops->list;
         op < captured_ops->list + captured_ops->count; op++) {
        *op = (struct bw_captured_op){.call = op->call, .turn = op->turn};
        op->call.posted = false;
        op->call.remote = 0;
    }
}

/* With a host buffer, the CPU does this rank's half, and the GPU only a lender's. */
static enum bw_role gpu_role(const struct bw_captured_op *op)
{
    return op->call.on_device ? op->call.end->role : !op->call.end->role;
}

static bool goes_in_place(const struct bw_call *call)
{
    return call->remote && call->on_device;
}

static bool start(struct bw_captured_op *op)
{
    const struct bw_call *call = &op->call;
    struct bw_end *end = call->end;
    if (bw_load(&end->mine->done) < call->number)
        return false;
    bw_store(&end->mine->arrived, bw_max(bw_load(&end->mine->arrived), call->number + 1));

    /* Over a network, the size is checked before anything is put in the FIFO. */
    bool needs_peer = bw_may_use_device_fifo(end, call->bytes) ||
                      (end->role == BW_RECEIVER && !end->peer->remote);
    if ((needs_peer && !bw_peer_signature(end, call->number)) ||
        bw_compare_sizes(end, call->number) != BYWAY_OK ||
        (call->remote && bw_load_counter(&end->theirs->arrived) <= call->number))
        return false;
    op->started = !bw_failed(end->source.group);
    return op->started;
}

static uint64_t slot_for(const struct bw_call *call, uint64_t number, uint64_t bytes)
{
    const struct bw_end *end = call->end;
    bool on_device = call->on_device && bw_may_use_device_fifo(end, call->bytes) &&
                     bw_peer_signature(end, call->number) & BW_SIGN_DEVICE;
    return bw_fifo_data(fifo_of(call) + (on_device || call->by_gpudirect), number, bytes, true);
}

static bool push_task(struct bw_captured_ops *captured_ops, struct bw_captured_op *op,
                      struct bw_work_fifo *work_fifo)
{
    const struct bw_call *call = &op->call;
    struct bw_fifo *fifo = fifo_of(call);
    enum bw_role role = gpu_role(op);
    uint64_t number = call->positions[BW_COUNT_HOST] + op->chunks;
    uint64_t size = bw_message_chunk(fifo, call->bytes);
    uint64_t at = op->chunks * size;
    if (op->chunks == bw_chunk_count(call->bytes, size) || !bw_work_fifo_has_room(work_fifo) ||
        !(goes_in_place(call) ||
          (role == BW_SENDER ? bw_fifo_has_room(fifo, number) : bw_fifo_has_chunk(fifo, number))))
        return false;

    uint64_t bytes = bw_min(call->bytes - at, size);
    uint64_t buffer = (call->on_device ? (uintptr_t)call->buffer : call->remote) + at;
    uint64_t other = goes_in_place(call) ? call->remote + at : slot_for(call, number, bytes);
    struct bw_task task = {.bytes = bytes,
                           .operand_count = 1,
                           .result_count = 1,
                           .operands = {role == BW_SENDER ? buffer : other},
                           .results = {role == BW_SENDER ? other : buffer}};
    bw_work_fifo_push(work_fifo, &task, captured_ops->blocks);
    captured_ops->tasks[work_fifo->granted % BW_WORK_DESCS].op = op;
    captured_ops->tasks[work_fifo->granted % BW_WORK_DESCS].chunk = op->chunks++;
    return true;
}

/* A chunk that went in place has been counted in the FIFO too, so its slot is given back. */
static void settle_task(const struct bw_captured_op *op, uint64_t chunk)
{
    const struct bw_call *call = &op->call;
    const struct bw_fifo *fifo = fifo_of(call);
    struct bw_end *end = call->end;
    uint64_t number = call->positions[BW_COUNT_HOST] + chunk;
    if (goes_in_place(call) || gpu_role(op) == BW_RECEIVER)
        bw_fifo_take(fifo, number);
    else
        bw_fifo_publish(fifo, number, bw_header_of_message(call->number, call->bytes), 0);

    if (chunk + 1 == bw_message_chunks(fifo, call->bytes)) {
        if (call->remote)
            bw_store(&end->theirs->repaid, call->number + 1);
        bw_store(call->on_device ? &end->mine->done : &end->mine->bridged, call->number + 1);
    }
    if (!end->peer->remote)
        bw_ring_doorbell(atomic_load_explicit(&end->peer->shared_block, memory_order_relaxed));
}

static bool advance_captured_op(struct bw_captured_ops *captured_ops, struct bw_captured_op *op,
                                struct bw_work_fifo *work_fifo)
{
    const struct bw_call *call = &op->call;
    if (op->turn ? !bw_load(&call->end->mine->turn)
                 : bw_load(&call->end->mine->done) > call->number)
        return op->done = true;
    if (op->turn || (!call->on_device && !call->remote))
        return false;

    bool moved = !op->started && start(op);
    while (op->started && push_task(captured_ops, op, work_fifo))
        moved = true;
    return moved;
}

/*
 * Posts a call that a graph is replaying, under the group's `lock`; false if there is no room yet.
 * Its `remote` is set if the peer has lent its buffer, and waits for this rank to make the copy.
 */
static bool post_replayed(struct bw_call *call)
{
    struct bw_end *end = call->end;
    if (!bw_end_has_room(end, 1))
        return false;

    call->by_gpudirect = bw_direct_uses_slots(call);
    bw_number_call(end, call);
    bw_publish_calls(end, call);
    call->remote = bw_lending_borrow(end, call);
    if (call->remote)
        bw_store(&end->mine->unguarded, call->number + 1);
    struct bw_op *op = bw_record_call(end, call, true);
    op->replayed = call->on_device;
    op->borrows = call->remote != 0;
    bw_compare_posted_sizes(end, call);
    bw_progress_adopt(end);
    return true;
}

static bool post(struct bw_captured_op *op)
{
    if (!op->turn)
        return post_replayed(&op->call);
    bw_store(&op->call.end->mine->turn, op->turn);
    return op->call.posted = true;
}

/* The calls of one end are posted in order, as the window lets them. */
static bool is_next_to_post(const struct bw_captured_ops *captured_ops,
                            const struct bw_captured_op *op)
{
    for (const struct bw_captured_op *other = op;
         other-- > captured_ops->list + captured_ops->oldest;)
        if (other->call.end == op->call.end)
            return other->turn ? other->done : other->call.posted;
    return true;
}

bool bw_captured_ops_advance(struct bw_captured_ops *captured_ops, struct bw_work_fifo *work_fifo,
                             bool *finished)
{
    byway_group *group = captured_ops->list[0].call.end->source.group;
    bool moved = false;
    for (uint64_t reached = bw_work_fifo_reached(work_fifo);
         work_fifo->settled < work_fifo->granted && work_fifo->settled + 1 < reached;
         moved = true) {
        work_fifo->settled++;
        settle_task(captured_ops->tasks[work_fifo->settled % BW_WORK_DESCS].op,
                    captured_ops->tasks[work_fifo->settled % BW_WORK_DESCS].chunk);
    }
    for (size_t i = captured_ops->oldest; i < captured_ops->count && !bw_failed(group); i++) {
        struct bw_captured_op *op = &captured_ops->list[i];
        if (!op->call.posted && is_next_to_post(captured_ops, op))
            moved |= post(op);
        if (op->call.posted && !op->done)
            moved |= advance_captured_op(captured_ops, op, work_fifo);
        captured_ops->oldest += i == captured_ops->oldest && op->done;
    }
    const struct bw_captured_op *next =
        captured_ops->tasks[(work_fifo->settled + 1) % BW_WORK_DESCS].op;
    bw_store(&group->coll->replayed_end,
             work_fifo->settled < work_fifo->granted ? (uintptr_t)next->call.end : 0);
    *finished = captured_ops->oldest == captured_ops->count && !bw_failed(group);
    if (*finished) { /* the steps that were not needed do nothing */
        bw_work_fifo_clear(work_fifo);
        bw_work_fifo_grant(work_fifo, captured_ops->steps + 1 - work_fifo->granted);
    }
    return moved || *finished;
}
