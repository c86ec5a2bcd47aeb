/* Features that Byway lacks answer as NCCL's do on a machine that lacks them. */
#include <string.h>

#include "tests/nccl/program.h"

/* The header declares inline functions that only C++ gets the definitions of. */
#define inline
#define always_inline unused
#include <nccl_device/host.h>
#undef always_inline
#undef inline

static void use_a_window(struct rank *rank)
{
    struct buffer buffer = allocate(rank, 4096);
    ncclWindow_t window = (ncclWindow_t)&buffer;
    void *pointer = &buffer;
    int value = 3;
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclCommWindowRegister(comm, buffer.data, 4096, &window, NCCL_WIN_COLL_SYMMETRIC));
    CHECK_NCCL(ncclGroupEnd());
    CHECK_NCCL(ncclWinGetUserPtr(comm, window, &pointer));
    CHECK(!window && !pointer);
    buffer_write(&buffer, &value, sizeof value);
    CHECK_NCCL(ncclAllReduce(buffer.data, buffer.data, 1, ncclInt, ncclSum, comm, rank->stream));
    finish(rank, comm);
    buffer_read(&buffer, &value, sizeof value);
    CHECK(value == 6);
    CHECK_NCCL(ncclCommWindowDeregister(comm, window));

    CHECK_GIVES(ncclCommWindowRegister(comm, NULL, 4096, &window, 0), ncclInvalidArgument, "NULL");
    CHECK_GIVES(ncclCommWindowRegister(comm, buffer.data, 0, &window, 0), ncclInvalidArgument,
                "0 bytes");
    CHECK_GIVES(ncclCommWindowDeregister(comm, (ncclWindow_t)&buffer), ncclInvalidArgument,
                "no window");
}

static void query_properties(struct rank *rank)
{
    const ncclCommProperties_t fresh = NCCL_COMM_PROPERTIES_INITIALIZER;
    const size_t head = offsetof(ncclCommProperties_t, rank);
    ncclCommProperties_t found;
    int gpu = -1;
    CHECK_NCCL(ncclCommCuDevice(comm, &gpu));
    memset(&found, 1, sizeof found);
    CHECK_GIVES(ncclCommQueryProperties(comm, &found), ncclInvalidUsage, "INITIALIZER");
    memcpy(&found, &fresh, head);
    CHECK_NCCL(ncclCommQueryProperties(comm, &found));
    CHECK(found.rank == rank->rank && found.nRanks == 2 && found.cudaDev == gpu);
    CHECK((found.nvmlDev >= 0) == (rank->device->id.vendor == BYWAY_VENDOR_NVIDIA));
    CHECK(found.nLsaTeams == 2);
    CHECK(!found.deviceApiSupport && !found.multimemSupport && !found.hostRmaSupport);
    CHECK(found.ginType == NCCL_GIN_TYPE_NONE && found.railedGinType == NCCL_GIN_TYPE_NONE);
    CHECK(!found.ginSupport[1] && !found.cftCountedSupport);

    /* The struct of NCCL 2.29.2 ends sooner. */
    found.size = offsetof(ncclCommProperties_t, nLsaTeams);
    found.nLsaTeams = found.rank = -1;
    CHECK_NCCL(ncclCommQueryProperties(comm, &found));
    CHECK(found.rank == rank->rank && found.nLsaTeams == -1);
}

static uint64_t suspended(void)
{
    uint64_t value = 2;
    CHECK_NCCL(ncclCommMemStats(comm, ncclStatGpuMemSuspended, &value));
    return value;
}

static void suspend_and_resume(struct rank *rank)
{
    CHECK_NCCL(ncclCommSuspend(comm, 0));
    CHECK_GIVES(ncclCommResume(comm), ncclInvalidUsage, "not suspended");
    CHECK_NCCL(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
    CHECK(suspended() == 1);
    CHECK_GIVES(ncclCommSuspend(comm, NCCL_SUSPEND_MEM), ncclInvalidUsage, "already suspended");
    CHECK_NCCL(ncclCommResume(comm));
    CHECK(suspended() == 0);
    check_sum(rank, comm, rank->rank, 2, 4, 8);
}

static void a_window_is_null_and_its_buffer_works(void **state)
{
    (void)state;
    program_run(2, "", use_a_window, true);
}

static void the_properties_offer_no_device_api(void **state)
{
    (void)state;
    program_run(2, "", query_properties, true);
}

static void a_communicator_works_after_it_is_resumed(void **state)
{
    (void)state;
    program_run(2, "", suspend_and_resume, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(a_window_is_null_and_its_buffer_works),
        JOB_TEST(the_properties_offer_no_device_api),
        JOB_TEST(a_communicator_works_after_it_is_resumed),
    };
    return machine_has_gpu() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
