#include "base/status.h"
#include "device/cuda/backend.h"
#include "device/kernels/args.h"
#include "tests/application/application.h"
#include "tests/sim/cuda_extra.h"

static bool has(enum memory memory)
{
    (void)memory;
    return true;
}

static bool shares(enum memory memory)
{
    return memory == DEVICE || memory == VIRTUAL;
}

static byway_status allocate(struct bw_device *device, void *stream, enum memory memory,
                             size_t bytes, uint64_t *address)
{
    bw_cu_address made = 0;
    void *host = NULL;
    BW_TRY(bw_cuda_extra_load());
    if (memory >= VIRTUAL)
        return bw_cuda_virtual_allocate(device->id.ordinal, bytes / PIECE, PIECE, memory == VIRTUAL,
                                        address);
    if (memory == PINNED)
        BW_TRY(BW_CU_EXTRA(cuMemAllocHost, &host, bytes));
    else if (memory == MANAGED)
        BW_TRY(BW_CU_EXTRA(cuMemAllocManaged, &made, bytes, BW_CU_MEM_ATTACH_GLOBAL));
    else if (memory == POOL)
        BW_TRY(BW_CU_EXTRA(cuMemAllocAsync, &made, bytes, stream));
    else
        BW_TRY(BW_CU(cuMemAlloc, &made, bytes));
    *address = host ? (uintptr_t)host : made;
    return BYWAY_OK;
}

static byway_status release(struct bw_device *device, void *stream, enum memory memory,
                            uint64_t address, size_t bytes)
{
    (void)device;
    if (memory == PINNED)
        return BW_CU_EXTRA(cuMemFreeHost, (void *)(uintptr_t)address);
    if (memory == POOL)
        return BW_CU_EXTRA(cuMemFreeAsync, address, stream);
    return memory >= VIRTUAL ? bw_cuda_virtual_free(address, bytes) : BW_CU(cuMemFree, address);
}

static byway_status free_memory(struct bw_device *device, size_t *bytes)
{
    (void)device;
    BW_TRY(bw_cuda_extra_load());
    return BW_CU_EXTRA(cuMemGetInfo, bytes, &(size_t){0});
}

static byway_status replace_piece(struct bw_device *device, uint64_t address)
{
    BW_TRY(BW_CU(cuMemUnmap, address, PIECE));
    return bw_cuda_virtual_map(device->id.ordinal, address, PIECE, true);
}

static byway_status run_new_kernel(struct bw_device *device, void *stream)
{
    (void)device;
    void *module = NULL;
    void *kernel = NULL;
    struct bw_copy_args args = {0};
    BW_TRY(BW_CU(cuModuleLoadData, &module, bw_cuda_ptx));
    BW_TRY(BW_CU(cuModuleGetFunction, &kernel, module, "byway_copy"));
    BW_TRY(BW_CU(cuLaunchKernel, kernel, 1, 1, 1, BW_KERNEL_THREADS, 1, 1, 0, stream,
                 (void *[]){&args}, NULL));
    return BW_CU(cuModuleUnload, module);
}

static uintptr_t current(void)
{
    void *context = NULL;
    bw_cuda.cuCtxGetCurrent(&context);
    return (uintptr_t)context;
}

static byway_status capture_begin(void *stream, bool alone)
{
    BW_TRY(bw_cuda_extra_load());
    return BW_CU_EXTRA(cuStreamBeginCapture, stream,
                       alone ? BW_CU_STREAM_CAPTURE_MODE_GLOBAL
                             : BW_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

static byway_status capture_end(void *stream, void **instance)
{
    void *graph = NULL;
    BW_TRY(BW_CU_EXTRA(cuStreamEndCapture, stream, &graph));
    /* Otherwise another capture of this thread's forbids it. */
    int mode = BW_CU_STREAM_CAPTURE_MODE_RELAXED;
    BW_TRY(BW_CU(cuThreadExchangeStreamCaptureMode, &mode));
    byway_status status = BW_CU_EXTRA(cuGraphInstantiateWithFlags, instance, graph, 0);
    BW_TRY(BW_CU(cuThreadExchangeStreamCaptureMode, &mode));
    BW_TRY(status);
    return BW_CU_EXTRA(cuGraphDestroy, graph);
}

static byway_status graph_replay(void *instance, void *stream)
{
    return BW_CU_EXTRA(cuGraphLaunch, instance, stream);
}

static byway_status graph_destroy(void *instance)
{
    return BW_CU_EXTRA(cuGraphExecDestroy, instance);
}

const struct application cuda_application = {
    .has = has,
    .shares = shares,
    .allocate = allocate,
    .release = release,
    .free_memory = free_memory,
    .replace_piece = replace_piece,
    .run_new_kernel = run_new_kernel,
    .current = current,
    .capture_begin = capture_begin,
    .capture_end = capture_end,
    .graph_replay = graph_replay,
    .graph_destroy = graph_destroy,
};
