/* The least that an all-reduce of two ranks must do: store the input in the peer's buffer, with a
 * flag in every 8 bytes, then poll for the peer's and add it. It has no flow control, since a rank
 * is never two launches ahead, and no way to report a failure. */
#include "bench/nccl/ll_args.h"

#include <target.h>

#define LL_FLOOR_POLLS (1U << 22) /* then the kernel goes on, and the sum is wrong */

union ll_floor_word {
    unsigned bits;
    float value;
};

INLINE float ll_floor_sum(unsigned a, unsigned b)
{
    union ll_floor_word left = {a};
    union ll_floor_word right = {b};
    return left.value + right.value;
}

KERNEL void bench_ll_floor(struct bw_ll_floor_args args)
{
    unsigned lines = (unsigned)args.lines;
    bw_u64 step_at = args.steps + 4UL * block_index();
    unsigned flag = *(const GLOBAL unsigned *)readable(step_at, 4) + 1;
    bw_u64 bytes = 16 * args.lines;
    bw_u64 buffer = flag % 2 * bytes;
    const GLOBAL bw_u64 *input = readable(args.input, bytes / 2);
    unsigned first = block_index() * thread_count() + thread_index();
    unsigned stride = block_count() * thread_count();

    volatile GLOBAL vector16 *theirs = writable(args.peer_lines + buffer, bytes);
    for (unsigned i = first; i < lines; i += stride) {
        bw_u64 pair = input[i];
        theirs[i] = (vector16){(unsigned)pair, flag, (unsigned)(pair >> 32), flag};
    }
    written(args.peer_lines + buffer, bytes);

    const volatile GLOBAL vector16 *own = readable(args.own_lines + buffer, bytes);
    GLOBAL bw_u64 *output = writable(args.output, bytes / 2);
    for (unsigned i = first; i < lines; i += stride) {
        vector16 line = own[i];
        for (unsigned polls = 0; (line[1] != flag || line[3] != flag) && polls < LL_FLOOR_POLLS;
             polls++) {
            relax();
            line = own[i];
        }
        bw_u64 pair = input[i];
        union ll_floor_word low = {.value = ll_floor_sum((unsigned)pair, line[0])};
        union ll_floor_word high = {.value = ll_floor_sum((unsigned)(pair >> 32), line[2])};
        output[i] = (bw_u64)high.bits << 32 | low.bits;
    }
    written(args.output, bytes / 2);

    block_any(0); /* every thread has read the step */
    if (thread_index() == 0) {
        *(GLOBAL unsigned *)writable(step_at, 4) = flag;
        written(step_at, 4);
    }
}
