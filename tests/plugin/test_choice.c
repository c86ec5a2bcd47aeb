/* Which plug-in a group takes, and what it does instead if that does not work. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/plugin/common.h"
#include "tests/support/holdings.h"

#define QUICK "BYWAY_TIMEOUT_PROBE=50ms "

/* Set before the ranks are forked. */
static const char *for_rank_1;
static byway_path expected_path;
static const char *expected_text;

static void set_on_rank_1(int rank)
{
    if (rank == 1 && for_rank_1)
        putenv((char *)for_rank_1);
}

static void exchange_and_check(struct rank *rank)
{
    byway_reason reason = BYWAY_REASON_INIT;
    exchange_some(rank);
    CHECK(path_to(rank, rank->peer) == expected_path);
    CHECK_OK(byway_group_reason(rank->group, rank->peer, BYWAY_PATH_RDMA, &reason));
    if (!strstr(reason.why, expected_text))
        rank_fail(__FILE__, __LINE__, reason.why);
}

static struct job *start(const char *settings, const char *only_for_rank_1)
{
    for_rank_1 = only_for_rank_1;
    return job_start(&(struct job_options){2, .environment = settings, .before = set_on_rank_1});
}

/* The reason for `rdma` has the text, and so has the warning, if there is one. */
static void run(const char *settings, const char *only_for_rank_1, byway_path path, int warnings,
                const char *text)
{
    expected_path = path;
    expected_text = text;
    struct job *job = start(settings, only_for_rank_1);
    job_run(job, EVERY_RANK, rank_join);
    job_run(job, EVERY_RANK, exchange_and_check);
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), warnings);
    assert_int_equal(job_said(job, text), warnings);
    job_forget(job);
}

static void expect_plugin(const char *settings)
{
    run(settings, NULL, BYWAY_PATH_RDMA, 0, "through the plug-in test");
}

static void expect_fallback(const char *settings, const char *only_for_rank_1, const char *cause)
{
    run(settings, only_for_rank_1, BYWAY_PATH_TCP, 1, cause);
}

static void fail_to_join(struct rank *rank)
{
    CHECK_FAILS(byway_group_create(&rank->options, &rank->group), BYWAY_ERR_NO_PATH, expected_text);
}

static void expect_failure(const char *settings, const char *cause)
{
    expected_text = cause;
    struct job *job = start(settings, NULL);
    job_run(job, EVERY_RANK, fail_to_join);
    job_end(job);
    assert_int_equal(job_said(job, "using tcp"), 0);
    job_forget(job);
}

static void it_is_found_as_nccl_finds_it(void **state)
{
    (void)state;
    expect_plugin(REMOTE); /* as libnccl-net.so */
    expect_plugin(PLUGIN);
    expect_plugin(REMOTE "NCCL_NET_PLUGIN=libnccl-net-test.so");
    expect_plugin(REMOTE "NCCL_NET_PLUGIN=absent,," TEST_PLUGIN_FILE);
    expect_plugin(REMOTE "NCCL_NET=TEST");
}

static void every_version_works_and_two_may_meet(void **state)
{
    (void)state;
    for (int version = 6; version <= 11; version++) {
        char setting[32];
        snprintf(setting, sizeof setting, "TEST_PLUGIN_VERSION=%d", version);
        run(PLUGIN, setting, BYWAY_PATH_RDMA, 0, "through the plug-in test");
    }
}

static void settings_can_leave_it_out(void **state)
{
    (void)state;
    run(REMOTE "NCCL_NET_PLUGIN=None", NULL, BYWAY_PATH_TCP, 0, "denied by NCCL_IB_DISABLE=1");
    run(PLUGIN "NCCL_NET=socket", NULL, BYWAY_PATH_TCP, 0, "denied by NCCL_NET=socket");
}

static void a_rule_is_obeyed_or_the_group_fails(void **state)
{
    (void)state;
    expect_failure(PLUGIN "NCCL_NET=Other", "NCCL_NET is Other, but the plug-in is named test");
    expect_failure(PLUGIN "NCCL_NET=IB", "denied by NCCL_NET=IB");
    expect_failure(REMOTE "NCCL_NET=test NCCL_NET_PLUGIN=none", "NCCL_NET_PLUGIN is none");
    expect_failure(PLUGIN "NCCL_NET=test TEST_PLUGIN_FAULT=fail:init", "told to fail in init");
    expect_failure(PLUGIN "BYWAY_PATHS=rdma TEST_PLUGIN_FAULT=fail:init", "told to fail in init");
    expect_failure(PLUGIN "BYWAY_ON_FALLBACK=fail TEST_PLUGIN_FAULT=corrupt", "wrong bytes");
}

static void one_that_cannot_start_is_told_of_once(void **state)
{
    (void)state;
    expect_fallback(REMOTE "NCCL_NET_PLUGIN=absent", NULL, "libnccl-net-absent.so: cannot open");
    expect_fallback(REMOTE "NCCL_NET_PLUGIN=/proc/version", NULL,
                    "cannot be loaded: /proc/version");
    expect_fallback(PLUGIN "TEST_PLUGIN_VERSION=5", NULL, "has none of versions 6 to 12");
    expect_fallback(REMOTE "TEST_PLUGIN_FAULT=fail:init", NULL,
                    "on rank 0, init() of the plug-in test failed with error 2: told to fail");
    expect_fallback(PLUGIN "TEST_PLUGIN_FAULT=offload", NULL, "needs NCCL's kernels");
}

