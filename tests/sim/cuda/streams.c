/* Streams and events. */
#include "tests/sim/core/streams.h"
#include "tests/sim/core/graphs.h"
#include "tests/sim/cuda/driver.h"

int cuCtxSynchronize(void)
{
    struct bw_sim_context *context = NULL;
    BW_SIM_TRY(bw_sim_current(&context));
    return bw_sim_context_wait(context);
}

int cuStreamCreate(void **stream, unsigned flags)
{
    struct bw_sim_context *context = NULL;
    BW_SIM_TRY(bw_sim_current(&context));
    return bw_sim_stream_create(context, !(flags & BW_CU_STREAM_NON_BLOCKING), stream);
}

int cuStreamDestroy_v2(void *stream)
{
    struct bw_sim_context *context = NULL;
    BW_SIM_TRY(bw_sim_current(&context));
    return bw_sim_stream_destroy(context, stream);
}

int cuStreamQuery(void *stream)
{
    struct bw_sim_context *context = NULL;
    BW_SIM_TRY(bw_sim_current(&context));
    return bw_sim_stream_query(context, stream);
}

int cuStreamSynchronize(void *stream)
{
    struct bw_sim_context *context = NULL;
    BW_SIM_TRY(bw_sim_current(&context));
    return bw_sim_stream_wait(context, stream);
}

int cuStreamGetId(void *stream, unsigned long long *id)
{
    struct bw_sim_context *context = NULL;
    struct bw_sim_stream_facts facts;
    BW_SIM_TRY(bw_sim_current(&context));
    BW_SIM_TRY(bw_sim_refuse_capturing(context, stream));
    BW_SIM_TRY(bw_sim_stream_describe(context, stream, &facts));
    *id = facts.id;
    return BW_CUDA_SUCCESS;
}

int cuStreamGetCtx(void *stream, void **owner)
{
    struct bw_sim_context *context = NULL;
    struct bw_sim_stream_facts facts;
    BW_SIM_TRY(bw_sim_current(&context));
    BW_SIM_TRY(bw_sim_stream_describe(context, stream, &facts));
    *owner = facts.context;
    return BW_CUDA_SUCCESS;
}

int cuEventCreate(void **event, unsigned flags)
{
    (void)flags;
    struct bw_sim_context *context = NULL;
    BW_SIM_TRY(bw_sim_current(&context));
    return bw_sim_event_create(context, event);
}

int cuEventDestroy_v2(void *event)
{
    struct bw_sim_context *context = NULL;
    BW_SIM_TRY(bw_sim_current(&context));
    return bw_sim_event_destroy(event);
}

int cuEventRecord(void *event, void *stream)
{
    struct bw_sim_context *context = NULL;
    BW_SIM_TRY(bw_sim_current(&context));
    return bw_sim_event_record(context, event, stream);
}

int cuEventQuery(void *event)
{
    struct bw_sim_context *context = NULL;
    BW_SIM_TRY(bw_sim_current(&context));
    return bw_sim_event_query(event);
}

int cuStreamWaitEvent(void *stream, void *event, unsigned flags)
{
    struct bw_sim_context *context = NULL;
    BW_SIM_TRY(bw_sim_current(&context));
    if (flags != BW_CU_EVENT_WAIT_EXTERNAL)
        return flags ? BW_CUDA_ERROR_INVALID_VALUE : bw_sim_event_await(context, event, stream);
    void *graph = NULL;
    BW_SIM_TRY(bw_sim_capture_info(context, stream, &(int){0}, NULL, &graph));
    return bw_sim_graph_add_wait(graph, bw_sim_capture_tip(context, stream), event);
}
