#include <pthread.h>

#include "base/status.h"
#include "device/hip/backend.h"
#include "device/kernels/args.h"
#include "device/library.h"
#include "tests/application/application.h"
#include "tests/sim/hip_extra.h"

static struct extra {
    BW_HIP_EXTRA_FUNCTIONS(BW_HIP_POINTER)
    BW_HIP_VIRTUAL_FUNCTIONS(BW_HIP_POINTER)
} extra;

static void resolve(void)
{
#define ENTRY(name, parameters) {#name, offsetof(struct extra, name)},
    static const struct bw_entry_point entries[] = {BW_HIP_EXTRA_FUNCTIONS(ENTRY)
                                                        BW_HIP_VIRTUAL_FUNCTIONS(ENTRY)};
    bw_library_resolve(bw_hip.library, entries, BW_COUNT(entries), &extra);
}

static const struct extra *loaded(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, resolve);
    return &extra;
}

#define EXTRA(name, ...) bw_hip_check(loaded()->name(__VA_ARGS__), #name)

static bool has(enum memory memory)
{
    return memory != VIRTUAL_PRIVATE && (memory != VIRTUAL || bw_hip.version >= BW_ROCM(6, 0));
}

static bool shares(enum memory memory)
{
    return memory == DEVICE || memory == POOL;
}

static byway_status map_piece(const struct bw_device *device, void *at)
{
    struct bw_hip_allocation kind = {.type = BW_hipMemAllocationTypePinned,
                                     .location_type = BW_hipMemLocationTypeDevice,
                                     .location_id = device->id.ordinal};
    struct bw_hip_access access = {kind.location_type, kind.location_id,
                                   BW_hipMemAccessFlagsProtReadWrite};
    void *memory = NULL;
    BW_TRY(EXTRA(hipMemCreate, &memory, PIECE, &kind, 0));
    BW_TRY(EXTRA(hipMemMap, at, PIECE, 0, memory, 0));
    BW_TRY(EXTRA(hipMemRelease, memory));
    return EXTRA(hipMemSetAccess, at, PIECE, &access, 1);
}

static byway_status allocate(struct bw_device *device, void *stream, enum memory memory,
                             size_t bytes, uint64_t *address)
{
    void *made = NULL;
    if (memory == PINNED)
        BW_TRY(EXTRA(hipHostMalloc, &made, bytes, 0));
    else if (memory == MANAGED)
        BW_TRY(EXTRA(hipMallocManaged, &made, bytes, BW_hipMemAttachGlobal));
    else if (memory == POOL)
        BW_TRY(EXTRA(hipMallocAsync, &made, bytes, stream));
    else if (memory == VIRTUAL)
        BW_TRY(EXTRA(hipMemAddressReserve, &made, bytes, 0, NULL, 0));
    else
        BW_TRY(EXTRA(hipMalloc, &made, bytes));
    for (size_t at = 0; memory == VIRTUAL && at < bytes; at += PIECE)
        BW_TRY(map_piece(device, (char *)made + at));
    *address = (uintptr_t)made;
    return BYWAY_OK;
}

static byway_status release(struct bw_device *device, void *stream, enum memory memory,
                            uint64_t address, size_t bytes)
{
    (void)device;
    char *base = bw_hip_pointer(address);
    if (memory == PINNED)
        return EXTRA(hipHostFree, base);
    if (memory == POOL)
        return EXTRA(hipFreeAsync, base, stream);
    if (memory != VIRTUAL)
        return BW_HIP(hipFree, base);
    for (size_t at = 0; at < bytes; at += PIECE)
        BW_TRY(EXTRA(hipMemUnmap, base + at, PIECE));
    return EXTRA(hipMemAddressFree, base, bytes);
}

static byway_status free_memory(struct bw_device *device, size_t *bytes)
{
    (void)device;
    return EXTRA(hipMemGetInfo, bytes, &(size_t){0});
}

static byway_status replace_piece(struct bw_device *device, uint64_t address)
{
    BW_TRY(EXTRA(hipMemUnmap, bw_hip_pointer(address), PIECE));
    return map_piece(device, bw_hip_pointer(address));
}

static byway_status stream_create(struct bw_device *device, void **stream)
{
    (void)device;
    return BW_HIP(hipStreamCreateWithPriority, stream, BW_hipStreamNonBlocking, 0);
}

static byway_status run_new_kernel(struct bw_device *device, void *stream)
{
    void *module = NULL;
    void *kernel = NULL;
    struct bw_copy_args args = {0};
    BW_TRY(bw_hip_load_module(&module, &(const char *){NULL}));
    BW_TRY(BW_HIP(hipModuleGetFunction, &kernel, module, "byway_copy"));
    BW_TRY(BW_HIP(hipModuleLaunchKernel, kernel, 1, 1, 1, BW_KERNEL_THREADS, 1, 1, 0, stream,
                  (void *[]){&args}, NULL));
    BW_TRY(bw_stream_wait(device, stream, bw_after(240 * BW_SECOND)));
    return EXTRA(hipModuleUnload, module);
}

static uintptr_t current(void)
{
    int ordinal = -1;
    bw_hip.hipGetDevice(&ordinal);
    return (uintptr_t)ordinal;
}

static byway_status capture_begin(void *stream, bool alone)
{
    return EXTRA(hipStreamBeginCapture, stream,
                 alone ? BW_hipStreamCaptureModeGlobal : BW_hipStreamCaptureModeThreadLocal);
}

static byway_status capture_end(void *stream, void **instance)
{
    void *graph = NULL;
    BW_TRY(EXTRA(hipStreamEndCapture, stream, &graph));
    BW_TRY(EXTRA(hipGraphInstantiateWithFlags, instance, graph, 0));
    return EXTRA(hipGraphDestroy, graph);
}

static byway_status graph_replay(void *instance, void *stream)
{
    return EXTRA(hipGraphLaunch, instance, stream);
}

static byway_status graph_destroy(void *instance)
{
    return EXTRA(hipGraphExecDestroy, instance);
}

const struct application hip_application = {
    .has = has,
    .shares = shares,
    .allocate = allocate,
    .release = release,
    .free_memory = free_memory,
    .replace_piece = replace_piece,
    .stream_create = stream_create,
    .fault = "hipErrorIllegalAddress",
    .run_new_kernel = run_new_kernel,
    .current = current,
    .capture_begin = capture_begin,
    .capture_end = capture_end,
    .graph_replay = graph_replay,
    .graph_destroy = graph_destroy,
};
