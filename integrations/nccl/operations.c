/* Collectives, sends and receives. */
#include "arithmetic.h"
#include "calls.h"
#include "driver.h"

struct operation {
    byway_operation kind;
    const void *input;
    void *output;
    size_t count;
    ncclDataType_t type;
    ncclComm_t handle;
    cudaStream_t stream;
    int rank; /* the root or the peer */
    ncclRedOp_t op;
    const ncclCollConfig_t *config;
};

static byway_status transfer(byway_group *group, const struct operation *o, byway_type type,
                             byway_op_options *options)
{
    bool sends = o->kind == BYWAY_SEND;
    size_t unit = byway_type_bytes(type);
    size_t bytes = o->count <= SIZE_MAX / unit ? o->count * unit : SIZE_MAX; /* which is refused */
    /* The type only serves the NaN check, and NCCL takes a buffer at any address. */
    if ((uintptr_t)(sends ? o->input : o->output) % unit == 0)
        options->type = type;
    return sends ? byway_send(group, o->input, bytes, o->rank, options, NULL)
                 : byway_recv(group, o->output, bytes, o->rank, options, NULL);
}

static byway_status post(byway_group *group, const struct operation *o, byway_type type,
                         byway_reduction reduction, byway_op_options *options)
{
#define BUFFERS group, o->input, o->output, o->count, type
    switch (o->kind) {
    case BYWAY_ALL_REDUCE:
        return byway_all_reduce(BUFFERS, reduction, options, NULL);
    case BYWAY_REDUCE:
        return byway_reduce(BUFFERS, reduction, o->rank, options, NULL);
    case BYWAY_REDUCE_SCATTER:
        return byway_reduce_scatter(BUFFERS, reduction, options, NULL);
    case BYWAY_BROADCAST:
        return byway_broadcast(BUFFERS, o->rank, options, NULL);
    case BYWAY_ALL_GATHER:
        return byway_all_gather(BUFFERS, options, NULL);
    case BYWAY_ALL_TO_ALL:
        return byway_all_to_all(BUFFERS, options, NULL);
    case BYWAY_GATHER:
        return byway_gather(BUFFERS, o->rank, options, NULL);
    case BYWAY_SCATTER:
        return byway_scatter(BUFFERS, o->rank, options, NULL);
    default:
        return transfer(group, o, type, options);
    }
}

/* All else in it tunes NCCL's own kernels. The event comes just before the launch, as in NCCL with
 * a driver that cannot record it at the launch. */
static ncclResult_t obey_config(const struct comm *comm, const struct operation *o)
{
    const ncclCollConfig_t *config = o->config;
    if (config && config->magic != NCCL_API_MAGIC)
        return FAIL(ncclInvalidArgument,
                    "the config did not start from NCCL_COLLCONFIG_INITIALIZER");
    if (config && config->size >= sizeof *config && config->launchCompletionEvent)
        return driver_record(driver_gpu_of(comm->group), config->launchCompletionEvent, o->stream);
    return ncclSuccess;
}

static ncclResult_t issue_on(struct comm *comm, const struct operation *o)
{
    byway_op_options options = BYWAY_OP_OPTIONS_INIT;
    struct arithmetic arithmetic = {0};
    byway_type type;
    if (comm->revoked || comm->finalized || comm->doomed)
        return FAIL(ncclInvalidUsage, "the communicator has been %s",
                    comm->revoked ? "revoked" : "finalized");
    TRY(obey_config(comm, o));
    TRY(arithmetic_type(o->type, &type));
    if (o->kind == BYWAY_ALL_REDUCE || o->kind == BYWAY_REDUCE || o->kind == BYWAY_REDUCE_SCATTER)
        TRY(arithmetic_find(comm, o->op, o->type, &arithmetic));
    /* NCCL drops an empty collective, so ranks need not agree that there was one. */
    if (!o->count && o->kind != BYWAY_SEND && o->kind != BYWAY_RECV)
        return ncclSuccess;
    options.stream = (byway_stream){driver_vendor(), o->stream};
    options.factor = arithmetic.device_factor ? arithmetic.device_factor : &arithmetic.factor;
    TRY(calls_batch(comm, &options.batch, &options.stream.handle));
    return error_from(post(comm->group, o, type, arithmetic.reduction, &options));
}

static ncclResult_t issue(const struct operation *o)
{
    struct comm *comm;
    TRY(calls_note(comm_find_ready(o->handle, &comm)));
    ncclResult_t result = comm_tell(comm, issue_on(comm, o));
    comm_release(comm);
    return calls_note(result);
}

#define UNPACK(...) __VA_ARGS__

/* Defines a collective, and its variant that takes a config. `middle` has the parameters between
 * the type and the communicator, each followed by a comma; then come the fields that they fill. */
