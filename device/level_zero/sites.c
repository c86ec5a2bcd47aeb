/* Contexts, and what a GPU can do within one. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/status.h"
#include "device/level_zero/backend.h"
#include "device/level_zero/tickets.h"

/* The lock is for adding. A store of the head releases the new site to bw_ze_sites(). */
static pthread_mutex_t sites_lock = PTHREAD_MUTEX_INITIALIZER;
static struct bw_ze_site *_Atomic sites;

static struct bw_ze_site *add_site(const struct bw_ze_gpu *gpu, bw_ze_context context)
{
    struct bw_ze_site *site = sites;
    while (site && (site->gpu != gpu || site->context != context))
        site = site->next;
    if (site || !(site = malloc(sizeof *site)))
        return site;
    *site = (struct bw_ze_site){.next = sites,
                                .gpu = gpu,
                                .context = context,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .claim_lock = PTHREAD_MUTEX_INITIALIZER};
    sites = site;
    return site;
}

/* The first site of each driver is in its default context, whether or not anything uses that. */
static byway_status default_context(const struct bw_ze_gpu *gpu, bw_ze_context *context)
{
    bw_ze_driver driver = gpu->runtime->handle;
    *context = NULL;
    for (const struct bw_ze_site *site = sites; site; site = site->next)
        if (site->gpu->runtime == gpu->runtime)
            *context = site->context;
    if (*context)
        return BYWAY_OK;
    struct bw_ze_context_desc desc = {.stype = BW_ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    if (!bw_ze.zeDriverGetDefaultContext || !(*context = bw_ze.zeDriverGetDefaultContext(driver)))
        BW_TRY(BW_ZE(zeContextCreate, driver, &desc, context));
    return add_site(gpu, *context) ? BYWAY_OK : bw_fail_memory();
}

static byway_status find_site(const struct bw_ze_gpu *gpu, bw_ze_context context,
                              struct bw_ze_site **site)
{
    bw_ze_context fallback = NULL;
    pthread_mutex_lock(&sites_lock);
    byway_status status = default_context(gpu, &fallback);
    if (status == BYWAY_OK && !(*site = add_site(gpu, context ? context : fallback)))
        status = bw_fail_memory();
    pthread_mutex_unlock(&sites_lock);
    return status;
}

static void add_default_sites(void)
{
    const struct bw_ze_gpu *gpu = NULL;
    struct bw_ze_site *site = NULL;
    int count = 0;
    if (bw_ze_count(&count) != BYWAY_OK)
        return;
    for (int ordinal = 0; ordinal < count && bw_ze_gpu(ordinal, &gpu) == BYWAY_OK; ordinal++)
        find_site(gpu, NULL, &site);
}

const struct bw_ze_site *bw_ze_sites(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, add_default_sites);
    return sites;
}

/* The driver offers the call on every GPU, but most can compare only 32 bits. */
static bool waits_on_memory(const struct bw_ze_gpu *gpu)
{
    struct bw_zex_wait_size size = {.stype = BW_ZEX_STRUCTURE_TYPE_WAIT_ON_MEMORY_DATA_SIZE};
    struct bw_ze_device_properties properties = {BW_ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES, &size};
    return gpu->runtime->zex.zexCommandListAppendWaitOnMemory64 &&
           BW_ZE_ANSWERS(zeDeviceGetProperties, gpu->handle, &properties) &&
           size.bytes == sizeof(uint64_t);
}

/* On failure errno says why. */
static bool read_line(const char *path, char *line, int room)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool any = fgets(line, room, file);
    fclose(file);
    return any;
}

/* Only i915 has this parameter, and only root can read it. Others can see the kernel's options. */
static void warn_of_request_timeout(const struct bw_gpu_id *id)
{
    char path[128];
    char text[4096];
    snprintf(path, sizeof path,
             "/sys/bus/pci/devices/%s/driver/module/parameters/request_timeout_ms", id->bus_id);
    bool limited = read_line(path, text, sizeof text)
                       ? strcmp(text, "0\n") != 0
                       : errno == EACCES && !(read_line("/proc/cmdline", text, sizeof text) &&
                                              strstr(text, "i915.request_timeout_ms=0"));
    if (limited)
        bw_log(
            BW_LOG_WARN,
            "GPU %s uses the i915 driver, which by default ends its context when a stream has "
            "waited 20 s for a peer. Boot with i915.request_timeout_ms=0 i915.enable_hangcheck=0",
            id->bus_id);
}

static byway_status prepare(struct bw_ze_site *site)
{
    const struct bw_ze_gpu *gpu = site->gpu;
    BW_TRY(bw_ze_engines_open(site));
    warn_of_request_timeout(&gpu->id);
    site->waits_on_memory = waits_on_memory(gpu);
    BW_TRY(bw_ze_tickets_stock(site));
    if (bw_ze_module_build(site) != BYWAY_OK)
        bw_kernels_warn(&gpu->id);
    return BYWAY_OK;
}

byway_status bw_ze_site_prepare(const struct bw_ze_gpu *gpu, bw_ze_context context,
                                struct bw_ze_site **prepared)
{
    struct bw_ze_site *site = NULL;
    BW_TRY(find_site(gpu, context, &site));
    pthread_mutex_lock(&site->lock);
    byway_status status = site->prepared ? BYWAY_OK : prepare(site);
    site->prepared = status == BYWAY_OK;
    pthread_mutex_unlock(&site->lock);
    if (status == BYWAY_OK)
        *prepared = site;
    return status;
}
