/* How a thread block executes a struct bw_task, or its share of one. */

#ifndef keep_loads_together
#define keep_loads_together() ((void)0)
#endif

/* The block's part of a task. On a GPU an address is a pointer, so the threads read each from the
 * task when they need it. The simulator has to look them up, and does so once. */
struct part {
    const SHARED struct bw_task *task;
    bw_u64 start;
    unsigned bytes;
#ifndef __OPENCL_C_VERSION__
    const unsigned char *operands[BW_FAN];
    unsigned char *results[BW_FAN];
#endif
};

#ifdef __OPENCL_C_VERSION__
#define OPERAND(part, k) ((const GLOBAL unsigned char *)(part)->task->operands[k] + (part)->start)
#define RESULT(part, k) ((GLOBAL unsigned char *)(part)->task->results[k] + (part)->start)
#define open_part(part) ((void)0)
#define close_part(part) ((void)0)
#else
#define OPERAND(part, k) ((part)->operands[k])
#define RESULT(part, k) ((part)->results[k])

INLINE void open_part(struct part *part)
{
    for (unsigned k = 0; k < part->task->result_count; k++)
        if (part->task->results[k])
            part->results[k] = writable(part->task->results[k] + part->start, part->bytes);
    for (unsigned k = 0; k < part->task->operand_count; k++)
        part->operands[k] = readable(part->task->operands[k] + part->start, part->bytes);
}

INLINE void close_part(const struct part *part)
{
    for (unsigned k = 0; k < part->task->result_count; k++)
        if (part->task->results[k])
            written(part->task->results[k] + part->start, part->bytes);
}
#endif

/* This thread's vectors from number `first` to before `end`, one at a time. They may be at any
 * address, and the part's last may be short. */
INLINE void reduce_singly(const struct part *part, bw_u64 factors, unsigned first, unsigned end)
{
    const SHARED struct bw_task *task = part->task;
    for (unsigned i = first + thread_index(); i < end; i += thread_count()) {
        const unsigned at = 16 * i;
        const unsigned some = lesser(part->bytes - at, 16);
        vector16 operands[BW_FAN];
        EACH_ROLLED (k, task->operand_count)
            operands[k] = load_some(OPERAND(part, k) + at, some);
        scale_operand(task, operands, factors);
        const vector16 result = combine_vectors(task, operands);
        EACH_ROLLED (k, task->result_count)
            if (task->results[k])
                store_some(RESULT(part, k) + at, some, result);
    }
}

/*
 * A block's bandwidth is set by the loads that it keeps in flight. So each thread loads a tile of
 * 8 rows of 2 vectors before it uses any. The rows form groups of 1, 2, 4 or 8: the fewest that
 * give each operand a row. A group covers the next 2 vectors a thread of every operand, and its
 * result replaces its last row. One copy of the code thus serves any number of operands, with one
 * trip to memory for a tile. Rows that have no operand, and vectors past the end, are left out.
 */
#define TILE_ROWS BW_FAN
#define TILE_COLUMNS 2U

struct tile {
    vector16 held[TILE_ROWS][TILE_COLUMNS];
    unsigned operands;
    unsigned shift; /* a group has 1 << shift rows */
    unsigned first; /* the number in the part of the tile's first vector */
    unsigned left;  /* the part's whole vectors from there on */
};

INLINE unsigned last_in_group(const struct tile *tile)
{
    return (1U << tile->shift) - 1;
}

INLINE int ends_group(const struct tile *tile, unsigned row)
{
    return (row % 2 || !tile->shift) && (row & last_in_group(tile)) == last_in_group(tile);
}

/* How many vectors after the tile's first the block's share of a row begins. */
INLINE unsigned row_offset(const struct tile *tile, unsigned row)
{
    return (row >> tile->shift) * TILE_COLUMNS * thread_count();
}

INLINE int in_part(const struct tile *tile, unsigned row, unsigned column)
{
    return (int)(row_offset(tile, row) + column * thread_count()) <
           (int)(tile->left - thread_index());
}

INLINE void load_tile(const struct part *part, struct tile *tile)
{
    EACH_HELD (row, TILE_ROWS) {
        const unsigned operand = row & last_in_group(tile);
        const int present = operand < tile->operands;
        const GLOBAL vector16 *from =
            (const GLOBAL vector16 *)OPERAND(part, present ? operand : 0) +
            (tile->first + thread_index());
        EACH_HELD (column, TILE_COLUMNS) {
            tile->held[row][column] = vector_of(0, 0);
            if (present & in_part(tile, row, column))
                tile->held[row][column] = (from + row_offset(tile, row))[column * thread_count()];
        }
    }
    keep_loads_together();
}

