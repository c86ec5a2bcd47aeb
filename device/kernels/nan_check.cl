/* byway_screen(), the kernel of the NaN check. */

#define NAN_CHECK_TILE (32UL << 10)

INLINE int is_nan(unsigned type, bw_u64 bits)
{
    if (type == BW_FLOAT64)
        return bits << 1 > 0xFFE0000000000000UL;
    if (type == BW_FLOAT32)
        return (bits & 0x7FFFFFFF) > 0x7F800000;
    return (bits & 0x7FFF) > (type == BW_FLOAT16 ? 0x7C00 : 0x7F80);
}

/* As nan_within(), for 8-bit floats. The addition sets the top bit of each byte that is a NaN. */
INLINE unsigned nan_among_bytes(unsigned type, vector16 vector)
{
    const unsigned step = (0x7FU - BW_FLOAT8_LAST(type)) * 0x01010101;
    unsigned first = 16;
    unsigned nans = 0;
    UNROLL for (int word = 3; word >= 0; word--)
    {
        const unsigned found = ((vector[word] & 0x7F7F7F7F) + step) & 0x80808080;
        first = found ? 4 * (unsigned)word : first;
        nans = found ? found : nans;
    }
    for (; nans && !(nans & 0x80); nans >>= 8)
        first++;
    return first;
}

/* The offset of the first NaN among sixteen bytes, or 16. */
INLINE unsigned nan_within(unsigned type, vector16 vector)
{
    const unsigned size = BW_TYPE_BYTES(type);
    unsigned first = 16;
    if (BW_IS_FLOAT8(type))
        return nan_among_bytes(type, vector);
    UNROLL for (int at = 14; at >= 0;
                at -= 2) if (at % size == 0 &&
                             is_nan(type, half_of_vector(vector, at / 8) >> at % 8 * 8)) first = at;
    return first;
}

/* The first tile with a NaN in it, of those from `at` that are `stride` apart; or `end`. */
INLINE bw_u64 find_tile(unsigned type, bw_u64 at, bw_u64 stride, bw_u64 end)
{
    for (; at < end; at += stride) {
        const unsigned bytes = lesser(end - at, NAN_CHECK_TILE);
        const GLOBAL unsigned char *tile = readable(at, bytes);
        int found = 0;
        for (unsigned i = 16 * thread_index(); i < bytes; i += 16 * thread_count())
            found |= nan_within(type, load_some(tile + i, lesser(bytes - i, 16))) < 16;
        if (block_any(found))
            return at;
    }
    return end;
}

/* A block that finds a NaN looks again from the start, so all that do report the same one. */
KERNEL void byway_screen(const struct bw_nan_check_args args)
{
    const bw_u64 end = args.address + args.count * BW_TYPE_BYTES(args.type);
    if (find_tile(args.type, args.address + block_index() * NAN_CHECK_TILE,
                  block_count() * NAN_CHECK_TILE, end) == end)
        return;
    bw_u64 at = find_tile(args.type, args.address, NAN_CHECK_TILE, end);
    if (thread_index() != 0 || load_flag(args.abort_flag))
        return;
    for (unsigned within = 16; within == 16 && at < end; at += within) {
        const unsigned bytes = lesser(end - at, 16);
        within = nan_within(args.type, load_some(readable(at, bytes), bytes));
    }
    const bw_u64 finding = FIELD(args.counters, bw_coll_counters, finding);
    store_flag(FIELD(finding, bw_kernel_finding, number), args.finding.number);
    store_flag(FIELD(finding, bw_kernel_finding, summary[0]), args.finding.summary[0]);
    store_flag(FIELD(finding, bw_kernel_finding, summary[1]), args.finding.summary[1]);
    store_flag(FIELD(finding, bw_kernel_finding, index),
               args.finding.index + (at - args.address) / BW_TYPE_BYTES(args.type));
    store_flag(FIELD(args.counters, bw_coll_counters, clean), 0);
    abort_group(args.abort_flag, BW_ABORT_NAN);
}
