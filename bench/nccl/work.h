/* What is timed: NCCL's calls, and the floors that no library can beat. */
#ifndef BW_BENCH_NCCL_WORK_H
#define BW_BENCH_NCCL_WORK_H

#include <stdbool.h>

#include "bench/nccl/api.h"

#define RANKS 2
#define FLOOR_MOST_BYTES (256 * BW_KIB)
#define FLOOR_STEPS_BYTES 256
#define FLOOR_STATE_BYTES (FLOOR_STEPS_BYTES + 4 * FLOOR_MOST_BYTES)

struct rank {
    int index;
    const struct rank *peer;
    ncclComm_t comm;
    cudaStream_t stream;
    cudaStream_t second_stream;
    float *input;
    float *output;
    float *pinned_input;
    void *floor_kernel;
    /* FLOOR_STATE_BYTES each, zero before a floor is timed: the kernel's steps, then its lines. */
    float *device_state;
    float *pinned_state;
};

/* `count` is the floats in the larger of the input and the output. */
struct work {
    const char *name;
    void (*post)(const struct rank *rank, size_t count);
    float (*expected)(int rank, size_t count, size_t at);
    int calls_in_graph; /* 0 if it is not captured */
    bool scatters;      /* the output is one rank's share */
    bool two_streams;
    size_t most_bytes; /* 0 for any */
};

float input_at(int rank, size_t at);

/* NULL if there is none. */
const struct work *work_named(const char *name);

#endif