INLINE void store_tile(const struct part *part, const struct tile *tile)
{
    EACH_ROLLED (k, part->task->result_count) {
        if (!part->task->results[k])
            continue;
        GLOBAL vector16 *to = (GLOBAL vector16 *)RESULT(part, k) + (tile->first + thread_index());
        EACH_HELD (row, TILE_ROWS)
            EACH_HELD (column, TILE_COLUMNS)
                if (ends_group(tile, row) & in_part(tile, row, column))
                    (to + row_offset(tile, row))[column * thread_count()] = tile->held[row][column];
    }
}

/* The commonest tasks have loops of their own, in which the tile's shape is a constant: a copy, and
 * a ring's sum of two operands. */
INLINE void copy_or_add_tiles(const struct part *part, unsigned type, unsigned operands,
                              unsigned vectors)
{
    struct tile tile = {.operands = operands, .shift = operands - 1};
    for (; tile.first < vectors; tile.first += row_offset(&tile, TILE_ROWS)) {
        tile.left = vectors - tile.first;
        load_tile(part, &tile);
        EACH_BELOW (pair, operands == 2 ? TILE_ROWS / 2U : 0)
            EACH_HELD (column, TILE_COLUMNS) {
                struct sum sum = empty_sum();
                add_to_sum(type, &sum, tile.held[2 * pair][column], 1);
                add_to_sum(type, &sum, tile.held[2 * pair + 1][column], 1);
                tile.held[2 * pair + 1][column] = end_sum(type, &sum, 1);
            }
        store_tile(part, &tile);
    }
}

/* Sums or averages each group. False if an average has to be computed again. */
INLINE int sum_tile(unsigned type, int averages, const SHARED struct bw_task *task,
                    struct tile *tile, float total, float reciprocal)
{
    const int halves = type != BW_FLOAT32;
    struct sum sums[TILE_COLUMNS] = {empty_sum(), empty_sum()};
    int redo = 0;
    EACH_HELD (row, TILE_ROWS) {
        const unsigned operand = row & last_in_group(tile);
        if (row_offset(tile, row) >= tile->left)
            continue;
        if (operand < tile->operands) {
            const float weight = averages ? weight_of(task, operand, halves ? BW_SHRINK : 1) : 1;
            EACH_HELD (column, TILE_COLUMNS)
                add_to_sum(type, &sums[column], tile->held[row][column], weight);
        }
        if (row % 2 && ends_group(tile, row))
            EACH_HELD (column, TILE_COLUMNS) {
                tile->held[row][column] =
                    averages && !halves
                        ? end_average(type, 1, &sums[column], total, reciprocal, &redo)
                        : end_sum(type, &sums[column], halves ? reciprocal : 1);
                sums[column] = empty_sum();
            }
    }
    return !redo;
}

/* Scales an operand if the task does, and if `combines`, reduces each group. The tile goes through
 * the thread's stack, where a loop can index it. */
INLINE void reduce_on_stack(const SHARED struct bw_task *task, struct tile *tile, bw_u64 factors,
                            int combines)
{
    vector16 columns[TILE_COLUMNS][TILE_ROWS];
    EACH_HELD (row, TILE_ROWS)
        EACH_HELD (column, TILE_COLUMNS)
            columns[column][row] = tile->held[row][column];
    EACH_ROLLED (i, TILE_ROWS * TILE_COLUMNS >> tile->shift) {
        const unsigned row = i / TILE_COLUMNS << tile->shift;
        vector16 *group = &columns[i % TILE_COLUMNS][row];
        if (!in_part(tile, row, i % TILE_COLUMNS))
            break;
        scale_operand(task, group, factors);
        if (combines)
            group[last_in_group(tile)] = combine_vectors(task, group);
    }
    EACH_HELD (row, TILE_ROWS)
        EACH_HELD (column, TILE_COLUMNS)
            tile->held[row][column] = columns[column][row];
}

