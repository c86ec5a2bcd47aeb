/*
 * One end of a connection is stopped or killed, while it is idle or in mid-transfer.
 *
 *     stopped host|gpu PATH [CASES]
 *
 * Rank 0 is the initiator. Memory that Byway has given back is overwritten at once, and must still
 * be so when the other end has gone on.
 */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "tests/agent/trial.h"
#include "tests/support/regroup.h"

#define SEED 1

/* How the initiator, or the target, takes its memory back. */
enum ending {
    CANCEL,
    DEADLINE,
    FREE,
    WITHDRAW,
    DISCONNECT,
    DESTROY,
    ENDINGS,
};

static struct scene {
    const char *local;
    const char *remote;
    enum verb verb;
    enum ending ending;
    bool busy;    /* the transfer is posted before the stop */
    bool touched; /* it had written something */
    bool lent;
    bool ends; /* the connection does */
} * scene;

static struct job_options options = {.ranks = 2};
static const char *path;
static bool is_real; /* the GPU */
static struct trial trial;
static struct trial small;
static byway_transfer *transfer;

static void prepare(struct rank *rank)
{
    CHECK(is_over(peers[rank->rank], path));
    trial = trial_make(rank, scene->local, scene->remote, (is_real ? 8 : 1) * BW_MIB + 300007);
    small = trial_make(rank, scene->local, scene->remote, 3001);
    trial.forms[LOCAL] = trial.forms[REMOTE] = INDICES;
    trial_fill(&trial, rank->rank ? REMOTE : LOCAL, SEED);
}

/* It would take any machine some seconds. */
static void post_endless(struct rank *rank)
{
    (void)rank;
    byway_transfer_options given = notifying("it ended", scene->ending == DEADLINE ? 0.1 : 0);
    trial.repeats = is_real ? BYWAY_PIECES_MAX - 1 : 30000;
    CHECK_OK(trial_post(&trial, scene->verb, &given, &transfer));
}

/* Behind whatever was still on its way. */
static void use_the_connection(struct rank *rank)
{
    (void)rank;
    trial_run(&small);
}

static void free_trials(struct rank *rank)
{
    if (agents[rank->rank])
        expect_no_notification(rank);
    trial_free(&small);
    trial_free(&trial);
}

static void forget_regions(bool own)
{
    for (int i = 0; i < 4; i++) {
        struct area *area = &(i & 2 ? &small : &trial)->areas[i % 2][0];
        area->imported = NULL;
        area->region = own ? NULL : area->region;
    }
}

static void start_again(struct rank *rank)
{
    if (!agents[rank->rank])
        agent_start(rank);
    rank_barrier(rank);
    agent_disconnect(rank);
    agent_connect(rank);
}

static void check_unpoisoned(enum side side)
{
    enum contents allowed = side == destination_of(scene->verb) ? PARTLY : UNTOUCHED;
    if (trial_check(&trial, side, SEED, allowed) != UNTOUCHED)
        scene->touched = true;
}

static void give_up(struct rank *rank)
{
    struct area *local = &trial.areas[LOCAL][0];
    switch (scene->ending) {
    case CANCEL:
        CHECK_FAILS(byway_transfer_cancel(transfer), BYWAY_ERR_CANCELLED, "cancel");
        break;
    case DEADLINE:
        CHECK_FAILS(byway_transfer_wait(transfer), BYWAY_ERR_TIMEOUT, "agent 1");
        CHECK(error_says(scene->verb == PUT ? "put" : "get") && error_says(path));
        break;
    case FREE:
        CHECK_OK(byway_transfer_free(transfer));
        transfer = NULL;
        break;
    case WITHDRAW:
        CHECK_FAILS(byway_region_withdraw(local->region, 0.01), BYWAY_ERR_LENT, "lent");
        CHECK(byway_transfer_cancel(transfer) == BYWAY_ERR_CANCELLED);
        CHECK_OK(byway_region_withdraw(local->region, 0));
        local->region = NULL;
        break;
    case DISCONNECT:
        agent_disconnect(rank);
        forget_regions(false);
        break;
    default:
        agent_end(rank);
        forget_regions(true);
    }
    check_unpoisoned(LOCAL);
    trial_poison(&trial, LOCAL);
    bool done = false;
    byway_status status = scene->ending == DEADLINE ? BYWAY_ERR_TIMEOUT : BYWAY_ERR_CANCELLED;
    CHECK(!transfer || byway_transfer_test(transfer, &done) == status);
    CHECK_OK(byway_transfer_free(transfer));
    CHECK(!peers[rank->rank] || byway_peer_status(peers[rank->rank]) == BYWAY_OK);
}

/* A late write shows in the poisoned memory, and a late read at the other end. */
static void check_memory(struct rank *rank, enum side poisoned)
{
    enum side side = rank->rank ? REMOTE : LOCAL;
    pass_time(10 * BW_MS);
    if (side == poisoned)
        trial_check(&trial, side, SEED, POISONED);
    else
        check_unpoisoned(side);
}

static void check_after_initiator(struct rank *rank)
{
    check_memory(rank, LOCAL);
}

