/* A block doing a struct bw_task, or its share of one. */

/* The task's memory as this thread reaches it. A result whose address is 0 is left out. */
struct places {
    const GLOBAL unsigned char *operands[BW_FAN];
    GLOBAL unsigned char *results[BW_FAN];
    unsigned result_count;
};

/* A block's bandwidth is set by the loads that it keeps in flight. So copies, and the commonest
 * sums, go in tiles that fill its registers, with no call and no check in the loop. */
#define TILE_DEPTH 16

#define LOAD_TILE(held, depth, from, i) \
    EACH_HELD (k, depth)                \
    (held)[k] = ((const GLOBAL vector16 *)(from) + (i))[k * thread_count()]

#define STORE_TILE(held, depth, places, i)                               \
    for (unsigned result = 0; result < (places)->result_count; result++) \
        EACH_HELD (k, depth)                                             \
    ((GLOBAL vector16 *)(places)->results[result] + (i))[k * thread_count()] = (held)[k]

/* These two return how many of the vectors they have done. */
INLINE unsigned spread_tiles(const struct places *places, unsigned count)
{
    const unsigned tile = TILE_DEPTH * thread_count();
    const unsigned whole = count / tile * tile;
    for (unsigned i = thread_index(); i < whole; i += tile) {
        vector16 held[TILE_DEPTH];
        LOAD_TILE(held, TILE_DEPTH, places->operands[0], i);
        STORE_TILE(held, TILE_DEPTH, places, i);
    }
    return whole;
}

INLINE unsigned add_tiles(unsigned type, unsigned operands, const struct places *places,
                          unsigned count)
{
    const unsigned tile = TILE_DEPTH / 2 * thread_count();
    const unsigned whole = count / tile * tile;
    for (unsigned i = thread_index(); i < whole; i += tile) {
        vector16 held[TILE_DEPTH / 2];
        vector16 next[TILE_DEPTH / 2];
        LOAD_TILE(held, TILE_DEPTH / 2, places->operands[0], i);
        for (unsigned operand = 1; operand < operands; operand++) {
            LOAD_TILE(next, TILE_DEPTH / 2, places->operands[operand], i);
            EACH_HELD (k, TILE_DEPTH / 2)
                held[k] = operate_vector(type, BW_ADD, held[k], next[k], 0);
        }
        STORE_TILE(held, TILE_DEPTH / 2, places, i);
    }
    return whole;
}

INLINE unsigned perform_tiles(const SHARED struct bw_task *task, const struct places *places,
                              unsigned count)
{
    const unsigned operands = task->operand_count;
    if (task->scaled || task->divides)
        return 0;
    if (operands == 1)
        return spread_tiles(places, count);
    if (task->arithmetic.combine != BW_ADD)
        return 0;
    if (task->arithmetic.type == BW_FLOAT32)
        return add_tiles(BW_FLOAT32, operands, places, count);
    if (task->arithmetic.type == BW_BFLOAT16)
        return add_tiles(BW_BFLOAT16, operands, places, count);
    return 0;
}

INLINE void load_held(vector16 *held, unsigned depth, const GLOBAL unsigned char *from, unsigned i,
                      unsigned count)
{
    EACH_HELD (k, depth)
        held[k] = ((const GLOBAL vector16 *)
                       from)[i + k * thread_count() < count ? i + k * thread_count() : i];
}

INLINE void store_held(const vector16 *held, unsigned depth, const struct places *places,
                       unsigned i, unsigned count)
{
    for (unsigned result = 0; result < places->result_count; result++) {
        GLOBAL vector16 *to = (GLOBAL vector16 *)places->results[result];
        EACH_HELD (k, depth)
            if (i + k * thread_count() < count)
                to[i + k * thread_count()] = held[k];
    }
}

