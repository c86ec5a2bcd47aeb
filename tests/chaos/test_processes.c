/* A rank's process forks, exits without destroying its group, or leaves a file behind. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/collectives/act.h"
#include "tests/support/holdings.h"
#include "tests/support/regroup.h"

#define REFUSED(call) CHECK_FAILS(call, BYWAY_ERR_ARGUMENT, "forked child")

static atomic_int hook_calls;
static byway_hook *hook;
static byway_memory *memory;
static byway_request request;
static struct buffer buffer;

static void count_call(const byway_call *call, byway_status status, void *context)
{
    (void)call, (void)status, (void)context;
    hook_calls++;
}

/* Rank 0 is left with a receive and a collective in flight, and a call recorded in its batch. */
static void get_busy(struct rank *rank)
{
    byway_hook_options options = {sizeof options, "count", NULL, count_call};
    rank_join(rank);
    exchange_some(rank);
    buffer = buffer_make(rank, best_memory(rank), 2 * BW_MIB, 0);
    buffer_fill(&buffer, rank->rank);
    memory = buffer_register(&buffer);
    CHECK_OK(byway_hook_add(rank->group, &options, &hook));
    if (rank->rank)
        return;
    byway_op_options recorded = in_batch(rank);
    CHECK_OK(byway_recv(rank->group, buffer.data, buffer.bytes, 1, &rank->on_stream, NULL));
    CHECK_OK(byway_barrier(rank->group, &rank->on_stream, &request));
    CHECK_OK(byway_barrier(rank->group, &recorded, NULL));
    CHECK_OK(byway_send(rank->group, NULL, 0, 1, &recorded, NULL));
}

static void try_every_call(struct rank *rank)
{
    byway_group *group = rank->group;
    byway_group *made;
    byway_path path;
    byway_id id;
    bool done;
    REFUSED(byway_wait(request));
    REFUSED(byway_test(request, &done));
    REFUSED(byway_batch_post(rank->batch));
    REFUSED(byway_send(group, NULL, 0, 1, NULL, NULL));
    REFUSED(byway_recv(group, NULL, 0, 1, NULL, NULL));
    REFUSED(byway_barrier(group, NULL, NULL));
    REFUSED(byway_memory_register(group, &id, sizeof id, &memory, NULL));
    REFUSED(byway_memory_deregister(memory, NULL));
    REFUSED(byway_hook_add(group, &(byway_hook_options)BYWAY_HOOK_OPTIONS_INIT, NULL));
    REFUSED(byway_hook_remove(hook));
    REFUSED(byway_group_set_nan_check(group, true));
    REFUSED(byway_group_split(group, 0, 0, NULL, &made));
    REFUSED(byway_group_shrink(group, NULL, 0, NULL, &made));
    REFUSED(byway_group_grow(group, 3, NULL, &made));
    REFUSED(byway_group_grow_id(group, &id));
    REFUSED(byway_group_path(group, 1, &path));
    REFUSED(byway_group_counters(group, 1, &(byway_counters)BYWAY_COUNTERS_INIT));
    REFUSED(byway_group_wait(group));
    REFUSED(byway_group_test(group, &done));
    REFUSED(byway_group_status(group));
    REFUSED(byway_group_abort(group));
    CHECK(byway_group_lost_rank(group) == -1);
    CHECK_OK(byway_group_discard(group));
    CHECK_OK(byway_group_destroy(group));
    byway_batch_destroy(rank->batch);
    CHECK(!hook_calls);
}

static int count_sockets(void)
{
    int count = 0;
    for (int fd = STDERR_FILENO + 1; fd < 200; fd++) {
        struct stat file;
        count += !fstat(fd, &file) && S_ISSOCK(file.st_mode);
    }
    return count;
}

static _Noreturn void be_child(struct rank *rank)
{
    CHECK(!count_sockets() && !holdings_now().mappings);
    try_every_call(rank);
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    _exit(0); /* their locks do not survive the fork of a process that has threads */
#else
    byway_group *own[2];
    CHECK_OK(byway_group_create_all(NULL, 2, NULL, own));
    CHECK_OK(byway_group_destroy(own[0]));
    CHECK_OK(byway_group_destroy(own[1]));
    exit(0);
#endif
}

/* The id that was made before the fork still serves afterwards. */
static void fork_a_child(struct rank *rank)
{
    byway_group_options options = BYWAY_GROUP_OPTIONS_INIT;
    byway_group *group;
    byway_id id;
    int status;
    CHECK_OK(byway_id_create(&id));
    pid_t child = fork();
    if (!child)
        be_child(rank);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    options.id = &id;
    options.rank = 0;
    options.ranks = 1;
    CHECK_OK(byway_group_create(&options, &group));
    CHECK_OK(byway_group_destroy(group));
}