#define COLLECTIVE(name, kind, middle, ...)                                                      \
    NCCL_CALL(name, const void *input, void *output, size_t count, ncclDataType_t type,          \
              UNPACK middle ncclComm_t handle, cudaStream_t stream)                              \
    {                                                                                            \
        return issue(                                                                            \
            &(struct operation){kind, input, output, count, type, handle, stream, __VA_ARGS__}); \
    }                                                                                            \
    NCCL_CALL(name##Config, const void *input, void *output, size_t count, ncclDataType_t type,  \
              UNPACK middle ncclComm_t handle, cudaStream_t stream,                              \
              const ncclCollConfig_t *config)                                                    \
    {                                                                                            \
        return issue(&(struct operation){kind, input, output, count, type, handle, stream,       \
                                         .config = config, __VA_ARGS__});                        \
    }

COLLECTIVE(ncclAllReduce, BYWAY_ALL_REDUCE, (ncclRedOp_t op, ), .op = op)
COLLECTIVE(ncclReduce, BYWAY_REDUCE, (ncclRedOp_t op, int root, ), .op = op, .rank = root)
COLLECTIVE(ncclReduceScatter, BYWAY_REDUCE_SCATTER, (ncclRedOp_t op, ), .op = op)
COLLECTIVE(ncclBroadcast, BYWAY_BROADCAST, (int root, ), .rank = root)
COLLECTIVE(ncclAllGather, BYWAY_ALL_GATHER, (), )
COLLECTIVE(ncclAlltoAll, BYWAY_ALL_TO_ALL, (), )
COLLECTIVE(ncclGather, BYWAY_GATHER, (int root, ), .rank = root)
COLLECTIVE(ncclScatter, BYWAY_SCATTER, (int root, ), .rank = root)

NCCL_CALL(ncclBcast, void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t handle,
          cudaStream_t stream)
{
    return issue(
        &(struct operation){BYWAY_BROADCAST, buffer, buffer, count, type, handle, stream, root});
}

NCCL_CALL(ncclSend, const void *buffer, size_t count, ncclDataType_t type, int peer,
          ncclComm_t handle, cudaStream_t stream)
{
    return issue(&(struct operation){BYWAY_SEND, buffer, NULL, count, type, handle, stream, peer});
}

NCCL_CALL(ncclRecv, void *buffer, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
          cudaStream_t stream)
{
    return issue(&(struct operation){BYWAY_RECV, NULL, buffer, count, type, handle, stream, peer});
}

/* These are RCCL's alone. */

NCCL_CALL(ncclAllToAll, const void *input, void *output, size_t count, ncclDataType_t type,
          ncclComm_t handle, cudaStream_t stream)
{
    return issue(&(struct operation){BYWAY_ALL_TO_ALL, input, output, count, type, handle, stream});
}

#define UNEVEN_PARAMETERS                                                                     \
    const void *input, const size_t *input_counts, const size_t *input_offsets, void *output, \
        const size_t *output_counts, const size_t *output_offsets, ncclDataType_t type,       \
        ncclComm_t handle, cudaStream_t stream

static ncclResult_t add_transfers(UNEVEN_PARAMETERS)
{
    struct comm *comm;
    byway_type ours;
    NEED(input_counts);
    NEED(input_offsets);
    NEED(output_counts);
    NEED(output_offsets);
    TRY(arithmetic_type(type, &ours));
    TRY(comm_find_ready(handle, &comm));
    int ranks = byway_group_size(comm->group);
    size_t unit = byway_type_bytes(ours);
    comm_release(comm);
    for (int peer = 0; peer < ranks; peer++) {
        /* An empty buffer may be NULL, to which C adds no offset. */
        void *from = (void *)((uintptr_t)input + input_offsets[peer] * unit);
        void *to = (void *)((uintptr_t)output + output_offsets[peer] * unit);
        TRY(issue(&(struct operation){BYWAY_SEND, from, NULL, input_counts[peer], type, handle,
                                      stream, peer}));
        TRY(issue(&(struct operation){BYWAY_RECV, NULL, to, output_counts[peer], type, handle,
                                      stream, peer}));
    }
    return ncclSuccess;
}

/* As in RCCL, it is a group of sends and receives. It has two spellings there. */
#define UNEVEN(name)                                                                              \
    NCCL_CALL(name, UNEVEN_PARAMETERS)                                                            \
    {                                                                                             \
        calls_begin();                                                                            \
        return calls_end(add_transfers(input, input_counts, input_offsets, output, output_counts, \
                                       output_offsets, type, handle, stream));                    \
    }

UNEVEN(ncclAlltoAllv)
UNEVEN(ncclAllToAllv)
