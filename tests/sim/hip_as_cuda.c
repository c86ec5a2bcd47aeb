/* What tests/pytorch/simulated calls of CUDA's driver, done by HIP. Loaded first, it makes that
 * "cuda" device an AMD GPU, as a ROCm build of PyTorch does. */
#include "tests/sim/hip_extra.h"

#define DECLARE(name, parameters) int name parameters;
BW_HIP_FUNCTIONS(DECLARE)
BW_HIP_EXTRA_FUNCTIONS(DECLARE)

#define AS(name, parameters, call) \
    int name parameters;           \
    int name parameters            \
    {                              \
        return call;               \
    }

AS(cuInit, (unsigned flags), hipInit(flags))
AS(cuDevicePrimaryCtxRetain, (void **context, int gpu), (*context = NULL, hipSetDevice(gpu)))
AS(cuCtxSetCurrent, (void *context), ((void)context, hipSetDevice(0)))
AS(cuCtxSynchronize, (void), hipDeviceSynchronize())
AS(cuMemAlloc_v2, (void **memory, size_t bytes), hipMalloc(memory, bytes))
AS(cuMemcpyAsync, (void *to, const void *from, size_t bytes, void *stream),
   hipMemcpyAsync(to, from, bytes, BW_hipMemcpyDefault, stream))
AS(cuStreamCreate, (void **stream, unsigned flags), hipStreamCreateWithPriority(stream, flags, 0))
AS(cuStreamQuery, (void *stream), hipStreamQuery(stream))
AS(cuStreamSynchronize, (void *stream), hipStreamSynchronize(stream))
AS(cuStreamWaitEvent, (void *stream, void *event, unsigned flags),
   hipStreamWaitEvent(stream, event, flags))
AS(cuEventCreate, (void **event, unsigned flags), hipEventCreateWithFlags(event, flags))
AS(cuEventRecord, (void *event, void *stream), hipEventRecord(event, stream))
AS(cuEventQuery, (void *event), hipEventQuery(event))
AS(cuEventDestroy_v2, (void *event), hipEventDestroy(event))
AS(cuStreamBeginCapture_v2, (void *stream, int mode), hipStreamBeginCapture(stream, mode))
AS(cuStreamEndCapture, (void *stream, void **graph), hipStreamEndCapture(stream, graph))
AS(cuGraphInstantiateWithFlags, (void **instance, void *graph, unsigned long long flags),
   hipGraphInstantiateWithFlags(instance, graph, flags))
AS(cuGraphLaunch, (void *instance, void *stream), hipGraphLaunch(instance, stream))
AS(cuGraphExecDestroy, (void *instance), hipGraphExecDestroy(instance))
AS(cuGraphDestroy, (void *graph), hipGraphDestroy(graph))
