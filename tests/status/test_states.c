/* test_states [more]: byway-status tells each state of a job on several hosts, asked on the
 * first.
 */
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/status/ask.h"
#include "tests/support/buffer.h"
#include "tests/support/hosts.h"
#include "tests/support/regroup.h"

#define SLOW "tbf rate 8mbit burst 128k latency 5ms"
#define LARGE (24 * BW_MIB)

static void on_first_host(void)
{
    hosts_enter(0);
}

static void one_for_each_host(int rank)
{
    hosts_enter(2 * rank);
}

static struct job *join(int ranks, bool gpu, void (*before)(int))
{
    return job_join(&(struct job_options){ranks, false, gpu, PATIENT, before});
}

static void sum_in(byway_group *group)
{
    int32_t count = 1;
    byway_request request;
    CHECK_OK(byway_all_reduce(group, &count, &count, 1, BYWAY_INT32, BYWAY_SUM, NULL, &request));
    CHECK_OK(byway_wait(request));
    CHECK(count == byway_group_size(group));
}

static void sum(struct rank *rank)
{
    sum_in(rank->group);
}

static void begin_all_but(struct job *job, int ranks, int late, step_fn *step)
{
    for (int rank = 0; rank < ranks; rank++)
        if (rank != late)
            job_begin(job, rank, step);
}

static void no_job_is_an_answer_and_bad_usage_is_not(void **state)
{
    (void)state;
    expect_json(await_answer("No Byway job*", NULL), "groups", "[]");
    expect_match("*\nbyway_silent_processes 0\n*", ask_for_text(0, "--prometheus"));
    expect_match("*not both*", ask_for_text(2, "--json --prometheus"));
    expect_match("*PID takes a whole number*", ask_for_text(2, "train.py"));
    expect_match("*one PID at most*", ask_for_text(2, "1 2"));
    expect_match("*no process 2147483647*", ask_for_text(1, "2147483647"));
}

static void with_odd_names(int rank)
{
    static const char name[] = "a\"b\\c\n\033\xff";
    hosts_enter(rank);
    CHECK(!unshare(CLONE_NEWUTS) && !sethostname(name, sizeof name - 1));
}

static void join_with_labels(struct rank *rank)
{
    rank->options.labels = (int[]){10, 11, 12, 13};
    rank_join(rank);
}

