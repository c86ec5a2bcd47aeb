#include "bench/nccl/api.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "device/library.h"

struct api api;

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _Exit(EXIT_FAILURE);
}

void api_check(int result, const char *function)
{
    if (result != 0)
        die("%s failed with error %d", function, result);
}

static void bind(const char *name, const struct bw_entry_point *entries, size_t count)
{
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        die("%s", dlerror());
    const char *missing = bw_library_resolve(library, entries, count, &api);
    if (missing)
        die("%s lacks %s", name, missing);
}

void api_load(const char *nccl_library)
{
#define ENTRY(name, symbol, parameters) {#symbol, offsetof(struct api, name)},
    static const struct bw_entry_point cuda[] = {CUDA_FUNCTIONS(ENTRY)};
    static const struct bw_entry_point nccl[] = {NCCL_FUNCTIONS(ENTRY)};
    bind("libcuda.so.1", cuda, BW_COUNT(cuda));
    if (nccl_library)
        bind(nccl_library, nccl, BW_COUNT(nccl));
}
