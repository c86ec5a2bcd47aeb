/*
 * The part of HIP that Byway uses, for ROCm 5, 6 and 7 alike. tests/device/test_rocm.py holds it
 * against the real headers. Enumerations are ints, and handles are void pointers.
 */
#ifndef BW_DEVICE_HIP_API_H
#define BW_DEVICE_HIP_API_H

#include <stddef.h>
#include <stdint.h>

#include <byway/common.h>

/* As hipRuntimeGetVersion() counts. */
#define BW_ROCM(major, minor) ((major)*10000000 + (minor)*100000)

/* X(name, value): BW_<name> here is <name> in hip_runtime_api.h. */
#define BW_HIP_CONSTANTS(X)                      \
    X(hipSuccess, 0)                             \
    X(hipErrorInvalidValue, 1)                   \
    X(hipErrorOutOfMemory, 2)                    \
    X(hipErrorNoDevice, 100)                     \
    X(hipErrorInvalidContext, 201)               \
    X(hipErrorNotReady, 600)                     \
    X(hipErrorPeerAccessAlreadyEnabled, 704)     \
    X(hipErrorStreamCaptureImplicit, 906)        \
    X(hipDeviceAttributeMultiprocessorCount, 63) \
    X(HIP_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)      \
    X(HIP_POINTER_ATTRIBUTE_BUFFER_ID, 7)        \
    X(HIP_POINTER_ATTRIBUTE_IS_MANAGED, 8)       \
    X(HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)   \
    X(hipDeviceMallocDefault, 0)                 \
    X(hipDeviceMallocFinegrained, 1)             \
    X(hipHostRegisterPortable, 1)                \
    X(hipHostRegisterMapped, 2)                  \
    X(hipMemcpyDefault, 4)                       \
    X(hipStreamNonBlocking, 1)                   \
    X(hipStreamWaitValueGte, 0)                  \
    X(hipStreamCaptureStatusNone, 0)             \
    X(hipStreamCaptureStatusActive, 1)           \
    X(hipStreamCaptureModeRelaxed, 2)            \
    X(hipStreamAddCaptureDependencies, 0)        \
    X(hipEventDisableTiming, 2)

/* Early releases of ROCm 5 lack these. */
#define BW_HIP_LATER_CONSTANTS(X)       \
    X(hipDeviceMallocUncached, 3)       \
    X(hipUserObjectNoDestructorSync, 1) \
    X(hipGraphUserObjectMove, 1)

#define BW_HIP_CONSTANT(name, value) BW_##name = (value),
enum {
    BW_HIP_CONSTANTS(BW_HIP_CONSTANT) BW_HIP_LATER_CONSTANTS(BW_HIP_CONSTANT)
};

/* These changed in ROCm 6. */
#define BW_hipIpcMemLazyEnablePeerAccess(version) ((version) >= BW_ROCM(6, 0) ? 1U : 0U)
#define BW_hipMemoryTypeHost(version) ((version) >= BW_ROCM(6, 0) ? 1U : 0U)
#define BW_hipMemoryTypeDevice(version) ((version) >= BW_ROCM(6, 0) ? 2U : 1U)

#define BW_hipStreamLegacy ((void *)1)
#define BW_hipStreamPerThread ((void *)2)

typedef void (*bw_hip_callback)(void *); /* hipHostFn_t */

struct bw_hip_uuid { /* hipUUID: hex digits, as text without an end */
    char bytes[16];
};

struct bw_hip_ipc_handle { /* hipIpcMemHandle_t */
    char reserved[64];
};