INLINE void combine_vectors(const SHARED struct bw_task *task, const struct places *places,
                            bw_u64 factor, unsigned first, unsigned count)
{
    const unsigned type = task->arithmetic.type;
    const unsigned how = task->arithmetic.combine;
    const unsigned operands = task->operand_count;
    for (unsigned i = first + thread_index(); i < count; i += DEPTH * thread_count()) {
        vector16 held[DEPTH];
        vector16 next[DEPTH];
        load_held(held, DEPTH, places->operands[0], i, count);
        if (task->scaled == 1)
            EACH_HELD (k, DEPTH)
                held[k] = scaled(type, held[k], factor);
        for (unsigned operand = 1; operand < operands; operand++) {
            load_held(next, DEPTH, places->operands[operand], i, count);
            if (task->scaled == operand + 1)
                EACH_HELD (k, DEPTH)
                    next[k] = scaled(type, next[k], factor);
            EACH_HELD (k, DEPTH)
                held[k] = combined(type, how, held[k], next[k]);
        }
        if (task->divides)
            EACH_HELD (k, DEPTH)
                held[k] = divided(type, held[k], task->arithmetic.divisor, task->arithmetic.boost);
        store_held(held, DEPTH, places, i, count);
    }
}

INLINE void combine_ragged(const SHARED struct bw_task *task, const struct places *places,
                           bw_u64 factor, unsigned start, unsigned end)
{
    const unsigned type = task->arithmetic.type;
    for (unsigned at = start + 16 * thread_index(); at < end; at += 16 * thread_count()) {
        const unsigned bytes = lesser(end - at, 16);
        vector16 held = {0, 0, 0, 0};
        for (unsigned operand = 0; operand < task->operand_count; operand++) {
            vector16 next = load_some(places->operands[operand] + at, bytes);
            if (task->scaled == operand + 1)
                next = scaled(type, next, factor);
            held = operand ? operate_any(type, task->arithmetic.combine, held, next, 0) : next;
        }
        if (task->divides)
            held = divided(type, held, task->arithmetic.divisor, task->arithmetic.boost);
        for (unsigned result = 0; result < places->result_count; result++)
            store_some(places->results[result] + at, bytes, held);
    }
}

/* `start` is a multiple of 16. False if the task has no result. */
INLINE int block_perform(const SHARED struct bw_task *task, bw_u64 start, unsigned bytes)
{
    struct places places;
    bw_u64 addresses = 0;
    places.result_count = 0;
    for (unsigned i = 0; i < task->result_count && bytes; i++) {
        addresses |= task->results[i];
        if (task->results[i])
            places.results[places.result_count++] = writable(task->results[i] + start, bytes);
    }
    if (!places.result_count || !task->operand_count)
        return 0;
    for (unsigned i = 0; i < task->operand_count; i++) {
        addresses |= task->operands[i];
        places.operands[i] = readable(task->operands[i] + start, bytes);
    }
    const bw_u64 factor = task->scaled ? factor_of(task->arithmetic.type, task->arithmetic.factor,
                                                   task->arithmetic.factor_at)
                                       : 0;
    const unsigned vectors = addresses & 15 ? 0 : bytes / 16;
    combine_vectors(task, &places, factor, perform_tiles(task, &places, vectors), vectors);
    combine_ragged(task, &places, factor, 16 * vectors, bytes);
    for (unsigned i = 0; i < task->result_count; i++)
        if (task->results[i])
            written(task->results[i] + start, bytes);
    return 1;
}

KERNEL void byway_task(const struct bw_task_args args)
{
    SHARED union {
        struct bw_task task;
        bw_u64 words[sizeof(struct bw_task) / sizeof(bw_u64)];
    } own;
    if (!args.order)
        return;
    const bw_u64 copy = args.order + block_index() % BW_TASK_COPIES *
                                         (sizeof(struct bw_order_sheet) / BW_TASK_COPIES);
    EACH_THREAD (i, sizeof own / sizeof(bw_u64))
        own.words[i] = peek_flag(copy + i * sizeof(bw_u64));
    block_any(0);
    const bw_u64 share = BW_SPAN((own.task.bytes + block_count() - 1) / block_count());
    const bw_u64 start = share * block_index();
    begin_copying(args.copying);
    if (start < own.task.bytes)
        block_perform(&own.task, start, lesser(share, own.task.bytes - start));
    end_copying(args.copying);
}
