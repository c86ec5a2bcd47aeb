/* A HIP program that is linked to RCCL, as PyTorch's ROCm builds and rccl-tests are. It prints the
 * GPU and the output of each rank of an all-to-all. */
#include <stdio.h>
#include <stdlib.h>

#include "rccl.h"

#define COPY_DEFAULT 4
#define MUST(call) ((call) ? exit(1) : (void)0)

int hipSetDevice(int gpu);
int hipMalloc(void **memory, size_t bytes);
int hipMemcpyAsync(void *to, const void *from, size_t bytes, int kind, void *stream);
int rsmi_init(void);

int main(void)
{
    static const int gpus[] = {1, 0};
    ncclComm_t comms[2];
    int *buffers[2];
    MUST(rsmi_init());
    MUST(ncclCommInitAll(comms, 2, gpus));
    MUST(ncclGroupStart());
    for (int i = 0; i < 2; i++) {
        const int values[] = {10 * i + 1, 10 * i + 2};
        MUST(hipSetDevice(gpus[i]) || hipMalloc((void **)&buffers[i], 2 * sizeof values));
        MUST(hipMemcpyAsync(buffers[i], values, sizeof values, COPY_DEFAULT, NULL));
        MUST(ncclAllToAll(buffers[i], buffers[i] + 2, 1, ncclInt, comms[i], NULL));
    }
    MUST(ncclGroupEnd());
    for (int i = 0; i < 2; i++) {
        int values[2];
        int gpu;
        MUST(ncclCommCuDevice(comms[i], &gpu) || hipSetDevice(gpu));
        MUST(hipMemcpyAsync(values, buffers[i] + 2, sizeof values, COPY_DEFAULT, NULL));
        printf("GPU %d: %d %d\n", gpu, values[0], values[1]);
    }
    return ncclCommDestroy(comms[0]) || ncclCommDestroy(comms[1]);
}