/* X(name, parameters). Each returns a hipError_t, but hipGetStreamDeviceId a device or -1. */
#define BW_HIP_FUNCTIONS(X)                                                                       \
    X(hipInit, (unsigned))                                                                        \
    X(hipRuntimeGetVersion, (int *))                                                              \
    X(hipGetLastError, (void))                                                                    \
    X(hipGetDeviceCount, (int *))                                                                 \
    X(hipGetDevice, (int *))                                                                      \
    X(hipSetDevice, (int))                                                                        \
    X(hipDeviceGetName, (char *, int, int))                                                       \
    X(hipDeviceGetPCIBusId, (char *, int, int))                                                   \
    X(hipDeviceGetUuid, (struct bw_hip_uuid *, int))                                              \
    X(hipDeviceGetAttribute, (int *, int, int))                                                   \
    X(hipDeviceCanAccessPeer, (int *, int, int))                                                  \
    X(hipDeviceEnablePeerAccess, (int, unsigned))                                                 \
    X(hipDrvPointerGetAttributes, (unsigned, int *, void **, void *))                             \
    X(hipMemGetAddressRange, (void **, size_t *, void *))                                         \
    X(hipExtMallocWithFlags, (void **, size_t, unsigned))                                         \
    X(hipFree, (void *))                                                                          \
    X(hipHostRegister, (void *, size_t, unsigned))                                                \
    X(hipHostUnregister, (void *))                                                                \
    X(hipHostGetDevicePointer, (void **, void *, unsigned))                                       \
    X(hipIpcGetMemHandle, (struct bw_hip_ipc_handle *, void *))                                   \
    X(hipIpcOpenMemHandle, (void **, struct bw_hip_ipc_handle, unsigned))                         \
    X(hipIpcCloseMemHandle, (void *))                                                             \
    X(hipStreamCreateWithPriority, (void **, unsigned, int))                                      \
    X(hipStreamDestroy, (void *))                                                                 \
    X(hipStreamQuery, (void *))                                                                   \
    X(hipGetStreamDeviceId, (void *))                                                             \
    X(hipStreamGetCaptureInfo_v2,                                                                 \
      (void *, int *, unsigned long long *, void **, void *const **, size_t *))                   \
    X(hipStreamUpdateCaptureDependencies, (void *, void **, size_t, unsigned))                    \
    X(hipThreadExchangeStreamCaptureMode, (int *))                                                \
    X(hipStreamWaitEvent, (void *, void *, unsigned))                                             \
    X(hipStreamWaitValue64, (void *, void *, uint64_t, unsigned, uint64_t))                       \
    X(hipStreamWriteValue64, (void *, void *, uint64_t, unsigned))                                \
    X(hipEventCreateWithFlags, (void **, unsigned))                                               \
    X(hipEventRecord, (void *, void *))                                                           \
    X(hipEventQuery, (void *))                                                                    \
    X(hipGraphAddEventWaitNode, (void **, void *, void *const *, size_t, void *))                 \
    X(hipGraphAddEventRecordNode, (void **, void *, void *const *, size_t, void *))               \
    X(hipGraphAddDependencies, (void *, void *const *, void *const *, size_t))                    \
    X(hipEventDestroy, (void *))                                                                  \
    X(hipMemcpyAsync, (void *, const void *, size_t, int, void *))                                \
    X(hipModuleLoadData, (void **, const void *))                                                 \
    X(hipModuleGetFunction, (void **, void *, const char *))                                      \
    X(hipModuleLaunchKernel, (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
                              unsigned, void *, void **, void **))

/* These are NULL where the library lacks them. */
#define BW_HIP_LATER_FUNCTIONS(X)                                                  \
    X(hipUserObjectCreate, (void **, void *, bw_hip_callback, unsigned, unsigned)) \
    X(hipGraphRetainUserObject, (void *, void *, unsigned, unsigned))

/* So is this. It belongs to libhsa-runtime64, which HIP loads, and returns an hsa_status_t. */
#define BW_HSA_FUNCTIONS(X) \
    X(hsa_amd_portable_export_dmabuf, (const void *, size_t, int *, uint64_t *))

#define BW_HIP_POINTER(name, parameters) int(*name) parameters; /* NOLINT: a declarator */
struct bw_hip_api {
    void *library;
    int version; /* set by bw_hip_load() and bw_hip_in_use(), if they succeed */
    const char *(*hipGetErrorName)(int);
    BW_HIP_FUNCTIONS(BW_HIP_POINTER)
    BW_HIP_LATER_FUNCTIONS(BW_HIP_POINTER)
    BW_HSA_FUNCTIONS(BW_HIP_POINTER)
};

extern struct bw_hip_api bw_hip;

/* Loads and starts the runtime, once. Either of these must succeed before bw_hip is used. */
byway_status bw_hip_load(void);
bool bw_hip_in_use(void);

/* Turns a result into a status. A failure sets our last error and clears HIP's, which an
 * application would take for its own. */
byway_status bw_hip_check(int result, const char *call);
#define BW_HIP(name, ...) bw_hip_check(bw_hip.name(__VA_ARGS__), #name)

/* For a result that changes nothing. It leaves our last error alone. */
bool bw_hip_quietly(int result);

#endif
