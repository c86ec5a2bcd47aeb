/* The bare endpoint on Soft-RoCE: whatever is done to its rails, each byte comes once, in order. */
#include <pthread.h>
#include <seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/rdma/flow.h"
#include "tests/rdma/spy.h"
#include "tests/support/holdings.h"
#include "transport/link/rdma/conn.h"

#define ECHOES 128 /* more than a window, and than the receives that are posted */

static struct job *connect_with(const char *settings, bool forbids_tcp)
{
    struct job *job =
        pair_start(&(struct job_options){2, .environment = settings, .before = take_rail_ends});
    plan->forbids_tcp = forbids_tcp;
    job_run(job, EVERY_RANK, pair_connect);
    assert_int_equal(plan->trials[0].result, BW_TRIAL_PASSED);
    return job;
}

static struct job *connect_pair(bool forbids_tcp)
{
    return connect_with(NULL, forbids_tcp);
}

static void expect_quiet_end(struct job *job)
{
    assert_int_equal(plan->paths[0], BYWAY_PATH_RDMA);
    pair_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

static void pieces_of_every_size_and_kind_arrive(void **state)
{
    (void)state;
    static const unsigned in_regions[][2] = {{0, 0}, {8, 8}, {0, 8}, {4, 4}};
    struct job *job = connect_pair(false);
    uint64_t before[2] = {rail_bytes(0), rail_bytes(1)};
    for (size_t i = 0; i < BW_COUNT(in_regions); i++) {
        memcpy(plan->in_regions, in_regions[i], sizeof plan->in_regions);
        flow_run(job, 3 * BW_MIB);
    }
    for (int rail = 0; rail < 2; rail++) /* each carried at least a third of the stripes */
        assert_true(rail_bytes(rail) - before[rail] > 4 * BW_MIB);
    plan->largest = 64;
    flow_run(job, 16 * BW_KIB);
    expect_quiet_end(job);
}

static void expect_no_copy(struct rank *rank)
{
    CHECK(spy.in_place == plan->goals[rank->rank] && !spy.by_rings);
    CHECK(spy.largest_with_immediate <= 8 * BW_KIB);
}

static void frames_of_every_size_and_kind_arrive(void **state)
{
    (void)state;
    struct job *job = connect_pair(false);
    plan->frames = true;
    plan->in_regions[0] = plan->in_regions[1] = 8;
    flow_run(job, 2 * BW_MIB);
    job_run(job, EVERY_RANK, expect_no_copy);
    plan->in_regions[0] = plan->in_regions[1] = 4;
    flow_run(job, 3 * BW_MIB);
    plan->largest = 512;
    flow_run(job, 12 * BW_KIB);
    expect_quiet_end(job);
}

static void move_whole(bool sending, struct bw_piece piece)
{
    struct bw_endpoint *endpoint = here.endpoint;
    for (size_t moved; piece.bytes; piece.bytes -= moved) {
        CHECK_OK(
            (sending ? endpoint->ops->send : endpoint->ops->receive)(endpoint, &piece, 1, &moved));
        piece.address = (char *)piece.address + moved;
    }
}

static bool is_flushed(void *unused)
{
    (void)unused;
    bool flushed;
    CHECK_OK(here.endpoint->ops->poll(here.endpoint, bw_now(), &flushed));
    return flushed;
}

static bool has_landed(void *room)
{
    const struct bw_piece *piece = room;
    return is_flushed(NULL) && !memchr(piece->address, 0, piece->bytes);
}

/* Only the NIC can have filled the room: it was offered once, before anything was sent. */
static void move_in_place(struct rank *rank)
{
    static char buffer[256 * BW_KIB];
    struct bw_piece piece = {buffer, sizeof buffer};
    size_t moved = 0;
    memset(buffer, !rank->rank, sizeof buffer);
    CHECK_OK(bw_region_create(here.nics, BW_MEMORY_HOST, buffer, sizeof buffer, &piece.region));
    if (rank->rank)
        CHECK_OK(here.endpoint->ops->receive(here.endpoint, &piece, 1, &moved));
    rank_barrier(rank);
    if (rank->rank)
        CHECK(!moved && bw_wait_until(has_landed, &piece, bw_after(60 * BW_SECOND)));
    move_whole(!rank->rank, piece);
    bw_region_destroy(piece.region);
}

static void registered_memory_is_written_in_place(void **state)
{
    (void)state;
    struct job *job = connect_pair(false);
    job_run(job, EVERY_RANK, move_in_place);
    expect_quiet_end(job);
}

static struct bw_frame_queue frames;

static void post_frames(bool sending, unsigned count, size_t bytes)
{
    struct bw_piece memory = pair_memory(sending);
    for (; count; count--, frames.posted++)
        *bw_frame_at(&frames, frames.posted) = (struct bw_frame){
            {bytes}, {(char *)memory.address + frames.posted * bytes, bytes, memory.region}};
}

static bool has_sent_all(void *unused)
{
    (void)unused;
    CHECK_OK(here.endpoint->ops->send_frames(here.endpoint, &frames));
    return spy.in_place == 16 * BW_KIB * BW_FRAMES;
}

static bool has_frames(void *rank)
{
    const struct bw_endpoint_ops *ops = here.endpoint->ops;
    return (((struct rank *)rank)->rank ? ops->receive_frames
                                        : ops->send_frames)(here.endpoint, &frames) != BYWAY_OK ||
           frames.done == frames.posted;
}

/* The receiver calls its endpoint once, before anything is sent, and not again until all has been.
 */
static void fill_a_window(struct rank *rank)
{
    post_frames(!rank->rank, BW_FRAMES, 16 * BW_KIB);
    if (rank->rank)
        CHECK(!has_frames(rank));
    rank_barrier(rank);
    if (!rank->rank)
        CHECK(bw_wait_until(has_sent_all, NULL, bw_after(60 * BW_SECOND)) && !frames.done &&
              spy.most_in_flight == BW_FRAMES);
    rank_barrier(rank);
    CHECK(bw_wait_until(has_frames, rank, bw_after(60 * BW_SECOND)) && frames.done == BW_FRAMES);
}

static void overfill_a_frame(struct rank *rank)
{
    const char *room = (char *)pair_memory(false).address + 64 * frames.posted;
    char before[65];
    memcpy(before, room, sizeof before);
    post_frames(!rank->rank, 1, rank->rank ? 64 : 65);
    CHECK(bw_wait_until(has_frames, rank, bw_after(60 * BW_SECOND)));
    CHECK(!rank->rank ||
          (error_says("sent 65 bytes for a slot of 64") && frames.done < frames.posted));
    CHECK(!memcmp(before, room, sizeof before));
}

static void all_posted_frames_fly_together_and_keep_their_bounds(void **state)
{
    (void)state;
    struct job *job = connect_pair(false);
    job_run(job, EVERY_RANK, fill_a_window);
    job_run(job, EVERY_RANK, overfill_a_frame);
    expect_quiet_end(job);
}

/* For two ranks, a completion queue has room for eight rails. */
static struct bw_endpoint *others[9];
static pthread_t connector;
static int descriptors;

static void *connect_others(void *rank)
{
    for (size_t i = 0; i < BW_COUNT(others); i++) {
        others[i] = pair_connect_again(rank);
        CHECK(spy.queues == (i < 7 ? 2 : 4));
    }
    return NULL;
}

static void start_connector(struct rank *rank)
{
    descriptors = holdings_now().descriptors;
    CHECK(!pthread_create(&connector, NULL, connect_others, rank));
}

static void move_through_others(bool sending)
{
    struct bw_endpoint *first = here.endpoint;
    for (unsigned i = 0; i < BW_COUNT(others) * 16; i++) {
        unsigned word = sending ? i : 0;
        here.endpoint = others[i / 16];
        move_whole(sending, (struct bw_piece){&word, sizeof word});
        CHECK(word == i);
    }
    here.endpoint = first;
}

/* Some endpoints are closed while the queue holds their completions. */
static void use_others(struct rank *rank)
{
    CHECK(!pthread_join(connector, NULL));
    CHECK(holdings_now().descriptors == descriptors + (int)BW_COUNT(others));
    move_through_others(true);
    rank_barrier(rank);
    move_through_others(false);
    move_through_others(true);
    rank_barrier(rank);
    for (size_t i = 0; i < BW_COUNT(others); i++)
        others[i]->ops->close(others[i]);
}

static void endpoints_share_a_ports_queue_even_as_they_connect(void **state)
{
    (void)state;
    struct job *job = connect_pair(false);
    plan->largest = 4 * BW_KIB;
    job_run(job, EVERY_RANK, start_connector);
    flow_run(job, 128 * BW_KIB);
    job_run(job, EVERY_RANK, use_others);
    flow_run(job, 16 * BW_KIB);
    expect_quiet_end(job);
}

/* Soft-RoCE's doorbell is a write(), where a NIC's is a store. Any other call ends this thread. */
static void *echo_confined(void *argument)
{
    static char buffer[40 * BW_KIB];
    struct rank *rank = argument;
    struct bw_region *region;
    CHECK_OK(bw_region_create(here.nics, BW_MEMORY_HOST, buffer, sizeof buffer, &region));
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL);
    CHECK(filter && !seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(write), 0));
    CHECK(!seccomp_load(filter));
    for (int turn = 0; turn < 2 * ECHOES; turn++) {
        struct bw_piece piece = {buffer, turn % 64 < 60 ? 8 : sizeof buffer};
        piece.region = turn % 64 < 62 ? NULL : region;
        move_whole(turn % 2 == rank->rank, piece);
    }
    plan->received[rank->rank] = ECHOES;
    return NULL;
}

