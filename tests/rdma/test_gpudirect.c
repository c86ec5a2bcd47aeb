/* Which way to a simulated GPU's memory is chosen, and what then crosses it. */
#include <stdio.h>
#include <string.h>

#include "tests/rdma/flow.h"
#include "tests/rdma/group.h"
#include "tests/rdma/spy.h"
#include "transport/group/group.h"

#define FALLBACK "using pinned slots, not GPUDirect"

static void expect_direct(struct rank *rank)
{
    (void)rank;
    CHECK(here.reaches_gpu && here.endpoint->gpudirect);
}

static void expect_bounce(struct rank *rank)
{
    uint64_t address;
    struct bw_region *region;
    CHECK(!here.reaches_gpu && !here.endpoint->gpudirect);
    CHECK_OK(rank->device->ops->allocate(rank->device, BW_MIB, &address));
    CHECK_FAILS(bw_region_create(here.nics, BW_MEMORY_DEVICE, (void *)address, BW_MIB, &region),
                BYWAY_ERR_UNSUPPORTED, "no NIC is proved to reach the GPU");
    rank->device->ops->release(rank->device, address);
}

static struct job *start(const char *driver, const char *level, step_fn *expectation)
{
    static char settings[128];
    snprintf(settings, sizeof settings, "BYWAY_LOG=info BWSIM_GPUDIRECT=%s NCCL_NET_GDR_LEVEL=%s",
             driver, level);
    struct job *job = pair_start(
        &(struct job_options){2, .gpu = true, .environment = settings, .before = take_rail_ends});
    job_run(job, EVERY_RANK, pair_connect);
    job_run(job, EVERY_RANK, expectation);
    return job;
}

static void dmabuf_comes_first_and_outlives_every_nics_link(void **state)
{
    (void)state;
    struct job *job = start("dmabuf,peermem", "SYS", expect_direct);
    assert_int_equal(job_said(job, "by dma-buf: proved"), 4);
    assert_int_equal(job_said(job, "peer-memory"), 0);
    flow_begin(job);
    flow_await(2 * BW_MIB);
    rail_cut(0, NO_CARRIER);
    job_await(job, "going on over rxe2 - rxe3", 1);
    flow_await(2 * BW_MIB);
    assert_int_equal(job_said(job, "the flow failed"), 0);
    rail_cut(1, NO_CARRIER);
    flow_await_rails(0);
    rail_mend(0, NO_CARRIER);
    flow_await_rails(1);
    flow_await(2 * BW_MIB);
    flow_stop(job);
    pair_end(job);
}

/* A port whose link is down cannot copy to the socket's side either. */
static void device_memory_waits_for_a_link_until_the_peer_deadline(void **state)
{
    (void)state;
    struct job *job = start("dmabuf BYWAY_TIMEOUT_PEER=3s", "SYS", expect_direct);
    plan->frames = true;
    flow_begin(job);
    flow_await(BW_MIB);
    rail_cut(0, NO_CARRIER);
    rail_cut(1, NO_CARRIER);
    job_await(job, "and tcp cannot take over from GPUDirect", 1);
    assert_true(job_said(job, "no link came back within 3.") > 0);
}

static void expect_one_flush(struct rank *rank)
{
    static struct bw_frame_queue frames;
    const struct bw_endpoint_ops *ops = here.endpoint->ops;
    struct bw_piece memory = pair_memory(!rank->rank);
    bool flushed;
    for (; frames.posted < 8; frames.posted++)
        *bw_frame_at(&frames, frames.posted) = (struct bw_frame){
            {256}, {(char *)memory.address + 256 * frames.posted, 256, memory.region}};
    spy_reset();
    if (rank->rank)
        CHECK_OK(ops->receive_frames(here.endpoint, &frames));
    rank_barrier(rank);
    while (!rank->rank && frames.done < frames.posted)
        CHECK_OK(ops->send_frames(here.endpoint, &frames));
    if (!rank->rank)
        plan->stopping = true;
    while (!plan->stopping)
        CHECK_OK(ops->poll(here.endpoint, bw_now(), &flushed));
    if (rank->rank)
        CHECK(ops->receive_frames(here.endpoint, &frames) == BYWAY_OK && frames.done == 8 &&
              spy.reads == 2);
}

static void one_flush_covers_all_that_has_arrived(void **state)
{
    (void)state;
    struct job *job = start("dmabuf", "SYS", expect_one_flush);
    pair_end(job);
}

/* The NICs still reach the GPU, so they copy its memory to and from the socket's side. */
static void device_frames_outlive_the_last_rail(void **state)
{
    (void)state;
    struct job *job = start("dmabuf", "SYS", expect_direct);
    plan->frames = true;
    flow_begin(job);
    flow_await(BW_MIB);
    rail_cut(0, SILENT_LOSS);
    rail_cut(1, SILENT_LOSS);
    job_await(job, "using tcp, not rdma", 1);
    flow_await(BW_MIB);
    flow_stop(job);
    pair_end(job);
}