static void go_on(struct rank *rank)
{
    byway_op_options recorded = in_batch(rank);
    if (rank->rank) {
        CHECK_OK(byway_send(rank->group, buffer.data, buffer.bytes, 0, &rank->on_stream, NULL));
        CHECK_OK(byway_barrier(rank->group, &rank->on_stream, NULL));
        CHECK_OK(byway_barrier(rank->group, &recorded, NULL));
        CHECK_OK(byway_recv(rank->group, NULL, 0, 0, &recorded, NULL));
    }
    CHECK_OK(byway_batch_post(rank->batch));
    CHECK_OK(byway_group_wait(rank->group));
    CHECK(hook_calls == 4);
    buffer_check(&buffer, 1);
    buffer_deregister(&buffer, memory);
    buffer_free(&buffer);
}

static const struct job_options ways[] = {
    {2, false, false, PATIENT},
    {2, false, true, PATIENT " BYWAY_PROBE=never"},
    {2, false, true, PATIENT " BYWAY_PATHS=tcp"},
};

static void a_child_is_refused_and_its_parent_goes_on(void **state)
{
    (void)state;
    for (size_t i = 0; i < BW_COUNT(ways); i++) {
        struct job *job = job_start(&ways[i]);
        job_run(job, EVERY_RANK, get_busy);
        job_run(job, 0, fork_a_child);
        job_run(job, EVERY_RANK, go_on);
        job_end(job);
        assert_int_equal(job_said(job, "byway:"), 0);
    }
}

static void exit_now(struct rank *rank)
{
    (void)rank;
    exit(0);
}

/* Rank 1 has nothing in flight, so its exit is a departure in good order. */
static void hear_of_the_exit(struct rank *rank)
{
    const char *cause = rank->rank ? "exited or was killed" : "rank 1 left the group";
    CHECK(await_failure(rank->group) == BYWAY_ERR_PEER && error_says(cause));
    CHECK(byway_group_lost_rank(rank->group) == (rank->rank ? 0 : -1));
    if (!rank->rank)
        CHECK_FAILS(byway_wait(request), BYWAY_ERR_PEER, cause);
    CHECK_OK(byway_group_abort(rank->group));
    stream_drain(rank, rank->stream);
    exit(0);
}

static void expect_clean_exit(struct job *job, int rank, step_fn *step)
{
    siginfo_t info;
    job_begin(job, rank, step);
    assert_int_equal(waitid(P_PID, job_pid(job, rank), &info, WEXITED | WNOWAIT), 0);
    assert_true(info.si_code == CLD_EXITED && info.si_status == 0);
    job_signal(job, rank, SIGKILL);
}

/* Rank 0 has work in flight, and rank 1 is awaited. The other then exits with a failed group. */
static void an_exit_without_destroy_is_clean_and_the_peer_is_told(void **state)
{
    (void)state;
    for (size_t i = 0; i < 2 * BW_COUNT(ways); i++) {
        struct job *job = job_start(&ways[i / 2]);
        job_run(job, EVERY_RANK, get_busy);
        expect_clean_exit(job, (int)i % 2, exit_now);
        expect_clean_exit(job, !(i % 2), hear_of_the_exit);
    }
}

static void only_old_abandoned_sockets_are_cleared_away(void **state)
{
    (void)state;
    enum {
        ABANDONED,
        RECENT,
        IN_USE,
        FOREIGN,
        KINDS
    };
    static char setting[] = "BYWAY_SOCKET_DIR=/tmp/byway-sockets.XXXXXX";
    const char *folder = mkdtemp(setting + sizeof "BYWAY_SOCKET_DIR");
    struct sockaddr_un addresses[KINDS];
    int fds[KINDS];
    assert_non_null(folder);
    for (int kind = 0; kind < KINDS; kind++) {
        struct sockaddr_un *address = &addresses[kind];
        *address = (struct sockaddr_un){AF_UNIX};
        snprintf(address->sun_path, sizeof address->sun_path, "%s/%s-%016x", folder,
                 kind == FOREIGN ? "other" : "byway", kind);
        fds[kind] = socket(AF_UNIX, SOCK_STREAM, 0);
        assert_int_equal(bind(fds[kind], (struct sockaddr *)address, sizeof *address), 0);
        assert_true(kind == RECENT || !utimes(address->sun_path, (struct timeval[2]){{1}, {1}}));
        if (kind != IN_USE)
            close(fds[kind]);
    }
    job_end(job_join(&(struct job_options){.ranks = 2, .environment = setting}));
    for (int kind = 0; kind < KINDS; kind++)
        assert_int_equal(unlink(addresses[kind].sun_path), kind == ABANDONED ? -1 : 0);
    close(fds[IN_USE]);
    assert_int_equal(rmdir(folder), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(a_child_is_refused_and_its_parent_goes_on),
        JOB_TEST(an_exit_without_destroy_is_clean_and_the_peer_is_told),
        JOB_TEST(only_old_abandoned_sockets_are_cleared_away),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
