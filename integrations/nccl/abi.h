/*
 * NCCL's types, as far as this library reads them, so that it builds without NVIDIA's headers.
 * RCCL's have the same layouts and values. The tests compile it against the real nccl.h too, which
 * holds each function to its declaration.
 */
#ifndef BW_NCCL_ABI_H
#define BW_NCCL_ABI_H

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#ifdef BW_NCCL_REAL_HEADER
#include <nccl.h>
#else

#define NCCL_VERSION_CODE 23207
#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_UNDEF_FLOAT (-1.0F)
#define NCCL_SHRINK_ABORT 1
#define NCCL_SUSPEND_MEM 1

typedef struct CUstream_st *cudaStream_t;
typedef struct ncclComm *ncclComm_t;
typedef struct ncclWindow_vidmem *ncclWindow_t;

typedef struct {
    char internal[128];
} ncclUniqueId;

typedef enum {
    ncclSuccess,
    ncclUnhandledCudaError,
    ncclSystemError,
    ncclInternalError,
    ncclInvalidArgument,
    ncclInvalidUsage,
    ncclRemoteError,
    ncclInProgress,
    ncclTimeout,
} ncclResult_t;

typedef enum {
    ncclSum,
    ncclProd,
    ncclMax,
    ncclMin,
    ncclAvg,
    ncclNumOps,
} ncclRedOp_t;

typedef enum {
    ncclInt8,
    ncclUint8,
    ncclInt32,
    ncclUint32,
    ncclInt64,
    ncclUint64,
    ncclFloat16,
    ncclFloat32,
    ncclFloat64,
    ncclBfloat16,
    ncclFloat8e4m3,
    ncclFloat8e5m2,
    ncclNumTypes,
} ncclDataType_t;

typedef enum {
    ncclScalarDevice,
    ncclScalarHostImmediate,
} ncclScalarResidence_t;

typedef enum {
    ncclStatGpuMemSuspend,
    ncclStatGpuMemSuspended,
    ncclStatGpuMemPersist,
    ncclStatGpuMemTotal,
} ncclCommMemStat_t;

/* How it begins; an older version ends sooner. The rest tunes NCCL's own kernels and networks. */
typedef struct {
    size_t size;
    unsigned magic;
    unsigned version;
    int blocking;
    int cgaClusterSize;
    int minCTAs;
    int maxCTAs;
    const char *netName;
    int splitShare;
    int trafficClass;
} ncclConfig_t;

typedef struct {
    size_t size;
    unsigned magic;
    unsigned version;
    void *extensions;
    int blocks[4];
    const char *algorithms;
    int policies[2];
    uint64_t tag;
    void *launchCompletionEvent;
} ncclCollConfig_t;

typedef struct {
    size_t size;
    unsigned magic;
    unsigned version;
    float estimatedTime;
} ncclSimInfo_t;

#endif

#define EXPORTED __attribute__((visibility("default")))

/* Begins the definition of a function, and gives it the second name that profilers call it by. */
#define NCCL_FUNCTION(type, name, ...)                                \
    EXPORTED type name(__VA_ARGS__);                                  \
    EXPORTED type p##name(__VA_ARGS__) __attribute__((alias(#name))); \
    type name(__VA_ARGS__)

#define NCCL_CALL(...) NCCL_FUNCTION(ncclResult_t, __VA_ARGS__)

#endif