static void check_after_target(struct rank *rank)
{
    check_memory(rank, REMOTE);
}

static void stop_the_target(struct job *job, bw_time delay)
{
    job_run(job, EVERY_RANK, prepare);
    if (!scene->busy)
        job_signal(job, 1, SIGSTOP);
    job_run(job, 0, post_endless);
    pass_time(delay);
    if (scene->busy)
        job_signal(job, 1, SIGSTOP);
    job_run(job, 0, give_up);
    job_signal(job, 1, SIGCONT);
    if (scene->ending < DISCONNECT)
        job_run(job, EVERY_RANK, use_the_connection);
    job_run(job, EVERY_RANK, check_after_initiator);
    job_run(job, EVERY_RANK, free_trials);
    if (scene->ending >= DISCONNECT)
        job_run(job, EVERY_RANK, start_again);
}

/* A scene in mid-transfer counts only if some data had arrived. */
static void play(struct job *job, struct scene wanted, void (*act)(struct job *job, bw_time delay))
{
    for (bw_time delay = 5 * BW_MS;; delay *= 2) {
        *scene = wanted;
        act(job, delay);
        if (scene->touched || !scene->busy)
            return;
        assert_true(delay < 20 * BW_SECOND);
    }
}

/* Device memory at both ends may be mapped. The other mixes take turns. */
static struct scene scene_for(int number, enum ending ending, bool busy)
{
    bool other = number & 2;
    bool host_here = (ending + number) % 2;
    return (struct scene){other && host_here ? "h" : "d", other && !host_here ? "h" : "d",
                          number % 2, ending, busy};
}

#define SCENES (options.gpu ? 4 : 2)

