/* Events, on streams and as nodes of a graph. */
#include "base/status.h"
#include "device/cuda/backend.h"

byway_status bw_cuda_event_create(struct bw_device *device, void **event)
{
    (void)device;
    BW_CUDA_RELAX;
    return BW_CU(cuEventCreate, event, BW_CU_EVENT_DISABLE_TIMING);
}

void bw_cuda_event_destroy(struct bw_device *device, void *event)
{
    BW_CUDA_RELAX;
    if (!bw_cuda_was_reset(device))
        bw_cuda.cuEventDestroy(event);
}

byway_status bw_cuda_event_record(struct bw_device *device, void *event, void *stream)
{
    (void)device;
    return BW_CU(cuEventRecord, event, stream);
}

byway_status bw_cuda_event_wait(struct bw_device *device, void *event, void *stream)
{
    (void)device;
    return BW_CU(cuStreamWaitEvent, stream, event, 0);
}

byway_status bw_cuda_event_passed(struct bw_device *device, void *event, bool *passed)
{
    (void)device;
    BW_CUDA_RELAX;
    int result = bw_cuda.cuEventQuery(event);
    *passed = result == BW_CUDA_SUCCESS;
    return result == BW_CUDA_ERROR_NOT_READY ? BYWAY_OK : bw_cuda_check(result, "cuEventQuery");
}

byway_status bw_cuda_capture_wait(struct bw_device *device, void *event, void *stream)
{
    (void)device;
    return BW_CU(cuStreamWaitEvent, stream, event, BW_CU_EVENT_WAIT_EXTERNAL);
}

/* Every edge that is left would be a fork, which the driver runs on another stream: that is slower,
 * and can put a wait for one thread's kernel in the hardware queue that its peer needs. */
static byway_status cut_loose(void *graph, void **node)
{
    for (;;) {
        const void *before = NULL;
        size_t count = 1;
        BW_TRY(BW_CU(cuGraphNodeGetDependencies_v1, *node, &before, &count));
        if (!count)
            return BYWAY_OK;
        BW_TRY(BW_CU(cuGraphRemoveDependencies_v1, graph, &before, (const void **)node, 1));
    }
}

/* A record on the stream itself after every operation would be simpler. On an H200 each of those
 * costs a launch 3 us of the host's time and 1 us of the GPU's; an edge costs a third of that. */
byway_status bw_cuda_capture_record(struct bw_device *device, void *event, void *stream,
                                    void **node)
{
    (void)device;
    void *graph = NULL;
    const void **last = NULL;
    size_t count = 0;
    BW_TRY(BW_CU(cuStreamGetCaptureInfo_v2, stream, &(int){0}, NULL, &graph, &last, &count));
    if (!*node)
        return BW_CU(cuGraphAddEventRecordNode, node, graph, last, count, event);
    BW_TRY(cut_loose(graph, node));
    for (size_t i = 0; i < count; i++)
        BW_TRY(BW_CU(cuGraphAddDependencies_v1, graph, &last[i], (const void **)node, 1));
    return BYWAY_OK;
}