static void a_rank_that_has_not_posted_is_named_in_every_format(void **state)
{
    (void)state;
    struct job *job = job_start(
        &(struct job_options){4, false, false, PATIENT " BYWAY_PATHS=tcp", with_odd_names});
    job_begin(job, 0, join_with_labels);
    await_answer("Process * is forming a group*", NULL);
    begin_all_but(job, 4, 0, join_with_labels);
    job_finish(job, EVERY_RANK);
    job_run(job, EVERY_RANK, sum);
    begin_all_but(job, 4, 2, sum);
    json_t *answer =
        await_answer("Rank 12 (pid *) has not posted collective #2 (all-reduce of 1 int32 by sum)*",
                     "waiting waiting not-posted waiting [2]");
    json_t *late = json_at(answer, "groups/0/ranks/2");
    assert_int_equal(json_array_size(json_at(answer, "groups")), 1);
    expect_json(answer, "format", "1");
    expect_json(answer, "groups/0/status", "\"ok\"");
    expect_json(answer, "groups/0/pairs", "[]");
    expect_json(late, "label", "12");
    expect_json(late, "collective", "2");
    assert_string_equal(json_string_value(json_at(late, "host")), "a\"b\\c\\x0a\\x1b\\xff");
    assert_int_equal(json_integer_value(json_at(late, "pid")), job_pid(job, 2));
    assert_true(json_real_value(json_at(late, "seconds")) >= 0.1);
    expect_match("Rank 12 *.\n\n*not-posted   rank 12, pid *waiting      ranks 10-11,13 *",
                 ask_for_text(0, ""));
    expect_match("*\nbyway_rank_waited_for{uid=\"0\",group=\"*\",rank=\"2\",label=\"12\","
                 "host=\"a\\\"b\\\\c\\\\x0a\\\\x1b\\\\xff\"} 1\n*",
                 ask_for_text(0, "--prometheus"));
    job_begin(job, 2, sum);
    job_finish(job, EVERY_RANK);
    await_answer("*", "idle idle idle idle []");
    job_let_go(job, 3);
    await_answer("*", "idle idle idle left []");
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

static void receive_from(struct rank *rank, int peer)
{
    byway_request request;
    CHECK_OK(byway_recv(rank->group, &(int32_t){0}, sizeof(int32_t), peer, NULL, &request));
    CHECK_OK(byway_wait(request));
}

static void receive_from_next(struct rank *rank)
{
    receive_from(rank, (rank->rank + 1) % rank->ranks);
}

static void receives_are_followed_to_their_cause_or_round_their_circle(void **state)
{
    (void)state;
    struct job *job = join(3, false, hosts_enter);
    begin_all_but(job, 3, 2, receive_from_next);
    json_t *answer = await_answer("Rank 2 * has not posted send #1 (4 bytes to rank 1)*",
                                  "waiting waiting not-posted [2]");
    expect_json(answer, "groups/0/ranks/0/call", "\"receive #1 (4 bytes from rank 1)\"");
    job_begin(job, 2, receive_from_next);
    await_answer("Ranks wait for each other:*rank 2 (*) for rank 0, in receive #1*",
                 "not-posted not-posted not-posted [0,1,2]");
}

/* Ranks 3 and 4 have a group of their own, and so do 2 and 3. The first host has neither. */
static void split_twice(struct rank *rank)
{
    static byway_group *groups[2];
    for (int low = 2; low < 4; low++)
        CHECK_OK(byway_group_split(rank->group,
                                   rank->rank == low || rank->rank == low + 1 ? 0 : BYWAY_NO_COLOUR,
                                   0, NULL, &groups[low - 2]));
    rank->kept = groups[1];
}

static void sum_where_it_is_kept(struct rank *rank)
{
    sum_in(rank->kept ? rank->kept : rank->group);
}

static void a_wait_is_followed_into_a_group_of_other_hosts(void **state)
{
    (void)state;
    char glob[64];
    struct job *job = join(5, false, hosts_enter);
    job_run(job, EVERY_RANK, split_twice);
    begin_all_but(job, 5, 4, sum_where_it_is_kept);
    snprintf(glob, sizeof glob, "Rank * (pid %d on *) has not posted*", (int)job_pid(job, 4));
    json_t *answer = await_answer(glob, "waiting waiting waiting not-posted not-posted [3,4]");
    assert_int_equal(json_array_size(json_at(answer, "groups")), 3);
    /* Now rank 3 is all that the whole group lacks, and it waits for rank 4 in the other. */
    job_begin(job, 4, sum);
    await_answer("Ranks wait for each other:*", "waiting waiting waiting not-posted waiting [3]");
}

static void on_named_hosts(int rank)
{
    hosts_enter(rank);
    CHECK(!unshare(CLONE_NEWUTS) && !sethostname(&(char){(char)('a' + rank / 2)}, 1));
}

/* Rank 0 is on the host that is asked, and the root of the tree. Rank 4 is the root of half of it.
 */
static void stopped_ranks_are_gone_round_and_a_dead_one_is_told_apart(void **state)
{
    (void)state;
    char pid[32];
    struct job *job = join(8, false, on_named_hosts);
    job_signal(job, 0, SIGSTOP);
    await_answer("Rank 0 * is silent*, but no rank*",
                 "silent idle idle idle idle idle idle idle []");
    snprintf(pid, sizeof pid, "%d", (int)job_pid(job, 0));
    expect_match("Rank 0 * is silent*", ask_for_text(0, pid));
    job_signal(job, 4, SIGSTOP);
    await_answer("*", "silent idle idle idle silent silent unreached unreached []");
    job_signal(job, 0, SIGCONT);
    job_signal(job, 4, SIGKILL);
    json_t *answer =
        await_answer("Group * has failed: rank 4 *", "idle idle idle idle dead idle idle idle []");
    expect_json(answer, "groups/0/status", "\"failed\"");
}

static void a_silent_rank_is_waited_for(void **state)
{
    (void)state;
    struct job *job = join(3, false, one_for_each_host);
    job_signal(job, 2, SIGSTOP);
    job_begin(job, EVERY_RANK, sum);
    await_answer("Rank 2 * is silent*needed for collective #1*", "waiting waiting silent [2]");
    job_signal(job, 2, SIGCONT);
    job_begin(job, 2, sum);
    job_finish(job, EVERY_RANK);
    job_signal(job, 0, SIGSTOP);
    json_t *answer = await_answer("Process * is silent*", NULL);
    assert_int_equal(json_integer_value(json_at(answer, "silent_pids/0")), job_pid(job, 0));
    job_signal(job, 0, SIGCONT);
    job_run(job, EVERY_RANK, sum);
    job_end(job);
}

static void a_pid_chooses_the_job_and_watching_repeats(void **state)
{
    (void)state;
    char arguments[64];
    FILE *output;
    struct job *threads = job_join(&(struct job_options){3, true, false, PATIENT, hosts_enter});
    join(2, false, hosts_enter);
    begin_all_but(threads, 3, 1, sum);
    json_t *answer = await_answer("Rank 1 *", "waiting not-posted waiting [1]");
    expect_json(answer, "groups/1/size", "2");
    snprintf(arguments, sizeof arguments, "%d", (int)getpid());
    expect_match("*3 ranks*2 ranks*", ask_for_text(0, arguments));
    snprintf(arguments, sizeof arguments, "%d --json --watch", (int)job_pid(threads, 0));
    pid_t watcher = ask_begin(arguments, &output);
    for (int line = 0; line < 2; line++) {
        answer = json_loadf(output, JSON_DISABLE_EOF_CHECK, NULL);
        assert_int_equal(json_array_size(json_at(answer, "groups")), 1);
        expect_json(answer, "groups/0/size", "3");
        json_decref(answer);
    }
    kill(watcher, SIGKILL);
    waitpid(watcher, NULL, 0);
    fclose(output);
}

static struct buffer buffer;
static struct gate gate;
static void *graph;

static void post_sum(struct rank *rank)
{
    CHECK_OK(byway_all_reduce(rank->group, buffer.data, buffer.data, 1, BYWAY_INT32, BYWAY_SUM,
                              &rank->on_stream, NULL));
}

static void prepare(struct rank *rank)
{
    buffer = buffer_make(rank, DEVICE, sizeof(int32_t), 0);
}

static void post_gated_sum(struct rank *rank)
{
    if (rank->rank)
        gate = gate_close(rank);
    post_sum(rank);
}

static void post_gated_send(struct rank *rank)
{
    if (rank->rank)
        gate = gate_close(rank);
    CHECK_OK(rank->rank
                 ? byway_send(rank->group, buffer.data, buffer.bytes, 0, &rank->on_stream, NULL)
                 : byway_recv(rank->group, buffer.data, buffer.bytes, 1, &rank->on_stream, NULL));
}

static void replay_gated_sum(struct rank *rank)
{
    capture_begin(rank);
    post_sum(rank);
    graph = capture_end(rank);
    if (rank->rank)
        gate = gate_close(rank);
    graph_replay(rank, graph);
}

static void go_on(struct rank *rank)
{
    if (rank->rank)
        gate_open(&gate);
    stream_drain(rank, rank->stream);
}

static void a_rank_behind_its_own_gpu_work_is_named(void **state)
{
    struct job *job = job_join(*state);
    job_run(job, EVERY_RANK, prepare);
    job_run(job, EVERY_RANK, post_gated_sum);
    await_answer("Rank 1 * is behind its own GPU work*collective #1 (all-reduce*",
                 "waiting stream-busy [1]");
    job_run(job, EVERY_RANK, go_on);
    job_run(job, EVERY_RANK, post_gated_send);
    await_answer("Rank 1 * is behind its own GPU work*send #1 (4 bytes to rank 0)*",
                 "waiting stream-busy [1]");
    job_run(job, EVERY_RANK, go_on);
    job_run(job, EVERY_RANK, replay_gated_sum);
    await_answer("Rank 1 * or its graph has yet to reach, collective #2*",
                 "waiting not-posted [1]");
    job_run(job, EVERY_RANK, go_on);
}

static void all_on_first_host(int rank)
{
    (void)rank;
    hosts_enter(0);
}

/* The simulator has a fault between GPUs 1 and 2. */
static void a_fallback_is_listed(void **state)
{
    (void)state;
    join(3, true, all_on_first_host);
    expect_json(await_answer("*ranks 1 and 2 use staged in place of p2p.", NULL), "groups/0/pairs",
                "[{\"a\":1,\"b\":2,\"path\":\"staged\",\"rails_up\":0,\"rails\":0,\"degraded\":"
                "\"fallback\"}]");
    expect_match("*\nbyway_pair_degraded{*a=\"1\",b=\"2\",path=\"staged\",cause=\"fallback\"} 1\n*",
                 ask_for_text(0, "--prometheus"));
}

static bool administer(const char *command)
{
    char line[128];
    snprintf(line, sizeof line, "PATH=$PATH:/usr/sbin:/sbin %s", command);
    return system(line) == 0;
}

/* Ranks are busy meanwhile, so a child does it. */
static void administer_host(int host, const char *command)
{
    int status;
    fflush(NULL);
    pid_t pid = fork();
    if (!pid) {
        one_for_each_host(host);
        _exit(!administer(command));
    }
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
}

static void move_much(struct rank *rank, bool by_collective)
{
    byway_request request;
    void *data = calloc(1, LARGE);
    if (by_collective)
        CHECK_OK(byway_broadcast(rank->group, data, data, LARGE, BYWAY_UINT8, 1, NULL, &request));
    else if (rank->rank)
        CHECK_OK(byway_send(rank->group, data, LARGE, 0, NULL, &request));
    else
        CHECK_OK(byway_recv(rank->group, data, LARGE, 1, NULL, &request));
    CHECK_OK(byway_wait(request));
    free(data);
}

static void broadcast_much(struct rank *rank)
{
    move_much(rank, true);
}

static void send_much(struct rank *rank)
{
    move_much(rank, false);
}

static void a_slow_link_is_named(void **state)
{
    (void)state;
    if (!administer("tc qdisc add dev lo root " SLOW) || !administer("tc qdisc del dev lo root")) {
        print_message("it needs tc(8) and the kernel's tbf\n");
        skip();
    }
    struct job *job = join(2, false, one_for_each_host);
    for (int kind = 0; kind < 2; kind++) {
        administer_host(1, "tc qdisc add dev eth1 root " SLOW);
        job_begin(job, EVERY_RANK, kind ? send_much : broadcast_much);
        json_t *answer =
            await_answer(kind ? "The tcp link between * holds up @(send|receive) #1*still moving."
                              : "The tcp link between * holds up collective #1*still moving.",
                         "moving moving [0,1]");
        expect_json(answer, "groups/0/pairs/0/degraded", "\"slow\"");
        administer_host(1, "tc qdisc del dev eth1 root");
        job_finish(job, EVERY_RANK);
    }
}

static void a_cut_link_is_gone_round_and_listed(void **state)
{
    (void)state;
    job_join(&(struct job_options){
        3, false, false, PATIENT " BYWAY_PATHS=tcp BYWAY_TIMEOUT_STALL=2", one_for_each_host});
    administer_host(0, "ip neighbour replace 10.88.0.2 dev eth1 lladdr 02:00:00:00:00:01");
    json_t *answer =
        await_answer("*ranks 0 and 1 use tcp, and no heartbeat has crossed*", "idle idle idle []");
    expect_json(answer, "groups/0/pairs/0/degraded", "\"cut\"");
    administer_host(0, "ip neighbour del 10.88.0.2 dev eth1");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(no_job_is_an_answer_and_bad_usage_is_not),
        JOB_TEST(a_rank_that_has_not_posted_is_named_in_every_format),
        JOB_TEST(receives_are_followed_to_their_cause_or_round_their_circle),
        JOB_TEST(a_wait_is_followed_into_a_group_of_other_hosts),
        JOB_TEST(stopped_ranks_are_gone_round_and_a_dead_one_is_told_apart),
        JOB_TEST_WITH("busy_kernels", a_rank_behind_its_own_gpu_work_is_named, 2, false, true,
                      PATIENT, hosts_enter),
        JOB_TEST(a_fallback_is_listed),
    };
    const struct CMUnitTest more[] = {
        JOB_TEST(a_silent_rank_is_waited_for),
        JOB_TEST(a_pid_chooses_the_job_and_watching_repeats),
        JOB_TEST_WITH("busy_streams", a_rank_behind_its_own_gpu_work_is_named, 2, false, true,
                      PATIENT " " ONE_GPU, hosts_enter),
        JOB_TEST_WITH("busy_over_tcp", a_rank_behind_its_own_gpu_work_is_named, 2, false, true,
                      PATIENT, one_for_each_host),
        JOB_TEST(a_slow_link_is_named),
        JOB_TEST(a_cut_link_is_gone_round_and_listed),
    };
    if (!hosts_make(2))
        return SKIPPED;
    before_asking = on_first_host;
    if (argc > 1 && !strcmp(argv[1], "more"))
        return cmocka_run_group_tests(more, NULL, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
