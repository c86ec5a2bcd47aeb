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

struct chunk {
    uint64_t number;
    unsigned char *own;
    unsigned bytes;
    struct bw_move_header move_header;
};

static bool send_chunk(struct bw_fifo *fifo, const struct chunk *chunk)
{
    if (fifo->counter == BW_COUNT_LL)
        return bw_ll_send(fifo, chunk->number, chunk->move_header.check, chunk->own, chunk->bytes);
    if (!bw_fifo_has_room(fifo, chunk->number))
        return false;

    void *slot = (void *)bw_fifo_data(fifo, chunk->number, chunk->bytes, false);
    if (chunk->bytes > SHORT_COPY)
        bw_copy_to_peer(slot, chunk->own, chunk->bytes);
    else if (chunk->bytes)
        bw_copy_short(slot, chunk->own, chunk->bytes);
    bw_fifo_publish(fifo, chunk->number, chunk->move_header, chunk->bytes);
    return true;
}

static bool accepts(struct bw_end *end, const struct bw_fifo *fifo, const struct chunk *first)
{
    if (!end->unchecked &&
        bw_load(&bw_fifo_header(fifo, first->number)->check) == first->move_header.check)
        return true;
    return bw_compare_sizes(end, end->retired) == BYWAY_OK && end->unchecked;
}

static bool receive_chunk(struct bw_end *end, struct bw_fifo *fifo, const struct chunk *chunk)
{
    if (fifo->counter == BW_COUNT_LL)
        return bw_ll_receive(fifo, chunk->number, chunk->move_header.check, chunk->own,
                             chunk->bytes);
    if (!bw_fifo_has_chunk(fifo, chunk->number))
        return false;
    if (!end->cpu_chunks && !accepts(end, fifo, chunk))
        return false;

    const void *slot = (const void *)bw_fifo_data(fifo, chunk->number, chunk->bytes, false);
    if (chunk->move_header.total >= UNCACHED)
        bw_copy_uncached(chunk->own, slot, chunk->bytes);
    else if (chunk->bytes > SHORT_COPY)
        bw_copy_from_peer(chunk->own, slot, chunk->bytes);
    else if (chunk->bytes)
        bw_copy_short(chunk->own, slot, chunk->bytes);
    bw_fifo_take(fifo, chunk->number);
    return true;
}

/* True once all have moved. */
static bool move_chunks(struct bw_end *end, const struct bw_op *op, struct bw_fifo *fifo)
{
    uint64_t size = bw_message_chunk(fifo, op->bytes);
    struct chunk chunk = {.move_header = bw_header_of_message(op->number, op->bytes)};
    uint64_t at = end->cpu_chunks * size;
    for (uint64_t start = at; at < op->bytes || !end->cpu_chunks; at += size, end->cpu_chunks++) {
        chunk.number = op->position + end->cpu_chunks;
        chunk.own = (unsigned char *)((uintptr_t)op->buffer + at);
        chunk.bytes = bw_min(op->bytes - at, size);
        if (at - start >= TURN ||
            !(end->role == BW_SENDER ? send_chunk(fifo, &chunk) : receive_chunk(end, fifo, &chunk)))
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
        if (op->fenced)
            return false;
        bw_store(&mine->arrived, count);
    }

    uint64_t before = end->cpu_chunks;
    if (!move_chunks(end, op, fifo) || (op->bridged && bw_load(&mine->bridged) < count))
        return end->cpu_chunks != before;

    if (takes_ll)
        bw_store(&fifo->flags->ll_head, op->position + end->cpu_chunks);
    end->cpu_chunks = 0;
    bw_store(&mine->done, count);
    return true;
}
