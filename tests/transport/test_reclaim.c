/* A destroyed group's device memory is used again, and is freed without another call. */
#include "tests/support/buffer.h"
#include "tests/support/holdings.h"
#include "tests/support/regroup.h"
#include "transport/group/device_layout.h"
#include "transport/path/mapped/arena.h"

static byway_group *split(struct rank *rank)
{
    byway_group *group;
    CHECK_OK(byway_group_split(rank->group, 0, 0, NULL, &group));
    return group;
}

/* It parks a stream of rank 1, which can then free nothing and unmap nothing. */
struct pending {
    struct buffer buffer;
    byway_op_options options;
    byway_request request;
};

static void begin_pending(struct rank *rank, struct pending *pending)
{
    pending->buffer = buffer_make(rank, DEVICE, 64, 0);
    pending->options = rank->on_stream;
    CHECK_OK(application_stream(rank->device, &pending->options.stream.handle));
    if (rank->rank)
        CHECK_OK(byway_recv(rank->group, pending->buffer.data, 64, 0, &pending->options,
                            &pending->request));
    rank_barrier(rank);
}

static void end_pending(struct rank *rank, struct pending *pending)
{
    if (!rank->rank)
        CHECK_OK(byway_send(rank->group, pending->buffer.data, 64, 1, &pending->options,
                            &pending->request));
    CHECK_OK(byway_wait(pending->request));
    buffer_free(&pending->buffer);
}

/* An earlier group's last kernel may still store to its lease. */
static void check_spares(const byway_group *group, uint64_t lease)
{
    CHECK(lease != group->device_memory.lease_on_gpu);
    BW_EACH_PEER (peer, group)
        CHECK(!peer->device_buffer ||
              lease - peer->device_buffer >=
                  bw_device_buffer_slot_bytes(peer) + bw_device_buffer_flag_bytes(peer));
}

static void reuse_while_busy(struct rank *rank)
{
    struct buffer out = buffer_make(rank, DEVICE, 2 * BW_MIB, 0);
    struct buffer in = buffer_make(rank, DEVICE, out.bytes, 0);
    byway_group *world = rank->group;
    struct pending pending;
    uint64_t serial = 0;
    uint64_t lease = 0;
    begin_pending(rank, &pending);
    for (int cycle = 0; cycle < 4; cycle++) {
        rank->group = split(rank);
        CHECK(!cycle || rank->group->device_memory.arena->serial == serial);
        serial = rank->group->device_memory.arena->serial;
        check_spares(rank->group, lease);
        lease = rank->group->device_memory.lease_on_gpu;
        out.bytes = in.bytes = cycle % 2 ? 2 * BW_MIB : 100;
        exchange(&out, &in, 10 * cycle + 1);
        CHECK_OK(byway_group_destroy(rank->group));
        rank->group = world;
        rank_barrier(rank);
    }
    end_pending(rank, &pending);
    buffer_free(&out);
    buffer_free(&in);
}

/* Rank 1 keeps the first group, and the second has failed. */
static void keep_what_may_be_in_use(struct rank *rank)
{
    struct pending pending;
    begin_pending(rank, &pending);
    byway_group *kept = split(rank);
    byway_group *failed = split(rank);
    uint64_t serials[2] = {kept->device_memory.arena->serial, failed->device_memory.arena->serial};
    if (!rank->rank)
        CHECK_OK(byway_group_destroy(kept));
    CHECK_OK(byway_group_abort(failed));
    byway_group_destroy(failed);
    rank_barrier(rank);
    byway_group *next = split(rank);
    CHECK(next->device_memory.arena->serial != serials[0] &&
          next->device_memory.arena->serial != serials[1]);
    CHECK_OK(byway_group_destroy(next));
    if (rank->rank)
        CHECK_OK(byway_group_destroy(kept));
    end_pending(rank, &pending);
}

/* What a real driver may keep for itself. An arena is several times as large. */
#define DRIVER_S_OWN (8 * BW_MIB)

static size_t free_memory(struct rank *rank)
{
    size_t bytes = 0;
    rank_barrier(rank); /* the ranks may share a GPU */
    if (application_of(rank)->free_memory)
        CHECK_OK(application_of(rank)->free_memory(rank->device, &bytes));
    rank_barrier(rank);
    return bytes;
}

/* Rank 0 is first, so its destroy has to leave the group. `between` runs before rank 1's. */
static void destroy_in_turn(struct rank *rank, byway_group *group, step_fn *between)
{
    if (!rank->rank) {
        CHECK_OK(byway_group_destroy(group));
        between(rank);
    }
    rank_barrier(rank);
    if (rank->rank)
        CHECK_OK(byway_group_destroy(group));
    rank_barrier(rank);
}

static void do_nothing(struct rank *rank)
{
    (void)rank;
}

static void free_after_the_last_call(struct rank *rank)
{
    struct holdings before = holdings_now();
    destroy_in_turn(rank, split(rank), do_nothing); /* a driver keeps what it made for the first */
    CHECK(holdings_are_within(before));
    size_t bytes = free_memory(rank);
    destroy_in_turn(rank, split(rank), do_nothing);
    CHECK(holdings_are_within(before));
    CHECK(free_memory(rank) + DRIVER_S_OWN >= bytes);
}

static void free_beside_a_capture(struct rank *rank)
{
    struct holdings before = holdings_now();
    destroy_in_turn(rank, split(rank), capture_begin);
    CHECK(holdings_are_within(before));
    if (!rank->rank)
        graph_destroy(rank, capture_end(rank));
}

static void capture_a_send(struct rank *rank)
{
    const struct buffer *buffer = rank->kept;
    capture_begin(rank);
    CHECK_OK(byway_send(rank->group, buffer->data, buffer->bytes, 1, &rank->on_stream, NULL));
    rank->kept = capture_end(rank);
}

static void free_only_after_the_graphs(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, DEVICE, 64, 0);
    struct holdings before = holdings_now();
    rank->kept = &buffer;
    destroy_in_turn(rank, split(rank), capture_a_send);
    if (!rank->rank) {
        bw_wait_fds(NULL, 0, bw_after(BW_SECOND / 2));
        CHECK(holdings_now().mappings > before.mappings);
        graph_destroy(rank, rank->kept);
    }
    CHECK(holdings_are_within(before));
    buffer_free(&buffer);
}

static void run_all(struct rank *rank)
{
    free_after_the_last_call(rank);
    if (has_graphs(rank)) {
        free_beside_a_capture(rank);
        free_only_after_the_graphs(rank);
    }
    struct holdings before = holdings_now();
    reuse_while_busy(rank);
    CHECK(holdings_are_within(before));
    keep_what_may_be_in_use(rank);
    CHECK(holdings_are_within(before));
}

static void memory_comes_back(void **state)
{
    struct job *job = job_join(*state);
    job_run(job, EVERY_RANK, run_all);
    job_end(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST_WITH("two GPUs", memory_comes_back, 2, false, true, PATIENT),
        JOB_TEST_WITH("one GPU", memory_comes_back, 2, false, true, PATIENT " " ONE_GPU),
    };
    return machine_has_gpu() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
