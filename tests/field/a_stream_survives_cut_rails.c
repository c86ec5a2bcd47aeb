/* Checked messages and sums flow, in each kind of memory, while rails are cut and mended. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "tests/rdma/group.h"

#define PATIENCE (120 * BW_SECOND)
#define KINDS 4
#define SUMMED 50001

static struct {
    _Atomic uint64_t rounds; /* that rank 0 has finished */
    _Atomic uint64_t last;   /* the round before which both stop */
    _Atomic byway_path paths[2];
    _Atomic bw_time longest_pause[2];
} * shared;

static void await(byway_request request, struct pause *pause)
{
    for (bool done = false; !done; pause_note(pause, done)) {
        CHECK_OK(byway_test(request, &done));
        if (!done)
            bw_wait_fds(NULL, 0, bw_after(BW_MS));
    }
}

/* Each message has a pattern of its own, so one that is lost, repeated or early shows. */
static void swap(const struct buffer *out, const struct buffer *in, uint64_t round,
                 struct pause *pause)
{
    struct rank *rank = out->rank;
    byway_op_options options = in_batch(rank);
    byway_request sent, received;
    buffer_fill(out, 2 * round + rank->rank);
    if (round < KINDS)
        buffer_fill(in, 0xdead);
    CHECK_OK(byway_send(rank->group, out->data, out->bytes, rank->peer, &options, &sent));
    CHECK_OK(byway_recv(rank->group, in->data, in->bytes, rank->peer, &options, &received));
    CHECK_OK(byway_batch_post(rank->batch));
    await(sent, pause);
    await(received, pause);
    CHECK_OK(byway_batch_wait(rank->batch));
    buffer_check(in, 2 * round + rank->peer);
}

static void sum(const struct buffer *buffer, uint64_t round, struct pause *pause)
{
    static int32_t values[SUMMED];
    struct rank *rank = buffer->rank;
    byway_request request;
    for (int32_t i = 0; i < SUMMED; i++)
        values[i] = (i + (int32_t)round) * (rank->rank + 1);
    buffer_write(buffer, values, sizeof values);
    CHECK_OK(byway_all_reduce(rank->group, buffer->data, buffer->data, SUMMED, BYWAY_INT32,
                              BYWAY_SUM, &rank->on_stream, &request));
    await(request, pause);
    buffer_read(buffer, values, sizeof values);
    for (int32_t i = 0; i < SUMMED; i++)
        CHECK(values[i] == 3 * (i + (int32_t)round));
}

static void stream(struct rank *rank)
{
    static const size_t sizes[KINDS] = {700001, 100, 200003, 500009};
    struct buffer buffers[KINDS][2];
    struct pause pause = {0};
    for (int i = 0; i < 2 * KINDS; i++)
        buffers[i / 2][i % 2] = buffer_make(rank, i < 6 ? HOST : DEVICE, sizes[i / 2], 0);
    byway_memory *memories[2] = {buffer_register(&buffers[0][0]), buffer_register(&buffers[0][1])};
    for (uint64_t round = 0; round < shared->last; round++) {
        swap(&buffers[round % KINDS][0], &buffers[round % KINDS][1], round, &pause);
        if (round % 2)
            sum(&buffers[round % KINDS == 1 ? 2 : 3][0], round, &pause);
        shared->paths[rank->rank] = path_to(rank, rank->peer);
        shared->longest_pause[rank->rank] = pause.longest;
        shared->rounds += !rank->rank;
    }
    byway_reason reason = BYWAY_REASON_INIT;
    CHECK_OK(byway_group_reason(rank->group, rank->peer, BYWAY_PATH_RDMA, &reason));
    CHECK(strcmp(reason.code, "rails-lost") != 0);
    for (int i = 0; i < 2; i++)
        buffer_deregister(&buffers[0][i], memories[i]);
    for (int i = 0; i < 2 * KINDS; i++)
        buffer_free(&buffers[i / 2][i % 2]);
}

static void await_every_kind(struct job *job)
{
    bw_time deadline = bw_after(PATIENCE);
    for (uint64_t goal = shared->rounds + KINDS + 1; shared->rounds < goal;) {
        assert_true(bw_now() < deadline && !job_said(job, "failed"));
        bw_wait_fds(NULL, 0, bw_after(5 * BW_MS));
    }
}

static void await_path(struct job *job, byway_path path)
{
    bw_time deadline = bw_after(PATIENCE);
    while (shared->paths[0] != path || shared->paths[1] != path) {
        assert_true(bw_now() < deadline && !job_said(job, "failed"));
        bw_wait_fds(NULL, 0, bw_after(5 * BW_MS));
    }
    await_every_kind(job);
}

static struct job *begin(const char *settings, void (*before)(int rank))
{
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    shared->last = UINT64_MAX;
    struct job *job =
        job_join(&(struct job_options){2, .gpu = true, .environment = settings, .before = before});
    job_begin(job, EVERY_RANK, stream);
    await_path(job, BYWAY_PATH_RDMA);
    return job;
}

static void print_pauses(void)
{
    print_message("the longest pauses: %.2f s and %.2f s\n", bw_seconds(shared->longest_pause[0]),
                  bw_seconds(shared->longest_pause[1]));
}

/* The path is also read off the wire: the rounds send far more than this. */
static void end_on_rdma(struct job *job)
{
    await_every_kind(job);
    await_path(job, BYWAY_PATH_RDMA);
    uint64_t before = rail_bytes(0) + rail_bytes(1);
    shared->last = shared->rounds + 2 * KINDS; /* further than the ranks can be apart */
    job_finish(job, EVERY_RANK);
    assert_true(rail_bytes(0) + rail_bytes(1) - before > BW_MIB);
    job_end(job);
    print_pauses();
}

