#include "transport/conn/slot_pool.h"

#include "transport/conn/conn.h"

/* One more than its share is enough for a rank, and leaves the peer more than a plan needs. */
#define MOST_HELD (BW_POOLED + 1)

/* What a receiver writes over a header's `slot`. */
#define KEPT UINT64_MAX

void bw_slot_pool_init(struct bw_slot_pool *pool, struct bw_fifo *out, struct bw_fifo *in,
                       bool is_higher)
{
    *pool = (struct bw_slot_pool){
        .out = out, .cold = ((1U << BW_POOLED) - 1) << is_higher * BW_POOLED, .held = BW_POOLED};
    pool->slots[is_higher] = out->slots;
    pool->slots[!is_higher] = in->slots;
    out->pool = in->pool = pool;
    out->shape.slot_count = in->shape.slot_count = BW_SLOTS;
}

/* Learns what became of the slots whose chunks have been taken. */
static void collect(struct bw_slot_pool *pool)
{
    for (unsigned slot = 0; slot < 2 * BW_POOLED; slot++) {
        uint64_t count = pool->in_flight[slot];
        if (!count || !bw_fifo_was_taken(pool->out, count - 1))
            continue;
        if (bw_load(&bw_fifo_header(pool->out, count - 1)->slot) == KEPT)
            pool->held--;
        else
            pool->cold |= 1U << slot;
        pool->in_flight[slot] = 0;
    }
}

bool bw_slot_pool_claim(struct bw_slot_pool *pool, uint64_t number)
{
    if (pool->claimed == number + 1)
        return true;
    collect(pool);
    unsigned *mask = pool->warm ? &pool->warm : &pool->cold;
    if (!*mask)
        return false;

    unsigned slot = __builtin_ctz(*mask);
    *mask &= ~(1U << slot);
    pool->claimed = pool->in_flight[slot] = number + 1;
    bw_store(&bw_fifo_header(pool->out, number)->slot, slot);
    return true;
}

static unsigned slot_of(const struct bw_fifo *fifo, uint64_t number)
{
    return (unsigned)bw_load(&bw_fifo_header(fifo, number)->slot) % (2 * BW_POOLED);
}

uint64_t bw_slot_pool_data(const struct bw_fifo *fifo, uint64_t number)
{
    unsigned slot = slot_of(fifo, number);
    return (uintptr_t)fifo->pool->slots[slot / BW_POOLED] +
           (uint64_t)(slot % BW_POOLED) * fifo->shape.slot_bytes;
}

void bw_slot_pool_keep(const struct bw_fifo *in, uint64_t number)
{
    struct bw_slot_pool *pool = in->pool;
    if (pool->held == MOST_HELD)
        collect(pool);
    if (pool->held == MOST_HELD)
        return;

    pool->held++;
    pool->warm |= 1U << slot_of(in, number);
    bw_store(&bw_fifo_header(in, number)->slot, KEPT);
}