static void the_initiator_gives_up_on_a_stopped_target(void **state)
{
    (void)state;
    struct job *job = agents_join(&options);
    for (enum ending ending = CANCEL; ending < ENDINGS; ending++)
        for (int busy = ending > DEADLINE; busy < 2; busy++)
            for (int number = 0; number < SCENES; number++)
                play(job, scene_for(number, ending, busy), stop_the_target);
    agents_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

static void poison_target(void)
{
    trial.areas[REMOTE][0].region = NULL;
    scene->lent = false;
    check_unpoisoned(REMOTE);
    trial_poison(&trial, REMOTE);
}

static bool has_kernel(const struct rank *rank)
{
    return scene->busy && is_mapped(peers[rank->rank]) && scene->local[0] == 'd' &&
           scene->remote[0] == 'd';
}

/* Only a kernel of the stopped peer can keep the memory. */
static void try_to_withdraw(struct rank *rank)
{
    bool may_be_lent = has_kernel(rank);
    byway_status status =
        byway_region_withdraw(trial.areas[REMOTE][0].region, may_be_lent ? 0.05 : 0);
    scene->lent = status == BYWAY_ERR_LENT;
    CHECK(status == BYWAY_OK || (scene->lent && may_be_lent));
    if (!scene->lent)
        poison_target();
}

static void withdraw_at_last(struct rank *rank)
{
    (void)rank;
    CHECK_OK(byway_region_withdraw(trial.areas[REMOTE][0].region, 0));
    poison_target();
}

/* A kernel that has begun is not refused, but goes on for a while before it is cancelled. */
static void be_refused(struct rank *rank)
{
    byway_transfer_options given = notifying("it ended", 0);
    if (has_kernel(rank)) {
        pass_time(20 * BW_MS);
        byway_transfer_cancel(transfer);
    }
    byway_status status = scene->busy ? finish(transfer) : trial_try(&trial, scene->verb, &given);
    CHECK(status == BYWAY_ERR_KEY || (has_kernel(rank) && status == BYWAY_ERR_CANCELLED) ||
          (scene->ends && status == BYWAY_ERR_PEER));
    CHECK(scene->ends || byway_peer_status(peers[rank->rank]) == BYWAY_OK);
}

static void hear_the_silence(struct rank *rank)
{
    while (byway_peer_status(peers[rank->rank]) == BYWAY_OK)
        pass_time(10 * BW_MS);
    CHECK_FAILS(byway_peer_status(peers[rank->rank]), BYWAY_ERR_PEER, "agent 0");
    pass_time(300 * BW_MS); /* for the other connection, on which this agent is the target */
}

static void stop_the_initiator(struct job *job, bw_time delay)
{
    job_run(job, EVERY_RANK, prepare);
    if (scene->busy)
        job_run(job, 0, post_endless);
    pass_time(delay);
    job_signal(job, 0, SIGSTOP);
    if (scene->ends)
        job_run(job, 1, hear_the_silence);
    job_run(job, 1, try_to_withdraw);
    job_signal(job, 0, SIGCONT);
    if (scene->lent)
        job_begin(job, 1, withdraw_at_last);
    job_run(job, 0, be_refused);
    job_finish(job, 1);
    if (!scene->ends)
        job_run(job, EVERY_RANK, use_the_connection);
    job_run(job, EVERY_RANK, check_after_target);
    job_run(job, EVERY_RANK, free_trials);
    if (scene->ends)
        job_run(job, EVERY_RANK, start_again);
}

static void the_target_withdraws_from_a_stopped_initiator(void **state)
{
    (void)state;
    struct job *job = agents_join(&options);
    for (int busy = 0; busy < 2; busy++)
        for (int number = 0; number < SCENES; number++)
            play(job, scene_for(number, CANCEL, busy), stop_the_initiator);
    agents_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

static struct job *join_hastily(void)
{
    struct job_options hasty = options;
    hasty.environment =
        getenv("SOFTROCE_VM_RESET") ? "BYWAY_TIMEOUT_PEER=8" : "BYWAY_TIMEOUT_PEER=2";
    return agents_join(&hasty);
}

static void the_initiator_resumes_after_the_peer_deadline(void **state)
{
    (void)state;
    struct job *job = join_hastily();
    for (int busy = 0; busy < 2; busy++)
        play(job, (struct scene){"d", "d", PUT, CANCEL, busy, .ends = true}, stop_the_initiator);
    agents_end(job);
}

/* Many wait for their turn, so that some are begun before the news has come. */
static void get_until_lost(struct rank *rank)
{
    (void)rank;
    byway_transfer *transfers[500] = {0};
    byway_status status = BYWAY_OK;
    for (size_t i = 0; status == BYWAY_OK; i = (i + 1) % BW_COUNT(transfers)) {
        status = transfers[i] ? finish(transfers[i]) : BYWAY_OK;
        transfers[i] = NULL;
        if (status == BYWAY_OK)
            status = trial_post(&small, GET, NULL, &transfers[i]);
    }
    CHECK_FAILS(status, BYWAY_ERR_PEER, "the `peer` deadline");
    for (size_t i = 0; i < BW_COUNT(transfers); i++)
        CHECK(!transfers[i] || finish(transfers[i]) != BYWAY_ERR_KEY);
}

/* The target has taken its mappings back, but no key is withdrawn. */
static void a_busy_initiator_is_told_of_the_peer_deadline(void **state)
{
    (void)state;
    *scene = (struct scene){"d", "d"};
    struct job *job = join_hastily();
    job_run(job, EVERY_RANK, prepare);
    job_begin(job, 0, get_until_lost);
    pass_time(50 * BW_MS);
    job_signal(job, 0, SIGSTOP);
    job_run(job, 1, hear_the_silence);
    job_signal(job, 0, SIGCONT);
    job_finish(job, 0);
    agents_end(job);
}

/* Its kernel has died with it. */
static void the_target_withdraws_from_a_killed_initiator(void **state)
{
    (void)state;
    *scene = (struct scene){"d", "d", PUT, CANCEL, true};
    struct job *job = agents_join(&options);
    job_run(job, EVERY_RANK, prepare);
    job_run(job, 0, post_endless);
    pass_time(50 * BW_MS);
    job_signal(job, 0, SIGKILL);
    job_run(job, 1, withdraw_at_last);
    job_run(job, 1, check_after_target);
    agents_end(job);
}

static void destroy_and_poison(struct rank *rank)
{
    agent_end(rank);
    poison_target();
}

static void lose_the_target(struct rank *rank)
{
    be_refused(rank);
    CHECK(error_says("agent 1"));
    while (byway_peer_status(peers[rank->rank]) == BYWAY_OK)
        pass_time(BW_MS);
    CHECK_FAILS(byway_peer_status(peers[rank->rank]), BYWAY_ERR_PEER, "agent 1");
    CHECK_FAILS(trial_try(&small, PUT, NULL), BYWAY_ERR_PEER, "agent 1");
}

static void the_target_is_destroyed_in_mid_transfer(void **state)
{
    (void)state;
    for (enum verb verb = GET; verb <= PUT; verb++) {
        *scene = (struct scene){"d", "d", verb, CANCEL, true, .ends = true};
        struct job *job = agents_join(&options);
        job_run(job, EVERY_RANK, prepare);
        job_run(job, 0, post_endless);
        pass_time(50 * BW_MS);
        job_begin(job, 1, destroy_and_poison);
        job_run(job, 0, lose_the_target);
        job_finish(job, 1);
        job_run(job, EVERY_RANK, check_after_target);
        agents_end(job);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(the_initiator_gives_up_on_a_stopped_target),
        JOB_TEST(the_target_withdraws_from_a_stopped_initiator),
        JOB_TEST(the_target_withdraws_from_a_killed_initiator),
        JOB_TEST(the_target_is_destroyed_in_mid_transfer),
        JOB_TEST(the_initiator_resumes_after_the_peer_deadline),
        JOB_TEST(a_busy_initiator_is_told_of_the_peer_deadline),
    };
    if (argc < 3)
        return 2;
    options.gpu = !strcmp(argv[1], "gpu");
    is_real = options.gpu && !getenv("BWSIM_GPUS");
    path = argv[2];
    if (options.gpu && !machine_has_gpu())
        return SKIPPED;
    scene = shared_memory(sizeof *scene);
    if (argc > 3 && argv[3][0] == '-')
        cmocka_set_skip_filter(argv[3] + 1);
    else if (argc > 3)
        cmocka_set_test_filter(argv[3]);
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
