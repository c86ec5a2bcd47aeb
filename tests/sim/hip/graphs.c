/* Stream capture, graphs and user objects. */
#include "tests/sim/core/graphs.h"

#include "tests/sim/hip/runtime.h"

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode)
{
    struct bw_sim_context *context = NULL;
    HIP_TRY(bw_sim_hip_owner(stream, &context));
    return bw_sim_hip_result(bw_sim_capture_begin(context, stream, mode));
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t *graph)
{
    struct bw_sim_context *context = NULL;
    HIP_TRY(bw_sim_hip_owner(stream, &context));
    return bw_sim_hip_result(bw_sim_capture_end(context, stream, (void **)graph));
}

hipError_t hipStreamGetCaptureInfo_v2(hipStream_t stream, hipStreamCaptureStatus *status,
                                      unsigned long long *id, hipGraph_t *graph,
                                      const hipGraphNode_t **dependencies, size_t *dependency_count)
{
    static _Thread_local hipGraphNode_t tip;
    struct bw_sim_context *context = NULL;
    HIP_TRY(bw_sim_hip_owner(stream, &context));
    tip = (hipGraphNode_t)bw_sim_capture_tip(context, stream);
    if (dependencies)
        *dependencies = &tip;
    if (dependency_count)
        *dependency_count = tip != NULL;
    return bw_sim_hip_result(
        bw_sim_capture_info(context, stream, (int *)status, id, (void **)graph));
}

hipError_t hipStreamUpdateCaptureDependencies(hipStream_t stream, hipGraphNode_t *dependencies,
                                              size_t count, unsigned flags)
{
    struct bw_sim_context *context = NULL;
    HIP_TRY(flags == BW_hipStreamAddCaptureDependencies ? bw_sim_hip_owner(stream, &context)
                                                        : BW_hipErrorNotSupported);
    for (size_t i = 0; i < count; i++)
        HIP_TRY(bw_sim_capture_join(context, stream, dependencies[i]));
    return BW_hipSuccess;
}

/* The node is on the stream at once, so the stream's tip stands for it. */
hipError_t hipGraphAddEventWaitNode(hipGraphNode_t *node, hipGraph_t graph,
                                    const hipGraphNode_t *dependencies, size_t count,
                                    hipEvent_t event)
{
    HIP_TRY(count == 1 ? bw_sim_graph_add_wait(graph, *dependencies, event)
                       : BW_hipErrorNotSupported);
    *node = *dependencies;
    return BW_hipSuccess;
}

hipError_t hipGraphAddEventRecordNode(hipGraphNode_t *node, hipGraph_t graph,
                                      const hipGraphNode_t *dependencies, size_t count,
                                      hipEvent_t event)
{
    return bw_sim_hip_result(
        count == 1 ? bw_sim_graph_add_record(graph, *dependencies, event, (void **)node)
                   : BW_hipErrorNotSupported);
}

hipError_t hipGraphAddDependencies(hipGraph_t graph, const hipGraphNode_t *from,
                                   const hipGraphNode_t *to, size_t count)
{
    return bw_sim_hip_result(count == 1 ? bw_sim_graph_add_edge(graph, *from, *to)
                                        : BW_hipErrorNotSupported);
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode)
{
    return bw_sim_hip_result(bw_sim_capture_exchange_mode((int *)mode));
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t *instance, hipGraph_t graph,
                                        unsigned long long flags)
{
    return bw_sim_hip_result(flags ? BW_hipErrorNotSupported
                                   : bw_sim_graph_instantiate(graph, (void **)instance));
}

hipError_t hipGraphLaunch(hipGraphExec_t instance, hipStream_t stream)
{
    struct bw_sim_context *context = NULL;
    HIP_TRY(bw_sim_hip_owner(stream, &context));
    return bw_sim_hip_result(bw_sim_instance_launch(context, instance, stream));
}

hipError_t hipGraphExecDestroy(hipGraphExec_t instance)
{
    return bw_sim_hip_result(bw_sim_instance_destroy(instance));
}

hipError_t hipGraphDestroy(hipGraph_t graph)
{
    return bw_sim_hip_result(bw_sim_graph_destroy(graph));
}

later_error hipUserObjectCreate(hipUserObject_t *object, void *argument, bw_hip_callback destroy,
                                unsigned references, unsigned flags)
{
    HIP_TRY(flags == BW_hipUserObjectNoDestructorSync ? BW_hipSuccess : BW_hipErrorInvalidValue);
    return bw_sim_hip_result(bw_sim_object_create(destroy, argument, references, (void **)object));
}

later_error hipGraphRetainUserObject(hipGraph_t graph, hipUserObject_t object, unsigned references,
                                     unsigned flags)
{
    HIP_TRY(flags > BW_hipGraphUserObjectMove ? BW_hipErrorInvalidValue : BW_hipSuccess);
    return bw_sim_hip_result(bw_sim_graph_retain(graph, object, references, flags != 0));
}
