#include "transport/conn/ll.h"

#include <string.h>

static bw_u64 *slot_of(const struct bw_fifo *fifo, uint64_t number)
{
    return (bw_u64 *)(fifo->slots + bw_fifo_index(fifo, number) * BW_LL_SLOT_BYTES);
}

static uint64_t tag_of(const struct bw_fifo *fifo, uint64_t number)
{
    return BW_LL_TAG(number / fifo->shape.slot_count);
}

bool bw_ll_send(const struct bw_fifo *fifo, uint64_t number, uint64_t check, const void *data,
                unsigned bytes)
{
    bw_u64 *slot = slot_of(fifo, number);
    uint64_t tag = tag_of(fifo, number);
    unsigned vectors = BW_LL_VECTORS(bytes);
    if (number >= bw_load(&fifo->flags->ll_head) + fifo->shape.slot_count)
        return false;

    for (unsigned vector = 0; vector < vectors; vector++) {
        uint32_t words[4] = {0};
        size_t at = 16 * ((size_t)vector - 1);
        if (vector)
            memcpy(words, (const char *)data + at, bw_min(bytes - at, sizeof words));
        else
            memcpy(words, &check, sizeof check);
        for (unsigned k = 0; k < 4; k++)
            bw_store(&slot[BW_LL_WORD(vectors, vector, k)], tag << 32 | words[k]);
    }
    if (tag == BW_LL_LAST_TAG)
        bw_store(&slot[BW_LL_TAIL_OFFSET / sizeof *slot], number + 1);
    return true;
}

bool bw_ll_receive(const struct bw_fifo *fifo, uint64_t number, uint64_t check, void *data,
                   unsigned bytes)
{
    const bw_u64 *slot = slot_of(fifo, number);
    uint64_t tag = tag_of(fifo, number);
    unsigned vectors = BW_LL_VECTORS(bytes);
    if (tag == BW_LL_LAST_TAG && bw_load(&slot[BW_LL_TAIL_OFFSET / sizeof *slot]) != number + 1)
        return false;

    for (unsigned vector = 0; vector < vectors; vector++) {
        uint32_t words[4];
        size_t at = 16 * ((size_t)vector - 1);
        for (unsigned k = 0; k < 4; k++) {
            uint64_t word = bw_load(&slot[BW_LL_WORD(vectors, vector, k)]);
            if (word >> 32 != tag)
                return false;
            words[k] = (uint32_t)word;
        }
        if (vector)
            memcpy((char *)data + at, words, bw_min(bytes - at, sizeof words));
        else if (memcmp(words, &check, sizeof check) != 0)
            return false;
    }
    return true;
}
