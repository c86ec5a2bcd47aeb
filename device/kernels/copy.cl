/* The copy kernels, and the block-wide copy that other kernels use. */

/* Loads that a thread keeps in flight. With fewer, memory latency limits a block's bandwidth. */
#define DEPTH 4

#define DEFINE_COPY(name, type)                                                               \
    INLINE void name(bw_u64 to, bw_u64 from, bw_u64 bytes, unsigned first, unsigned stride)   \
    {                                                                                         \
        if (!bytes)                                                                           \
            return;                                                                           \
        GLOBAL type *out = (GLOBAL type *)writable(to, bytes); /* NOLINT: a type */           \
        const GLOBAL type *in = (const GLOBAL type *)readable(from, bytes);                   \
        const unsigned count = bytes / sizeof(type);                                          \
        for (unsigned i = first; i < count; i += DEPTH * stride) {                            \
            type held[DEPTH];                                                                 \
            UNROLL for (unsigned k = 0; k < DEPTH; k++) if (i + k * stride < count) held[k] = \
                in[i + k * stride];                                                           \
            UNROLL for (unsigned k = 0; k < DEPTH; k++) if (i + k * stride < count)           \
                out[i + k * stride] = held[k];                                                \
        }                                                                                     \
        written(to, bytes);                                                                   \
    }

DEFINE_COPY(copy_vectors, vector16)
DEFINE_COPY(copy_words, unsigned)
DEFINE_COPY(copy_bytes, unsigned char)

INLINE bw_u64 lesser(bw_u64 a, bw_u64 b)
{
    return a < b ? a : b;
}

/* `stride` threads copy, in the widest unit that both addresses allow. Less than 4 GiB. */
INLINE void team_copy(bw_u64 to, bw_u64 from, bw_u64 bytes, unsigned first, unsigned stride)
{
    bw_u64 wide = 0;
    if (((to | from) & 15) == 0) {
        wide = bytes & ~15UL;
        copy_vectors(to, from, wide, first, stride);
    } else if (((to | from) & 3) == 0) {
        wide = bytes & ~3UL;
        copy_words(to, from, wide, first, stride);
    }
    copy_bytes(to + wide, from + wide, bytes - wide, first, stride);
}

OUTLINE void block_copy(bw_u64 to, bw_u64 from, bw_u64 bytes)
{
    team_copy(to, from, bytes, thread_index(), thread_count());
}

/* A store that publishes no data, so it needs no ordering. A target may treat it as any other
 * store. */
#ifndef show_progress
#define show_progress store_flag
#endif

#ifndef fence_inputs
#define fence_inputs()
#endif

/* These two show the monitor that a kernel is running, and not waiting for a multiprocessor. The
 * last block sets the flag, since it is the last to be scheduled. */
INLINE void begin_copying(bw_u64 flag)
{
    if (flag && block_index() == block_count() - 1 && thread_index() == 0)
        show_progress(flag, 1);
}

INLINE void end_copying(bw_u64 flag)
{
    if (!flag || block_index() != block_count() - 1)
        return;
    block_any(0);
    if (thread_index() != 0)
        return;
    fence_system();
    show_progress(flag, 0);
}

/* Each block's part, in whole cache lines. */
INLINE bw_u64 share_of(bw_u64 bytes)
{
    return ((bytes + block_count() - 1) / block_count() + 127) & ~127UL;
}

KERNEL void byway_copy(const struct bw_copy_args args)
{
    const int first = thread_index() == 0;
    const int last = thread_index() == thread_count() - 1;
    /* Two threads, so that the two reads of host memory overlap. */
    const int aborted = first && args.abort_flag && load_flag(args.abort_flag);
    const int on_device = last && args.signature && (load_flag(args.signature) & BW_SIGN_DEVICE);
    if (block_any(aborted))
        return;
    const int other = block_any(on_device);
    const bw_u64 share = share_of(args.bytes);
    const bw_u64 start = share * block_index();
    begin_copying(args.copying);
    fence_inputs();
    if (start < args.bytes)
        block_copy((other ? args.device_to : args.to) + start,
                   (other ? args.device_from : args.from) + start,
                   lesser(share, args.bytes - start));
    end_copying(args.copying);
}

KERNEL void byway_bulk(const struct bw_bulk_args args)
{
    if (!args.bytes || *(const GLOBAL bw_u64 *)readable(args.abort_flag, sizeof(bw_u64)))
        return;
    begin_copying(args.copying);
    for (bw_u64 at = block_index() * BW_BULK_TILE; at < args.bytes;
         at += block_count() * BW_BULK_TILE) {
        const bw_u64 bytes = lesser(args.bytes - at, BW_BULK_TILE);
        const unsigned count = bytes / sizeof(vector16);
        const GLOBAL vector16 *in = (const GLOBAL vector16 *)readable(args.from + at, bytes);
        GLOBAL vector16 *out = (GLOBAL vector16 *)writable(args.to + at, bytes);
        for (unsigned i = thread_index(); i < count; i += 2 * thread_count()) {
            const unsigned j = lesser(i + thread_count(), count - 1);
            const vector16 first = in[i];
            const vector16 second = in[j];
            out[i] = first;
            out[j] = second;
        }
        written(args.to + at, bytes);
    }
    end_copying(args.copying);
}

/* Fills in one end of a span, and with `to`, its size. */
INLINE void look_up_end(const struct bw_spans_args args, bw_u64 number, unsigned is_from,
                        SHARED bw_u64 *span)
{
    const bw_u64 word = (is_from ? (args.count + 1) / 2 : 0) + number / 2;
    const unsigned index = peek_flag(args.spans + word * sizeof(bw_u64)) >> number % 2 * 32;
    const bw_u64 entry = (is_from ? args.from_table : args.to_table) + index * sizeof(bw_u64);
    const int cancelled = index == BW_CANCELLED_INDEX;
    span[is_from] = cancelled ? 0 : *(const GLOBAL bw_u64 *)readable(entry, sizeof(bw_u64));
    if (!is_from)
        span[2] = cancelled ? 0 : args.bytes;
}

/* A block reads its spans together, since each read of host memory takes a turn on PCIe. */
KERNEL void byway_spans(const struct bw_spans_args args)
{
    SHARED bw_u64 words[BW_BLOCK_SPANS * BW_WORDS(struct bw_span)];
    const unsigned threads = lesser(thread_count(), BW_KERNEL_THREADS / BW_BLOCK_SPANS);
    fence_inputs();
    for (bw_u64 first = block_index() * BW_BLOCK_SPANS; first < args.count;
         first += block_count() * BW_BLOCK_SPANS) {
        const unsigned count = lesser(args.count - first, BW_BLOCK_SPANS);
        const bw_u64 list = args.spans + first * sizeof(struct bw_span);
        if (args.bytes) {
            EACH_THREAD (i, 2 * count)
                look_up_end(args, first + i / 2, i % 2, &words[i / 2 * BW_WORDS(struct bw_span)]);
        } else {
            EACH_THREAD (i, count * BW_WORDS(struct bw_span))
                words[i] = peek_flag(list + i * sizeof(bw_u64));
        }
        block_any(0);
        for (unsigned i = thread_index() / threads; i < count; i += thread_count() / threads) {
            const SHARED bw_u64 *span = &words[i * BW_WORDS(struct bw_span)];
            /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): each span was read above */
            team_copy(span[0], span[1], span[2], thread_index() % threads, threads);
        }
        block_any(0);
    }
}
