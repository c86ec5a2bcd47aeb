#include "transport/progress/captured_sends.h"

#include "transport/exec/stream/lending.h"
#include "transport/group/failure.h"
#include "transport/path/mapped/registry.h"
#include "transport/progress/admit.h"

static struct bw_fifo *fifo_of(const struct bw_call *call)
{
    return &call->end->conn->fifos[BW_FIFO_HOST];
}

uint64_t bw_errand_tasks(const struct bw_call *call, uint64_t *largest)
{
    if (!call->on_device && (call->bytes < BW_IN_PLACE || !call->end->peer->lends))
        return 0;
    *largest = bw_max(*largest, bw_min(bw_message_piece(fifo_of(call), call->bytes), call->bytes));
    return bw_message_pieces(fifo_of(call), call->bytes);
}

void bw_errands_begin(struct bw_errands *errands)
{
    errands->oldest = 0;
    for (struct bw_errand_state *errand = errands->list; errand < errands->list + errands->count;
         errand++) {
        *errand = (struct bw_errand_state){.call = errand->call, .turn = errand->turn};
        errand->call.posted = false;
        errand->call.remote = 0;
    }
}

/* With a host buffer, the CPU does this rank's half, and the GPU only a lender's. */
static enum bw_role gpu_role(const struct bw_errand_state *errand)
{
    return errand->call.on_device ? errand->call.end->role : !errand->call.end->role;
}

static bool goes_in_place(const struct bw_call *call)
{
    return call->remote && call->on_device;
}

static bool start(struct bw_errand_state *errand)
{
    const struct bw_call *call = &errand->call;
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
    errand->started = !bw_failed(end->source.group);
    return errand->started;
}

static uint64_t slot_for(const struct bw_call *call, uint64_t number, uint64_t bytes)
{
    const struct bw_end *end = call->end;
    bool on_device = call->on_device && bw_may_use_device_fifo(end, call->bytes) &&
                     bw_peer_signature(end, call->number) & BW_SIGN_DEVICE;
    return bw_fifo_data(fifo_of(call) + on_device, number, bytes, true);
}

static bool order_task(struct bw_errands *errands, struct bw_errand_state *errand,
                       struct bw_desk *desk)
{
    const struct bw_call *call = &errand->call;
    struct bw_fifo *fifo = fifo_of(call);
    enum bw_role role = gpu_role(errand);
    uint64_t number = call->positions[BW_COUNT_HOST] + errand->pieces;
    uint64_t size = bw_message_piece(fifo, call->bytes);
    uint64_t at = errand->pieces * size;
    if (errand->pieces == bw_piece_count(call->bytes, size) || !bw_desk_has_sheet(desk) ||
        !(goes_in_place(call) ||
          (role == BW_SENDER ? bw_fifo_has_room(fifo, number) : bw_fifo_has_piece(fifo, number))))
        return false;

    uint64_t bytes = bw_min(call->bytes - at, size);
    uint64_t buffer = (call->on_device ? (uintptr_t)call->buffer : call->remote) + at;
    uint64_t other = goes_in_place(call) ? call->remote + at : slot_for(call, number, bytes);
    struct bw_task task = {.bytes = bytes,
                           .operand_count = 1,
                           .result_count = 1,
                           .operands = {role == BW_SENDER ? buffer : other},
                           .results = {role == BW_SENDER ? other : buffer}};
    bw_desk_order(desk, &task, errands->blocks);
    errands->tasks[desk->granted % BW_SHEETS].errand = errand;
    errands->tasks[desk->granted % BW_SHEETS].piece = errand->pieces++;
    return true;
}

/* A piece that went in place has been counted in the FIFO too, so its slot is given back. */
static void settle_task(const struct bw_errand_state *errand, uint64_t piece)
{
    const struct bw_call *call = &errand->call;
    const struct bw_fifo *fifo = fifo_of(call);
    struct bw_end *end = call->end;
    uint64_t number = call->positions[BW_COUNT_HOST] + piece;
    if (goes_in_place(call) || gpu_role(errand) == BW_RECEIVER)
        bw_fifo_take(fifo, number);
    else
        bw_fifo_publish(fifo, number, bw_message_label(call->number, call->bytes), 0);

    if (piece + 1 == bw_message_pieces(fifo, call->bytes)) {
        if (call->remote)
            bw_store(&end->theirs->repaid, call->number + 1);
        bw_store(call->on_device ? &end->mine->done : &end->mine->bridged, call->number + 1);
    }
    if (!end->peer->remote)
        bw_ring(atomic_load_explicit(&end->peer->home, memory_order_relaxed));
}

static bool advance_errand(struct bw_errands *errands, struct bw_errand_state *errand,
                           struct bw_desk *desk)
{
    const struct bw_call *call = &errand->call;
    if (errand->turn ? !bw_load(&call->end->mine->turn)
                     : bw_load(&call->end->mine->done) > call->number)
        return errand->done = true;
    if (errand->turn || (!call->on_device && !call->remote))
        return false;

    bool moved = !errand->started && start(errand);
    while (errand->started && order_task(errands, errand, desk))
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

static bool post(struct bw_errand_state *errand)
{
    if (!errand->turn)
        return post_replayed(&errand->call);
    bw_store(&errand->call.end->mine->turn, errand->turn);
    return errand->call.posted = true;
}

/* The calls of one end are posted in order, as the window lets them. */
static bool is_next_to_post(const struct bw_errands *errands, const struct bw_errand_state *errand)
{
    for (const struct bw_errand_state *other = errand; other-- > errands->list + errands->oldest;)
        if (other->call.end == errand->call.end)
            return other->turn ? other->done : other->call.posted;
    return true;
}

bool bw_errands_advance(struct bw_errands *errands, struct bw_desk *desk, bool *finished)
{
    byway_group *group = errands->list[0].call.end->source.group;
    bool moved = false;
    for (uint64_t reached = bw_desk_reached(desk);
         desk->settled < desk->granted && desk->settled + 1 < reached; moved = true) {
        desk->settled++;
        settle_task(errands->tasks[desk->settled % BW_SHEETS].errand,
                    errands->tasks[desk->settled % BW_SHEETS].piece);
    }
    for (size_t i = errands->oldest; i < errands->count && !bw_failed(group); i++) {
        struct bw_errand_state *errand = &errands->list[i];
        if (!errand->call.posted && is_next_to_post(errands, errand))
            moved |= post(errand);
        if (errand->call.posted && !errand->done)
            moved |= advance_errand(errands, errand, desk);
        errands->oldest += i == errands->oldest && errand->done;
    }
    *finished = errands->oldest == errands->count && !bw_failed(group);
    if (*finished) { /* the steps that were not needed do nothing */
        bw_desk_blank(desk);
        bw_desk_grant(desk, errands->steps + 1 - desk->granted);
    }
    return moved || *finished;
}