/* Container images bring a plug-in for InfiniBand to machines that have none. */
static void one_without_a_device_matters_only_if_it_was_named(void **state)
{
    (void)state;
    run(REMOTE "TEST_PLUGIN_FAULT=no-device BYWAY_ON_FALLBACK=fail", NULL, BYWAY_PATH_TCP, 0,
        "denied by NCCL_IB_DISABLE=1");
    expect_fallback(PLUGIN "TEST_PLUGIN_FAULT=no-device", NULL, "the plug-in test has no device");
}

static void exchange_without_loading(struct rank *rank)
{
    exchange_some(rank);
    CHECK(!dlopen("libnccl-net.so", RTLD_NOW | RTLD_NOLOAD));
}

static void a_job_on_one_host_loads_none(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){2});
    job_run(job, EVERY_RANK, exchange_without_loading);
    job_end(job);
}

static void all_ranks_need_the_same_one(void **state)
{
    (void)state;
    expect_fallback(PLUGIN, "NCCL_NET_PLUGIN=none", "has the plug-in test, but rank 1 has none");
    expect_fallback(PLUGIN, "TEST_PLUGIN_NAME=other", "but rank 1 has other");
    expect_fallback(PLUGIN, "TEST_PLUGIN_FAULT=fail:listen", "on rank 1, listen() of");
}

static void it_is_proved_with_bytes(void **state)
{
    (void)state;
    expect_fallback(PLUGIN, "TEST_PLUGIN_FAULT=corrupt",
                    "on rank 1, the plug-in test delivered wrong");
    expect_fallback(PLUGIN QUICK "TEST_PLUGIN_FAULT=lose", NULL, "on rank 0, the plug-in");
}

static void duplicate(struct rank *rank)
{
    byway_group *copy;
    CHECK_OK(byway_group_split(rank->group, 0, rank->rank, NULL, &copy));
    CHECK_OK(byway_group_destroy(copy));
}

static void a_start_that_never_ends_is_given_up(void **state)
{
    (void)state;
    expected_path = BYWAY_PATH_TCP;
    expected_text = "has not returned from init()";
    struct job *job = start(PLUGIN "BYWAY_TIMEOUT_PROBE=100ms TEST_PLUGIN_FAULT=block:init", NULL);
    job_run(job, EVERY_RANK, rank_join);
    job_run(job, EVERY_RANK, exchange_and_check);
    job_run(job, EVERY_RANK, duplicate);
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), 2);
    assert_int_equal(job_said(job, expected_text), 1);
    assert_int_equal(job_said(job, "still starting for an earlier group"), 1);
}

static struct holdings before;

static void leave_nothing_behind(struct rank *rank)
{
    CHECK_OK(byway_group_destroy(rank->group));
    rank->group = NULL;
    CHECK(holdings_are_within(before));
    CHECK(!net()->comms && !net()->keys && !net()->closed_busy);
}

static void join_and_exchange(struct rank *rank)
{
    before = holdings_now();
    rank_join(rank);
    exchange_some(rank);
    float number = 1;
    byway_request request;
    CHECK_OK(byway_all_reduce(rank->group, &number, &number, 1, BYWAY_FLOAT32, BYWAY_SUM, NULL,
                              &request));
    CHECK_OK(byway_wait(request));
}

static bool is_unused_for_a_while(void *unused)
{
    (void)unused;
    uint64_t calls = net()->calls;
    bw_wait_fds(NULL, 0, bw_after(300 * BW_MS));
    return net()->calls == calls;
}

static void come_to_rest(struct rank *rank)
{
    (void)rank;
    CHECK(bw_wait_until(is_unused_for_a_while, NULL, bw_after(60 * BW_SECOND)));
}

static void an_idle_group_does_not_poll_and_ends_cleanly(void **state)
{
    (void)state;
    struct job *job = start(PLUGIN "BYWAY_LOG=info", NULL);
    job_run(job, EVERY_RANK, join_and_exchange);
    job_run(job, EVERY_RANK, come_to_rest);
    job_run(job, EVERY_RANK, leave_nothing_behind);
    job_end(job);
    assert_int_equal(job_said(job, "the plug-in test, version 12, works on test0"), 2);
}

static void verbs_come_next(void **state)
{
    (void)state;
    expected_text = "test data arrived intact";
    expected_path = BYWAY_PATH_RDMA;
    struct job *job =
        start("BYWAY_PATHS=rdma NCCL_NET_PLUGIN=" TEST_PLUGIN_FILE, "TEST_PLUGIN_FAULT=corrupt");
    job_run(job, EVERY_RANK, rank_join);
    job_run(job, EVERY_RANK, exchange_and_check);
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), 1);
    assert_int_equal(job_said(job, "using verbs, not a network plug-in: on rank 1"), 1);
}

/* With `verbs`, the machine has an RDMA device. */
int main(int argc, char **argv)
{
    const struct CMUnitTest verbs[] = {JOB_TEST(verbs_come_next)};
    if (argc > 1 && !strcmp(argv[1], "verbs"))
        return cmocka_run_group_tests(verbs, NULL, NULL) != 0;
    const struct CMUnitTest tests[] = {
        JOB_TEST(it_is_found_as_nccl_finds_it),
        JOB_TEST(every_version_works_and_two_may_meet),
        JOB_TEST(settings_can_leave_it_out),
        JOB_TEST(a_rule_is_obeyed_or_the_group_fails),
        JOB_TEST(one_that_cannot_start_is_told_of_once),
        JOB_TEST(one_without_a_device_matters_only_if_it_was_named),
        JOB_TEST(a_job_on_one_host_loads_none),
        JOB_TEST(all_ranks_need_the_same_one),
        JOB_TEST(it_is_proved_with_bytes),
        JOB_TEST(a_start_that_never_ends_is_given_up),
        JOB_TEST(an_idle_group_does_not_poll_and_ends_cleanly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
