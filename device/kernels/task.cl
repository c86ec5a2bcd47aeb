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

#ifndef keep_loads_together
#define keep_loads_together() ((void)0)
#endif

#define LOAD_TILE(held, depth, from, i) \
    EACH_HELD (k, depth)                \
    (held)[k] = ((const GLOBAL vector16 *)(from) + (i))[k * thread_count()]

#define STORE_TILE(held, depth, places, i)                               \
    for (unsigned result = 0; result < (places)->result_count; result++) \
        EACH_HELD (k, depth)                                             \
    ((GLOBAL vector16 *)(places)->results[result] + (i))[k * thread_count()] = (held)[k]

/* Returns how many of the vectors it has done. */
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

INLINE void load_scaled(vector16 *held, const SHARED struct bw_task *task,
                        const struct places *places, unsigned operand, bw_u64 factor, unsigned i,
                        unsigned count)
{
    load_held(held, DEPTH, places->operands[operand], i, count);
    if (task->scaled == operand + 1)
        EACH_HELD (k, DEPTH)
            held[k] = scaled(task->arithmetic.type, held[k], factor);
}

INLINE vector16 load_operand(const SHARED struct bw_task *task, const struct places *places,
                             bw_u64 factor, unsigned operand, unsigned at, unsigned bytes)
{
    const vector16 value = load_some(places->operands[operand] + at, bytes);
    return task->scaled == operand + 1 ? scaled(task->arithmetic.type, value, factor) : value;
}

INLINE void store_results(const struct places *places, unsigned at, unsigned bytes, vector16 value)
{
    for (unsigned result = 0; result < places->result_count; result++)
        store_some(places->results[result] + at, bytes, value);
}

/* These two take up to sixteen bytes at any address. */
INLINE void combine_some(const SHARED struct bw_task *task, const struct places *places,
                         bw_u64 factor, unsigned at, unsigned bytes)
{
    const unsigned type = task->arithmetic.type;
    const unsigned how = task->arithmetic.combine;
    struct fold fold = {0};
    for (unsigned k = 0; k < task->operand_count; k++)
        fold_in(type, how, &fold, load_operand(task, places, factor, k, at, bytes), !k);
    store_results(places, at, bytes, fold_out(type, how, &fold, task->operand_count));
}

OUTLINE void average_some(const SHARED struct bw_task *task, const struct places *places,
                          bw_u64 factor, unsigned at, unsigned bytes)
{
    struct operands operands;
    operands.count = task->operand_count;
    for (unsigned k = 0; k < operands.count; k++) {
        operands.vectors[k] = load_operand(task, places, factor, k, at, bytes);
        operands.weights[k] = task->weights[k];
    }
    store_results(places, at, bytes, averaged(task->arithmetic.type, &operands));
}

/* For sums that may be rounded after each operand. */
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
            if (type != BW_FLOAT32) /* whose loads stay together unasked, and faster */
                keep_loads_together();
            EACH_HELD (k, TILE_DEPTH / 2)
                held[k] = operate_vector(type, BW_ADD, held[k], next[k], 0);
        }
        STORE_TILE(held, TILE_DEPTH / 2, places, i);
    }
    return whole;
}

/* Adds operands `operand` and, if there is one, the next, which are in flight together. */
INLINE void add_pair(unsigned type, int averages, const SHARED struct bw_task *task,
                     const struct places *places, bw_u64 factor, unsigned operand, unsigned i,
                     unsigned count, struct sum *sums, float *total)
{
    const int paired = operand == 0 || operand + 1 < task->operand_count;
    vector16 terms[2][DEPTH] = {0};
    load_held(terms[0], DEPTH, places->operands[operand], i, count);
    if (paired)
        load_held(terms[1], DEPTH, places->operands[operand + 1], i, count);
    EACH_HELD (which, 2) {
        if (which && !paired)
            break;
        if (!averages && task->scaled == operand + which + 1)
            EACH_HELD (k, DEPTH)
                terms[which][k] = operate_vector(type, BW_MULTIPLY, terms[which][k],
                                                 vector_of(factor, factor), 1);
        const float weight = averages ? task->weights[operand + which] * usual_scale(type) : 1;
        EACH_HELD (k, DEPTH)
            add_to_sum(type, averages, &sums[k], terms[which][k], weight, !operand && !which);
        *total += weight;
    }
}

