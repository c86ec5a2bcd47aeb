/* Features that NCCL has only on some machines. These answer as NCCL does where it lacks them. */
#include <string.h>

#include "calls.h"
#include "driver.h"

/* ncclCommProperties_t, which is not in nccl.h, up to its last field that is not 0 here. The rest
 * say what the device API, multicast and one-sided operations can do. */
struct properties {
    size_t size;
    unsigned magic;
    unsigned version;
    int rank;
    int ranks;
    int gpu;
    int nvml_gpu;
    bool supported[2];
    int gin_type;
    int lsa_teams;
};

static ncclResult_t check_handle(ncclComm_t handle)
{
    struct comm *comm;
    TRY(comm_find(handle, &comm));
    comm_release(comm);
    return ncclSuccess;
}

/* Without symmetric memory the window is NULL, and the buffer serves as any other does. */
NCCL_CALL(ncclCommWindowRegister, ncclComm_t handle, void *buffer, size_t bytes,
          ncclWindow_t *window, int flags)
{
    (void)flags;
    TRY(check_handle(handle));
    NEED(window);
    *window = NULL;
    NEED(buffer);
    return bytes ? ncclSuccess : FAIL(ncclInvalidArgument, "a window cannot have 0 bytes");
}

NCCL_CALL(ncclCommWindowDeregister, ncclComm_t handle, ncclWindow_t window)
{
    TRY(check_handle(handle));
    if (window)
        return FAIL(ncclInvalidArgument, "%p is no window of this communicator", (void *)window);
    return ncclSuccess;
}

NCCL_CALL(ncclWinGetUserPtr, ncclComm_t handle, ncclWindow_t window, void **buffer)
{
    (void)window;
    TRY(check_handle(handle));
    NEED(buffer);
    *buffer = NULL;
    return ncclSuccess;
}

/* The caller's struct is as long as its version of NCCL made it. No application's kernel can reach
 * a peer's memory, so each rank is a load-store team of its own. */
NCCL_CALL(ncclCommQueryProperties, ncclComm_t handle, struct properties *properties)
{
    struct comm *comm;
    NEED(properties);
    if (properties->magic != NCCL_API_MAGIC ||
        properties->size < offsetof(struct properties, supported))
        return FAIL(ncclInvalidUsage,
                    "the properties did not start from NCCL_COMM_PROPERTIES_INITIALIZER");
    TRY(comm_find_ready(handle, &comm));
    memset((char *)properties + offsetof(struct properties, rank), 0,
           properties->size - offsetof(struct properties, rank));
    properties->rank = byway_group_rank(comm->group);
    properties->ranks = byway_group_size(comm->group);
    properties->gpu = driver_gpu_of(comm->group);
    comm_release(comm);
    properties->nvml_gpu = driver_nvml_index(properties->gpu);
    if (properties->size >= sizeof *properties)
        properties->lsa_teams = properties->ranks;
    return ncclSuccess;
}

/* Byway has no memory that it could release, so only the state changes. */
static ncclResult_t set_suspended(ncclComm_t handle, bool suspended)
{
    struct comm *comm;
    TRY(comm_find_ready(handle, &comm));
    bool before = atomic_exchange(&comm->suspended, suspended);
    comm_release(comm);
    if (before != suspended)
        return ncclSuccess;
    return calls_note(
        FAIL(ncclInvalidUsage, "the communicator is %s suspended", before ? "already" : "not"));
}

NCCL_CALL(ncclCommSuspend, ncclComm_t handle, int flags)
{
    return flags & NCCL_SUSPEND_MEM ? set_suspended(handle, true) : check_handle(handle);
}

NCCL_CALL(ncclCommResume, ncclComm_t handle)
{
    return set_suspended(handle, false);
}

/* RCCL's ncclCommDump(), which is C++. PyTorch's flight recorder gives it a map for RCCL's inner
 * state, which stays empty. */
EXPORTED ncclResult_t dump(ncclComm_t handle) __asm__(
    "_Z12ncclCommDumpP8ncclCommRSt13unordered_mapINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIc"
    "EEES7_St4hashIS7_ESt8equal_toIS7_ESaISt4pairIKS7_S7_EEE");

ncclResult_t dump(ncclComm_t handle)
{
    return check_handle(handle);
}
