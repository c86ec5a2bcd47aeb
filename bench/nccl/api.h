/* The CUDA driver, and whichever library with NCCL's interface is being timed. */
#ifndef BW_BENCH_NCCL_API_H
#define BW_BENCH_NCCL_API_H

#include "base/util.h"
#include "integrations/nccl/abi.h"

/* X(name, exported symbol, parameters). Each returns 0 for success. */
#define CUDA_FUNCTIONS(X)                                                                          \
    X(cuInit, cuInit, (unsigned))                                                                  \
    X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, (void **, int))                          \
    X(cuCtxSetCurrent, cuCtxSetCurrent, (void *))                                                  \
    X(cuMemAlloc, cuMemAlloc_v2, (float **, size_t))                                               \
    X(cuMemAllocHost, cuMemAllocHost_v2, (float **, size_t))                                       \
    X(cuMemcpyAsync, cuMemcpyAsync, (void *, const void *, size_t, cudaStream_t))                  \
    X(cuModuleLoadData, cuModuleLoadData, (void **, const void *))                                 \
    X(cuModuleGetFunction, cuModuleGetFunction, (void **, void *, const char *))                   \
    X(cuLaunchKernel, cuLaunchKernel,                                                              \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, cudaStream_t, \
       void **, void **))                                                                          \
    X(cuStreamCreate, cuStreamCreate, (cudaStream_t *, unsigned))                                  \
    X(cuStreamSynchronize, cuStreamSynchronize, (cudaStream_t))                                    \
    X(cuStreamBeginCapture, cuStreamBeginCapture_v2, (cudaStream_t, int))                          \
    X(cuStreamEndCapture, cuStreamEndCapture, (cudaStream_t, void **))                             \
    X(cuGraphInstantiateWithFlags, cuGraphInstantiateWithFlags,                                    \
      (void **, void *, unsigned long long))                                                       \
    X(cuGraphUpload, cuGraphUpload, (void *, cudaStream_t))                                        \
    X(cuGraphLaunch, cuGraphLaunch, (void *, cudaStream_t))                                        \
    X(cuGraphExecDestroy, cuGraphExecDestroy, (void *))                                            \
    X(cuGraphDestroy, cuGraphDestroy, (void *))

#define NCCL_FUNCTIONS(X)                                                                        \
    X(ncclGetUniqueId, ncclGetUniqueId, (ncclUniqueId *))                                        \
    X(ncclCommInitRank, ncclCommInitRank, (ncclComm_t *, int, ncclUniqueId, int))                \
    X(ncclGroupStart, ncclGroupStart, (void))                                                    \
    X(ncclGroupEnd, ncclGroupEnd, (void))                                                        \
    X(ncclSend, ncclSend, (const void *, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t)) \
    X(ncclRecv, ncclRecv, (void *, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t))       \
    X(ncclAllGather, ncclAllGather,                                                              \
      (const void *, void *, size_t, ncclDataType_t, ncclComm_t, cudaStream_t))                  \
    X(ncclAllReduce, ncclAllReduce,                                                              \
      (const void *, void *, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t))     \
    X(ncclReduceScatter, ncclReduceScatter,                                                      \
      (const void *, void *, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are declarators */
#define API_POINTER(name, symbol, parameters) int(*name) parameters;
struct api {
    CUDA_FUNCTIONS(API_POINTER)
    NCCL_FUNCTIONS(API_POINTER)
};

extern struct api api;

/* All of these end the process on failure: a rank whose peer has stopped would wait for ever. */
_Noreturn void die(const char *format, ...) BW_PRINTF(1, 2);
void api_load(const char *nccl_library); /* or NULL, for the driver alone */
void api_check(int result, const char *function);

#define CALL(name, ...) api_check(api.name(__VA_ARGS__), #name)

#endif
