/* When the ranks of a busy `tcp` pair get extra sockets, how many, and what becomes of them. */
#include <linux/tcp.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/support/buffer.h"
#include "tests/support/holdings.h"
#include "tests/support/regroup.h"
#include "transport/group/group.h"
#include "transport/path/net/state.h"
#include "transport/path/net/striping.h"

#define STRIPE (256 * BW_KIB)
#define BUFFER (6 * BW_MIB)
#define TCP "BYWAY_PATHS=tcp BYWAY_IFNAME=lo BYWAY_LOG=info " PATIENT
#define SIX_SOCKETS TCP " NCCL_SOCKET_NTHREADS=2 NCCL_NSOCKS_PERTHREAD=3"

static struct buffer out;
static struct buffer in;
static struct holdings at_first;
static byway_request request;

/* This process's sockets that have brought it a whole stripe. */
static int count_busy_sockets(void)
{
    int count = 0;
    for (int fd = 3; fd < 256; fd++) {
        struct tcp_info info;
        count += !getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) &&
                 info.tcpi_bytes_received >= STRIPE;
    }
    return count;
}

static void sum(struct rank *rank)
{
    CHECK_OK(byway_all_reduce(rank->group, out.data, in.data, out.bytes, BYWAY_UINT8, BYWAY_SUM,
                              &rank->on_stream, &request));
    CHECK_OK(byway_wait(request));
}

/* Rank 1 adds nothing. */
static void sum_and_check(struct rank *rank)
{
    static char zeros[BUFFER];
    if (rank->rank)
        buffer_write(&out, zeros, out.bytes);
    else
        buffer_fill(&out, 5);
    sum(rank);
    buffer_check(&in, 5);
}

static void stay_small(struct rank *rank)
{
    out = buffer_make(rank, best_memory(rank), BUFFER, 0);
    in = buffer_make(rank, best_memory(rank), BUFFER, 0);
    exchange(&out, &in, 1);
    sum_and_check(rank);
    at_first = holdings_now();
    CHECK(count_busy_sockets() == 2);
}

/* Whether a backlog forms depends on timing, so this goes on until the sockets have been used. */
static void move_until_striped(struct rank *rank)
{
    for (int total = 0, round = 0; total < 2 * (2 + 2 * 6); round++) {
        int counts[JOB_RANKS];
        CHECK(round < 200);
        exchange(&out, &in, round);
        sum_and_check(rank);
        swap_names(rank->group, count_busy_sockets(), counts);
        total = counts[0] + counts[1];
    }
    at_first.descriptors += 4 * 6 + 2; /* the last two are the workers' */
    at_first.threads += 2;
    CHECK(holdings_are_within(at_first));
}

static void send_and_leave(struct rank *rank)
{
    buffer_fill(&out, 7);
    CHECK_OK(rank->rank
                 ? byway_recv(rank->group, in.data, in.bytes, 0, &rank->on_stream, &request)
                 : byway_send(rank->group, out.data, in.bytes, 1, &rank->on_stream, &request));
    if (rank->rank) {
        CHECK_OK(byway_wait(request));
        buffer_check(&in, 7);
    }
    CHECK_OK(byway_group_destroy(rank->group));
    rank->group = NULL;
    at_first.threads = 0;
    CHECK(holdings_are_within(at_first));
}

static void a_busy_pair_gets_the_sockets_that_the_settings_name(void **state)
{
    struct job *job = job_join(*state);
    job_run(job, EVERY_RANK, stay_small);
    assert_int_equal(job_said(job, "more sockets"), 0);
    job_run(job, EVERY_RANK, move_until_striped);
    job_run(job, EVERY_RANK, send_and_leave);
    job_end(job);
    assert_int_equal(job_said(job, "over 6 more sockets"), 4);
}

static void move_much(struct rank *rank)
{
    (void)rank;
    for (int round = 0; round < 4; round++)
        exchange(&out, &in, round);
}

static void post_a_send(struct rank *rank)
{
    for (int i = 0; i < 32; i++)
        CHECK_OK(byway_send(rank->group, out.data, out.bytes, 1, NULL, &request));
}

static void be_told(struct rank *rank)
{
    CHECK_FAILS(byway_wait(request), BYWAY_ERR_PEER, "rank 1 ");
    CHECK_OK(byway_group_abort(rank->group));
}

/* The lock orders this before a connector that the peer's call starts. */
static void seem_to_be_on_two_machines(struct rank *rank)
{
    pthread_mutex_lock(&rank->group->net->connector.lock);
    for (int i = 0; i < 2; i++)
        rank->group->infos[i].boot = i + 1;
    pthread_mutex_unlock(&rank->group->net->connector.lock);
}

