#include "driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#define POINTER_ATTRIBUTE_DEVICE_ORDINAL 9
#define EVENT_DISABLE_TIMING 2

/* X(name here, CUDA's name, HIP's name, parameters). Device addresses are passed as pointers. */
#define FUNCTIONS(X)                                                                      \
    X(get_gpu, "cuCtxGetDevice", "hipGetDevice", (int *))                                 \
    X(allocate, "cuMemAlloc_v2", "hipMalloc", (void **, size_t))                          \
    X(release, "cuMemFree_v2", "hipFree", (void *))                                       \
    X(ask_pointer, "cuPointerGetAttributes", "hipDrvPointerGetAttributes",                \
      (unsigned, int *, void **, void *))                                                 \
    X(create_event, "cuEventCreate", "hipEventCreateWithFlags", (void **, unsigned))      \
    X(destroy_event, "cuEventDestroy_v2", "hipEventDestroy", (void *))                    \
    X(record, "cuEventRecord", "hipEventRecord", (void *, void *))                        \
    X(await_event, "cuStreamWaitEvent", "hipStreamWaitEvent", (void *, void *, unsigned)) \
    X(ask_capture, "cuStreamGetCaptureInfo_v2", "hipStreamGetCaptureInfo_v2",             \
      (void *, int *, uint64_t *, void **, void ***, size_t *))                           \
    X(name_cuda_error, "cuGetErrorName", NULL, (int, const char **))                      \
    X(get_context, "cuCtxGetCurrent", NULL, (void **))                                    \
    X(get_bus_id, "cuDeviceGetPCIBusId", NULL, (char *, int, int))                        \
    X(retain_context, "cuDevicePrimaryCtxRetain", NULL, (void **, int))                   \
    X(push_context, "cuCtxPushCurrent_v2", NULL, (void *))                                \
    X(pop_context, "cuCtxPopCurrent_v2", NULL, (void **))                                 \
    X(set_gpu, NULL, "hipSetDevice", (int))                                               \
    X(clear_error, NULL, "hipGetLastError", (void))                                       \
    X(add_dependencies, NULL, "hipStreamUpdateCaptureDependencies",                       \
      (void *, void **, size_t, unsigned))

#define POINTER(name, in_cuda, in_hip, parameters)                      \
    struct {                                                            \
        int(*call) parameters; /* NOLINT(bugprone-macro-parentheses) */ \
        const char *symbol;                                             \
    } name; /* NOLINT(bugprone-macro-parentheses) */

static struct {
    byway_vendor vendor; /* BYWAY_VENDOR_NONE if no runtime has a GPU */
    int first_index;     /* Byway's for the runtime's GPU 0 */
    const char *(*name_hip_error)(int);
    FUNCTIONS(POINTER)
} runtime;

static bool is_hip(void)
{
    return runtime.vendor == BYWAY_VENDOR_AMD;
}

static bool find(void *library, const char *name, void *pointer)
{
    void *function = dlsym(library, name);
    memcpy(pointer, &function, sizeof function);
    return function != NULL;
}

/* NULL unless the process has loaded it. */
static void *find_library(bool hip)
{
    static const char *const names[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"};
    void *library = hip ? NULL : dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    for (size_t i = 0; hip && !library && i < sizeof names / sizeof *names; i++)
        library = dlopen(names[i], RTLD_NOW | RTLD_NOLOAD);
    return library;
}

static bool adopt(byway_vendor vendor, bool if_loaded)
{
    bool hip = vendor == BYWAY_VENDOR_AMD;
    if ((if_loaded && !find_library(hip)) ||
        byway_gpu_index(vendor, 0, &runtime.first_index) != BYWAY_OK)
        return false;
    void *library = find_library(hip);
    bool whole = library && (!hip || find(library, "hipGetErrorName", &runtime.name_hip_error));
#define FIND(name, in_cuda, in_hip, parameters)       \
    runtime.name.symbol = hip ? (in_hip) : (in_cuda); \
    whole =                                           \
        whole && (!runtime.name.symbol || find(library, runtime.name.symbol, &runtime.name.call));
    FUNCTIONS(FIND)
    runtime.vendor = whole ? vendor : BYWAY_VENDOR_NONE;
    return whole;
}

/* A host may have GPUs of both vendors. The program's are those whose runtime it has loaded. */
static void load_once(void)
{
    for (int if_loaded = 1; if_loaded >= 0; if_loaded--)
        if (adopt(BYWAY_VENDOR_NVIDIA, if_loaded) || adopt(BYWAY_VENDOR_AMD, if_loaded))
            return;
}

static ncclResult_t load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int count;
    pthread_once(&once, load_once);
    if (runtime.vendor != BYWAY_VENDOR_NONE)
        return ncclSuccess;
    TRY(error_from(byway_gpu_count(&count))); /* it knows why */
    return FAIL(ncclUnhandledCudaError, "Byway's NCCL library needs an NVIDIA or AMD GPU");
}