/* Sums or averages the vectors of at least two operands, and rounds once. */
INLINE void sum_type(unsigned type, int averages, const SHARED struct bw_task *task,
                     const struct places *places, bw_u64 factor, unsigned count)
{
    const unsigned operands = task->operand_count;
    const int in_tiles = type == BW_FLOAT32 || (type == BW_BFLOAT16 && operands == 2);
    const unsigned first =
        in_tiles && !averages && !task->scaled ? add_tiles(type, operands, places, count) : 0;
    for (unsigned i = first + thread_index(); i < count; i += DEPTH * thread_count()) {
        struct sum sums[DEPTH];
        float total = 0;
        add_pair(type, averages, task, places, factor, 0, i, count, sums, &total);
        for (unsigned operand = 2; operand < operands; operand += 2)
            add_pair(type, averages, task, places, factor, operand, i, count, sums, &total);
        vector16 held[DEPTH];
        int redo = 0;
        EACH_HELD (k, DEPTH)
            held[k] = end_sum(type, averages, &sums[k], total, &redo);
        if (redo)
            for (unsigned k = i; k < lesser(i + DEPTH * thread_count(), count); k += thread_count())
                average_some(task, places, factor, 16 * k, 16);
        else
            store_held(held, DEPTH, places, i, count);
    }
}

INLINE void sum_floats(int averages, const SHARED struct bw_task *task, const struct places *places,
                       bw_u64 factor, unsigned count)
{
    if (task->arithmetic.type == BW_FLOAT32)
        sum_type(BW_FLOAT32, averages, task, places, factor, count);
    else if (task->arithmetic.type == BW_BFLOAT16)
        sum_type(BW_BFLOAT16, averages, task, places, factor, count);
    else if (task->arithmetic.type == BW_FLOAT16)
        sum_type(BW_FLOAT16, averages, task, places, factor, count);
    else if (averages)
        sum_type(BW_FLOAT64, 1, task, places, factor, count);
}

INLINE void average_floats(const SHARED struct bw_task *task, const struct places *places,
                           bw_u64 factor, unsigned vectors, unsigned bytes)
{
    sum_floats(1, task, places, factor, vectors);
    for (unsigned at = 16 * (vectors + thread_index()); at < bytes; at += 16 * thread_count())
        average_some(task, places, factor, at, lesser(bytes - at, 16));
}

INLINE void combine_vectors(int averages, const SHARED struct bw_task *task,
                            const struct places *places, bw_u64 factor, unsigned count)
{
    const unsigned type = task->arithmetic.type;
    const unsigned how = task->arithmetic.combine;
    const unsigned operands = task->operand_count;
    if (!averages && operands > 1 && how == BW_ADD && BW_IS_FLOAT(type) && type != BW_FLOAT64) {
        sum_floats(0, task, places, factor, count);
        return;
    }
    const unsigned first = operands == 1 && !task->scaled ? spread_tiles(places, count) : 0;
    for (unsigned i = first + thread_index(); i < count; i += DEPTH * thread_count()) {
        vector16 held[DEPTH];
        vector16 next[DEPTH];
        load_scaled(held, task, places, 0, factor, i, count);
        for (unsigned operand = 1; operand < operands; operand++) {
            load_scaled(next, task, places, operand, factor, i, count);
            EACH_HELD (k, DEPTH)
                held[k] = operate_any(type, how, held[k], next[k], 0);
        }
        store_held(held, DEPTH, places, i, count);
    }
}