static void the_peer_memory_module_comes_second(void **state)
{
    (void)state;
    struct job *job = start("dmabuf-astray,peermem", "SYS", expect_direct);
    flow_run(job, BW_MIB);
    pair_end(job);
    assert_int_equal(job_said(job, "by dma-buf: the GPU did not receive what rxe"), 4);
    assert_int_equal(job_said(job, "by the peer-memory module: proved"), 4);
    assert_int_equal(job_said(job, FALLBACK), 0);
}

static void a_flush_waits_for_writes_with_relaxed_ordering(void **state)
{
    (void)state;
    struct job *job = start("dmabuf,reordering", "SYS", expect_direct);
    flow_run(job, BW_MIB);
    pair_end(job);
    assert_int_equal(job_said(job, "by dma-buf: proved"), 4);
}

static void relaxed_ordering_can_be_turned_off(void **state)
{
    (void)state;
    struct job *job =
        start("dmabuf,unrelaxed NCCL_IB_PCI_RELAXED_ORDERING=0", "SYS", expect_direct);
    flow_run(job, BW_MIB);
    pair_end(job);
}

static void a_gpu_with_a_host_data_path_is_not_tried(void **state)
{
    (void)state;
    struct job *job = start("dmabuf,peermem", "SYS", expect_bounce);
    pair_end(job);
    assert_int_equal(job_said(job, "stale data from this GPU's host data path"), 2);
}

static void a_way_that_loses_writes_warns_once_on_each_rank(void **state)
{
    (void)state;
    struct job *job = start("peermem-astray", "SYS", expect_bounce);
    pair_end(job);
    assert_int_equal(job_said(job, FALLBACK ": by the peer-memory module, the GPU did not"), 2);
}

static void having_neither_way_is_no_warning(void **state)
{
    (void)state;
    struct job *job = start("", "SYS", expect_bounce);
    pair_end(job);
    assert_int_equal(job_said(job, "takes no dma-buf"), 4);
    assert_int_equal(job_said(job, FALLBACK), 0);
}

static void a_nic_that_is_not_known_to_be_near_is_not_tried(void **state)
{
    (void)state;
    struct job *job = start("dmabuf", "", expect_bounce);
    pair_end(job);
    assert_int_equal(job_said(job, "see NCCL_NET_GDR_LEVEL"), 2);
    assert_int_equal(job_said(job, "GPUDirect on"), 0);
}

static bool pinned_slots_are_unused(const struct rank *rank, enum bw_role role)
{
    const struct bw_fifo *fifo =
        &rank->group->peers[rank->peer].ends[role].conn->fifos[BW_FIFO_HOST];
    return !fifo->slots[0] &&
           !memcmp(fifo->slots, fifo->slots + 1, bw_shape_bytes(&fifo->shape) - 1);
}

/* The first message, which makes the connection, is of host memory. */
static void exchange_directly(struct rank *rank)
{
    struct buffer hello[2] = {buffer_make(rank, HOST, 8, 0), buffer_make(rank, HOST, 8, 0)};
    struct buffer out = buffer_make(rank, DEVICE, 1500001, 3);
    struct buffer in = buffer_make(rank, DEVICE, out.bytes, 1);
    exchange(&hello[0], &hello[1], 1);
    for (int lap = 0; lap < 3; lap++) /* round the ring */
        exchange(&out, &in, 2 + lap);
    CHECK(bytes_in_place(rank) == 0);
    byway_memory *memories[2] = {buffer_register(&out), buffer_register(&in)};
    exchange(&out, &in, 5);
    CHECK(bytes_in_place(rank) == 2 * out.bytes);

    /* The simulator gives the new buffer the address of the one that is still registered. */
    char *address = in.data;
    buffer_free(&in);
    in = buffer_make(rank, DEVICE, out.bytes, 1);
    exchange(&out, &in, 6);
    CHECK(in.data == address && bytes_in_place(rank) == 3 * out.bytes);
    CHECK(pinned_slots_are_unused(rank, BW_SENDER) && pinned_slots_are_unused(rank, BW_RECEIVER));
    for (int i = 0; i < 2; i++) {
        buffer_deregister(&out, memories[i]);
        buffer_free(&hello[i]);
    }
    buffer_free(&out);
    buffer_free(&in);
}

static void a_groups_device_buffers_bypass_host_memory(void **state)
{
    (void)state;
    struct job *job = job_join(&(struct job_options){
        2, .gpu = true, .before = take_rail_ends,
        .environment = OVER_THE_NETWORK " BWSIM_GPUDIRECT=dmabuf NCCL_NET_GDR_LEVEL=SYS"});
    job_run(job, EVERY_RANK, exchange_directly);
    job_end(job);
    assert_int_equal(job_said(job, "byway:"), 0);
}

#define BATCH 4

static void post_batch(struct rank *rank, const struct buffer *buffer, size_t bytes)
{
    byway_op_options options = in_batch(rank);
    for (size_t i = 0; i < BATCH; i++)
        CHECK_OK(rank->rank
                     ? byway_recv(rank->group, buffer->data + i * bytes, bytes, 0, &options, NULL)
                     : byway_send(rank->group, buffer->data + i * bytes, bytes, 1, &options, NULL));
    CHECK_OK(byway_batch_post(rank->batch));
}