/* HIP keeps an error for the thread, which the program would take for its own. */
static ncclResult_t check(int result, const char *call)
{
    const char *name = NULL;
    if (!result)
        return ncclSuccess;
    if (is_hip()) {
        name = runtime.name_hip_error(result);
        runtime.clear_error.call();
    } else {
        runtime.name_cuda_error.call(result, &name);
    }
    return FAIL(ncclUnhandledCudaError, "%s failed with %s (%d)", call,
                name ? name : "an unknown error", result);
}

#define CALL(name, ...) check(runtime.name.call(__VA_ARGS__), runtime.name.symbol)

ncclResult_t driver_current_gpu(int *gpu)
{
    void *context = NULL;
    TRY(load());
    if (!is_hip())
        TRY(CALL(get_context, &context));
    *gpu = 0;
    return context || is_hip() ? CALL(get_gpu, gpu) : ncclSuccess;
}

byway_vendor driver_vendor(void)
{
    return runtime.vendor;
}

ncclResult_t driver_index_of(int gpu, int *index)
{
    return error_from(byway_gpu_index(runtime.vendor, gpu, index));
}

int driver_gpu_of(const byway_group *group)
{
    return byway_group_gpu(group) - runtime.first_index;
}

int driver_nvml_index(int gpu)
{
    int (*start)(void), (*stop)(void), (*look_up)(const char *, void **), (*number)(void *, int *);
    char bus_id[32];
    void *device = NULL;
    int index = -1;
    void *library = is_hip() ? NULL : dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_NODELETE);
    if (!library)
        return -1;
    if (find(library, "nvmlInit_v2", &start) && find(library, "nvmlShutdown", &stop) &&
        find(library, "nvmlDeviceGetHandleByPciBusId_v2", &look_up) &&
        find(library, "nvmlDeviceGetIndex", &number) &&
        !runtime.get_bus_id.call(bus_id, sizeof bus_id, gpu) && !start()) {
        if (look_up(bus_id, &device) || number(device, &index))
            index = -1;
        stop();
    }
    dlclose(library);
    return index;
}

static _Thread_local int gpu_before; /* HIP has no stack of contexts */

/* A context is never released: memory must not vanish with it. */
static ncclResult_t enter(int gpu)
{
    void *context = NULL;
    if (is_hip()) {
        TRY(CALL(get_gpu, &gpu_before));
        return CALL(set_gpu, gpu);
    }
    TRY(CALL(retain_context, &context, gpu));
    return CALL(push_context, context);
}

static ncclResult_t leave(ncclResult_t result)
{
    if (is_hip())
        runtime.set_gpu.call(gpu_before);
    else
        runtime.pop_context.call(&(void *){NULL});
    return result;
}

ncclResult_t driver_allocate(size_t bytes, void **memory)
{
    int gpu;
    TRY(driver_current_gpu(&gpu));
    TRY(enter(gpu));
    return leave(CALL(allocate, memory, bytes));
}

ncclResult_t driver_free(void *memory)
{
    int gpu = -1;
    TRY(load());
    TRY(CALL(ask_pointer, 1, &(int){POINTER_ATTRIBUTE_DEVICE_ORDINAL}, &(void *){&gpu}, memory));
    if (gpu < 0)
        return FAIL(ncclInvalidArgument, "%p did not come from ncclMemAlloc", memory);
    TRY(enter(gpu));
    return leave(CALL(release, memory));
}

struct capture {
    int state;
    uint64_t id;
    void *graph;
    void **last_nodes;
    size_t node_count;
};

static ncclResult_t find_capture(void *stream, struct capture *found)
{
    *found = (struct capture){0};
    return CALL(ask_capture, stream, &found->state, &found->id, &found->graph, &found->last_nodes,
                &found->node_count);
}

static ncclResult_t compare_captures(void *first, void *second)
{
    struct capture a;
    struct capture b;
    TRY(find_capture(first, &a));
    TRY(find_capture(second, &b));
    if (a.state && b.state ? a.id == b.id : a.state == b.state)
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

/* If two branches of a capture wait for each other's events, HIP recurses for ever at its end. */
static ncclResult_t follow(void *stream, void *leader)
{
    struct capture capture = {0};
    void *event = NULL;
    if (is_hip())
        TRY(find_capture(leader, &capture));
    if (capture.state)
        return CALL(add_dependencies, stream, capture.last_nodes, capture.node_count, 0);
    TRY(CALL(create_event, &event, EVENT_DISABLE_TIMING));
    ncclResult_t result = CALL(record, event, leader);
    if (result == ncclSuccess)
        result = CALL(await_event, stream, event, 0);
    runtime.destroy_event.call(event);
    return result;
}

ncclResult_t driver_follow(int gpu, void *stream, void *leader)
{
    TRY(enter(gpu));
    return leave(follow(stream, leader));
}

ncclResult_t driver_record(int gpu, void *event, void *stream)
{
    TRY(enter(gpu));
    return leave(CALL(record, event, stream));
}
