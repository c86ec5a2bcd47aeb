#include "device/library.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <string.h>

#include "base/descriptor.h"
#include "base/text.h"

const char *bw_library_resolve(void *library, const struct bw_entry_point *entries, size_t count,
                               void *table)
{
    const char *missing = NULL;
    for (size_t i = 0; i < count; i++) {
        void *function = dlsym(library, entries[i].symbol);
        if (!function && !missing)
            missing = entries[i].symbol;
        memcpy((char *)table + entries[i].offset, &function, sizeof function);
    }
    return missing;
}

bool bw_library_bind(const char *name, const struct bw_entry_point *entries, size_t count,
                     void *table)
{
    bw_fd_reserve_standard();
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (library)
        bw_library_resolve(library, entries, count, table);
    return library;
}

static _Thread_local struct bw_loader *loading; /* pthread_once() passes no argument */

static void load_and_remember(void)
{
    struct bw_loader *loader = loading;
    bw_fd_reserve_standard();
    loader->status = loader->load();
    if (loader->status != BYWAY_OK)
        bw_text_copy(loader->error, sizeof loader->error, byway_last_error());
}

byway_status bw_library_load(struct bw_loader *loader)
{
    loading = loader;
    pthread_once(&loader->once, load_and_remember);
    return loader->status == BYWAY_OK ? BYWAY_OK : bw_fail(loader->status, "%s", loader->error);
}

static int read_load_count(struct dl_phdr_info *info, size_t size, void *count)
{
    (void)size;
    *(unsigned long long *)count = info->dlpi_adds;
    return 1;
}

void bw_library_watch(_Atomic unsigned long long *looked_at, void (*look)(void))
{
    unsigned long long loads = 0;
    dl_iterate_phdr(read_load_count, &loads);
    /* Pairs with the store below: who sees it also sees what that look found. */
    if (loads == atomic_load_explicit(looked_at, memory_order_acquire))
        return;
    look();
    atomic_store_explicit(looked_at, loads, memory_order_release);
}
