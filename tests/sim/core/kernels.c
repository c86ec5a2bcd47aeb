/* The product's kernels and the benchmark's, compiled for the host. */
#include <string.h>

#include "tests/sim/core/work.h"

#include "device/hip/kernels.cl" /* which has all that other vendors have */

#include "bench/contenders/meet.cl"
#include "bench/contenders/sum.cl"
#include "bench/nccl/ll.cl"

#define BENCH_KERNELS(X)               \
    X(bench_meet, struct bw_meet_args) \
    X(bench_sum, struct bw_sum_args)   \
    X(bench_ll_floor, struct bw_ll_floor_args)
#define ALL_KERNELS(X) BW_HIP_KERNELS(X) BENCH_KERNELS(X)

#define RUNNER(kernel, argument)                                                        \
    _Static_assert(sizeof(argument) <= BW_SIM_MAX_ARGUMENT, #argument " is too large"); \
    static void run_##kernel(const void *args)                                          \
    {                                                                                   \
        kernel(*(const argument *)args);                                                \
    }
ALL_KERNELS(RUNNER)

const struct bw_sim_kernel *bw_sim_kernel_named(const char *name)
{
#define ENTRY(kernel, argument) {#kernel, run_##kernel, sizeof(argument)},
    static const struct bw_sim_kernel kernels[] = {ALL_KERNELS(ENTRY)};
    for (size_t i = 0; i < BW_COUNT(kernels); i++)
        if (strcmp(kernels[i].name, name) == 0)
            return &kernels[i];
    return NULL;
}
