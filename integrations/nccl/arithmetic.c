#include "arithmetic.h"

#include <stdlib.h>
#include <string.h>

#include "driver.h"

struct premultiplied_sum {
    struct possession possession; /* its key is its ncclRedOp_t */
    ncclDataType_t type;
    struct arithmetic arithmetic;
};

ncclResult_t arithmetic_type(ncclDataType_t type, byway_type *ours)
{
    static const byway_type types[ncclNumTypes] = {
        [ncclInt8] = BYWAY_INT8,
        [ncclUint8] = BYWAY_UINT8,
        [ncclInt32] = BYWAY_INT32,
        [ncclUint32] = BYWAY_UINT32,
        [ncclInt64] = BYWAY_INT64,
        [ncclUint64] = BYWAY_UINT64,
        [ncclFloat16] = BYWAY_FLOAT16,
        [ncclFloat32] = BYWAY_FLOAT32,
        [ncclFloat64] = BYWAY_FLOAT64,
        [ncclBfloat16] = BYWAY_BFLOAT16,
        [ncclFloat8e4m3] = BYWAY_FLOAT8_E4M3,
        [ncclFloat8e5m2] = BYWAY_FLOAT8_E5M2,
    };
    if ((unsigned)type >= ncclNumTypes)
        return FAIL(ncclInvalidArgument, "%d is not a ncclDataType_t", (int)type);
    *ours = types[type];
    return ncclSuccess;
}

static ncclResult_t refuse_unknown(ncclRedOp_t op)
{
    return FAIL(ncclInvalidArgument,
                "ncclRedOpCreatePreMulSum made no reduction %d for this "
                "communicator, or it has been destroyed",
                (int)op);
}

ncclResult_t arithmetic_find(struct comm *comm, ncclRedOp_t op, ncclDataType_t type,
                             struct arithmetic *arithmetic)
{
    static const byway_reduction built_in[ncclNumOps] = {
        [ncclSum] = BYWAY_SUM, [ncclProd] = BYWAY_PRODUCT, [ncclMax] = BYWAY_MAX,
        [ncclMin] = BYWAY_MIN, [ncclAvg] = BYWAY_AVERAGE,
    };
    if ((type == ncclFloat8e4m3 || type == ncclFloat8e5m2) && driver_vendor() == BYWAY_VENDOR_AMD)
        return FAIL(
            ncclInvalidUsage,
            "8-bit floats cannot be reduced on AMD GPUs: RCCL takes them for FNUZ's on most, "
            "and Byway has only OCP's");
    if ((unsigned)op < ncclNumOps) {
        *arithmetic = (struct arithmetic){built_in[op]};
        return ncclSuccess;
    }
    struct premultiplied_sum sum = {0};
    pthread_mutex_lock(&comm->lock);
    struct possession **link = possession_find(&comm->reductions, (unsigned)op);
    if (link)
        sum = *(struct premultiplied_sum *)*link;
    pthread_mutex_unlock(&comm->lock);
    if (!link)
        return refuse_unknown(op);
    if (sum.type != type)
        return FAIL(ncclInvalidArgument, "the premultiplied sum was made for type %d, not %d",
                    (int)sum.type, (int)type);
    *arithmetic = sum.arithmetic;
    return ncclSuccess;
}

static ncclResult_t keep(struct comm *comm, const struct premultiplied_sum *sum, ncclRedOp_t *op)
{
    static atomic_uint made_so_far; /* only a count, ordering nothing */
    struct premultiplied_sum *made = malloc(sizeof *made);
    if (!made)
        return FAIL_MEMORY();
    *made = *sum;
    pthread_mutex_lock(&comm->lock);
    do
        made->possession.key = ncclNumOps + made_so_far++ % (INT_MAX - ncclNumOps);
    while (possession_find(&comm->reductions, made->possession.key));
    *op = (ncclRedOp_t)made->possession.key;
    possession_add(&comm->reductions, &made->possession);
    pthread_mutex_unlock(&comm->lock);
    return ncclSuccess;
}

NCCL_CALL(ncclRedOpCreatePreMulSum, ncclRedOp_t *op, void *scalar, ncclDataType_t type,
          ncclScalarResidence_t residence, ncclComm_t handle)
{
    struct premultiplied_sum sum = {.type = type, .arithmetic = {BYWAY_PREMULTIPLIED_SUM}};
    struct comm *comm;
    byway_type ours;
    NEED(op);
    NEED(scalar);
    TRY(arithmetic_type(type, &ours));
    if (residence == ncclScalarHostImmediate)
        memcpy(&sum.arithmetic.factor, scalar, byway_type_bytes(ours));
    else if (residence == ncclScalarDevice)
        sum.arithmetic.device_factor = scalar;
    else
        return FAIL(ncclInvalidArgument, "%d is not a ncclScalarResidence_t", (int)residence);
    TRY(comm_find_ready(handle, &comm));
    ncclResult_t result = keep(comm, &sum, op);
    comm_release(comm);
    return result;
}

NCCL_CALL(ncclRedOpDestroy, ncclRedOp_t op, ncclComm_t handle)
{
    struct comm *comm;
    TRY(comm_find(handle, &comm));
    pthread_mutex_lock(&comm->lock);
    struct possession **link = possession_find(&comm->reductions, (unsigned)op);
    struct possession *found = link ? *link : NULL;
    if (found)
        *link = found->next;
    pthread_mutex_unlock(&comm->lock);
    comm_release(comm);
    if (!found)
        return refuse_unknown(op);
    free(found);
    return ncclSuccess;
}
