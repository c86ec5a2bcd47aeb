/* Modules and launches. A code object must be for the simulated GPU's target, and have the
 * kernel's descriptor. The code that runs is the same source, compiled for the host. */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/kernels/args.h"
#include "tests/sim/core/streams.h"
#include "tests/sim/hip/runtime.h"

#define MACHINE_MASK 0xff
#define MACHINE_GFX908 0x30
#define MACHINE_GFX90A 0x3f
#define OS_AMDHSA 64
#define MOST_FUNCTIONS 32

struct function {
    struct bw_sim_context *context;
    const struct bw_sim_kernel *kernel;
};

struct module {
    struct bw_sim_context *context;
    const char *image;
    atomic_uint function_count; /* hands out places, and publishes nothing */
    struct function functions[MOST_FUNCTIONS];
};

static int check_image(int gpu, const Elf64_Ehdr *header)
{
    if (!header || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 ||
        header->e_machine != EM_AMDGPU || header->e_ident[EI_OSABI] != OS_AMDHSA ||
        header->e_type != ET_DYN)
        return BW_hipErrorInvalidImage;
    unsigned faults = bw_sim_machine()->faults[gpu][gpu];
    unsigned target = faults & BW_SIM_HDP ? MACHINE_GFX908 : MACHINE_GFX90A;
    if ((header->e_flags & MACHINE_MASK) != target || faults & BW_SIM_NO_KERNELS)
        return BW_hipErrorSharedObjectInitFailed;
    return BW_hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t *handle, const void *image)
{
    struct bw_sim_context *context = NULL;
    HIP_TRY(bw_sim_hip_current(&context));
    HIP_TRY(check_image(context->gpu, image));
    struct module *module = malloc(sizeof *module);
    if (!module)
        return bw_sim_hip_result(BW_hipErrorOutOfMemory);
    *module = (struct module){.context = context, .image = image};
    *handle = (void *)module;
    return BW_hipSuccess;
}

hipError_t hipModuleUnload(hipModule_t handle)
{
    free(handle);
    return BW_hipSuccess;
}

static bool exports(const char *image, const char *symbol)
{
    const Elf64_Ehdr *header = (const void *)image;
    const Elf64_Shdr *sections = (const void *)(image + header->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_DYNSYM)
            continue;
        const Elf64_Sym *symbols = (const void *)(image + table->sh_offset);
        for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++)
            if (strcmp(image + sections[table->sh_link].sh_offset + symbols[i].st_name, symbol) ==
                0)
                return true;
    }
    return false;
}

hipError_t hipModuleGetFunction(hipFunction_t *handle, hipModule_t module_handle, const char *name)
{
    struct module *module = (void *)module_handle;
    const struct bw_sim_kernel *kernel = bw_sim_kernel_named(name);
    char descriptor[256];
    snprintf(descriptor, sizeof descriptor, "%s.kd", name);
    if (!kernel || !exports(module->image, descriptor))
        return bw_sim_hip_result(BW_hipErrorNotFound);
    unsigned place = atomic_fetch_add(&module->function_count, 1);
    if (place >= MOST_FUNCTIONS)
        return bw_sim_hip_result(BW_hipErrorOutOfMemory);
    module->functions[place] = (struct function){module->context, kernel};
    *handle = (void *)&module->functions[place];
    return BW_hipSuccess;
}

/* A grid is counted in threads, and in 32 bits. */
hipError_t hipModuleLaunchKernel(hipFunction_t handle, unsigned blocks, unsigned blocks_y,
                                 unsigned blocks_z, unsigned threads, unsigned threads_y,
                                 unsigned threads_z, unsigned shared_bytes, hipStream_t stream,
                                 void **parameters, void **extra)
{
    struct bw_sim_context *context = NULL;
    const struct function *function = (void *)handle;
    HIP_TRY(bw_sim_hip_owner(stream, &context));
    if (!function || function->context != context)
        return bw_sim_hip_result(BW_hipErrorInvalidHandle);
    if (blocks == 0 || threads != BW_KERNEL_THREADS || blocks > UINT32_MAX / threads || !parameters)
        return bw_sim_hip_result(BW_hipErrorInvalidValue);
    if (blocks_y != 1 || blocks_z != 1 || threads_y != 1 || threads_z != 1 || shared_bytes || extra)
        return bw_sim_hip_result(BW_hipErrorNotSupported);
    struct bw_sim_work work = {.kind = BW_SIM_KERNEL,
                               .launch = {.kernel = function->kernel->run, .blocks = blocks}};
    return bw_sim_hip_result(
        bw_sim_submit(context, stream, &work, parameters[0], function->kernel->args_bytes));
}
