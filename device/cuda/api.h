/*
 * The part of the CUDA driver API that Byway uses, declared here so that building needs no toolkit.
 * A test holds these declarations against cuda.h where it is installed.
 */
#ifndef BW_DEVICE_CUDA_API_H
#define BW_DEVICE_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

#include <byway/common.h>

/* X(name, value): BW_<name> here is <name> in cuda.h. */
#define BW_CUDA_CONSTANTS(X)                                    \
    X(CUDA_SUCCESS, 0)                                          \
    X(CUDA_ERROR_INVALID_VALUE, 1)                              \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                              \
    X(CUDA_ERROR_NOT_INITIALIZED, 3)                            \
    X(CUDA_ERROR_STUB_LIBRARY, 34)                              \
    X(CUDA_ERROR_NO_DEVICE, 100)                                \
    X(CUDA_ERROR_INVALID_DEVICE, 101)                           \
    X(CUDA_ERROR_INVALID_CONTEXT, 201)                          \
    X(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, 217)                  \
    X(CUDA_ERROR_NOT_READY, 600)                                \
    X(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, 704)              \
    X(CUDA_ERROR_CONTEXT_IS_DESTROYED, 709)                     \
    X(CUDA_ERROR_TOO_MANY_PEERS, 711)                           \
    X(CUDA_ERROR_SYSTEM_NOT_READY, 802)                         \
    X(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, 803)                   \
    X(CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE, 804)           \
    X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)                  \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)             \
    X(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, 17)              \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, 20)                     \
    X(CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED, 86)     \
    X(CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, 122)   \
    X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 118) \
    X(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 124)               \
    X(CU_DEVICE_ATTRIBUTE_MPS_ENABLED, 133)                     \
    X(CU_COMPUTEMODE_EXCLUSIVE_PROCESS, 3)                      \
    X(CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER, 100)            \
    X(CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 1)                   \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                      \
    X(CU_POINTER_ATTRIBUTE_BUFFER_ID, 7)                        \
    X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                       \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                   \
    X(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, 10)      \
    X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                \
    X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)                      \
    X(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, 17)                  \
    X(CU_POINTER_ATTRIBUTE_MAPPING_SIZE, 18)                    \
    X(CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, 19)               \
    X(CU_MEMORYTYPE_UNIFIED, 4)                                 \
    X(CU_MEMORYTYPE_DEVICE, 2)                                  \
    X(CU_MEMHOSTREGISTER_PORTABLE, 1)                           \
    X(CU_MEMHOSTREGISTER_DEVICEMAP, 2)                          \
    X(CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1)                    \
    X(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1)              \
    X(CU_MEM_LOCATION_TYPE_DEVICE, 1)                           \
    X(CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                    \
    X(CU_STREAM_NON_BLOCKING, 1)                                \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                         \
    X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)                       \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                        \
    X(CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1)                     \
    X(CU_GRAPH_USER_OBJECT_MOVE, 1)                             \
    X(CU_EVENT_WAIT_EXTERNAL, 1)                                \
    X(CU_EVENT_DISABLE_TIMING, 2)                               \
    X(CU_STREAM_MEM_OP_WAIT_VALUE_64, 4)                        \
    X(CU_STREAM_MEM_OP_WRITE_VALUE_64, 5)                       \
    X(CU_STREAM_WAIT_VALUE_GEQ, 0)

#define BW_CUDA_CONSTANT(name, value) BW_##name = (value),
enum {
    BW_CUDA_CONSTANTS(BW_CUDA_CONSTANT)
};

typedef unsigned long long bw_cu_address; /* CUdeviceptr */
typedef unsigned long long bw_cu_memory;  /* CUmemGenericAllocationHandle */
typedef void (*bw_cu_callback)(void *);   /* CUhostFn */

struct bw_cu_uuid { /* CUuuid */
    unsigned char bytes[16];
};

struct bw_cu_ipc_handle { /* CUipcMemHandle */
    unsigned char bytes[64];
};

struct bw_cu_access { /* CUmemAccessDesc */
    int location_type;
    int location_id;
    int flags;
};

struct bw_cu_mem_op { /* CUstreamBatchMemOpParams, as a wait or a write */
    int operation;
    bw_cu_address address;
    uint64_t value;
    unsigned flags;
    bw_cu_address alias;
    uint64_t padding;
};

