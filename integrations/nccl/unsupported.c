/*
 * The rest of what NCCL and RCCL export. Without these, a call could reach the real library with
 * one of our communicators. None reads its arguments, so none declares them.
 */
#include "calls.h"

/* What the functions that describe a team return. An empty one stands for none. */
struct team {
    int ranks;
    int rank;
    int stride;
};

static ncclResult_t refuse(const char *name)
{
    return calls_note(FAIL(ncclInvalidUsage, "%s is unsupported in Byway's NCCL library", name));
}

#define UNSUPPORTED(name)     \
    NCCL_CALL(name, void)     \
    {                         \
        return refuse(#name); \
    }

/* For those that have no way to return an error. */
#define UNSUPPORTED_GIVING(type, name, ...) \
    NCCL_FUNCTION(type, name, void)         \
    {                                       \
        refuse(#name);                      \
        return __VA_ARGS__;                 \
    }

/* One-sided operations. */
UNSUPPORTED(ncclPutSignal)
UNSUPPORTED(ncclSignal)
UNSUPPORTED(ncclWaitSignal)

/* Communication from the application's own kernels. */
UNSUPPORTED(ncclDevCommCreate)
UNSUPPORTED(ncclDevCommDestroy)
UNSUPPORTED(ncclGetCftDeviceLeInfo)
UNSUPPORTED(ncclGetLsaDevicePointer)
UNSUPPORTED(ncclGetLsaMultimemDevicePointer)
UNSUPPORTED(ncclGetMultimemDeviceLeInfo)
UNSUPPORTED(ncclGetMultimemDevicePointer)
UNSUPPORTED(ncclGetPeerDeviceLeInfo)
UNSUPPORTED(ncclGetPeerDevicePointer)
UNSUPPORTED(ncclGinBarrierCreateRequirement)
UNSUPPORTED(ncclGinInboxA2ACreateRequirement)
UNSUPPORTED(ncclGinOutboxCreateRequirement)
UNSUPPORTED(ncclLLA2ACreateRequirement)
UNSUPPORTED(ncclLsaBarrierCreateRequirement)
UNSUPPORTED_GIVING(int, ncclLLA2ACalcSlots, -1)
UNSUPPORTED_GIVING(int, ncclTeamRankToLsa, -1)
UNSUPPORTED_GIVING(int, ncclTeamRankToWorld, -1)
UNSUPPORTED_GIVING(struct team, ncclTeamCft, (struct team){0})
UNSUPPORTED_GIVING(struct team, ncclTeamCftMultimem, (struct team){0})
UNSUPPORTED_GIVING(struct team, ncclTeamLsa, (struct team){0})
UNSUPPORTED_GIVING(struct team, ncclTeamRail, (struct team){0})
UNSUPPORTED_GIVING(struct team, ncclTeamWorld, (struct team){0})

/* NCCL's own settings and log. */
UNSUPPORTED(ncclParamBind)
UNSUPPORTED(ncclParamGet)
UNSUPPORTED(ncclParamGetAllParameterKeys)
UNSUPPORTED(ncclParamGetI8)
UNSUPPORTED(ncclParamGetI16)
UNSUPPORTED(ncclParamGetI32)
UNSUPPORTED(ncclParamGetI64)
UNSUPPORTED(ncclParamGetParameter)
UNSUPPORTED(ncclParamGetStr)
UNSUPPORTED(ncclParamGetU8)
UNSUPPORTED(ncclParamGetU16)
UNSUPPORTED(ncclParamGetU32)
UNSUPPORTED(ncclParamGetU64)
UNSUPPORTED_GIVING(void, ncclParamDumpAll, )
UNSUPPORTED_GIVING(void, ncclResetDebugInit, )
UNSUPPORTED_GIVING(void, ncclResetDebugInitInternal, )

UNSUPPORTED(ncclSetEncryption)

/* RCCL's own. */
UNSUPPORTED(ncclAllReduceWithBias)
UNSUPPORTED(mscclLoadAlgo)
UNSUPPORTED(mscclRunAlgo)
UNSUPPORTED(mscclUnloadAlgo)
