#include "tests/application/counts.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "base/status.h"

byway_status counts_take(byway_vendor vendor, struct counts *counts)
{
    const char *const names[] = {
        [BYWAY_VENDOR_NVIDIA] = "libcuda.so.1",
        [BYWAY_VENDOR_AMD] = "libamdhip64.so.7",
        [BYWAY_VENDOR_INTEL] = getenv("ZE_ENABLE_ALT_DRIVERS"),
    };
    void *library = dlopen(names[vendor], RTLD_NOW | RTLD_NOLOAD);
    if (!library)
        return bw_fail(BYWAY_ERR_NO_DEVICE, "the vendor's driver is not loaded");
    _Atomic uint64_t *counted = dlsym(library, "bw_sim_counts");
    for (int i = 0; counted && i < BW_SIM_COUNTS; i++)
        counts->of[i] = atomic_exchange_explicit(&counted[i], 0, memory_order_relaxed);
    dlclose(library);
    return counted ? BYWAY_OK : bw_fail(BYWAY_ERR_NO_DEVICE, "only the simulator has counts");
}
