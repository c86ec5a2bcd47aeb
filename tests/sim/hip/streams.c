/* Streams, events, copies and stream values. A stream runs on its own device, whichever is current.
 */
#include "tests/sim/core/streams.h"

#include "tests/sim/core/graphs.h"
#include "tests/sim/hip/runtime.h"

/* ROCm 5 has no hipStreamLegacy, and would take it for an address. */
int bw_sim_hip_owner(void *stream, struct bw_sim_context **context)
{
    struct bw_sim_stream_facts facts;
    BW_SIM_TRY(bw_sim_hip_current(context));
    if ((stream == BW_hipStreamLegacy && bw_sim_machine()->rocm == 5) ||
        bw_sim_stream_describe(*context, stream, &facts) != BW_hipSuccess)
        return BW_hipErrorContextIsDestroyed;
    *context = facts.context;
    if ((uintptr_t)stream <= (uintptr_t)BW_hipStreamPerThread)
        BW_SIM_TRY(bw_sim_stream_place(*context, stream, 0, bw_sim_hip_queues()));
    return atomic_load(&facts.context->error);
}

int hipGetStreamDeviceId(hipStream_t stream)
{
    struct bw_sim_context *context = NULL;
    return bw_sim_hip_owner(stream, &context) ? -1 : bw_sim_hip_ordinal_of(context->gpu);
}

/* It takes its hardware queue at once, from those of its priority. */
hipError_t hipStreamCreateWithPriority(hipStream_t *stream, unsigned flags, int priority)
{
    struct bw_sim_context *context = NULL;
    void *made = NULL;
    HIP_TRY(flags > BW_hipStreamNonBlocking ? BW_hipErrorInvalidValue
                                            : bw_sim_hip_current(&context));
    HIP_TRY(bw_sim_stream_create(context, !flags, &made));
    *stream = made;
    int queues = bw_sim_hip_queues();
    return bw_sim_hip_result(bw_sim_stream_place(context, made, priority < 0 ? queues : 0, queues));
}

/* Unlike CUDA's, it waits for the stream's work. */
hipError_t hipStreamDestroy(hipStream_t stream)
{
    struct bw_sim_context *context = NULL;
    HIP_TRY(bw_sim_hip_owner(stream, &context));
    HIP_TRY(bw_sim_stream_wait(context, stream));
    return bw_sim_hip_result(bw_sim_stream_destroy(context, stream));
}

hipError_t hipStreamQuery(hipStream_t stream)
{
    struct bw_sim_context *context = NULL;
    HIP_TRY(bw_sim_hip_owner(stream, &context));
    return bw_sim_hip_result(bw_sim_stream_query(context, stream));
}

hipError_t hipStreamSynchronize(hipStream_t stream)
{
    struct bw_sim_context *context = NULL;
    HIP_TRY(bw_sim_hip_owner(stream, &context));
    return bw_sim_hip_result(bw_sim_stream_wait(context, stream));
}

hipError_t hipDeviceSynchronize(void)
{
    struct bw_sim_context *context = NULL;
    HIP_TRY(bw_sim_hip_current(&context));
    return bw_sim_hip_result(bw_sim_context_wait(context));
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags)
{
    (void)flags;
    struct bw_sim_context *context = NULL;
    HIP_TRY(bw_sim_hip_current(&context));
    return bw_sim_hip_result(bw_sim_event_create(context, (void **)event));
}

hipError_t hipEventDestroy(hipEvent_t event)
{
    return bw_sim_hip_result(bw_sim_event_destroy(event));
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream)
{
    struct bw_sim_context *context = NULL;
    HIP_TRY(bw_sim_hip_owner(stream, &context));
    return bw_sim_hip_result(bw_sim_event_record(context, event, stream));
}

hipError_t hipEventQuery(hipEvent_t event)
{
    return bw_sim_hip_result(bw_sim_event_query(event));
}

/* A wait can make a capture's branch its own ancestor, and HIP then overflows the stack when the
 * capture ends. So here no branch may wait. */
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags)
{
    struct bw_sim_context *context = NULL;
    HIP_TRY(flags ? BW_hipErrorInvalidValue : bw_sim_hip_owner(stream, &context));
    HIP_TRY(bw_sim_refuse_branch(context, stream));
    return bw_sim_hip_result(bw_sim_event_await(context, event, stream));
}

hipError_t hipMemcpyAsync(void *to, const void *from, size_t bytes, hipMemcpyKind kind,
                          hipStream_t stream)
{
    struct bw_sim_context *context = NULL;
    struct bw_sim_work work;
    HIP_TRY((int)kind == BW_hipMemcpyDefault ? bw_sim_hip_owner(stream, &context)
                                             : BW_hipErrorNotSupported);
    if (bytes == 0)
        return BW_hipSuccess;
    HIP_TRY(bw_sim_prepare_copy(context, (uintptr_t)to, (uintptr_t)from, bytes, &work));
    return bw_sim_hip_result(bw_sim_submit(context, stream, &work, NULL, 0));
}

/* HIP would run a capturing stream's value at once, and leave it out of the graph. That is never
 * what was meant, so here it is refused. */
static int submit_value(void *stream, struct bw_sim_flag flag)
{
    struct bw_sim_context *context = NULL;
    struct bw_sim_work work = {.kind = BW_SIM_FLAGS, .flags.count = 1};
    HIP_TRY(bw_sim_hip_owner(stream, &context));
    HIP_TRY(bw_sim_refuse_capturing(context, stream));
    HIP_TRY(bw_sim_check_flag(context, &flag));
    return bw_sim_hip_result(bw_sim_submit(context, stream, &work, &flag, sizeof flag));
}

/* The comparison does not wrap. */
hipError_t hipStreamWaitValue64(hipStream_t stream, void *flag, uint64_t value, unsigned how,
                                uint64_t mask)
{
    if (how != BW_hipStreamWaitValueGte || mask != UINT64_MAX)
        return bw_sim_hip_result(BW_hipErrorNotSupported);
    return submit_value(stream, (struct bw_sim_flag){BW_SIM_AWAIT, (uintptr_t)flag, value});
}

hipError_t hipStreamWriteValue64(hipStream_t stream, void *flag, uint64_t value, unsigned flags)
{
    (void)flags;
    return submit_value(stream, (struct bw_sim_flag){BW_SIM_STORE, (uintptr_t)flag, value});
}
