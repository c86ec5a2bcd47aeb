/* Events, on streams and as nodes of a graph. */
#include "base/status.h"
#include "device/hip/backend.h"

byway_status bw_hip_event_create(struct bw_device *device, void **event)
{
    (void)device;
    BW_HIP_RELAX;
    return BW_HIP(hipEventCreateWithFlags, event, BW_hipEventDisableTiming);
}

void bw_hip_event_destroy(struct bw_device *device, void *event)
{
    (void)device;
    BW_HIP_RELAX;
    bw_hip_quietly(bw_hip.hipEventDestroy(event));
}

byway_status bw_hip_event_record(struct bw_device *device, void *event, void *stream)
{
    (void)device;
    return BW_HIP(hipEventRecord, event, bw_hip_stream(stream));
}

byway_status bw_hip_event_wait(struct bw_device *device, void *event, void *stream)
{
    (void)device;
    return BW_HIP(hipStreamWaitEvent, bw_hip_stream(stream), event, 0);
}

byway_status bw_hip_event_passed(struct bw_device *device, void *event, bool *passed)
{
    (void)device;
    BW_HIP_RELAX;
    int result = bw_hip.hipEventQuery(event);
    *passed = result == BW_hipSuccess;
    return result == BW_hipErrorNotReady ? BYWAY_OK : bw_hip_check(result, "hipEventQuery");
}

/* A capturing stream's graph, and the nodes that its next one will follow. */
struct tail {
    void *graph;
    void *const *nodes;
    size_t count;
};

static byway_status find_tail(void *stream, struct tail *tail)
{
    return BW_HIP(hipStreamGetCaptureInfo_v2, stream, &(int){0}, &(unsigned long long){0},
                  &tail->graph, &tail->nodes, &tail->count);
}

/* In ROCm 6.2, hipStreamWaitEvent() has no flag for an event from outside the capture. */
byway_status bw_hip_capture_wait(struct bw_device *device, void *event, void *stream)
{
    (void)device;
    struct tail tail = {0};
    void *node = NULL;
    BW_TRY(find_tail(stream, &tail));
    BW_TRY(BW_HIP(hipGraphAddEventWaitNode, &node, tail.graph, tail.nodes, tail.count, event));
    return BW_HIP(hipStreamUpdateCaptureDependencies, stream, &node, 1,
                  BW_hipStreamAddCaptureDependencies);
}

byway_status bw_hip_capture_record(struct bw_device *device, void *event, void *stream, void **node)
{
    (void)device;
    struct tail tail = {0};
    BW_TRY(find_tail(stream, &tail));
    if (!*node)
        return BW_HIP(hipGraphAddEventRecordNode, node, tail.graph, tail.nodes, tail.count, event);
    for (size_t i = 0; i < tail.count; i++)
        BW_TRY(BW_HIP(hipGraphAddDependencies, tail.graph, &tail.nodes[i], node, 1));
    return BYWAY_OK;
}