struct bw_cu_rows { /* the source or the destination in a CUDA_MEMCPY2D */
    size_t x;
    size_t y;
    int memory_type;
    void *host;
    bw_cu_address address;
    void *array;
    size_t pitch;
};

struct bw_cu_copy_2d { /* CUDA_MEMCPY2D */
    struct bw_cu_rows from;
    struct bw_cu_rows to;
    size_t width;
    size_t height;
};

/* X(name, exported symbol, parameters). All return a CUresult. CUDA 12.0 has every one. */
#define BW_CUDA_FUNCTIONS(X)                                                                     \
    X(cuInit, cuInit, (unsigned))                                                                \
    X(cuDriverGetVersion, cuDriverGetVersion, (int *))                                           \
    X(cuGetErrorName, cuGetErrorName, (int, const char **))                                      \
    X(cuDeviceGetCount, cuDeviceGetCount, (int *))                                               \
    X(cuDeviceGet, cuDeviceGet, (int *, int))                                                    \
    X(cuDeviceGetName, cuDeviceGetName, (char *, int, int))                                      \
    X(cuDeviceGetUuid, cuDeviceGetUuid_v2, (struct bw_cu_uuid *, int))                           \
    X(cuDeviceGetPCIBusId, cuDeviceGetPCIBusId, (char *, int, int))                              \
    X(cuDeviceGetAttribute, cuDeviceGetAttribute, (int *, int, int))                             \
    X(cuDeviceCanAccessPeer, cuDeviceCanAccessPeer, (int *, int, int))                           \
    X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, (void **, int))                        \
    X(cuCtxGetCurrent, cuCtxGetCurrent, (void **))                                               \
    X(cuCtxGetId, cuCtxGetId, (void *, unsigned long long *))                                    \
    X(cuCtxPushCurrent, cuCtxPushCurrent_v2, (void *))                                           \
    X(cuCtxPopCurrent, cuCtxPopCurrent_v2, (void **))                                            \
    X(cuCtxEnablePeerAccess, cuCtxEnablePeerAccess, (void *, unsigned))                          \
    X(cuModuleLoadData, cuModuleLoadData, (void **, const void *))                               \
    X(cuModuleUnload, cuModuleUnload, (void *))                                                  \
    X(cuModuleGetFunction, cuModuleGetFunction, (void **, void *, const char *))                 \
    X(cuLaunchKernel, cuLaunchKernel,                                                            \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,     \
       void **, void **))                                                                        \
    X(cuPointerGetAttributes, cuPointerGetAttributes, (unsigned, int *, void **, bw_cu_address)) \
    X(cuMemAlloc, cuMemAlloc_v2, (bw_cu_address *, size_t))                                      \
    X(cuMemFree, cuMemFree_v2, (bw_cu_address))                                                  \
    X(cuMemGetAddressRange, cuMemGetAddressRange_v2, (bw_cu_address *, size_t *, bw_cu_address)) \
    X(cuMemHostRegister, cuMemHostRegister_v2, (void *, size_t, unsigned))                       \
    X(cuMemHostUnregister, cuMemHostUnregister, (void *))                                        \
    X(cuMemHostGetDevicePointer, cuMemHostGetDevicePointer_v2,                                   \
      (bw_cu_address *, void *, unsigned))                                                       \
    X(cuMemcpyAsync, cuMemcpyAsync, (bw_cu_address, bw_cu_address, size_t, void *))              \
    X(cuMemcpy2DAsync, cuMemcpy2DAsync_v2, (const struct bw_cu_copy_2d *, void *))               \
    X(cuIpcGetMemHandle, cuIpcGetMemHandle, (struct bw_cu_ipc_handle *, bw_cu_address))          \
    X(cuIpcOpenMemHandle, cuIpcOpenMemHandle_v2,                                                 \
      (bw_cu_address *, struct bw_cu_ipc_handle, unsigned))                                      \
    X(cuIpcCloseMemHandle, cuIpcCloseMemHandle, (bw_cu_address))                                 \
    X(cuMemRetainAllocationHandle, cuMemRetainAllocationHandle, (bw_cu_memory *, void *))        \
    X(cuMemExportToShareableHandle, cuMemExportToShareableHandle,                                \
      (void *, bw_cu_memory, int, unsigned long long))                                           \
    X(cuMemImportFromShareableHandle, cuMemImportFromShareableHandle,                            \
      (bw_cu_memory *, void *, int))                                                             \
    X(cuMemGetHandleForAddressRange, cuMemGetHandleForAddressRange,                              \
      (void *, bw_cu_address, size_t, int, unsigned long long))                                  \
    X(cuMemRelease, cuMemRelease, (bw_cu_memory))                                                \
    X(cuMemAddressReserve, cuMemAddressReserve,                                                  \
      (bw_cu_address *, size_t, size_t, bw_cu_address, unsigned long long))                      \
    X(cuMemAddressFree, cuMemAddressFree, (bw_cu_address, size_t))                               \
    X(cuMemMap, cuMemMap, (bw_cu_address, size_t, size_t, bw_cu_memory, unsigned long long))     \
    X(cuMemUnmap, cuMemUnmap, (bw_cu_address, size_t))                                           \
    X(cuMemSetAccess, cuMemSetAccess,                                                            \
      (bw_cu_address, size_t, const struct bw_cu_access *, size_t))                              \
    X(cuStreamCreate, cuStreamCreate, (void **, unsigned))                                       \
    X(cuStreamDestroy, cuStreamDestroy_v2, (void *))                                             \
    X(cuStreamQuery, cuStreamQuery, (void *))                                                    \
    X(cuStreamGetId, cuStreamGetId, (void *, unsigned long long *))                              \
    X(cuStreamGetCtx, cuStreamGetCtx, (void *, void **))                                         \
    X(cuStreamGetCaptureInfo_v2, cuStreamGetCaptureInfo_v2,                                      \
      (void *, int *, uint64_t *, void **, const void ***, size_t *))                            \
    X(cuThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode, (int *))             \
    X(cuUserObjectCreate, cuUserObjectCreate,                                                    \
      (void **, void *, bw_cu_callback, unsigned, unsigned))                                     \
    X(cuGraphRetainUserObject, cuGraphRetainUserObject, (void *, void *, unsigned, unsigned))    \
    X(cuGraphAddEventRecordNode, cuGraphAddEventRecordNode,                                      \
      (void **, void *, const void **, size_t, void *))                                          \
    X(cuGraphAddDependencies_v1, cuGraphAddDependencies,                                         \
      (void *, const void **, const void **, size_t))                                            \
    X(cuGraphRemoveDependencies_v1, cuGraphRemoveDependencies,                                   \
      (void *, const void **, const void **, size_t))                                            \
    X(cuGraphNodeGetDependencies_v1, cuGraphNodeGetDependencies,                                 \
      (void *, const void **, size_t *))                                                         \
    X(cuEventQuery, cuEventQuery, (void *))                                                      \
    X(cuStreamWaitEvent, cuStreamWaitEvent, (void *, void *, unsigned))                          \
    X(cuStreamBatchMemOp, cuStreamBatchMemOp_v2,                                                 \
      (void *, unsigned, struct bw_cu_mem_op *, unsigned))                                       \
    X(cuEventCreate, cuEventCreate, (void **, unsigned))                                         \
    X(cuEventDestroy, cuEventDestroy_v2, (void *))                                               \
    X(cuEventRecord, cuEventRecord, (void *, void *))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are declarators */
#define BW_CUDA_POINTER(name, symbol, parameters) int(*name) parameters;
struct bw_cuda_api {
    BW_CUDA_FUNCTIONS(BW_CUDA_POINTER)
};

/* Filled by the first successful bw_cuda_load(). */
extern struct bw_cuda_api bw_cuda;

/* Loads and initialises the driver, once. Every call gives the same answer. */
byway_status bw_cuda_load(void);

/* Has anyone in this process loaded the driver? If so, bw_cuda is filled, but not initialised. */
bool bw_cuda_in_use(void);

/* Turns the result of the driver's function `call` into a status and the last error. */
byway_status bw_cuda_check(int result, const char *call);

#define BW_CU(name, ...) bw_cuda_check(bw_cuda.name(__VA_ARGS__), #name)

#endif
