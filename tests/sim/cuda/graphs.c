/* Stream capture, graphs and user objects. */
#include "tests/sim/core/graphs.h"
#include "tests/sim/cuda/driver.h"

int cuStreamBeginCapture_v2(void *stream, int mode)
{
    struct bw_sim_context *context = NULL;
    BW_SIM_TRY(bw_sim_current(&context));
    return bw_sim_capture_begin(context, stream, mode);
}

int cuStreamEndCapture(void *stream, void **graph)
{
    struct bw_sim_context *context = NULL;
    BW_SIM_TRY(bw_sim_current(&context));
    return bw_sim_capture_end(context, stream, graph);
}

int cuStreamGetCaptureInfo_v2(void *stream, int *status, uint64_t *id, void **graph,
                              const void ***dependencies, size_t *dependency_count)
{
    static _Thread_local const void *tip;
    struct bw_sim_context *context = NULL;
    unsigned long long found = 0;
    BW_SIM_TRY(bw_sim_current(&context));
    tip = bw_sim_capture_tip(context, stream);
    if (dependencies)
        *dependencies = &tip;
    if (dependency_count)
        *dependency_count = tip != NULL;
    BW_SIM_TRY(bw_sim_capture_info(context, stream, status, &found, graph));
    if (id && found)
        *id = found;
    return BW_CUDA_SUCCESS;
}

int cuGraphAddEventRecordNode(void **node, void *graph, const void **dependencies, size_t count,
                              void *event)
{
    return count == 1 ? bw_sim_graph_add_record(graph, *dependencies, event, node)
                      : BW_CUDA_ERROR_NOT_SUPPORTED;
}

int cuGraphAddDependencies(void *graph, const void **from, const void **to, size_t count)
{
    return count == 1 ? bw_sim_graph_add_edge(graph, *from, (void *)*to)
                      : BW_CUDA_ERROR_NOT_SUPPORTED;
}

/* A simulated node keeps no list of its edges, and only its latest one counts. */
int cuGraphNodeGetDependencies(void *node, const void **dependencies, size_t *count)
{
    (void)dependencies;
    *count = 0;
    return node ? BW_CUDA_SUCCESS : BW_CUDA_ERROR_INVALID_VALUE;
}

int cuGraphRemoveDependencies(void *graph, const void **from, const void **to, size_t count)
{
    (void)graph, (void)from, (void)to;
    return count ? BW_CUDA_ERROR_INVALID_VALUE : BW_CUDA_SUCCESS;
}

int cuThreadExchangeStreamCaptureMode(int *mode)
{
    BW_SIM_TRY(bw_sim_started());
    return bw_sim_capture_exchange_mode(mode);
}

int cuGraphInstantiateWithFlags(void **instance, void *graph, unsigned long long flags)
{
    BW_SIM_TRY(bw_sim_unsafe_call());
    return flags ? BW_CUDA_ERROR_NOT_SUPPORTED : bw_sim_graph_instantiate(graph, instance);
}

/* A simulated graph needs no upload, so this only checks that there is a context. */
int cuGraphUpload(void *instance, void *stream)
{
    (void)stream;
    struct bw_sim_context *context = NULL;
    return instance ? bw_sim_current(&context) : BW_CUDA_ERROR_INVALID_VALUE;
}

int cuGraphLaunch(void *instance, void *stream)
{
    struct bw_sim_context *context = NULL;
    BW_SIM_TRY(bw_sim_current(&context));
    return bw_sim_instance_launch(context, instance, stream);
}

int cuGraphExecDestroy(void *instance)
{
    return bw_sim_instance_destroy(instance);
}

int cuGraphDestroy(void *graph)
{
    return bw_sim_graph_destroy(graph);
}

int cuUserObjectCreate(void **object, void *argument, bw_cu_callback destroy, unsigned references,
                       unsigned flags)
{
    if (flags != BW_CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        return BW_CUDA_ERROR_INVALID_VALUE;
    return bw_sim_object_create(destroy, argument, references, object);
}

int cuGraphRetainUserObject(void *graph, void *object, unsigned references, unsigned flags)
{
    if (flags & ~BW_CU_GRAPH_USER_OBJECT_MOVE)
        return BW_CUDA_ERROR_INVALID_VALUE;
    return bw_sim_graph_retain(graph, object, references, flags != 0);
}