/* `averages` says whether its arithmetic is an average of floats, and `start` is a multiple of 16.
 * False if the task has no result. */
INLINE int block_perform(int averages, const SHARED struct bw_task *task, bw_u64 start,
                         unsigned bytes)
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
    if (averages && task->operand_count > 1) {
        average_floats(task, &places, factor, vectors, bytes);
    } else {
        combine_vectors(averages, task, &places, factor, vectors);
        for (unsigned at = 16 * (vectors + thread_index()); at < bytes; at += 16 * thread_count())
            combine_some(task, &places, factor, at, lesser(bytes - at, 16));
    }
    for (unsigned i = 0; i < task->result_count; i++)
        if (task->results[i])
            written(task->results[i] + start, bytes);
    return 1;
}

/* Adds an integer of up to 16 bytes to a sum of 128 bits. */
INLINE vector16 add_integer(vector16 sum, vector16 term, unsigned bytes, int is_signed)
{
    bw_u64 low = half_of_vector(term, 0);
    bw_u64 high = half_of_vector(term, 1);
    if (is_signed && bytes <= 8 && low >> (8 * bytes - 1)) {
        low |= ~0UL << (8 * bytes - 1);
        high = ~0UL;
    }
    const bw_u64 added = half_of_vector(sum, 0) + low;
    return vector_of(added, half_of_vector(sum, 1) + high + (added < low));
}

/* Long division of the sum's magnitude, 32 bits at a time. The quotient fits in 64. */
INLINE vector16 divide_integer(vector16 sum, unsigned divisor)
{
    const int negative = sum[3] >> 31 != 0;
    const vector16 size = negative ? add_integer(~sum, vector_of(1, 0), 16, 0) : sum;
    const bw_u64 upper = (bw_u64)size[2] << 32 | size[1];
    const bw_u64 quotient = upper / divisor << 32 | (upper % divisor << 32 | size[0]) / divisor;
    return vector_of(negative ? -quotient : quotient, 0);
}

/* A task of an average of integers, which no fused stage has. */
INLINE void block_average_integers(const SHARED struct bw_task *task, bw_u64 start, unsigned bytes)
{
    const unsigned type = task->arithmetic.type;
    const unsigned size = BW_TYPE_BYTES(type);
    const unsigned wide = size * BW_WIDENING(type);
    const unsigned kept = task->divides ? size : wide;
    const bw_u64 first = start / size;
    const bw_u64 count = bytes / size;
    struct places places;
    for (unsigned k = 0; k < task->operand_count; k++) {
        const unsigned width = task->scaled == k + 1 ? size : wide;
        places.operands[k] = readable(task->operands[k] + first * width, count * width);
    }
    for (unsigned k = 0; k < task->result_count; k++)
        places.results[k] = writable(task->results[k] + first * kept, count * kept);
    EACH_THREAD (i, count) {
        vector16 sum = {0, 0, 0, 0};
        for (unsigned k = 0; k < task->operand_count; k++) {
            const unsigned width = task->scaled == k + 1 ? size : wide;
            sum = add_integer(sum, load_some(places.operands[k] + (bw_u64)i * width, width), width,
                              width == wide || type % 2 == 0);
        }
        if (task->divides)
            sum = divide_integer(sum, task->arithmetic.divisor);
        for (unsigned k = 0; k < task->result_count; k++)
            store_some(places.results[k] + (bw_u64)i * kept, kept, sum);
    }
    for (unsigned k = 0; k < task->result_count; k++)
        written(task->results[k] + first * kept, count * kept);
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
    const unsigned bytes = start < own.task.bytes ? lesser(share, own.task.bytes - start) : 0;
    begin_copying(args.copying);
    if (bytes && own.task.arithmetic.combine == BW_AVERAGE && own.task.scaled)
        block_average_integers(&own.task, start, bytes);
    else
        block_perform(BW_AVERAGES_FLOATS(own.task.arithmetic), &own.task, start, bytes);
    end_copying(args.copying);
}
