#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/chaos/library.h"

const bool library_is_nccl = true;

static byway_status status_of(ncclResult_t result)
{
    static const byway_status statuses[ncclNumResults] = {
        [ncclUnhandledCudaError] = BYWAY_ERR_DEVICE,
        [ncclSystemError] = BYWAY_ERR_SYSTEM,
        [ncclInvalidUsage] = BYWAY_ERR_ABORTED,
        [ncclRemoteError] = BYWAY_ERR_PEER,
    };
    if (result == ncclSuccess)
        return BYWAY_OK;
    bw_error_set("%s", ncclGetLastError(NULL));
    return statuses[result] ? statuses[result] : BYWAY_ERR_ARGUMENT;
}

/* A revoked communicator reports no error, and an aborted one is gone. So a program has to remember
 * that its other thread has done that. */
static byway_status status_for(const struct role *role, ncclResult_t result)
{
    return role->aborted ? bw_fail(BYWAY_ERR_ABORTED, "this rank has aborted or revoked it")
                         : status_of(result);
}

byway_status library_join(const byway_group_options *options, void **made)
{
    ncclUniqueId id;
    memcpy(&id, options->id, sizeof id);
    return status_of(ncclCommInitRank((ncclComm_t *)made, options->ranks, id, options->rank));
}

/* A communicator that was made as its parent was aborted is kept, since the peers have it too. */
static byway_status status_of_child(const struct role *parent, ncclResult_t result)
{
    return result == ncclSuccess ? BYWAY_OK : status_for(parent, result);
}

byway_status library_split(struct role *parent, int colour, int key, void **made)
{
    ncclResult_t result = ncclCommSplit(parent->handle, colour, key, (ncclComm_t *)made, NULL);
    if (result != ncclSuccess && parent->aborted) /* a revoked one is first shrunk by nobody */
        stage->shrink_failed = true;
    return status_of_child(parent, result);
}

/* The plot's environment has each already, so this does not disturb another thread's getenv(). */
void library_set_deadlines(double seconds)
{
    static const char *const names[] = {"BYWAY_TIMEOUT_CONNECT", "BYWAY_TIMEOUT_STALL",
                                        "BYWAY_TIMEOUT_PEER", "BYWAY_TIMEOUT_OPERATION"};
    char text[32];
    snprintf(text, sizeof text, "%g", seconds);
    for (size_t i = 0; i < BW_COUNT(names); i++)
        CHECK(!setenv(names[i], text, 1));
}

byway_status library_shrink(struct role *parent, int *excluded, int count, void **made)
{
    bool aborts = stage->recovering && plot.ending == SHRINK_AT_ONCE;
    ncclResult_t result = ncclCommShrink(parent->handle, excluded, count, (ncclComm_t *)made, NULL,
                                         aborts ? NCCL_SHRINK_ABORT : NCCL_SHRINK_DEFAULT);
    return stage->recovering ? status_of(result) : status_of_child(parent, result);
}

byway_status library_grow(struct role *parent, int ranks, void **made)
{
    return status_of(ncclCommGrow(parent->handle, ranks, NULL, -1, (ncclComm_t *)made, NULL));
}

byway_status library_grow_id(struct role *parent, byway_id *id)
{
    return status_of(ncclCommGetUniqueId(parent->handle, (ncclUniqueId *)id));
}

byway_status library_adopt(struct player *player, struct role *role)
{
    (void)player;
    BW_TRY(status_of(ncclCommUserRank(role->handle, &role->view.rank)));
    return status_of(ncclCommCount(role->handle, &role->view.ranks));
}

static ncclDataType_t type_of(const struct act *act)
{
    static const ncclDataType_t types[BW_TYPE_COUNT] = {
        [BYWAY_INT8] = ncclInt8,
        [BYWAY_UINT8] = ncclUint8,
        [BYWAY_INT32] = ncclInt32,
        [BYWAY_UINT32] = ncclUint32,
        [BYWAY_INT64] = ncclInt64,
        [BYWAY_UINT64] = ncclUint64,
        [BYWAY_FLOAT16] = ncclFloat16,
        [BYWAY_BFLOAT16] = ncclBfloat16,
        [BYWAY_FLOAT32] = ncclFloat32,
        [BYWAY_FLOAT64] = ncclFloat64,
        [BYWAY_FLOAT8_E4M3] = ncclFloat8e4m3,
        [BYWAY_FLOAT8_E5M2] = ncclFloat8e5m2,
    };
    return types[act->trial.type];
}

