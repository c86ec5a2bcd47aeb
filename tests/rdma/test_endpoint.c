/* The bare endpoint on Soft-RoCE, over rails that work: how it moves pieces and frames. */
#include <pthread.h>
#include <seccomp.h>
#include <string.h>

#include "tests/rdma/flow.h"
#include "tests/rdma/spy.h"
#include "tests/support/holdings.h"
#include "transport/link/rdma/conn.h"

#define ECHOES 128 /* more than a window, and than the receives that are posted */

static void pieces_of_every_size_and_kind_arrive(void **state)
{
    (void)state;
    static const unsigned in_regions[][2] = {{0, 0}, {8, 8}, {0, 8}, {4, 4}};
    struct job *job = pair_start_connected(NULL, false);
    uint64_t before[2] = {rail_bytes(0), rail_bytes(1)};
    for (size_t i = 0; i < BW_COUNT(in_regions); i++) {
        memcpy(plan->in_regions, in_regions[i], sizeof plan->in_regions);
        flow_run(job, 3 * BW_MIB);
    }
    for (int rail = 0; rail < 2; rail++) /* each carried at least a third of the stripes */
        assert_true(rail_bytes(rail) - before[rail] > 4 * BW_MIB);
    plan->largest = 64;
    flow_run(job, 16 * BW_KIB);
    pair_end_quietly(job);
}

static void expect_no_copy(struct rank *rank)
{
    CHECK(spy.in_place == plan->goals[rank->rank] && !spy.by_rings);
    CHECK(spy.largest_with_immediate <= 8 * BW_KIB);
}

static void frames_of_every_size_and_kind_arrive(void **state)
{
    (void)state;
    struct job *job = pair_start_connected(NULL, false);
    plan->frames = true;
    plan->in_regions[0] = plan->in_regions[1] = 8;
    flow_run(job, 2 * BW_MIB);
    job_run(job, EVERY_RANK, expect_no_copy);
    plan->in_regions[0] = plan->in_regions[1] = 4;
    flow_run(job, 3 * BW_MIB);
    plan->largest = 512;
    flow_run(job, 12 * BW_KIB);
    pair_end_quietly(job);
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

static bool has_landed(void *room)
{
    const struct bw_piece *piece = room;
    return pair_is_flushed(NULL) && !memchr(piece->address, 0, piece->bytes);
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
    struct job *job = pair_start_connected(NULL, false);
    job_run(job, EVERY_RANK, move_in_place);
    pair_end_quietly(job);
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
    struct job *job = pair_start_connected(NULL, false);
    job_run(job, EVERY_RANK, fill_a_window);
    job_run(job, EVERY_RANK, overfill_a_frame);
    pair_end_quietly(job);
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
    struct job *job = pair_start_connected(NULL, false);
    plan->largest = 4 * BW_KIB;
    job_run(job, EVERY_RANK, start_connector);
    flow_run(job, 128 * BW_KIB);
    job_run(job, EVERY_RANK, use_others);
    flow_run(job, 16 * BW_KIB);
    pair_end_quietly(job);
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
    job_run(pair_start_connected(NULL, false), EVERY_RANK, echo);
}

static void send_and_leave(struct rank *rank)
{
    move_whole(true, (struct bw_piece){"last words", 11});
    CHECK(bw_wait_until(pair_is_flushed, NULL, bw_after(60 * BW_SECOND)));
    pair_close(rank);
}

static bool has_failed(void *unused)
{
    (void)unused;
    char byte;
    size_t moved;
    pair_is_flushed(NULL);
    return here.endpoint->ops->receive(here.endpoint, &(struct bw_piece){&byte, 1}, 1, &moved) ==
           BYWAY_ERR_PEER;
}

static void receive_late(struct rank *rank)
{
    char words[11];
    pair_is_flushed(NULL);
    move_whole(false, (struct bw_piece){words, sizeof words});
    CHECK(!strcmp(words, "last words") &&
          bw_wait_until(has_failed, NULL, bw_after(60 * BW_SECOND)));
    pair_close(rank);
}

static void what_was_flushed_outlives_its_sender(void **state)
{
    (void)state;
    struct job *job = pair_start_connected(NULL, false);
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
    pair_end_quietly(job);
}

/* The argument is a pattern of names. */
int main(int argc, char **argv)
{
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
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
