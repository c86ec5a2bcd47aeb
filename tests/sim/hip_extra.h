/* What tests need of HIP to act as an application, beyond device/hip/api.h and in its form. */
#ifndef BW_TESTS_SIM_HIP_EXTRA_H
#define BW_TESTS_SIM_HIP_EXTRA_H

#include "device/hip/api.h"

#define BW_HIP_EXTRA_CONSTANTS(X)            \
    X(hipErrorNotInitialized, 3)             \
    X(hipErrorInvalidDevicePointer, 17)      \
    X(hipErrorInvalidDevice, 101)            \
    X(hipErrorInvalidImage, 200)             \
    X(hipErrorSharedObjectInitFailed, 303)   \
    X(hipErrorInvalidHandle, 400)            \
    X(hipErrorNotFound, 500)                 \
    X(hipErrorIllegalAddress, 700)           \
    X(hipErrorContextIsDestroyed, 709)       \
    X(hipErrorHostMemoryNotRegistered, 713)  \
    X(hipErrorNotSupported, 801)             \
    X(hipErrorStreamCaptureUnsupported, 900) \
    X(HIP_POINTER_ATTRIBUTE_RANGE_SIZE, 12)  \
    X(hipMemAttachGlobal, 1)                 \
    X(hipMemAllocationTypePinned, 1)         \
    X(hipMemLocationTypeDevice, 1)           \
    X(hipMemAccessFlagsProtReadWrite, 3)     \
    X(hipStreamCaptureModeGlobal, 0)         \
    X(hipStreamCaptureModeThreadLocal, 1)

enum {
    BW_HIP_EXTRA_CONSTANTS(BW_HIP_CONSTANT)
};

struct bw_hip_allocation { /* hipMemAllocationProp, from ROCm 6 */
    int type;
    int handle_type;
    int location_type;
    int location_id;
    void *win32;
    unsigned char flags[4];
};

struct bw_hip_access { /* hipMemAccessDesc, from ROCm 6 */
    int location_type;
    int location_id;
    int flags;
};

#define BW_HIP_EXTRA_FUNCTIONS(X)                                          \
    X(hipMalloc, (void **, size_t))                                        \
    X(hipMallocManaged, (void **, size_t, unsigned))                       \
    X(hipMallocAsync, (void **, size_t, void *))                           \
    X(hipFreeAsync, (void *, void *))                                      \
    X(hipHostMalloc, (void **, size_t, unsigned))                          \
    X(hipHostFree, (void *))                                               \
    X(hipMemGetInfo, (size_t *, size_t *))                                 \
    X(hipStreamSynchronize, (void *))                                      \
    X(hipDeviceSynchronize, (void))                                        \
    X(hipModuleUnload, (void *))                                           \
    X(hipStreamBeginCapture, (void *, int))                                \
    X(hipStreamEndCapture, (void *, void **))                              \
    X(hipGraphInstantiateWithFlags, (void **, void *, unsigned long long)) \
    X(hipGraphLaunch, (void *, void *))                                    \
    X(hipGraphExecDestroy, (void *))                                       \
    X(hipGraphDestroy, (void *))

/* ROCm 5 has these too, with other structs. */
#define BW_HIP_VIRTUAL_FUNCTIONS(X)                                                          \
    X(hipMemAddressReserve, (void **, size_t, size_t, void *, unsigned long long))           \
    X(hipMemAddressFree, (void *, size_t))                                                   \
    X(hipMemCreate, (void **, size_t, const struct bw_hip_allocation *, unsigned long long)) \
    X(hipMemRelease, (void *))                                                               \
    X(hipMemMap, (void *, size_t, size_t, void *, unsigned long long))                       \
    X(hipMemUnmap, (void *, size_t))                                                         \
    X(hipMemSetAccess, (void *, size_t, const struct bw_hip_access *, size_t))

#endif
