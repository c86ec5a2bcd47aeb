/* What the vendors' back ends share. */
#ifndef BW_DEVICE_BACKEND_H
#define BW_DEVICE_BACKEND_H

#include "device/device.h"

/* By enum bw_kernel. */
extern const char *const bw_kernel_names[BW_KERNEL_COUNT];

/* How much of its argument a launch of the kernel reads. */
size_t bw_kernel_bytes_used(enum bw_kernel kernel, const void *args);

/* A driver may finish loading a kernel at its first launch, so this launches each, and waits. */
byway_status bw_kernels_warm(struct bw_device *device);

/* Warns that the GPU will work without kernels. The last error says why none loaded. */
void bw_kernels_warn(const struct bw_gpu_id *id);

/* What `launch` then gives. */
byway_status bw_fail_no_kernels(const struct bw_device *device);

byway_status bw_fail_outside_allocation(uint64_t address, size_t bytes);

/* These put what was asked for before the last error, which is the driver's. */
byway_status bw_fail_to_allocate(byway_status status, const struct bw_device *device, size_t bytes);
byway_status bw_fail_to_pin(byway_status status, size_t bytes);

#endif
