/* Streams, and the work that goes on them. Every transfer passes through here. */
#include "base/status.h"
#include "device/backend.h"
#include "device/cuda/backend.h"
#include "device/kernels/args.h"

byway_status bw_cuda_stream_create(struct bw_device *device, void **stream)
{
    (void)device;
    BW_CUDA_RELAX;
    return BW_CU(cuStreamCreate, stream, BW_CU_STREAM_NON_BLOCKING);
}

void bw_cuda_stream_destroy(struct bw_device *device, void *stream)
{
    BW_CUDA_RELAX;
    if (!bw_cuda_was_reset(device))
        bw_cuda.cuStreamDestroy(stream);
}

byway_status bw_cuda_stream_idle(struct bw_device *device, void *stream, bool *idle)
{
    (void)device;
    BW_CUDA_RELAX;
    int result = bw_cuda.cuStreamQuery(stream);
    if (result != BW_CUDA_ERROR_NOT_READY)
        BW_TRY(bw_cuda_check(result, "cuStreamQuery"));
    *idle = result == BW_CUDA_SUCCESS;
    return BYWAY_OK;
}

static byway_status check_context(struct bw_device *device, void *stream)
{
    void *context = NULL;
    BW_TRY(BW_CU(cuStreamGetCtx, stream, &context));
    if (context != bw_cuda_device(device)->context)
        return bw_fail(BYWAY_ERR_ARGUMENT,
                       "the stream does not belong to the primary context of GPU %d (%s)",
                       device->id.ordinal, device->id.bus_id);
    return BYWAY_OK;
}

byway_status bw_cuda_stream_identify(struct bw_device *device, void *stream, uint64_t *id,
                                     uint64_t *capture)
{
    struct bw_cuda_device *cuda = bw_cuda_device(device);
    unsigned long long number = 0;
    BW_TRY(bw_cuda_capture_of(stream, capture, NULL));
    /* Asking a capturing stream for its id may invalidate the capture. */
    if (*capture) {
        BW_TRY(check_context(device, stream));
        *id = UINT64_C(1) << 63 | (uintptr_t)stream;
        return BYWAY_OK;
    }
    BW_TRY(BW_CU(cuStreamGetId, stream, &number));
    /* Ids are never reused, so this saves a call. It publishes nothing, and pairs with nothing. */
    if (atomic_load_explicit(&cuda->checked_stream, memory_order_relaxed) != number + 1) {
        BW_TRY(check_context(device, stream));
        atomic_store_explicit(&cuda->checked_stream, number + 1, memory_order_relaxed);
    }
    *id = number + 1;
    return BYWAY_OK;
}

/* A wait covers only the record already made, so one event serves every call. */
byway_status bw_cuda_stream_follow(struct bw_device *device, void *stream, void *leader)
{
    pthread_mutex_t *lock = &bw_cuda_device(device)->event_lock;
    void *event = bw_cuda_device(device)->event;
    pthread_mutex_lock(lock);
    byway_status status = BW_CU(cuEventRecord, event, leader);
    if (status == BYWAY_OK)
        status = BW_CU(cuStreamWaitEvent, stream, event, 0);
    pthread_mutex_unlock(lock);
    return status;
}

/* The driver gives a plain copy this short from the host to the compute engine, which a process
 * that shares the GPU must wait 140 us to be switched to. The same copy as two rows needs no
 * switch.
 */
#define SHORT_COPY 2048

static byway_status copy_two_rows(void *stream, uint64_t to, uint64_t from, size_t row)
{
    struct bw_cu_copy_2d copy = {
        .from = {.memory_type = BW_CU_MEMORYTYPE_UNIFIED, .address = from, .pitch = row},
        .to = {.memory_type = BW_CU_MEMORYTYPE_UNIFIED, .address = to, .pitch = row},
        .width = row,
        .height = 2,
    };
    int result = bw_cuda.cuMemcpy2DAsync(&copy, stream);
    /* Within a GPU, the driver need take only pitches of its own choosing. */
    if (result == BW_CUDA_ERROR_INVALID_VALUE)
        return BW_CU(cuMemcpyAsync, to, from, 2 * row, stream);
    return bw_cuda_check(result, "cuMemcpy2DAsync");
}

byway_status bw_cuda_copy(struct bw_device *device, void *stream, uint64_t to, uint64_t from,
                          size_t bytes)
{
    (void)device;
    if (bytes > SHORT_COPY || bytes < 2)
        return bytes ? BW_CU(cuMemcpyAsync, to, from, bytes, stream) : BYWAY_OK;
    if (bytes % 2)
        BW_TRY(copy_two_rows(stream, to + bytes - 2, from + bytes - 2, 1));
    return copy_two_rows(stream, to, from, bytes / 2);
}

byway_status bw_cuda_flags(struct bw_device *device, void *stream, const struct bw_flag_step *steps,
                           unsigned count)
{
    (void)device;
    if (count > BW_FLAG_STEPS)
        return bw_fail(BYWAY_ERR_ARGUMENT, "%u flag steps are too many for one call", count);
    struct bw_cu_mem_op ops[BW_FLAG_STEPS];
    /* No flags: a wait is for "at least", and a write follows a fence. */
    for (unsigned i = 0; i < count; i++)
        ops[i] = (struct bw_cu_mem_op){
            .operation = steps[i].wait ? BW_CU_STREAM_MEM_OP_WAIT_VALUE_64
                                       : BW_CU_STREAM_MEM_OP_WRITE_VALUE_64,
            .address = steps[i].address,
            .value = steps[i].value,
        };
    return count ? BW_CU(cuStreamBatchMemOp, stream, count, ops, 0) : BYWAY_OK;
}

/* The keys of a launch's `extra`. */
#define BW_CU_LAUNCH_PARAM_BUFFER_POINTER ((void *)1)
#define BW_CU_LAUNCH_PARAM_BUFFER_SIZE ((void *)2)

byway_status bw_cuda_launch(struct bw_device *device, void *stream, enum bw_kernel kernel,
                            unsigned blocks, const void *args)
{
    if (device->id.no_kernels)
        return bw_fail_no_kernels(device);
    /* Large arguments make a launch slower, so the unused words of a work list are left out. */
    size_t bytes = bw_kernel_bytes_used(kernel, args);
    void *extra[] = {BW_CU_LAUNCH_PARAM_BUFFER_POINTER, (void *)args,
                     BW_CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes, NULL};
    return BW_CU(cuLaunchKernel, bw_cuda_device(device)->kernels[kernel], blocks, 1, 1,
                 BW_KERNEL_THREADS, 1, 1, 0, stream, NULL, extra);
}