static void echo(struct rank *rank)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, echo_confined, rank) && !pthread_join(thread, NULL));
    CHECK(plan->received[rank->rank] == ECHOES);
}

static void the_data_path_makes_no_system_call(void **state)
{
    (void)state;
    job_run(connect_pair(false), EVERY_RANK, echo);
}

static void send_and_leave(struct rank *rank)
{
    move_whole(true, (struct bw_piece){"last words", 11});
    CHECK(bw_wait_until(is_flushed, NULL, bw_after(60 * BW_SECOND)));
    pair_close(rank);
}

static bool has_failed(void *unused)
{
    (void)unused;
    char byte;
    size_t moved;
    is_flushed(NULL);
    return here.endpoint->ops->receive(here.endpoint, &(struct bw_piece){&byte, 1}, 1, &moved) ==
           BYWAY_ERR_PEER;
}

static void receive_late(struct rank *rank)
{
    char words[11];
    is_flushed(NULL);
    move_whole(false, (struct bw_piece){words, sizeof words});
    CHECK(!strcmp(words, "last words") &&
          bw_wait_until(has_failed, NULL, bw_after(60 * BW_SECOND)));
    pair_close(rank);
}

static void what_was_flushed_outlives_its_sender(void **state)
{
    (void)state;
    struct job *job = connect_pair(false);
    job_run(job, 0, send_and_leave);
    job_run(job, 1, receive_late);
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

static void check_queue_pair(struct rank *rank)
{
    (void)rank;
    struct ibv_qp_attr set;
    struct ibv_qp_init_attr made;
    CHECK(!ibv_query_qp(((struct bw_rdma_conn *)here.endpoint)->rails[0].qp.queue, &set,
                        IBV_QP_AV | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY, &made));
    CHECK(set.timeout == 16 && set.retry_cnt == 5 && set.rnr_retry < 7 && !made.sq_sig_all);
    CHECK(set.ah_attr.grh.traffic_class == 106);
}

static void check_gids(struct rank *rank)
{
    const struct bw_port_facts *port = &((struct bw_verbs *)here.nics)->ports[0].facts;
    CHECK(port->gid_count == (rank->rank ? 2 : 1) && port->gids[0].index == rank->rank);
}

static void a_gid_that_sysfs_hides_is_not_offered(void **state)
{
    (void)state;
    in_guest("mount --bind /proc/1/mem /sys/class/infiniband/rxe0/ports/1/gid_attrs/types/1");
    struct job *job = pair_start(&(struct job_options){2, .before = take_rail_ends});
    in_guest("umount /sys/class/infiniband/rxe0/ports/1/gid_attrs/types/1");
    job_run(job, EVERY_RANK, check_gids);
    pair_end(job);
}

static void a_queue_pair_has_finite_retries_and_the_users_class(void **state)
{
    (void)state;
    struct job *job = pair_start(&(struct job_options){
        2, .environment = "NCCL_IB_TC=106 NCCL_IB_TIMEOUT=22 NCCL_IB_RETRY_CNT=5"});
    job_run(job, EVERY_RANK, pair_connect);
    job_run(job, EVERY_RANK, check_queue_pair);
    expect_quiet_end(job);
}

static void fork_a_child(struct rank *rank)
{
    (void)rank;
    int status;
    pid_t child = fork();
    if (!child)
        _exit(0);
    CHECK(waitpid(child, &status, 0) == child && !status);
}

/* The pause is longer than a rail may be silent, and than a NIC retries. */
static void a_stopped_receiver_or_a_fork_loses_no_rail(void **state)
{
    (void)state;
    struct job *job = connect_pair(false);
    job_run(job, EVERY_RANK, fork_a_child);
    plan->largest = 4 * BW_KIB;
    flow_begin(job);
    flow_await(64 * BW_KIB);
    job_signal(job, 1, SIGSTOP);
    bw_wait_fds(NULL, 0, bw_after(2200 * BW_MS));
    job_signal(job, 1, SIGCONT);
    flow_await(64 * BW_KIB);
    flow_stop(job);
    expect_quiet_end(job);
}

static void a_death_is_not_a_lost_rail(void **state)
{
    (void)state;
    struct job *job = connect_pair(true);
    flow_begin(job);
    flow_await(BW_MIB);
    job_signal(job, 1, SIGKILL);
    job_finish(job, 0);
    assert_int_equal(plan->statuses[0], BYWAY_ERR_PEER);
    expect_quiet_end(job);
}

static void expect_tcp_in_the_end(struct job *job)
{
    job_await(job, "using tcp, not rdma", 1);
    flow_await(plan->largest * 4);
    flow_stop(job);
    for (int rank = 0; rank < 2; rank++) {
        assert_int_equal(plan->paths[rank], BYWAY_PATH_TCP);
        assert_in_range(plan->longest_pause[rank], 0, RESUMED_WITHIN);
    }
}

static void survive_one_cut_and_then_another(bool of_frames)
{
    struct job *job = connect_pair(false);
    plan->frames = of_frames;
    flow_begin(job);
    flow_await(BW_MIB);
    rail_cut(1, SILENT_LOSS);
    job_await(job, "the rail rxe2 - rxe3 was lost", 1);
    flow_await(3 * BW_MIB);
    rail_cut(0, NO_CARRIER);
    expect_tcp_in_the_end(job);
    pair_end(job);
    assert_int_equal(job_said(job, "byway:"), 2);
}

static void large_pieces_survive_one_cut_and_then_another(void **state)
{
    (void)state;
    survive_one_cut_and_then_another(false);
}

static void frames_survive_one_cut_and_then_another(void **state)
{
    (void)state;
    survive_one_cut_and_then_another(true);
}

/* Small pieces leave the second rail idle, so nothing but a probe can show that it is cut. */
static void small_pieces_survive_two_cuts_at_once(void **state)
{
    (void)state;
    struct job *job = connect_pair(false);
    plan->largest = 512;
    flow_begin(job);
    flow_await(16 * BW_KIB);
    rail_cut(1, SILENT_LOSS);
    rail_cut(0, SILENT_LOSS);
    expect_tcp_in_the_end(job);
    pair_end(job);
}

/* The socket is silenced first, as if it ran over the rail. */
static void a_cut_is_survived_without_the_socket(void **state)
{
    (void)state;
    struct job *job = connect_pair(false);
    in_guest("tc qdisc add dev lo root netem loss 100%%");
    flow_begin(job);
    flow_await(BW_MIB);
    rail_cut(0, SILENT_LOSS);
    job_await(job, "going on over rxe2 - rxe3", 1);
    flow_await(2 * BW_MIB);
    flow_stop(job);
    assert_in_range(plan->longest_pause[0], 0, RESUMED_WITHIN);

    /* A later endpoint of the pair starts without the rail, and says nothing more. */
    in_guest("tc qdisc del dev lo root");
    job_run(job, EVERY_RANK, pair_connect);
    flow_begin(job);
    flow_await(BW_MIB);
    flow_await_rails(1);
    rail_mend(0, SILENT_LOSS);
    flow_await_rails(2);
    flow_await(BW_MIB);
    flow_stop(job);
    pair_end(job);
    assert_int_equal(job_said(job, "byway:"), 1);
}

static void without_tcp_the_last_cut_is_an_error_at_the_peer_deadline(void **state)
{
    (void)state;
    struct job *job = connect_with("BYWAY_TIMEOUT_PEER=1s", true);
    flow_begin(job);
    flow_await(BW_MIB);
    rail_cut(0, NO_CARRIER);
    rail_cut(1, NO_CARRIER);
    job_finish(job, EVERY_RANK);
    for (int rank = 0; rank < 2; rank++) {
        assert_int_equal(plan->statuses[rank], BYWAY_ERR_NO_PATH);
        assert_non_null(strstr(plan->errors[rank], "no link came back within 1."));
        assert_non_null(strstr(plan->errors[rank], "a rule forbids tcp"));
    }
    pair_end(job);
    assert_int_equal(job_said(job, "using tcp"), 0);
}

/* Traffic goes from the rails to the socket, to the second rail, and to both. Each change of
 * the first rail happens while the one before still works. */
static void return_from_tcp(bool of_frames, size_t largest)
{
    struct job *job = connect_pair(false);
    plan->frames = of_frames;
    plan->largest = largest;
    flow_begin(job);
    for (int cut = 0; cut < 2; cut++) {
        flow_await(4 * largest);
        rail_cut(0, cut);
        rail_cut(1, cut);
        flow_await_rails(0);
        flow_await(8 * largest);
        rail_mend(1, cut);
        flow_await_rails(1);
        rail_mend(0, cut);
        flow_await_rails(2);
    }
    uint64_t before = rail_bytes(0);
    flow_await(64 * BW_KIB + 8 * largest);
    assert_true(rail_bytes(0) - before > 16 * BW_KIB + largest);
    flow_stop(job);
    assert_int_equal(plan->paths[0], BYWAY_PATH_RDMA);
    pair_end(job);
    assert_int_equal(job_said(job, "using tcp, not rdma"), 1);
}

static void pieces_and_frames_return_from_tcp(void **state)
{
    (void)state;
    return_from_tcp(false, BW_MIB);
    return_from_tcp(true, BW_MIB);
    return_from_tcp(false, 2 * BW_KIB);
    return_from_tcp(true, 2 * BW_KIB);
}

static void cut_both_for(bw_time time)
{
    for (int rail = 0; rail < 2; rail++)
        rail_cut(rail, NO_CARRIER);
    bw_wait_fds(NULL, 0, bw_after(time));
    rail_mend(1, NO_CARRIER);
}

/* These come to 17 s. */
static void the_wait_is_as_long_as_nccls_settings_make_it(void **state)
{
    (void)state;
    struct job *job =
        connect_with("BYWAY_TIMEOUT_PEER=1s NCCL_IB_TIMEOUT=20 NCCL_IB_RETRY_CNT=3", true);
    flow_begin(job);
    flow_await(BW_MIB);
    cut_both_for(4 * BW_SECOND);
    flow_await_rails(1);
    flow_await(2 * BW_MIB);
    flow_stop(job);
    pair_end(job);
    assert_int_equal(job_said(job, "waiting for the link"), 1);
}

static bool is_told_to_stop(void *unused)
{
    (void)unused;
    is_flushed(NULL);
    return plan->stopping && here.endpoint->rails.up;
}

static void idle(struct rank *rank)
{
    (void)rank;
    CHECK(bw_wait_until(is_told_to_stop, NULL, bw_after(60 * BW_SECOND)));
}

static void an_idle_pair_outlasts_the_deadline(void **state)
{
    (void)state;
    struct job *job = connect_with("BYWAY_TIMEOUT_PEER=1s", true);
    flow_run(job, BW_MIB);
    job_begin(job, EVERY_RANK, idle);
    cut_both_for(3 * BW_SECOND);
    plan->stopping = true;
    job_finish(job, EVERY_RANK);
    flow_run(job, BW_MIB);
    pair_end(job);
    assert_int_equal(job_said(job, "waiting for the link"), 1);
}

static void a_rail_returns_with_its_gid_at_another_index(void **state)
{
    (void)state;
    struct job *job = connect_pair(false);
    flow_begin(job);
    rail_cut(0, NO_CARRIER);
    flow_await_rails(1);
    in_guest("printf 'address %%s dev veth0\\n' 'flush scope global' 'add 10.78.0.1/24' "
             "'add 10.79.0.1/24' 'add 10.77.0.1/24' | ip -batch -");
    rail_mend(0, NO_CARRIER);
    flow_await_rails(2);
    in_guest("! grep -q 0a4d:0001 /sys/class/infiniband/rxe0/ports/1/gids/1");
    flow_await(2 * BW_MIB);
    flow_stop(job);
    pair_end(job);
}

static void spoil_payloads(struct rank *rank)
{
    (void)rank;
    spy.spoils = true;
}

static void rails_that_pass_only_their_proof_are_an_error_at_the_peer_deadline(void **state)
{
    (void)state;
    struct job *job = connect_with("BYWAY_TIMEOUT_PEER=6s", true);
    job_run(job, 0, spoil_payloads);
    flow_begin(job);
    job_finish(job, 0);
    assert_int_equal(plan->statuses[0], BYWAY_ERR_NO_PATH);
    assert_non_null(strstr(plan->errors[0], "was lost (local "));
    assert_non_null(strstr(plan->errors[0], "no link that came back carried the data"));
    job_run(job, 0, pair_close);
    job_finish(job, 1);
    job_run(job, 1, pair_close);
    job_end(job);
}

static void end_on_both_rails(struct job *job)
{
    flow_await_rails(2);
    flow_await(BW_MIB);
    flow_stop(job);
    assert_int_equal(plan->paths[0], BYWAY_PATH_RDMA);
    pair_end(job);
}

/* The rails from `first` on are cut. The second endpoint comes while they still are. */
static void first_connect_without(int first, enum cut cut, bool forbids_tcp)
{
    struct job *job = pair_start(&(struct job_options){2, .environment = "BYWAY_TIMEOUT_PROBE=1s",
                                                       .before = take_rail_ends});
    plan->forbids_tcp = forbids_tcp;
    for (int rail = first; rail < 2; rail++)
        rail_cut(rail, cut);
    for (int endpoint = 0; endpoint < 2; endpoint++) {
        job_run(job, EVERY_RANK, pair_connect);
        assert_int_equal(plan->trials[0].result, BW_TRIAL_PASSED);
    }
    flow_begin(job);
    if (first || !forbids_tcp)
        flow_await(BW_MIB);
    for (int rail = first; rail < 2; rail++)
        rail_mend(rail, cut);
    end_on_both_rails(job);
}

static void at_first_contact_ports_that_are_down_become_rails_later(void **state)
{
    (void)state;
    first_connect_without(0, NO_CARRIER, false);
    first_connect_without(1, NO_CARRIER, false);
}

static void at_first_contact_silent_rails_are_waited_for_without_tcp(void **state)
{
    (void)state;
    first_connect_without(0, SILENT_LOSS, true);
}

static void take_one_rail(int rank)
{
    setenv("BYWAY_NICS", rank ? "rxe1" : "rxe0", 1);
}

/* With one port at each end, the ways run out well before the silence ends. */
static void at_first_contact_a_silence_within_the_probe_deadline_costs_no_rail(void **state)
{
    (void)state;
    struct job *job = pair_start(&(struct job_options){2, .environment = "BYWAY_TIMEOUT_PROBE=60s",
                                                       .before = take_one_rail});
    rail_cut(0, SILENT_LOSS);
    job_begin(job, EVERY_RANK, pair_connect);
    bw_wait_fds(NULL, 0, bw_after(8 * BW_SECOND));
    rail_mend(0, SILENT_LOSS);
    job_finish(job, EVERY_RANK);
    assert_int_equal(plan->trials[0].result, BW_TRIAL_PASSED);
    flow_run(job, BW_MIB);
    expect_quiet_end(job);
}

/* As if another process of its host had made the first endpoint. */
static void forget_ways(struct rank *rank)
{
    (void)rank;
    ((struct bw_verbs *)here.nics)->way_count = 0;
}

static void at_first_contact_a_rail_that_one_end_knows_is_kept(void **state)
{
    (void)state;
    struct job *job = connect_pair(false);
    job_run(job, 1, forget_ways);
    rail_cut(0, SILENT_LOSS);
    job_run(job, EVERY_RANK, pair_connect);
    flow_begin(job);
    flow_await(BW_MIB);
    rail_mend(0, SILENT_LOSS);
    end_on_both_rails(job);
}

/* The argument is `long`, for the slow cases, or a pattern of names; or both. */
int main(int argc, char **argv)
{
    const struct CMUnitTest slow[] = {
        RAILS_TEST(pieces_and_frames_return_from_tcp),
        RAILS_TEST(the_wait_is_as_long_as_nccls_settings_make_it),
        RAILS_TEST(an_idle_pair_outlasts_the_deadline),
        RAILS_TEST(a_rail_returns_with_its_gid_at_another_index),
        RAILS_TEST(rails_that_pass_only_their_proof_are_an_error_at_the_peer_deadline),
        RAILS_TEST(at_first_contact_ports_that_are_down_become_rails_later),
        RAILS_TEST(at_first_contact_silent_rails_are_waited_for_without_tcp),
        RAILS_TEST(at_first_contact_a_silence_within_the_probe_deadline_costs_no_rail),
        RAILS_TEST(at_first_contact_a_rail_that_one_end_knows_is_kept),
    };
    const struct CMUnitTest tests[] = {
        RAILS_TEST(pieces_of_every_size_and_kind_arrive),
        RAILS_TEST(registered_memory_is_written_in_place),
        RAILS_TEST(frames_of_every_size_and_kind_arrive),
        RAILS_TEST(all_posted_frames_fly_together_and_keep_their_bounds),
        RAILS_TEST(endpoints_share_a_ports_queue_even_as_they_connect),
        RAILS_TEST(the_data_path_makes_no_system_call),
        RAILS_TEST(what_was_flushed_outlives_its_sender),
        RAILS_TEST(a_queue_pair_has_finite_retries_and_the_users_class),
        RAILS_TEST(a_gid_that_sysfs_hides_is_not_offered),
        RAILS_TEST(a_stopped_receiver_or_a_fork_loses_no_rail),
        RAILS_TEST(a_death_is_not_a_lost_rail),
        RAILS_TEST(large_pieces_survive_one_cut_and_then_another),
        RAILS_TEST(frames_survive_one_cut_and_then_another),
        RAILS_TEST(small_pieces_survive_two_cuts_at_once),
        RAILS_TEST(a_cut_is_survived_without_the_socket),
        RAILS_TEST(without_tcp_the_last_cut_is_an_error_at_the_peer_deadline),
    };
    bool is_long = argc > 1 && !strcmp(argv[1], "long");
    if (argc > 1 + is_long)
        cmocka_set_test_filter(argv[1 + is_long]);
    if (is_long)
        return cmocka_run_group_tests(slow, NULL, NULL) != 0;
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