static void one_rail_is_cut_and_then_both_and_one_is_mended(void **state)
{
    (void)state;
    struct job *job = begin(OVER_THE_NETWORK, take_rail_ends);
    rail_cut(0, SILENT_LOSS);
    job_await(job, "the rail rxe0 - rxe1 was lost", 1);
    await_every_kind(job);
    print_pauses();
    rail_cut(1, SILENT_LOSS);
    job_await(job, "using tcp, not rdma: the rail rxe2 - rxe3 was lost", 1);
    await_path(job, BYWAY_PATH_TCP);
    rail_mend(1, SILENT_LOSS);
    end_on_rdma(job);
    assert_int_equal(job_said(job, "byway:"), 2);
    for (int rank = 0; rank < 2; rank++)
        assert_in_range(shared->longest_pause[rank], 0, RESUMED_WITHIN);
}

static void take_one_rail(int rank)
{
    setenv("BYWAY_NICS", rank ? "rxe1" : "rxe0", 1);
}

static void sleep_for(bw_time time)
{
    bw_wait_fds(NULL, 0, bw_after(time));
}

#define GPUDIRECT " BWSIM_GPUDIRECT=dmabuf NCCL_NET_GDR_LEVEL=SYS"

static void flap_the_only_rail(const char *settings, enum cut cut, bool with_sockets)
{
    struct job *job = begin(settings, take_one_rail);
    if (with_sockets)
        in_guest("tc qdisc add dev lo root netem loss 100%%");
    rail_cut(0, cut);
    sleep_for(5 * BW_SECOND);
    rail_mend(0, cut);
    if (with_sockets)
        in_guest("tc qdisc del dev lo root");
    job_await(job, "the rail rxe0 - rxe1 is back", 1);
    end_on_rdma(job);
}

static void the_only_rail_is_silent_for_5_s_and_tcp_is_denied(void **state)
{
    (void)state;
    flap_the_only_rail("BYWAY_LOG=info BYWAY_PATHS=rdma" GPUDIRECT, SILENT_LOSS, false);
}

static void the_only_rail_and_the_sockets_are_silent_for_5_s(void **state)
{
    (void)state;
    flap_the_only_rail("BYWAY_LOG=info " OVER_THE_NETWORK, SILENT_LOSS, true);
}

static void the_only_port_is_down_for_5_s_under_gpudirect(void **state)
{
    (void)state;
    flap_the_only_rail("BYWAY_LOG=info " OVER_THE_NETWORK GPUDIRECT, NO_CARRIER, false);
}

static void the_only_rail_is_silent_for_40_s_while_tcp_works(void **state)
{
    (void)state;
    struct job *job = begin(OVER_THE_NETWORK GPUDIRECT, take_one_rail);
    rail_cut(0, SILENT_LOSS);
    for (bw_time end = bw_after(40 * BW_SECOND); bw_now() < end;)
        await_path(job, BYWAY_PATH_TCP);
    rail_mend(0, SILENT_LOSS);
    end_on_rdma(job);
    assert_int_equal(job_said(job, "byway:"), 1);
}

/* The rails flap on their own, so they are often down together. A rail that flaps so much rests for
 * long, so it is the job without tcp that keeps taking them back. */
static void two_rails_flap_100_times(void **state)
{
    struct job *job = begin(*state, take_rail_ends);
    const char *seed = getenv("TEST_SEED");
    bool is_cut[2] = {false, false};
    enum cut cuts[2];
    srandom(seed ? strtoul(seed, NULL, 10) : 1);
    setpriority(PRIO_PROCESS, 0, -20); /* else the ranks' polling makes each command take seconds */
    for (int flaps = 0; flaps < 100 || is_cut[0] || is_cut[1];) {
        int rail = flaps < 100 ? (int)(random() % 2) : is_cut[1];
        if (is_cut[rail]) {
            rail_mend(rail, cuts[rail]);
        } else {
            rail_cut(rail, cuts[rail] = random() % 2 ? NO_CARRIER : SILENT_LOSS);
            flaps++;
        }
        is_cut[rail] = !is_cut[rail];
        sleep_for(random() % 1200 * BW_MS);
        assert_int_equal(job_said(job, "failed"), 0);
    }
    setpriority(PRIO_PROCESS, 0, 0);
    end_on_rdma(job);
    print_message("%lu rounds, %d warnings\n", shared->rounds, job_said(job, "byway:"));
    assert_in_range(job_said(job, "byway:"), 1, 8);
}

#define FLAPS(name, settings)                                          \
    {                                                                  \
        name, two_rails_flap_100_times, NULL, rails_teardown, settings \
    }

/* Without a pattern of names, it runs only the first case. */
int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        RAILS_TEST(one_rail_is_cut_and_then_both_and_one_is_mended),
        RAILS_TEST(the_only_rail_is_silent_for_5_s_and_tcp_is_denied),
        RAILS_TEST(the_only_rail_and_the_sockets_are_silent_for_5_s),
        RAILS_TEST(the_only_port_is_down_for_5_s_under_gpudirect),
        RAILS_TEST(the_only_rail_is_silent_for_40_s_while_tcp_works),
        FLAPS("flaps with tcp", OVER_THE_NETWORK),
        FLAPS("flaps without tcp", "BYWAY_PATHS=rdma" GPUDIRECT),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : tests[0].name);
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