INLINE void reduce_tiles(const struct part *part, bw_u64 factors, unsigned vectors)
{
    const SHARED struct bw_task *task = part->task;
    const unsigned type = task->arithmetic.type;
    const unsigned operands = task->operand_count;
    const int sums = operands > 1 && BW_HAS_TUNED_SUM(type) &&
                     (task->arithmetic.combine == BW_ADD || is_averaging(task));
    const float total = total_weight(task, type == BW_FLOAT32 ? 1 : BW_SHRINK);
    const float reciprocal = 1 / total;
    struct tile tile = {.operands = operands, .shift = operands > 4 ? 3 : operands > 2 ? 2 : 1};
    for (; tile.first < vectors; tile.first += row_offset(&tile, TILE_ROWS)) {
        int done = 1;
        tile.left = vectors - tile.first;
        load_tile(part, &tile);
        if (task->scaled || !sums)
            reduce_on_stack(task, &tile, factors, !sums);
        if (sums && type == BW_BFLOAT16)
            sum_tile(BW_BFLOAT16, 1, task, &tile, total, reciprocal);
        else if (sums && type == BW_FLOAT16)
            sum_tile(BW_FLOAT16, 1, task, &tile, total, reciprocal);
        else if (sums && is_averaging(task))
            done = sum_tile(BW_FLOAT32, 1, task, &tile, total, reciprocal);
        else if (sums)
            sum_tile(BW_FLOAT32, 0, task, &tile, total, reciprocal);
        if (done)
            store_tile(part, &tile);
        else
            reduce_singly(part, 0, tile.first,
                          lesser(tile.first + row_offset(&tile, TILE_ROWS), vectors));
    }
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

INLINE void average_integers(const SHARED struct bw_task *task, bw_u64 start, unsigned bytes)
{
    const unsigned type = task->arithmetic.type;
    const unsigned size = BW_TYPE_BYTES(type);
    const unsigned wide = size * BW_WIDENING(type);
    const unsigned kept = task->divides ? size : wide;
    const unsigned shift = size == 8 ? 3 : size / 2;
    const bw_u64 first = start >> shift;
    const bw_u64 count = bytes >> shift;
    const GLOBAL unsigned char *operands[BW_FAN];
    GLOBAL unsigned char *results[BW_FAN];
    EACH_ROLLED (k, task->operand_count) {
        const unsigned width = task->scaled == k + 1 ? size : wide;
        operands[k] = readable(task->operands[k] + first * width, count * width);
    }
    EACH_ROLLED (k, task->result_count)
        if (task->results[k])
            results[k] = writable(task->results[k] + first * kept, count * kept);
    EACH_THREAD (i, count) {
        vector16 sum = {0, 0, 0, 0};
        EACH_ROLLED (k, task->operand_count) {
            const unsigned width = task->scaled == k + 1 ? size : wide;
            sum = add_integer(sum, load_ragged(operands[k] + (bw_u64)i * width, width), width,
                              width == wide || type % 2 == 0);
        }
        if (task->divides)
            sum = divide_integer(sum, task->arithmetic.divisor);
        EACH_ROLLED (k, task->result_count)
            if (task->results[k])
                store_ragged(results[k] + (bw_u64)i * kept, kept, sum);
    }
    EACH_ROLLED (k, task->result_count)
        if (task->results[k])
            written(task->results[k] + first * kept, count * kept);
}

/* Every thread of the block calls this, to do `bytes` of the task from `start`. A result whose
 * address is 0 is left out. There is no barrier. */
OUTLINE void block_reduce(const SHARED struct bw_task *task, bw_u64 start, unsigned bytes)
{
    bw_u64 results = 0;
    unsigned operands = 0;
    EACH_HELD (k, BW_FAN) {
        // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): other threads fill it
        results |= k < task->result_count ? task->results[k] : 0;
        operands |= k < task->operand_count ? task->operands[k] : 0;
    }
    if (!bytes || !results || !task->operand_count)
        return;
    if (is_averaging(task) && task->scaled) {
        average_integers(task, start, bytes);
        return;
    }
    struct part part = {.task = task, .start = start, .bytes = bytes};
    open_part(&part);
    const bw_u64 factors = factors_of(task);
    const unsigned vectors = (results | operands | start) % 16 ? 0 : bytes / 16;
    const int adds_two =
        task->operand_count == 2 && !task->scaled && task->arithmetic.combine == BW_ADD;
    if (is_copy(task))
        copy_or_add_tiles(&part, BW_UINT8, 1, vectors);
    else if (adds_two && task->arithmetic.type == BW_FLOAT32)
        copy_or_add_tiles(&part, BW_FLOAT32, 2, vectors);
    else if (adds_two && task->arithmetic.type == BW_BFLOAT16)
        copy_or_add_tiles(&part, BW_BFLOAT16, 2, vectors);
    else
        reduce_tiles(&part, factors, vectors);
    reduce_singly(&part, factors, vectors, (bytes - 1) / 16 + 1);
    close_part(&part);
}
