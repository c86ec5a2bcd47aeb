#include "device/backend.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/status.h"
#include "device/kernels/args.h"

#define FIRST_LAUNCH_LIMIT (60 * BW_SECOND)

#define NAME(kernel, argument) #kernel,
#define ONE(kernel, argument) 1,
const char *const bw_kernel_names[] = {BW_KERNELS(NAME)};
_Static_assert(sizeof(char[]){BW_KERNELS(ONE)} == BW_KERNEL_COUNT,
               "BW_KERNELS must match enum bw_kernel");

size_t bw_kernel_bytes_used(enum bw_kernel kernel, const void *args)
{
#define SIZE(kernel, argument) sizeof(argument),
    static const size_t sizes[] = {BW_KERNELS(SIZE)};
    if (kernel == BW_KERNEL_LL)
        return offsetof(struct bw_ll_args, edges) +
               ((const struct bw_ll_args *)args)->edge_count * sizeof(struct bw_ll_edge);
    if (kernel != BW_KERNEL_EXECUTE)
        return sizes[kernel];
    return offsetof(struct bw_execute_args, words) +
           ((const struct bw_execute_args *)args)->word_count * sizeof(bw_u64);
}

/* With zero arguments a kernel does nothing. */
byway_status bw_kernels_warm(struct bw_device *device)
{
#define MEMBER(kernel, argument) argument kernel;
    union {
        BW_KERNELS(MEMBER)
    } nothing;
    memset(&nothing, 0, sizeof nothing);
    void *stream = NULL;
    BW_TRY(device->ops->stream_create(device, &stream));
    byway_status status = BYWAY_OK;
    for (int kernel = 0; kernel < BW_KERNEL_COUNT && status == BYWAY_OK; kernel++)
        status = device->ops->launch(device, stream, kernel, 1, &nothing);
    if (status == BYWAY_OK)
        status = bw_stream_wait(device, stream, bw_after(FIRST_LAUNCH_LIMIT));
    if (status != BYWAY_ERR_TIMEOUT) /* destroying a stream may wait for it */
        device->ops->stream_destroy(device, stream);
    return status;
}

void bw_kernels_warn(const struct bw_gpu_id *id)
{
    bw_log(BW_LOG_WARN,
           "no kernel loads on GPU %s (%s), so its data goes through host memory and is reduced by "
           "the CPU: %s",
           id->bus_id, id->name, byway_last_error());
}

byway_status bw_fail_no_kernels(const struct bw_device *device)
{
    return bw_fail(BYWAY_ERR_UNSUPPORTED, "no kernel loads on GPU %s", device->id.bus_id);
}

byway_status bw_fail_outside_allocation(uint64_t address, size_t bytes)
{
    return bw_fail(BYWAY_ERR_ARGUMENT,
                   "the %zu bytes at 0x%" PRIx64 " run past the end of their GPU allocation", bytes,
                   address);
}

byway_status bw_fail_to_allocate(byway_status status, const struct bw_device *device, size_t bytes)
{
    return bw_fail(status, "cannot allocate %zu bytes on GPU %s: %s", bytes, device->id.bus_id,
                   byway_last_error());
}

byway_status bw_fail_to_pin(byway_status status, size_t bytes)
{
    return bw_fail(status, "cannot pin %zu bytes of host memory: %s", bytes, byway_last_error());
}
