/* A connection's path is chosen, proved and explained as a group's is. It needs simulated GPUs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/agent/trial.h"

/* A verdict about a broken link must not be cached for the other cases. */
#define FAULT(fault) "BYWAY_CACHE_DIR=/dev/null BWSIM_FAULTS=" fault " "

struct scene {
    const char *environment;
    const char *rule; /* in the policy of one agent */
    int ruled;
    const char *path;      /* or NULL if the connect fails */
    byway_verdict verdict; /* on p2p */
    const char *why;       /* or why it fails */
    const char *warning;   /* which each connection gives once */
};

static const struct scene *scene;
static char policy[] = "/tmp/byway-policy.XXXXXX";

static void start_with_policy(struct rank *rank)
{
    agent_end(rank);
    rank->options.policy_file = policy;
    agent_start(rank);
}

static void check_reason(struct rank *rank)
{
    byway_reason reason = BYWAY_REASON_INIT;
    CHECK(is_over(peers[rank->rank], scene->path));
    CHECK_OK(byway_peer_reason(peers[rank->rank], BYWAY_PATH_P2P, &reason));
    CHECK(reason.verdict == scene->verdict);
    CHECK(!scene->why || strstr(reason.why, scene->why) || !strcmp(reason.code, scene->why));
}

/* The agent still serves afterwards, if only to refuse again. */
static void fail_to_connect(struct rank *rank)
{
    byway_peer *peer = NULL;
    for (int i = 0; i < 2; i++)
        CHECK_FAILS(byway_peer_connect(agents[rank->rank], &board->addresses[rank->peer], &peer),
                    BYWAY_ERR_NO_PATH, scene->why);
    CHECK(!peer);
}

static void play(void **state)
{
    scene = *state;
    struct job *job =
        agents_start(&(struct job_options){2, .gpu = true, .environment = scene->environment});
    if (scene->rule) {
        FILE *file = fopen(policy, "w");
        fprintf(file, "version: 1\nrules:\n  - {name: the test's rule, %s}\n", scene->rule);
        fclose(file);
        job_run(job, scene->ruled, start_with_policy);
        assert_int_equal(unlink(policy), 0); /* it is read only during the create */
    }
    if (!scene->path) {
        job_run(job, 0, fail_to_connect);
        agents_end(job);
        return;
    }
    for (int rank = 0; rank < 2; rank++)
        job_run(job, rank, agent_connect);
    job_run(job, EVERY_RANK, check_reason);
    job_run(job, EVERY_RANK, move_some);
    agents_end(job);
    assert_int_equal(job_said(job, "byway:"), scene->warning ? 2 : 0);
    if (scene->warning) {
        assert_int_equal(job_said(job, scene->warning), 2);
        assert_true(job_said(job, "agent 0") >= 2 && job_said(job, "agent 1") >= 2);
    }
}

static struct buffer managed;

static void offer_managed_memory(struct rank *rank)
{
    managed = buffer_make(rank, MANAGED, 5000, 0);
    board->keys[rank->rank] = key_of(region_of(&managed, READ_WRITE));
}

static void import_twice(struct rank *rank)
{
    bool forbidden = getenv("BYWAY_ON_FALLBACK");
    for (int i = 0; i < 2; i++) {
        byway_region *region;
        byway_status status = byway_region_import(peers[rank->rank], &board->keys[1], &region);
        CHECK(status == (forbidden ? BYWAY_ERR_NO_PATH : BYWAY_OK));
        CHECK(!forbidden || error_says("cannot be mapped"));
    }
}

static void memory_that_cannot_be_mapped_is_a_fallback(void **state)
{
    (void)state;
    for (int forbidden = 0; forbidden < 2; forbidden++) {
        struct job *job = agents_join(
            &(struct job_options){2, false, true, forbidden ? "BYWAY_ON_FALLBACK=fail" : ""});
        job_run(job, EVERY_RANK, offer_managed_memory);
        job_run(job, 0, import_twice);
        job_run(job, EVERY_RANK, move_some);
        agents_end(job);
        assert_int_equal(job_said(job, "using host memory for a region, not p2p"), !forbidden);
        assert_int_equal(job_said(job, "byway:"), !forbidden);
    }
}

#define SCENE(name, ...) \
    ((struct CMUnitTest){name, play, NULL, job_teardown, &(struct scene){__VA_ARGS__}})

int main(void)
{
    const char *bypassed = "using staged, not p2p";
    const char *rule = "the test's rule";
    const struct CMUnitTest tests[] = {
        SCENE("a rule denies p2p", .rule = "deny: p2p", EVERY_RANK, "staged", BYWAY_VERDICT_DENIED,
              rule),
        SCENE("a rule does not match", .rule = "match: {same_host: false}, deny: p2p", EVERY_RANK,
              "p2p", BYWAY_VERDICT_PROVED),
        SCENE("one agent's rule binds both", .rule = "paths: tcp", 1, "tcp", BYWAY_VERDICT_DENIED,
              rule, "allows tcp"),
        SCENE("a rule leaves no path", "BYWAY_PATHS=p2p", "deny: p2p", EVERY_RANK, .why = rule),
        SCENE("writes vanish", FAULT("drop:0-1"), .path = "staged", BYWAY_VERDICT_FAILED,
              "did not receive", bypassed),
        SCENE("writes vanish, without the probe", FAULT("drop:0-1") "BYWAY_PROBE=never",
              .path = "staged", BYWAY_VERDICT_FAILED, "did not receive", bypassed),
        SCENE("reads give zeros", FAULT("no-read:0-1"), .path = "staged", BYWAY_VERDICT_FAILED,
              NULL, bypassed),
        SCENE("handles do not open", FAULT("no-ipc:0-1"), .path = "staged", BYWAY_VERDICT_FAILED,
              "could not map", bypassed),
        SCENE("peer access is not advertised", FAULT("no-peer:0-1"), .path = "staged",
              BYWAY_VERDICT_UNAVAILABLE, "not-advertised"),
        SCENE("the fallback is forbidden", FAULT("drop:0-1") "BYWAY_ON_FALLBACK=fail",
              .why = "`on_fallback` is `fail`, and p2p cannot be used"),
        JOB_TEST(memory_that_cannot_be_mapped_is_a_fallback),
    };
    int fd = mkstemp(policy);
    if (fd < 0)
        return 1;
    close(fd);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(policy);
    return failed != 0;
}
