/* Modules and launches. PTX is only searched for its entry names: the code that runs is kernels.cl,
 * compiled for the host. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/kernels/args.h"
#include "tests/sim/core/streams.h"
#include "tests/sim/cuda/driver.h"

/* The keys of a launch's `extra`: cuda.h's CU_LAUNCH_PARAM_*. */
enum {
    EXTRA_END,
    EXTRA_BUFFER_POINTER,
    EXTRA_BUFFER_SIZE,
};

#define GARBAGE 0xa5

struct function {
    struct function *next;
    struct module *module;
    const struct bw_sim_kernel *kernel;
    atomic_bool loaded; /* publishes nothing, so it pairs with nothing */
};

struct module {
    struct module *next;
    struct bw_sim_context *context;
    unsigned resets; /* its context's, when it was loaded */
    struct function *functions;
    char ptx[];
};

static pthread_mutex_t modules_lock = PTHREAD_MUTEX_INITIALIZER;
static struct module *modules;

int cuModuleLoadData(void **handle, const void *image)
{
    struct bw_sim_context *context = NULL;
    BW_SIM_TRY(bw_sim_current(&context));
    if (!image || !strstr(image, ".version") || !strstr(image, ".target"))
        return BW_CUDA_ERROR_INVALID_IMAGE;
    if (bw_sim_machine()->faults[context->gpu][context->gpu] & BW_SIM_NO_KERNELS)
        return BW_CUDA_ERROR_INVALID_IMAGE;
    BW_SIM_TRY(bw_sim_drain(context));
    size_t bytes = strlen(image) + 1;
    struct module *module = malloc(sizeof *module + bytes);
    if (!module)
        return BW_CUDA_ERROR_OUT_OF_MEMORY;
    pthread_mutex_lock(&modules_lock);
    *module = (struct module){
        .next = modules, .context = context, .resets = atomic_load(&context->resets)};
    memcpy(module->ptx, image, bytes);
    *handle = modules = module;
    pthread_mutex_unlock(&modules_lock);
    return BW_CUDA_SUCCESS;
}

/* The link that leads to a module; it holds NULL if there is no such module. */
static struct module **find_module(const void *handle)
{
    struct module **link = &modules;
    while (*link && *link != handle)
        link = &(*link)->next;
    return link;
}

int cuModuleUnload(void *handle)
{
    struct bw_sim_context *context = NULL;
    BW_SIM_TRY(bw_sim_current(&context));
    BW_SIM_TRY(bw_sim_drain(context));
    pthread_mutex_lock(&modules_lock);
    struct module **link = find_module(handle);
    struct module *module = *link;
    if (module)
        *link = module->next;
    pthread_mutex_unlock(&modules_lock);
    if (!module)
        return BW_CUDA_ERROR_INVALID_HANDLE;
    while (module->functions) {
        struct function *function = module->functions;
        module->functions = function->next;
        free(function);
    }
    free(module);
    return BW_CUDA_SUCCESS;
}

static int get_function(struct module *module, const char *name, void **handle)
{
    char entry[256];
    if (!module)
        return BW_CUDA_ERROR_INVALID_HANDLE;
    snprintf(entry, sizeof entry, ".entry %s(", name);
    if (!strstr(module->ptx, entry))
        return BW_CUDA_ERROR_NOT_FOUND;
    const struct bw_sim_kernel *kernel = bw_sim_kernel_named(name);
    if (!kernel)
        return BW_CUDA_ERROR_NOT_SUPPORTED;
    struct function *function = module->functions;
    while (function && function->kernel != kernel)
        function = function->next;
    if (!function) {
        function = malloc(sizeof *function);
        if (!function)
            return BW_CUDA_ERROR_OUT_OF_MEMORY;
        *function =
            (struct function){.next = module->functions, .module = module, .kernel = kernel};
        module->functions = function;
    }
    *handle = function;
    return BW_CUDA_SUCCESS;
}

int cuModuleGetFunction(void **handle, void *module, const char *name)
{
    struct bw_sim_context *context = NULL;
    BW_SIM_TRY(bw_sim_current(&context));
    pthread_mutex_lock(&modules_lock);
    int result = get_function(*find_module(module), name, handle);
    pthread_mutex_unlock(&modules_lock);
    return result;
}

/* The buffer that `extra` names may be shorter than the kernel's argument. The driver leaves the
 * rest undefined, so a kernel that reads it must not find zeros. */
static int unpack_extra(void **extra, unsigned char *argument, size_t declared)
{
    const void *buffer = NULL;
    const size_t *bytes = NULL;
    for (; (uintptr_t)extra[0] != EXTRA_END; extra += 2) {
        if ((uintptr_t)extra[0] == EXTRA_BUFFER_POINTER)
            buffer = extra[1];
        else if ((uintptr_t)extra[0] == EXTRA_BUFFER_SIZE)
            bytes = extra[1];
        else
            return BW_CUDA_ERROR_INVALID_VALUE;
    }
    if (!buffer || !bytes || *bytes == 0 || *bytes > declared)
        return BW_CUDA_ERROR_INVALID_VALUE;
    memcpy(argument, buffer, *bytes);
    memset(argument + *bytes, GARBAGE, declared - *bytes);
    return BW_CUDA_SUCCESS;
}

int cuLaunchKernel(void *handle, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                   void *stream, void **parameters, void **extra)
{
    struct bw_sim_context *context = NULL;
    struct function *function = handle;
    BW_SIM_TRY(bw_sim_current(&context));
    if (!function || function->module->context != context ||
        function->module->resets != atomic_load(&context->resets))
        return BW_CUDA_ERROR_INVALID_HANDLE;
    if (blocks == 0 || threads != BW_KERNEL_THREADS || !parameters == !extra)
        return BW_CUDA_ERROR_INVALID_VALUE;
    if (blocks_y != 1 || blocks_z != 1 || threads_y != 1 || threads_z != 1 || shared_bytes)
        return BW_CUDA_ERROR_NOT_SUPPORTED;
    unsigned char unpacked[BW_SIM_MAX_ARGUMENT];
    if (extra)
        BW_SIM_TRY(unpack_extra(extra, unpacked, function->kernel->args_bytes));
    /* Lazy loading: a kernel's first launch waits as loading a module does. */
    if (!atomic_load(&function->loaded)) {
        BW_SIM_TRY(bw_sim_drain(context));
        atomic_store(&function->loaded, true);
    }
    struct bw_sim_work work = {.kind = BW_SIM_KERNEL,
                               .launch = {.kernel = function->kernel->run, .blocks = blocks}};
    return bw_sim_submit(context, stream, &work, extra ? unpacked : parameters[0],
                         function->kernel->args_bytes);
}
