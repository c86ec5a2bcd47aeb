/* Finding the runtime, and explaining when there is none. Once loaded, it is never unloaded. */
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/status.h"
#include "device/hip/backend.h"
#include "device/library.h"

static const char *const names[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"};

struct bw_hip_api bw_hip;

static pthread_mutex_t bind_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool bound; /* the store releases bw_hip to every load */

static void *open_newest(const char *folder, int flags)
{
    void *library = NULL;
    for (size_t i = 0; !library && i < BW_COUNT(names); i++) {
        char path[4096];
        snprintf(path, sizeof path, "%s%s%s", folder, *folder ? "/lib/" : "", names[i]);
        library = dlopen(path, RTLD_NOW | RTLD_LOCAL | flags);
    }
    return library;
}

/* The application's own copy comes first: a second runtime would not know its memory. */
static void *open_library(void)
{
    const char *home = getenv("ROCM_PATH");
    void *library = open_newest("", RTLD_NOLOAD);
    if (!library)
        library = open_newest("", 0);
    return library ? library : open_newest(home && *home ? home : "/opt/rocm", 0);
}

/* Fills bw_hip from `library`, or returns the symbol that is missing. */
static const char *bind_library(void *library)
{
#define ENTRY(name, parameters) {#name, offsetof(struct bw_hip_api, name)},
    static const struct bw_entry_point needed[] = {ENTRY(hipGetErrorName, )
                                                       BW_HIP_FUNCTIONS(ENTRY)};
    static const struct bw_entry_point later[] = {BW_HIP_LATER_FUNCTIONS(ENTRY)
                                                      BW_HSA_FUNCTIONS(ENTRY)};
#undef ENTRY
    struct bw_hip_api api = {.library = library};
    const char *missing = bw_library_resolve(library, needed, BW_COUNT(needed), &api);
    if (missing)
        return missing;
    bw_library_resolve(library, later, BW_COUNT(later), &api);
    api.hipRuntimeGetVersion(&api.version);
    pthread_mutex_lock(&bind_lock);
    if (!atomic_load(&bound)) {
        bw_hip = api;
        atomic_store(&bound, true);
    }
    pthread_mutex_unlock(&bind_lock);
    return NULL;
}

void bw_hip_blame_masks(void)
{
    const char *masks[] = {"ROCR_VISIBLE_DEVICES", getenv("HIP_VISIBLE_DEVICES")
                                                       ? "HIP_VISIBLE_DEVICES"
                                                       : "CUDA_VISIBLE_DEVICES"};
    const char *link = ", with";
    for (size_t i = 0; i < BW_COUNT(masks); i++) {
        if (!getenv(masks[i]))
            continue;
        bw_error_set("%s%s %s=\"%s\"", byway_last_error(), link, masks[i], getenv(masks[i]));
        link = " and";
    }
}

static byway_status load(void)
{
    void *library = open_library();
    if (!library)
        return bw_fail(BYWAY_ERR_NO_DEVICE, "no ROCm: libamdhip64.so.5, .6 or .7 does not load");
    const char *missing = bind_library(library);
    if (missing)
        return bw_fail(BYWAY_ERR_NO_DEVICE,
                       "ROCm is too old: libamdhip64 lacks %s; Byway needs 5.2 or later", missing);
    int count = 0;
    if (bw_hip_quietly(bw_hip.hipInit(0)) && bw_hip_quietly(bw_hip.hipGetDeviceCount(&count)) &&
        count > 0)
        return BYWAY_OK;
    bw_error_set("ROCm finds no AMD GPU");
    bw_hip_blame_masks();
    return BYWAY_ERR_NO_DEVICE;
}

byway_status bw_hip_load(void)
{
    static struct bw_loader loader = {load, PTHREAD_ONCE_INIT};
    return bw_library_load(&loader);
}

static void bind_if_loaded(void)
{
    void *library = open_newest("", RTLD_NOLOAD);
    if (library)
        bind_library(library);
}

bool bw_hip_in_use(void)
{
    static _Atomic unsigned long long looked_at;
    if (!atomic_load(&bound))
        bw_library_watch(&looked_at, bind_if_loaded);
    return atomic_load(&bound) && bw_hip.version;
}

const char *bw_hip_runtime_file(void)
{
    struct link_map *map = NULL;
    return bw_hip_in_use() && !dlinfo(bw_hip.library, RTLD_DI_LINKMAP, (void *)&map) ? map->l_name
                                                                                     : NULL;
}

bool bw_hip_quietly(int result)
{
    if (result != BW_hipSuccess)
        bw_hip.hipGetLastError();
    return result == BW_hipSuccess;
}

byway_status bw_hip_check(int result, const char *call)
{
    if (bw_hip_quietly(result))
        return BYWAY_OK;
    return bw_fail(result == BW_hipErrorOutOfMemory ? BYWAY_ERR_NO_MEMORY : BYWAY_ERR_DEVICE,
                   "%s failed with %s (%d)", call, bw_hip.hipGetErrorName(result), result);
}
