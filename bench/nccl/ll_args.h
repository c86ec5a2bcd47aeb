/* The argument of the kernel in ll.cl. */
#ifndef BW_BENCH_NCCL_LL_ARGS_H
#define BW_BENCH_NCCL_LL_ARGS_H

#include "device/kernels/args.h"

struct bw_ll_floor_args {
    bw_u64 input;
    bw_u64 output;
    bw_u64 own_lines; /* two buffers of `lines` lines each, zero before the first launch */
    bw_u64 peer_lines;
    bw_u64 steps; /* a 32-bit count of launches for each block, likewise zero */
    bw_u64 lines; /* a line has 16 bytes: two floats, each followed by a flag */
};

#endif
