/* The rails are not cross-connected, and the ranks' lists of NICs differ in order or length. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/rdma/group.h"

static void second_rail_only_for_rank_1(int rank)
{
    setenv("BYWAY_NICS", rank ? "rxe3" : "rxe0,rxe2", 1);
}

static void the_lists_differ_in_length(void **state)
{
    (void)state;
    struct job *job = run_over("rdma", 2, second_rail_only_for_rank_1);
    assert_int_equal(job_said(job, ": rail "), 1);
    assert_int_equal(job_said(job, ": rail rxe2 - rxe3"), 1);
    assert_int_equal(job_said(job, "not rdma"), 0);
}

/* To a rank, being stopped is a leap of the clock. These two make one, of more than the `probe`
 * deadline, as it opens its first rail. */
static bool stops;
static atomic_int leap;

int clock_gettime(clockid_t id, struct timespec *tp)
{
    int result = (int)syscall(SYS_clock_gettime, id, tp);
    tp->tv_sec += leap;
    return result;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    __typeof__(&ibv_create_comp_channel) create = dlsym(RTLD_NEXT, "ibv_create_comp_channel");
    leap = stops ? 6 : 0;
    return create(context);
}

static void take_rail_ends_and_stop(int rank)
{
    take_rail_ends(rank);
    stops = rank == 1;
}

/* All four share a subnet, and by address each seems closest to the one that it cannot reach. So
 * it takes a second wave of trials, which a rank that was stopped in the first must not forgo. */
static void the_addresses_suggest_the_wrong_order(void **state)
{
    (void)state;
    in_guest("printf 'address flush scope global dev veth%%s\\naddress add 10.77.0.%%s/24 dev "
             "veth%%s\\n' 0 2 0  1 200 1  2 201 2  3 3 3 | ip -batch -");
    struct job *job = run_over("rdma", 2, take_rail_ends_and_stop);
    assert_int_equal(job_said(job, ": rail "), 2);
    assert_int_equal(job_said(job, ": rail rxe0 - rxe1"), 1);
    assert_int_equal(job_said(job, ": rail rxe2 - rxe3"), 1);
    assert_int_equal(job_said(job, "not rdma"), 0);
}

static void one_rail_each(int rank)
{
    setenv("BYWAY_NICS", rank ? "rxe3" : "rxe0", 1);
    setenv("NCCL_IB_GID_INDEX", "1", 1);
    setenv("BYWAY_TIMEOUT_PROBE", "2s", 1);
}

static void with_no_rail_in_common_the_pair_uses_tcp(void **state)
{
    (void)state;
    struct job *job = run_over("tcp", 2, one_rail_each);
    assert_int_equal(job_said(job, "using tcp, not rdma: no test write got from rxe0 to rxe3"), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RAILS_TEST(the_lists_differ_in_length),
        RAILS_TEST(the_addresses_suggest_the_wrong_order),
        RAILS_TEST(with_no_rail_in_common_the_pair_uses_tcp),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
