/* What a program can ask. */
#include "comm.h"
#include "driver.h"

NCCL_CALL(ncclGetVersion, int *version)
{
    NEED(version);
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

/* That of the communicator, if it has failed, and otherwise the process's latest. */
NCCL_FUNCTION(const char *, ncclGetLastError, ncclComm_t handle)
{
    struct comm *comm = comm_look_up(handle);
    if (comm) {
        comm_state(comm);
        comm_release(comm);
    }
    return error_text();
}

NCCL_CALL(ncclCommGetAsyncError, ncclComm_t handle, ncclResult_t *state)
{
    struct comm *comm;
    NEED(state);
    TRY(comm_find(handle, &comm));
    *state = comm_state(comm);
    comm_release(comm);
    return ncclSuccess;
}

static ncclResult_t ask(ncclComm_t handle, int (*question)(const byway_group *), int *answer)
{
    struct comm *comm;
    NEED(answer);
    TRY(comm_find_ready(handle, &comm));
    *answer = question(comm->group);
    comm_release(comm);
    return ncclSuccess;
}

NCCL_CALL(ncclCommCount, ncclComm_t handle, int *ranks)
{
    return ask(handle, byway_group_size, ranks);
}

NCCL_CALL(ncclCommUserRank, ncclComm_t handle, int *rank)
{
    return ask(handle, byway_group_rank, rank);
}

NCCL_CALL(ncclCommCuDevice, ncclComm_t handle, int *gpu)
{
    return ask(handle, driver_gpu_of, gpu);
}

/* None of Byway's memory can be suspended. */
NCCL_CALL(ncclCommMemStats, ncclComm_t handle, ncclCommMemStat_t figure, uint64_t *value)
{
    byway_footprint footprint = BYWAY_FOOTPRINT_INIT;
    struct comm *comm;
    NEED(value);
    if ((unsigned)figure > ncclStatGpuMemTotal)
        return FAIL(ncclInvalidArgument, "%d is not a ncclCommMemStat_t", (int)figure);
    TRY(comm_find_ready(handle, &comm));
    ncclResult_t result = error_from(byway_group_footprint(comm->group, &footprint));
    bool suspended = comm->suspended;
    comm_release(comm);
    TRY(result);
    if (figure == ncclStatGpuMemSuspended)
        *value = suspended;
    else
        *value = figure == ncclStatGpuMemSuspend ? 0 : footprint.device;
    return ncclSuccess;
}
