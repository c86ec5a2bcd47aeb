/* Memory that a hung or slow GPU may still touch is said to be lent. It needs simulated GPUs. */
#include <signal.h>

#include "tests/agent/trial.h"

#define LINK "BYWAY_PROBE=never BYWAY_TIMEOUT_STALL=0.2 "
#define HANGS LINK "BWSIM_FAULTS=late-hang:0-1 BWSIM_HANG_AFTER=33554432"
#define SLOW LINK "BWSIM_FAULTS=slow:0-1"

static struct trial trial;
static byway_transfer *transfer;
static byway_peer *other;

static void prepare(struct rank *rank)
{
    CHECK(is_over(peers[rank->rank], "p2p"));
    trial = trial_make(rank, "d", "d", BW_MIB);
    trial_fill(&trial, rank->rank ? REMOTE : LOCAL, 1);
}

static void have_more(struct rank *rank)
{
    rank_join(rank);
    other = connect_to(rank, rank->peer);
}

/* A transfer that is posted behind it lends nothing. */
static void go_on_beside_it(struct rank *rank)
{
    byway_transfer_options hasty = notifying("it ended", 0.02);
    struct trial behind = trial;
    behind.repeats = 0;
    behind.areas[LOCAL][0].region = region_of(&trial.areas[REMOTE][0].buffer, 0);
    if (!rank->rank)
        CHECK(trial_try(&behind, GET, &hasty) == BYWAY_ERR_TIMEOUT);
    CHECK_OK(byway_region_withdraw(behind.areas[LOCAL][0].region, 0));
    CHECK_OK(byway_peer_disconnect(other));
    CHECK_OK(byway_group_destroy(rank->group));
    rank->group = NULL;
}

/* Cancels are tried until one comes after the link has hung. */
static void hang_and_cancel(struct rank *rank)
{
    (void)rank;
    byway_transfer_options options = notifying("it ended", 0);
    trial.repeats = 63;
    for (bw_time delay = 50 * BW_MS;; delay *= 2) {
        CHECK_OK(trial_post(&trial, PUT, &options, &transfer));
        pass_time(delay);
        byway_status status = byway_transfer_cancel(transfer);
        if (status != BYWAY_ERR_CANCELLED) {
            CHECK_FAILS(status, BYWAY_ERR_LENT, "agent 1");
            return;
        }
        CHECK_OK(byway_transfer_free(transfer));
    }
}

static void hang_until_the_deadline(struct rank *rank)
{
    (void)rank;
    trial.repeats = 63;
    for (double timeout = 0.05;; timeout *= 2) {
        byway_transfer_options options = notifying("it ended", timeout);
        CHECK_OK(trial_post(&trial, GET, &options, &transfer));
        byway_status status = byway_transfer_wait(transfer);
        if (status != BYWAY_ERR_TIMEOUT) {
            CHECK_FAILS(status, BYWAY_ERR_LENT, "agent 1");
            return;
        }
        CHECK_OK(byway_transfer_free(transfer));
    }
}

/* The target's memory is lent too, and stays so each time that it asks. */
static void keep_the_region(struct rank *rank)
{
    struct area *area = &trial.areas[rank->rank ? REMOTE : LOCAL][0];
    CHECK_FAILS(byway_region_withdraw(area->region, 0.02), BYWAY_ERR_LENT, "lent");
    CHECK_FAILS(byway_region_withdraw(area->region, 0), BYWAY_ERR_LENT, "lent");
    expect_no_notification(rank);
}

static void leave_it_lent(struct rank *rank)
{
    bool done;
    CHECK(byway_transfer_test(transfer, &done) == BYWAY_ERR_LENT);
    CHECK(byway_transfer_wait(transfer) == BYWAY_ERR_LENT);
    CHECK(byway_peer_disconnect(peers[rank->rank]) == BYWAY_ERR_LENT);
    CHECK(byway_transfer_free(transfer) == BYWAY_ERR_LENT);
    CHECK_FAILS(byway_agent_destroy(agents[rank->rank]), BYWAY_ERR_LENT, "lent");
    agents[rank->rank] = NULL;
}

static void keep_it_still(struct rank *rank)
{
    (void)rank;
    CHECK(byway_region_withdraw(trial.areas[REMOTE][0].region, 0.05) == BYWAY_ERR_LENT);
}

static void get_it_back(struct rank *rank)
{
    (void)rank;
    CHECK_OK(byway_region_withdraw(trial.areas[REMOTE][0].region, 100));
}

/* The initiator's goodbye does not end its kernel; the end of its process does. */
static void hang(step_fn *step)
{
    struct job *job = agents_join(&(struct job_options){2, .gpu = true, .environment = HANGS});
    job_run(job, EVERY_RANK, prepare);
    job_run(job, EVERY_RANK, have_more);
    job_run(job, 0, step);
    job_run(job, EVERY_RANK, go_on_beside_it);
    job_run(job, EVERY_RANK, keep_the_region);
    job_run(job, 0, leave_it_lent);
    job_run(job, 1, keep_it_still);
    job_signal(job, 0, SIGKILL);
    job_run(job, 1, get_it_back);
    agents_end(job);
}

static void a_cancel_on_a_hung_gpu_leaves_the_memory_lent(void **state)
{
    (void)state;
    hang(hang_and_cancel);
}

static void a_deadline_on_a_hung_gpu_leaves_the_memory_lent(void **state)
{
    (void)state;
    hang(hang_until_the_deadline);
}

/* 64 MiB take three times the `stall` deadline. */
static void move_slowly(struct rank *rank)
{
    (void)rank;
    trial.repeats = 63;
    CHECK_OK(trial_try(&trial, GET, NULL));
    trial_check(&trial, LOCAL, 1, ARRIVED);
}

static void a_slow_link_is_no_fault(void **state)
{
    (void)state;
    struct job *job = agents_join(&(struct job_options){2, .gpu = true, .environment = SLOW});
    job_run(job, EVERY_RANK, prepare);
    job_run(job, 0, move_slowly);
    agents_end(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(a_cancel_on_a_hung_gpu_leaves_the_memory_lent),
        JOB_TEST(a_deadline_on_a_hung_gpu_leaves_the_memory_lent),
        JOB_TEST(a_slow_link_is_no_fault),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
