#include "transport/exec/cpu/messages.h"

#include "base/copy.h"
#include "transport/conn/ll.h"
#include "transport/group/failure.h"

/* The most that is moved in one go, so that the group's other ends get their turn. */
#define TURN (512 * BW_KIB)

/* A receive of this size would only push everything else out of the cache. */
#define UNCACHED (16 * BW_MIB)

/* Calls into the tuned copies cost more than they save below this. */
#define SHORT_COPY (8 * BW_KIB)

struct piece {
    uint64_t number;
    unsigned char *own;
    unsigned bytes;
    struct bw_label label;
};

static bool send_piece(struct bw_fifo *fifo, const struct piece *piece)
{
    if (fifo->counter == BW_COUNT_LL)
        return bw_ll_send(fifo, piece->number, piece->label.check, piece->own, piece->bytes);
    if (!bw_fifo_has_room(fifo, piece->number))
        return false;

    void *slot = (void *)bw_fifo_data(fifo, piece->number, piece->bytes, false);
    if (piece->bytes > SHORT_COPY)
        bw_copy_to_peer(slot, piece->own, piece->bytes);
    else if (piece->bytes)
        bw_copy_short(slot, piece->own, piece->bytes);
    bw_fifo_publish(fifo, piece->number, piece->label, piece->bytes);
    return true;
}

static bool accepts(struct bw_end *end, const struct bw_fifo *fifo, const struct piece *first)
{
    if (!end->unchecked &&
        bw_load(&bw_fifo_header(fifo, first->number)->check) == first->label.check)
        return true;
    return bw_compare_sizes(end, end->retired) == BYWAY_OK && end->unchecked;
}

static bool receive_piece(struct bw_end *end, struct bw_fifo *fifo, const struct piece *piece)
{
    if (fifo->counter == BW_COUNT_LL)
        return bw_ll_receive(fifo, piece->number, piece->label.check, piece->own, piece->bytes);
    if (!bw_fifo_has_piece(fifo, piece->number))
        return false;
    if (!end->cpu_pieces && !accepts(end, fifo, piece))
        return false;

    const void *slot = (const void *)bw_fifo_data(fifo, piece->number, piece->bytes, false);
    if (piece->label.total >= UNCACHED)
        bw_copy_uncached(piece->own, slot, piece->bytes);
    else if (piece->bytes > SHORT_COPY)
        bw_copy_from_peer(piece->own, slot, piece->bytes);
    else if (piece->bytes)
        bw_copy_short(piece->own, slot, piece->bytes);
    bw_fifo_take(fifo, piece->number);
    return true;
}

/* True once all have moved. */
static bool move_pieces(struct bw_end *end, const struct bw_op *op, struct bw_fifo *fifo)
{
    uint64_t size = bw_message_piece(fifo, op->bytes);
    struct piece piece = {.label = bw_message_label(op->number, op->bytes)};
    uint64_t at = end->cpu_pieces * size;
    for (uint64_t start = at; at < op->bytes || !end->cpu_pieces; at += size, end->cpu_pieces++) {
        piece.number = op->position + end->cpu_pieces;
        piece.own = (unsigned char *)((uintptr_t)op->buffer + at);
        piece.bytes = bw_min(op->bytes - at, size);
        if (at - start >= TURN ||
            !(end->role == BW_SENDER ? send_piece(fifo, &piece) : receive_piece(end, fifo, &piece)))
            return false;
    }
    return true;
}

bool bw_cpu_advance(struct bw_end *end, const struct bw_op *op)
{
    struct bw_side *mine = end->mine;
    struct bw_fifo *fifo = bw_host_fifo(end, op->bytes);
    bool takes_ll = fifo->counter == BW_COUNT_LL && end->role == BW_RECEIVER;
    uint64_t count = op->number + 1;
    uint64_t arrived = bw_load(&mine->arrived);
    /* A kernel's last head may land after its `done`, and must not land on top of this one's. */
    if (arrived >= BW_RELEASED || (takes_ll && bw_load(&fifo->flags->ll_head) < op->position))
        return false;
    if (arrived < count) {
        if (op->gated)
            return false;
        bw_store(&mine->arrived, count);
    }

    uint64_t before = end->cpu_pieces;
    if (!move_pieces(end, op, fifo) || (op->bridged && bw_load(&mine->bridged) < count))
        return end->cpu_pieces != before;

    if (takes_ll)
        bw_store(&fifo->flags->ll_head, op->position + end->cpu_pieces);
    end->cpu_pieces = 0;
    bw_store(&mine->done, count);
    return true;
}
