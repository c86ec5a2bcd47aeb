/*
 * Checked puts and gets go on while the network fails under them.
 *
 *     outages hosts|rails [CASES]
 *
 * The first makes hosts of its own, and the second needs scripts/softroce-vm.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/agent/trial.h"
#include "tests/rdma/rails.h"
#include "tests/support/hosts.h"
#include "tests/support/regroup.h"

#define PATIENCE (200 * BW_SECOND)

static struct {
    atomic_uint rounds;
    atomic_uint last; /* the round before which the ranks stop */
    _Atomic byway_path paths[2];
    atomic_bool in_flight; /* rank 0 has a transfer */
} * shared;

static size_t bytes;

/* No span is repeated, so one that is lost shows. So does a notification that is, or comes twice.
 */
static void stream(struct rank *rank)
{
    struct trial trial = trial_make(rank, "dh", "hd", bytes);
    for (unsigned round = 0; round < shared->last; round++) {
        char text[2] = {(char)('a' + round % 26)};
        byway_transfer_options options = notifying(text, 0);
        byway_transfer *transfer;
        byway_path path;
        trial_scatter(&trial, round, round % 3 ? 20011 : bytes, round % 3 == 1);
        uint64_t seed = trial_begin(&trial);
        CHECK_OK(trial_post(&trial, round % 2, &options, &transfer));
        shared->in_flight = true;
        CHECK_OK(finish(transfer));
        shared->in_flight = false;
        expect_notification(rank, text);
        trial_end(&trial, round % 2, seed, ARRIVED);
        CHECK_OK(byway_peer_path(trial.peer, &path));
        shared->paths[rank->rank] = path;
        shared->rounds += !rank->rank;
    }
    expect_no_notification(rank);
    CHECK_OK(byway_peer_status(trial.peer));
    trial_free(&trial);
}

static void be_patient(struct job *job, bw_time deadline)
{
    assert_true(bw_now() < deadline && !job_said(job, ": failed: "));
    pass_time(BW_MS);
}

/* Until a put and a get have ended over the path, and the next is under way. */
static void await_path(struct job *job, byway_path path)
{
    bw_time deadline = bw_after(PATIENCE);
    while (!shared->rounds || shared->paths[0] != path || shared->paths[1] != path)
        be_patient(job, deadline);
    for (unsigned goal = shared->rounds + 2; shared->rounds < goal || !shared->in_flight;)
        be_patient(job, deadline);
}

static struct job *begin(const char *settings, void (*before)(int rank), byway_path path)
{
    shared = shared_memory(sizeof *shared);
    shared->last = UINT32_MAX;
    struct job *job = agents_join(
        &(struct job_options){2, .gpu = true, .environment = settings, .before = before});
    job_begin(job, EVERY_RANK, stream);
    await_path(job, path);
    return job;
}

static void end(struct job *job)
{
    shared->last = shared->rounds + 3; /* further than the ranks can be apart */
    job_finish(job, EVERY_RANK);
    agents_end(job);
}

#define OVER_TCP "BYWAY_LOG=info BYWAY_PATHS=tcp"

static void resets_lose_and_repeat_nothing(void **state)
{
    (void)state;
    if (!hosts_can_reset())
        skip();
    struct job *job = begin(OVER_TCP, hosts_enter, BYWAY_PATH_TCP);
    for (int i = 0; i < 12; i++) {
        assert_true(hosts_run(i % 2, HOSTS_RESET));
        if (i % 3)
            await_path(job, BYWAY_PATH_TCP);
    }
    end(job);
    assert_true(job_said(job, "has resumed"));
}

static void a_host_is_cut_off_for_a_while(void **state)
{
    (void)state;
    struct job *job = begin(OVER_TCP, hosts_enter, BYWAY_PATH_TCP);
    assert_true(hosts_plug(1, HOSTS_SPARE));
    pass_time(500 * BW_MS);
    assert_true(hosts_plug(1, HOSTS_SWITCH));
    await_path(job, BYWAY_PATH_TCP);
    end(job);
}

static void refuse_the_fallback(struct rank *rank)
{
    byway_peer *peer;
    CHECK_FAILS(byway_peer_connect(agents[rank->rank], &board->addresses[rank->peer], &peer),
                BYWAY_ERR_NO_PATH, "`on_fallback` is `fail`, and staged cannot be used");
}

/* The hosts are containers of one machine, which could have shared memory. */
static void falling_back_to_sockets_is_said(void **state)
{
    (void)state;
    struct job_options options = {2, .environment = "NCCL_IB_DISABLE=1", .before = hosts_enter};
    struct job *job = agents_start(&options);
    job_run(job, 0, agent_connect);
    agents_end(job);
    assert_int_equal(job_said(job, "byway:"), 1);
    assert_int_equal(job_said(job, "using tcp, not staged"), 1);
    options.environment = "NCCL_IB_DISABLE=1 BYWAY_ON_FALLBACK=fail";
    job = agents_start(&options);
    job_run(job, 0, refuse_the_fallback);
    agents_end(job);
}

/* The path is also read off the wire. */
static void end_on_rdma(struct job *job)
{
    await_path(job, BYWAY_PATH_RDMA);
    uint64_t before = rail_bytes(0) + rail_bytes(1);
    end(job);
    assert_true(rail_bytes(0) + rail_bytes(1) - before > bytes);
}

static void one_rail_is_cut_and_then_both_and_one_is_mended(void **state)
{
    (void)state;
    struct job *job = begin("BYWAY_PATHS=rdma,tcp", take_rail_ends, BYWAY_PATH_RDMA);
    rail_cut(0, SILENT_LOSS);
    job_await(job, "was lost", 1);
    await_path(job, BYWAY_PATH_RDMA);
    rail_cut(1, SILENT_LOSS);
    job_await(job, "using tcp, not rdma", 1);
    await_path(job, BYWAY_PATH_TCP);
    rail_mend(1, SILENT_LOSS);
    end_on_rdma(job);
}

/* They are often down together, and tcp is denied. */
static void two_rails_flap(void **state)
{
    (void)state;
    struct job *job = begin("BYWAY_PATHS=rdma", take_rail_ends, BYWAY_PATH_RDMA);
    uint64_t drawn = 1;
    for (int flap = 0; flap < 6; flap++) {
        enum cut cut = draw(&drawn, 2);
        bool both = flap % 3 == 2;
        rail_cut(flap % 2, cut);
        if (both)
            rail_cut(!(flap % 2), cut);
        pass_time((bw_time)draw(&drawn, 2000) * BW_MS);
        rail_mend(flap % 2, cut);
        if (both)
            rail_mend(!(flap % 2), cut);
        await_path(job, BYWAY_PATH_RDMA);
    }
    end_on_rdma(job);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest on_hosts[] = {
        JOB_TEST(resets_lose_and_repeat_nothing),
        JOB_TEST(a_host_is_cut_off_for_a_while),
        JOB_TEST(falling_back_to_sockets_is_said),
    };
    const struct CMUnitTest on_rails[] = {
        RAILS_TEST(one_rail_is_cut_and_then_both_and_one_is_mended),
        RAILS_TEST(two_rails_flap),
    };
    if (argc < 2)
        return 2;
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    bool has_rails = !strcmp(argv[1], "rails");
    bytes = has_rails ? 600011 : 2 * BW_MIB + 11;
    if (has_rails)
        return cmocka_run_group_tests(on_rails, NULL, NULL) != 0;
    return hosts_make(1) ? cmocka_run_group_tests(on_hosts, NULL, NULL) != 0 : SKIPPED;
}