static ncclResult_t enqueue(const struct act *act, ncclRedOp_t op, ncclComm_t comm, void *stream)
{
    const struct scene *scene = &act->scene;
    const void *in = scene->input_count ? act->arena.data + scene->input_at : NULL;
    void *out = scene->output_count ? act->arena.data + scene->output_at : NULL;
    ncclDataType_t type = type_of(act);
    size_t count = act->trial.count;
    int ranks = act->trial.ranks;
    int root = act->trial.root;
    switch (act->trial.operation) {
    case BYWAY_SEND:
        return ncclSend(in, count, type, (scene->rank + 1) % ranks, comm, stream);
    case BYWAY_RECV:
        return ncclRecv(out, count, type, (scene->rank + ranks - 1) % ranks, comm, stream);
    case BYWAY_ALL_REDUCE:
        return ncclAllReduce(in, out, count, type, op, comm, stream);
    case BYWAY_REDUCE:
        return ncclReduce(in, out, count, type, op, root, comm, stream);
    case BYWAY_BROADCAST:
        return ncclBroadcast(in, out, count, type, root, comm, stream);
    case BYWAY_ALL_GATHER:
        return ncclAllGather(in, out, count, type, comm, stream);
    case BYWAY_REDUCE_SCATTER:
        return ncclReduceScatter(in, out, count, type, op, comm, stream);
    case BYWAY_ALL_TO_ALL:
        return ncclAlltoAll(in, out, count, type, comm, stream);
    case BYWAY_GATHER:
        return ncclGather(in, out, count, type, root, comm, stream);
    case BYWAY_SCATTER:
        return ncclScatter(in, out, count, type, root, comm, stream);
    default:
        CHECK(!"the plot has only NCCL's operations");
        return ncclInternalError;
    }
}

static ncclResult_t post_act(struct act *act, ncclComm_t comm, void *stream)
{
    static const ncclRedOp_t built_in[BW_REDUCTION_COUNT] = {
        [BYWAY_SUM] = ncclSum, [BYWAY_PRODUCT] = ncclProd, [BYWAY_MAX] = ncclMax,
        [BYWAY_MIN] = ncclMin, [BYWAY_AVERAGE] = ncclAvg,
    };
    ncclRedOp_t op = built_in[act->trial.how];
    if (!reduces(act->trial.operation) || act->trial.how != BYWAY_PREMULTIPLIED_SUM)
        return enqueue(act, op, comm, stream);
    ncclResult_t result = ncclRedOpCreatePreMulSum(&op, &act->scene.factor, type_of(act),
                                                   ncclScalarHostImmediate, comm);
    if (result != ncclSuccess)
        return result;
    result = enqueue(act, op, comm, stream);
    ncclRedOpDestroy(op, comm);
    return result;
}

byway_status library_post(struct role *role, struct act *first, struct act *end,
                          byway_op_options options, bool batched)
{
    ncclResult_t result = batched ? ncclGroupStart() : ncclSuccess;
    for (struct act *act = first; act < end && result == ncclSuccess; act++)
        result = post_act(act, role->handle, options.stream.handle);
    ncclResult_t ended = batched ? ncclGroupEnd() : ncclSuccess;
    return status_for(role, result == ncclSuccess ? ended : result);
}

byway_status library_wait(const struct act *act)
{
    (void)act;
    return BYWAY_OK;
}

byway_status library_broadcast_id(struct role *role, byway_id *id, int root)
{
    return status_for(role,
                      ncclBcast(id, sizeof *id, ncclUint8, root, role->handle, role->view.stream));
}

byway_status library_toggle_registration(struct role *role, const struct buffer *buffer)
{
    void *registration = role->registration;
    role->registration = NULL;
    return status_for(role, registration ? ncclCommDeregister(role->handle, registration)
                                         : ncclCommRegister(role->handle, buffer->data,
                                                            buffer->bytes, &role->registration));
}

byway_status library_status(struct role *role)
{
    ncclResult_t state = ncclSuccess;
    ncclResult_t result = ncclCommGetAsyncError(role->handle, &state);
    return status_for(role, result == ncclSuccess ? state : result);
}

/* NCCL allows one such call. A second thread waits for it, and shares its outcome. */
byway_status library_abort(struct role *role)
{
    pthread_mutex_lock(&role->abort_lock);
    if (!atomic_exchange(&role->aborted, true))
        role->abort_result = plot.ending == ABORT_AND_JOIN
                                 ? ncclCommAbort(role->handle)
                                 : ncclCommRevoke(role->handle, NCCL_REVOKE_DEFAULT);
    pthread_mutex_unlock(&role->abort_lock);
    return status_of(role->abort_result);
}

byway_status library_destroy(struct role *role)
{
    if (role->aborted && plot.ending == ABORT_AND_JOIN)
        return BYWAY_OK;
    byway_status status = status_of(ncclCommDestroy(role->handle));
    if (status == BYWAY_ERR_SYSTEM) /* it may have lacked the memory to begin */
        ncclCommAbort(role->handle);
    return status;
}
