/* A rank dies or freezes, in set-up or in a transfer. The deadlines that are not under test are
 * left long, so a test that relied on one of them would be reported as hanging. */
#include <signal.h>
#include <unistd.h>

#include "tests/support/buffer.h"
#include "tests/support/regroup.h"

static const char *expected; /* set before the ranks are forked */
static enum memory kind;
static bool registered;

static struct buffer buffer;
static byway_request request;

static void make_buffer(struct rank *rank)
{
    buffer = buffer_make(rank, kind, 40 * BW_MIB, 0);
    if (registered)
        buffer_register(&buffer);
}

/* Rank 0 sends more than a ring holds to rank 2, and rank 1 waits for rank 0, which is healthy. */
static void post(struct rank *rank)
{
    if (rank->rank == 0)
        CHECK_OK(byway_send(rank->group, buffer.data, buffer.bytes, 2, &rank->on_stream, &request));
    else if (rank->rank == 1)
        CHECK_OK(byway_recv(rank->group, buffer.data, buffer.bytes, 0, &rank->on_stream, &request));
}

static void expect_failure(struct rank *rank)
{
    CHECK_FAILS(byway_wait(request), BYWAY_ERR_PEER, expected);
    stream_drain(rank, rank->stream);
    CHECK_FAILS(byway_send(rank->group, NULL, 0, 0, NULL, NULL), BYWAY_ERR_PEER, expected);
    CHECK_OK(byway_group_abort(rank->group));
    CHECK_FAILS(byway_group_destroy(rank->group), BYWAY_ERR_PEER, expected);
    rank->group = NULL;
}

static void leave_a_worker(struct rank *rank)
{
    pid_t test = getppid();
    pid_t worker = fork();
    CHECK(worker >= 0);
    if (worker)
        return;
    CHECK_FAILS(byway_group_status(rank->group), BYWAY_ERR_ARGUMENT, "forked child");
    CHECK_OK(byway_group_destroy(rank->group));
    close(STDOUT_FILENO);
    for (bw_time end = bw_after(300 * BW_SECOND); !kill(test, 0) && bw_now() < end;)
        bw_wait_fds(NULL, 0, bw_after(50 * BW_MS));
    _exit(0);
}

static void lose_rank_2(bool gpu, const char *environment, int signal, step_fn *first)
{
    expected = signal == SIGKILL ? "exited or was killed" : "is stopped or frozen";
    struct job *job =
        job_join(&(struct job_options){.ranks = 3, .gpu = gpu, .environment = environment});
    job_run(job, EVERY_RANK, make_buffer);
    if (first)
        job_run(job, 2, first);
    job_run(job, EVERY_RANK, post);
    job_signal(job, 2, signal);
    job_run(job, EVERY_RANK, expect_failure);
    assert_true(job_said(job, "rank 2 on ") > 0);
    job_end(job);
}

static void lose_on_every_path(const char *environment, const char *staged, int signal)
{
    for (int way = 0; way < 5; way++) {
        kind = way < 2 ? HOST : DEVICE;
        registered = way == 3;
        lose_rank_2(way > 0, way == 4 ? staged : environment, signal, NULL);
    }
}

static void killed_in_a_transfer(void **state)
{
    (void)state;
    lose_on_every_path(PATIENT, PATIENT " BYWAY_PATHS=staged", SIGKILL);
}

static void stopped_in_a_transfer(void **state)
{
    (void)state;
    lose_on_every_path("BYWAY_TIMEOUT_PEER=2", "BYWAY_TIMEOUT_PEER=2 BYWAY_PATHS=staged", SIGSTOP);
}

static void killed_with_a_forked_worker_left(void **state)
{
    (void)state;
    kind = HOST;
    registered = false;
    lose_rank_2(false, PATIENT, SIGKILL, leave_a_worker);
}

static void fail_to_join(struct rank *rank)
{
    CHECK_FAILS(byway_group_create(&rank->options, &rank->group), BYWAY_ERR_PEER, expected);
}

static void killed_while_the_others_wait_for_a_straggler(void **state)
{
    (void)state;
    expected = "rank 1 exited or was killed";
    struct job *job =
        job_start(&(struct job_options){.ranks = 4, .environment = PATIENT " BYWAY_LOG=debug"});
    for (int rank = 0; rank < 3; rank++)
        job_begin(job, rank, fail_to_join);
    job_await(job, "has come", 2);
    job_signal(job, 1, SIGKILL);
    job_finish(job, EVERY_RANK);
    job_end(job);
}

static void killed_during_the_probe(void **state)
{
    (void)state;
    expected = "rank 1 on ";
    struct job *job = job_start(&(struct job_options){
        .ranks = 3,
        .gpu = true,
        .environment = PATIENT
        " BYWAY_LOG=debug BYWAY_PROBE=always BYWAY_TIMEOUT_PROBE=1000 BWSIM_FAULTS=hang:0-1"});
    job_begin(job, EVERY_RANK, fail_to_join);
    job_await(job, "rank 0 is trying p2p with rank 1", 1);
    job_signal(job, 1, SIGKILL);
    job_finish(job, EVERY_RANK);
    job_end(job);
}

/* The last test needs three simulated GPUs; the others run on any. */
int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(killed_in_a_transfer),
        JOB_TEST(stopped_in_a_transfer),
        JOB_TEST(killed_with_a_forked_worker_left),
        JOB_TEST(killed_while_the_others_wait_for_a_straggler),
        JOB_TEST(killed_during_the_probe),
    };
    if (!machine_has_gpu())
        return SKIPPED;
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
