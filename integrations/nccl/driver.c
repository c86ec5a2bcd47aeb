#include "driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#define POINTER_ATTRIBUTE_DEVICE_ORDINAL 9
#define EVENT_DISABLE_TIMING 2

#define FUNCTIONS(X)                                                                     \
    X(cuInit, (unsigned))                                                                \
    X(cuGetErrorName, (int, const char **))                                              \
    X(cuCtxGetCurrent, (void **))                                                        \
    X(cuCtxGetDevice, (int *))                                                           \
    X(cuDeviceGetPCIBusId, (char *, int, int))                                           \
    X(cuDevicePrimaryCtxRetain, (void **, int))                                          \
    X(cuCtxPushCurrent_v2, (void *))                                                     \
    X(cuCtxPopCurrent_v2, (void **))                                                     \
    X(cuMemAlloc_v2, (unsigned long long *, size_t))                                     \
    X(cuMemFree_v2, (unsigned long long))                                                \
    X(cuEventCreate, (void **, unsigned))                                                \
    X(cuEventDestroy_v2, (void *))                                                       \
    X(cuEventRecord, (void *, void *))                                                   \
    X(cuStreamWaitEvent, (void *, void *, unsigned))                                     \
    X(cuStreamGetCaptureInfo_v2, (void *, int *, uint64_t *, void **, void *, size_t *)) \
    X(cuPointerGetAttributes, (unsigned, int *, void **, unsigned long long))

#define POINTER(name, parameters) int(*name) parameters; // NOLINT(bugprone-macro-parentheses)
static struct {
    FUNCTIONS(POINTER)
} cuda;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static bool loaded;

static bool find(void *library, const char *name, void *pointer)
{
    void *function = dlsym(library, name);
    memcpy(pointer, &function, sizeof function);
    return function != NULL;
}

static void load_once(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
#define FIND(name, parameters) &&find(library, #name, &cuda.name)
    loaded = library FUNCTIONS(FIND) && cuda.cuInit(0) == 0;
}

static ncclResult_t load(void)
{
    int count;
    pthread_once(&once, load_once);
    if (loaded)
        return ncclSuccess;
    TRY(error_from(byway_gpu_count(&count))); /* it knows why */
    return FAIL(ncclUnhandledCudaError, "Byway's NCCL library needs an NVIDIA GPU");
}

static ncclResult_t check(int result, const char *call)
{
    const char *name = NULL;
    if (!result)
        return ncclSuccess;
    cuda.cuGetErrorName(result, &name);
    return FAIL(ncclUnhandledCudaError, "%s failed with %s (%d)", call,
                name ? name : "an unknown error", result);
}

#define CALL(name, ...) check(cuda.name(__VA_ARGS__), #name)

ncclResult_t driver_current_gpu(int *gpu)
{
    void *context = NULL;
    TRY(load());
    TRY(CALL(cuCtxGetCurrent, &context));
    *gpu = 0;
    return context ? CALL(cuCtxGetDevice, gpu) : ncclSuccess;
}

int driver_nvml_index(int gpu)
{
    int (*start)(void), (*stop)(void), (*look_up)(const char *, void **), (*number)(void *, int *);
    char bus_id[32];
    void *device = NULL;
    int index = -1;
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        return -1;
    if (find(library, "nvmlInit_v2", &start) && find(library, "nvmlShutdown", &stop) &&
        find(library, "nvmlDeviceGetHandleByPciBusId_v2", &look_up) &&
        find(library, "nvmlDeviceGetIndex", &number) && load() == ncclSuccess &&
        !cuda.cuDeviceGetPCIBusId(bus_id, sizeof bus_id, gpu) && !start()) {
        if (look_up(bus_id, &device) || number(device, &index))
            index = -1;
        stop();
    }
    dlclose(library);
    return index;
}

/* The context is never released: memory must not vanish with it. */
static ncclResult_t enter(int gpu)
{
    void *context = NULL;
    TRY(CALL(cuDevicePrimaryCtxRetain, &context, gpu));
    return CALL(cuCtxPushCurrent_v2, context);
}

static ncclResult_t leave(ncclResult_t result)
{
    void *context;
    cuda.cuCtxPopCurrent_v2(&context);
    return result;
}

ncclResult_t driver_allocate(size_t bytes, void **memory)
{
    unsigned long long address = 0;
    int gpu;
    TRY(driver_current_gpu(&gpu));
    TRY(enter(gpu));
    TRY(leave(CALL(cuMemAlloc_v2, &address, bytes)));
    *memory = (void *)(uintptr_t)address;
    return ncclSuccess;
}

ncclResult_t driver_free(void *memory)
{
    int gpu = -1;
    TRY(load());
    TRY(CALL(cuPointerGetAttributes, 1, &(int){POINTER_ATTRIBUTE_DEVICE_ORDINAL}, &(void *){&gpu},
             (uintptr_t)memory));
    if (gpu < 0)
        return FAIL(ncclInvalidArgument, "%p did not come from ncclMemAlloc", memory);
    TRY(enter(gpu));
    return leave(CALL(cuMemFree_v2, (uintptr_t)memory));
}

static ncclResult_t find_capture(void *stream, uint64_t *capture)
{
    int state = 0;
    TRY(CALL(cuStreamGetCaptureInfo_v2, stream, &state, capture, NULL, NULL, NULL));
    *capture = state ? *capture + 1 : 0;
    return ncclSuccess;
}

static ncclResult_t compare_captures(void *first, void *second)
{
    uint64_t captures[2] = {0};
    TRY(find_capture(first, &captures[0]));
    TRY(find_capture(second, &captures[1]));
    if (captures[0] == captures[1])
        return ncclSuccess;
    return FAIL(
        ncclInvalidUsage,
        "the streams of a communicator in one group must all be capturing the same graph, or none");
}

ncclResult_t driver_check_captures(int gpu, void *first, void *second)
{
    TRY(enter(gpu));
    return leave(compare_captures(first, second));
}

static ncclResult_t follow(void *stream, void *leader)
{
    void *event = NULL;
    TRY(CALL(cuEventCreate, &event, EVENT_DISABLE_TIMING));
    ncclResult_t result = CALL(cuEventRecord, event, leader);
    if (result == ncclSuccess)
        result = CALL(cuStreamWaitEvent, stream, event, 0);
    cuda.cuEventDestroy_v2(event);
    return result;
}

ncclResult_t driver_follow(int gpu, void *stream, void *leader)
{
    TRY(enter(gpu));
    return leave(follow(stream, leader));
}
