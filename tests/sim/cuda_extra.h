/*
 * The CUDA driver calls that Byway never makes, but that a test needs to act as the application.
 * They work on the simulator and on a real driver, and a test holds them against cuda.h.
 */
#ifndef BW_TESTS_SIM_CUDA_EXTRA_H
#define BW_TESTS_SIM_CUDA_EXTRA_H

#include "device/cuda/api.h"

#define BW_CUDA_EXTRA_CONSTANTS(X)                    \
    X(CUDA_ERROR_DEVICE_UNAVAILABLE, 46)              \
    X(CUDA_ERROR_INVALID_IMAGE, 200)                  \
    X(CUDA_ERROR_MAP_FAILED, 205)                     \
    X(CUDA_ERROR_OPERATING_SYSTEM, 304)               \
    X(CUDA_ERROR_INVALID_HANDLE, 400)                 \
    X(CUDA_ERROR_ILLEGAL_STATE, 401)                  \
    X(CUDA_ERROR_NOT_FOUND, 500)                      \
    X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                \
    X(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, 712) \
    X(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, 713)     \
    X(CUDA_ERROR_NOT_SUPPORTED, 801)                  \
    X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900)     \
    X(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901)     \
    X(CUDA_ERROR_STREAM_CAPTURE_MERGE, 902)           \
    X(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, 903)       \
    X(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, 904)        \
    X(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, 905)       \
    X(CUDA_ERROR_CAPTURED_EVENT, 907)                 \
    X(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, 908)    \
    X(CU_MEMORYTYPE_HOST, 1)                          \
    X(CU_MEM_ATTACH_GLOBAL, 1)                        \
    X(CU_MEM_ALLOCATION_TYPE_PINNED, 1)               \
    X(CU_MEM_ALLOC_GRANULARITY_MINIMUM, 0)            \
    X(CU_MEM_ACCESS_FLAGS_PROT_READ, 1)               \
    X(CU_STREAM_CAPTURE_MODE_GLOBAL, 0)               \
    X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)

enum {
    BW_CUDA_EXTRA_CONSTANTS(BW_CUDA_CONSTANT)
};

#define BW_CU_STREAM_LEGACY ((void *)1)
#define BW_CU_STREAM_PER_THREAD ((void *)2)

struct bw_cu_allocation { /* CUmemAllocationProp */
    int type;
    int handle_types;
    int location_type;
    int location_id;
    void *win32;
    unsigned char flags[8];
};

/* X(name, exported symbol, parameters), as in BW_CUDA_FUNCTIONS. */
#define BW_CUDA_EXTRA_FUNCTIONS(X)                                                   \
    X(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2, (int))                    \
    X(cuCtxSetCurrent, cuCtxSetCurrent, (void *))                                    \
    X(cuCtxGetDevice, cuCtxGetDevice, (int *))                                       \
    X(cuCtxSynchronize, cuCtxSynchronize, (void))                                    \
    X(cuMemGetInfo, cuMemGetInfo_v2, (size_t *, size_t *))                           \
    X(cuMemAllocHost, cuMemAllocHost_v2, (void **, size_t))                          \
    X(cuMemFreeHost, cuMemFreeHost, (void *))                                        \
    X(cuMemAllocManaged, cuMemAllocManaged, (bw_cu_address *, size_t, unsigned))     \
    X(cuMemAllocAsync, cuMemAllocAsync, (bw_cu_address *, size_t, void *))           \
    X(cuMemFreeAsync, cuMemFreeAsync, (bw_cu_address, void *))                       \
    X(cuMemCreate, cuMemCreate,                                                      \
      (bw_cu_memory *, size_t, const struct bw_cu_allocation *, unsigned long long)) \
    X(cuMemGetAllocationGranularity, cuMemGetAllocationGranularity,                  \
      (size_t *, const struct bw_cu_allocation *, int))                              \
    X(cuStreamSynchronize, cuStreamSynchronize, (void *))                            \
    X(cuStreamBeginCapture, cuStreamBeginCapture_v2, (void *, int))                  \
    X(cuStreamEndCapture, cuStreamEndCapture, (void *, void **))                     \
    X(cuGraphInstantiateWithFlags, cuGraphInstantiateWithFlags,                      \
      (void **, void *, unsigned long long))                                         \
    X(cuGraphUpload, cuGraphUpload, (void *, void *))                                \
    X(cuGraphLaunch, cuGraphLaunch, (void *, void *))                                \
    X(cuGraphExecDestroy, cuGraphExecDestroy, (void *))                              \
    X(cuGraphDestroy, cuGraphDestroy, (void *))

struct bw_cuda_extra_api {
    BW_CUDA_EXTRA_FUNCTIONS(BW_CUDA_POINTER)
};

extern struct bw_cuda_extra_api bw_cuda_extra;

/* Fills bw_cuda and bw_cuda_extra, and initialises the driver. Thread-safe. */
byway_status bw_cuda_extra_load(void);

#define BW_CU_EXTRA(name, ...) bw_cuda_check(bw_cuda_extra.name(__VA_ARGS__), #name)

/* Virtual memory on GPU `ordinal`, in `pieces` separate handles that lie side by side, as PyTorch's
 * expandable segments do. `piece_bytes` must be a multiple of 2 MiB. */
byway_status bw_cuda_virtual_allocate(int ordinal, size_t pieces, size_t piece_bytes,
                                      bool exportable, uint64_t *address);
/* Puts one new piece at an address that is reserved and not mapped. */
byway_status bw_cuda_virtual_map(int ordinal, uint64_t at, size_t bytes, bool exportable);
byway_status bw_cuda_virtual_free(uint64_t address, size_t bytes);

#endif