static void no_setting_is_needed_and_a_death_ends_the_wait(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){.ranks = 2, .environment = TCP});
    job_run(job, EVERY_RANK, seem_to_be_on_two_machines);
    job_run(job, EVERY_RANK, stay_small);
    job_run(job, EVERY_RANK, move_much);
    job_await(job, "more sockets", 2);
    job_run(job, 0, post_a_send);
    job_signal(job, 1, SIGKILL);
    job_run(job, 0, be_told);
    job_end(job);
}

static void close_the_endpoint(struct rank *rank)
{
    bw_net_close(rank->group);
}

/* Workers, or a NIC, may go on with the buffer until the endpoint is closed. */
static void abort_after_the_break(struct rank *rank)
{
    CHECK_OK(byway_recv(rank->group, in.data, in.bytes, 0, NULL, &request));
    CHECK_FAILS(byway_wait(request), BYWAY_ERR_PEER, "lost its tcp connection");
    CHECK_OK(byway_group_abort(rank->group));
    CHECK(!bw_remote_of(&rank->group->peers[0])->lines[BW_FOR_TRANSFERS].endpoint);
}

static void an_abort_takes_buffers_back_from_a_broken_endpoint(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){.ranks = 2, .environment = SIX_SOCKETS});
    job_run(job, EVERY_RANK, stay_small);
    job_run(job, 0, close_the_endpoint);
    job_run(job, 1, abort_after_the_break);
    job_end(job);
}

static struct rlimit limit;

static void take_every_descriptor(struct rank *rank)
{
    (void)rank;
    CHECK(!getrlimit(RLIMIT_NOFILE, &limit));
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, limit.rlim_max}));
    while (dup(STDERR_FILENO) >= 0)
        ;
}

static void keep_to_one_socket(struct rank *rank)
{
    move_much(rank);
    CHECK(count_busy_sockets() == 2);
    CHECK(!limit.rlim_max || !setrlimit(RLIMIT_NOFILE, &limit));
}

static void a_pair_does_without_if_it_must(void **state)
{
    (void)state;
    for (int starved = 0; starved < 2; starved++) {
        struct job *job = job_join(&(struct job_options){
            .ranks = 2, .environment = starved ? SIX_SOCKETS : TCP " NCCL_SOCKET_NTHREADS=0"});
        job_run(job, EVERY_RANK, stay_small);
        if (starved)
            job_run(job, 0, take_every_descriptor);
        job_run(job, EVERY_RANK, keep_to_one_socket);
        job_end(job);
        assert_int_equal(job_said(job, "socket"), 0);
        job_forget(job);
    }
}

static void try_terms(struct rank *rank)
{
    /* Each rank's CPUs, and where rank 1's start; the two settings, or -1; threads and sockets. */
    static const int rows[][6] = {
        {1, 1, -1, -1, 0, 0},  {4, 0, -1, -1, 0, 0},   {16, 0, -1, -1, 4, 8}, {6, 6, -1, -1, 3, 9},
        {96, 0, -1, -1, 8, 8}, {16, 0, -1, 4, 4, 16},  {1, 1, -1, 4, 0, 4},   {1, 1, 2, 8, 2, 16},
        {16, 0, 0, 8, 0, 0},   {16, 0, 99, 9, 16, 64}, {16, 0, 5, 64, 5, 60},
    };
    byway_group *group = rank->group;
    for (size_t i = 0; i < BW_COUNT(rows); i++) {
        const int *row = rows[i];
        for (int owner = 0; owner < 2; owner++) {
            CPU_ZERO(&group->infos[owner].cpus);
            for (int cpu = 0; cpu < row[0]; cpu++)
                CPU_SET(cpu + owner * row[1], &group->infos[owner].cpus);
        }
        group->config->socket_threads = (struct bw_count){row[2] >= 0, row[2]};
        group->config->sockets_per_thread = (struct bw_count){row[3] >= 0, row[3]};
        struct bw_tcp_terms terms = bw_striping_terms(group, 1);
        CHECK((int)terms.threads == row[4] && (int)terms.sockets == row[5]);
    }
}

static void the_counts_follow_the_cpus_and_the_settings(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){.ranks = 2, .environment = TCP});
    job_run(job, 0, try_terms);
    job_end(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST_WITH("a busy pair of hosts", a_busy_pair_gets_the_sockets_that_the_settings_name,
                      .ranks = 2, .environment = SIX_SOCKETS),
        JOB_TEST_WITH("a busy pair of GPUs", a_busy_pair_gets_the_sockets_that_the_settings_name,
                      .ranks = 2, .gpu = true, .environment = SIX_SOCKETS),
        JOB_TEST(no_setting_is_needed_and_a_death_ends_the_wait),
        JOB_TEST(an_abort_takes_buffers_back_from_a_broken_endpoint),
        JOB_TEST(a_pair_does_without_if_it_must),
        JOB_TEST(the_counts_follow_the_cpus_and_the_settings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