static bool has_advertised(void *unused)
{
    (void)unused;
    return spy.immediates >= BATCH;
}

static bool expects_gpudirect;

/* Rank 0 sends only once rank 1 has told it of the room for all. */
static void send_to_posted_receives(struct rank *rank, size_t bytes, bool captured)
{
    struct buffer buffer = buffer_make(rank, DEVICE, BATCH * bytes, 0);
    void *graph = NULL;
    buffer_fill(&buffer, bytes + rank->rank);
    if (captured) {
        capture_begin(rank);
        post_batch(rank, &buffer, bytes);
        graph = capture_end(rank);
    }
    spy_reset();
    if (!rank->rank)
        rank_barrier(rank);
    if (captured)
        graph_replay(rank, graph);
    else
        post_batch(rank, &buffer, bytes);
    if (rank->rank) {
        CHECK(captured || bw_wait_until(has_advertised, NULL, bw_after(60 * BW_SECOND)));
        rank_barrier(rank);
    }
    if (!captured)
        CHECK_OK(byway_batch_wait(rank->batch));
    stream_drain(rank, rank->stream);
    buffer_check(&buffer, bytes);
    rank_barrier(rank);
    CHECK(rank->rank || (spy.in_place == buffer.bytes &&
                         spy.from_device == (expects_gpudirect ? buffer.bytes : 0)));
    if (captured)
        graph_destroy(rank, graph);
    buffer_free(&buffer);
}

/* The sender has finished before the receiver posts. */
static void send_ahead(struct rank *rank, size_t bytes)
{
    struct buffer buffer = buffer_make(rank, DEVICE, BATCH * bytes, 0);
    buffer_fill(&buffer, bytes + rank->rank);
    if (rank->rank)
        rank_barrier(rank);
    post_batch(rank, &buffer, bytes);
    CHECK_OK(byway_batch_wait(rank->batch));
    if (!rank->rank)
        rank_barrier(rank);
    stream_drain(rank, rank->stream);
    buffer_check(&buffer, bytes);
    buffer_free(&buffer);
}

static void send_in_every_way(struct rank *rank)
{
    send_ahead(rank, 8); /* which connects */
    send_ahead(rank, 32 * BW_KIB - 1);
    send_to_posted_receives(rank, 129, false);
    send_to_posted_receives(rank, 32 * BW_KIB, true);
}

/* Ranks that share a GPU use the stream executor. */
static void a_gpus_sends_go_in_place_when_small_or_captured(void **state)
{
    (void)state;
    static const char *const settings[] = {"BWSIM_GPUDIRECT=dmabuf",
                                           "BWSIM_GPUDIRECT=dmabuf " ONE_GPU, ""};
    for (size_t i = 0; i < BW_COUNT(settings); i++) {
        char environment[256];
        snprintf(environment, sizeof environment, OVER_THE_NETWORK " NCCL_NET_GDR_LEVEL=SYS %s",
                 settings[i]);
        expects_gpudirect = *settings[i];
        struct job *job = job_join(&(struct job_options){2, .gpu = true, .before = take_rail_ends,
                                                         .environment = environment});
        job_run(job, EVERY_RANK, send_in_every_way);
        job_end(job);
    }
}

/* With `hdp`, the simulated GPU has that fault. `long` runs the slow cases, on two GPUs. */
int main(int argc, char **argv)
{
    const struct CMUnitTest hdp[] = {RAILS_TEST(a_gpu_with_a_host_data_path_is_not_tried)};
    if (argc > 1 && !strcmp(argv[1], "hdp"))
        return cmocka_run_group_tests(hdp, NULL, NULL) != 0;
    const struct CMUnitTest slow[] = {
        RAILS_TEST(a_gpus_sends_go_in_place_when_small_or_captured),
        RAILS_TEST(device_frames_outlive_the_last_rail),
        RAILS_TEST(device_memory_waits_for_a_link_until_the_peer_deadline),
    };
    if (argc > 1 && !strcmp(argv[1], "long"))
        return cmocka_run_group_tests(slow, NULL, NULL) != 0;
    const struct CMUnitTest tests[] = {
        RAILS_TEST(the_peer_memory_module_comes_second),
        RAILS_TEST(a_flush_waits_for_writes_with_relaxed_ordering),
        RAILS_TEST(one_flush_covers_all_that_has_arrived),
        RAILS_TEST(relaxed_ordering_can_be_turned_off),
        RAILS_TEST(a_way_that_loses_writes_warns_once_on_each_rank),
        RAILS_TEST(having_neither_way_is_no_warning),
        RAILS_TEST(a_nic_that_is_not_known_to_be_near_is_not_tried),
        RAILS_TEST(a_groups_device_buffers_bypass_host_memory),
        RAILS_TEST(dmabuf_comes_first_and_outlives_every_nics_link),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
