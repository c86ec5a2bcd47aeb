/* Many messages: their order, their streams, and batches that must not deadlock. */
#include <stdlib.h>

#include "base/deadline.h"
#include "device/kernels/channel.h"
#include "tests/conformance/cases.h"

/* Message i of a series lies at `at`, after those before it. */
static size_t size_of(size_t i, size_t largest)
{
    return i % 16 == 15 ? largest - i : (i * 7919) % 3000;
}

static size_t total_of(size_t count, size_t largest)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += size_of(i, largest);
    return total;
}

static byway_status post(struct rank *rank, bool sends, char *data, size_t bytes, int peer,
                         const byway_op_options *options, byway_request *request)
{
    return sends ? byway_send(rank->group, data, bytes, peer, options, request)
                 : byway_recv(rank->group, data, bytes, peer, options, request);
}

static bool has_sent(void *argument)
{
    struct rank *rank = argument;
    bool sent;
    CHECK_OK(byway_peek(rank->group, rank->peer, &sent));
    return sent;
}

/* It comes first, so that over a network the receiver has yet to use the pair. */
void a_send_shows_before_its_receive(struct rank *rank)
{
    static const size_t sizes[] = {8, 0, BW_MIB + 1};
    bool sends = rank->rank < rank->peer;
    bool receives = rank->rank > rank->peer;
    for (size_t i = 0; i < BW_COUNT(sizes); i++) {
        struct buffer buffer = buffer_make(rank, i ? best_memory(rank) : HOST, sizes[i], 0);
        byway_request request = {0};
        buffer_fill(&buffer, receives ? 0xdead : i);
        CHECK(!has_sent(rank));
        rank_barrier(rank);
        CHECK(!receives || bw_wait_until(has_sent, rank, bw_after(300 * BW_SECOND)));
        if (sends || receives)
            CHECK_OK(
                post(rank, sends, buffer.data, sizes[i], rank->peer, &rank->on_stream, &request));
        CHECK(!has_sent(rank));
        CHECK_OK(byway_wait(request));
        buffer_check(&buffer, i);
        buffer_free(&buffer);
    }
}

/* Posted one by one, and waited for in the reverse order. */
void many_in_flight(struct rank *rank)
{
    enum {
        COUNT = 400,
        LARGEST = 300000
    };
    byway_request requests[COUNT] = {0};
    bool sends = rank->rank < rank->peer;
    struct buffer buffer = buffer_make(rank, best_memory(rank), total_of(COUNT, LARGEST), 0);
    buffer_fill(&buffer, sends || rank->peer == rank->rank ? 5 : 0xdead);
    rank_barrier(rank);
    for (size_t i = 0, at = 0; i < COUNT && rank->peer != rank->rank; at += size_of(i++, LARGEST))
        CHECK_OK(post(rank, sends, buffer.data + at, size_of(i, LARGEST), rank->peer,
                      &rank->on_stream, &requests[i]));
    for (size_t i = COUNT; i-- > 0;)
        CHECK_OK(byway_wait(requests[i]));
    buffer_check(&buffer, 5);
    buffer_free(&buffer);
}

/* They are several times what an LL FIFO holds, and too few for the post to wait. */
void small_messages_wait_for_a_late_receiver(struct rank *rank)
{
    enum {
        COUNT = 120
    };
    bool sends = rank->rank < rank->peer;
    struct buffer buffer = buffer_make(rank, DEVICE, COUNT * (8 * BW_KIB - (COUNT - 1) * 7), 0);
    byway_op_options options = in_batch(rank);
    buffer_fill(&buffer, sends || rank->peer == rank->rank ? 6 : 0xdead);
    rank_barrier(rank);
    for (size_t i = 0, at = 0; i < COUNT && rank->peer != rank->rank; at += 8 * BW_KIB - 14 * i++)
        CHECK_OK(
            post(rank, sends, buffer.data + at, 8 * BW_KIB - 14 * i, rank->peer, &options, NULL));
    if (sends)
        CHECK_OK(byway_batch_post(rank->batch));
    rank_barrier(rank);
    if (!sends) {
        bw_wait_fds(NULL, 0, bw_after(50 * BW_MS)); /* for the sender to get as far as it can */
        CHECK_OK(byway_batch_post(rank->batch));
    }
    CHECK_OK(byway_batch_wait(rank->batch));
    buffer_check(&buffer, 6);
    buffer_free(&buffer);
}

/* The sender learns only on the GPU what kind of memory the receiver has. */
static void send_late(struct rank *rank, enum memory received, uint64_t seed)
{
    bool sends = rank->rank < rank->peer;
    bool receives = rank->rank > rank->peer;
    struct buffer buffer = buffer_make(rank, receives ? received : DEVICE, 1000, 0);
    struct gate gate = {0};
    byway_request request = {0};
    buffer_fill(&buffer, receives ? 0xdead : seed);
    rank_barrier(rank);
    if (sends) {
        gate = gate_close(rank);
        CHECK_OK(
            post(rank, true, buffer.data, buffer.bytes, rank->peer, &rank->on_stream, &request));
    }
    rank_barrier(rank);
    if (receives)
        CHECK_OK(
            post(rank, false, buffer.data, buffer.bytes, rank->peer, &rank->on_stream, &request));
    rank_barrier(rank);
    if (sends) {
        bw_wait_fds(NULL, 0, bw_after(10 * BW_MS)); /* for the receiver's kernel to start */
        gate_open(&gate);
    }
    CHECK_OK(byway_wait(request));
    buffer_check(&buffer, seed);
    buffer_free(&buffer);
}

void small_messages_posted_first_and_run_last(struct rank *rank)
{
    for (uint64_t i = 0; i < 4; i++)
        send_late(rank, i % 2 ? PINNED : DEVICE, 40 + i);
}

/* Requests and replies of every length that can ride in a cache line, with now and then two in a
 * row. */
void short_requests_and_replies(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, HOST, 64, 0);
    for (unsigned i = 0; i < 3000 && rank->peer != rank->rank; i++) {
        bool sends = (i + i / 7) % 2 == (unsigned)rank->rank % 2;
        byway_request request;
        buffer.bytes = i % 3 ? i % 18 : i % 64;
        buffer_fill(&buffer, sends ? i : 0xdead);
        CHECK_OK(post(rank, sends, buffer.data, buffer.bytes, rank->peer, NULL, &request));
        CHECK_OK(byway_wait(request));
        buffer_check(&buffer, i);
    }
    buffer_free(&buffer);
}

/* Every send comes before the first receive, on both ranks. */
void a_batch_longer_than_the_window(struct rank *rank)
{
    enum {
        COUNT = 1300,
        LARGEST = 20000
    };
    struct buffer out = buffer_make(rank, best_memory(rank), total_of(COUNT, LARGEST), 0);
    struct buffer in = buffer_make(rank, best_memory(rank), out.bytes, 0);
    byway_op_options options = in_batch(rank);
    buffer_fill(&out, 10 + rank->rank);
    buffer_fill(&in, 0xdead);
    rank_barrier(rank);
    for (int sends = 1; sends >= 0; sends--)
        for (size_t i = 0, at = 0; i < COUNT; at += size_of(i++, LARGEST))
            CHECK_OK(post(rank, sends, (sends ? out.data : in.data) + at, size_of(i, LARGEST),
                          rank->peer, &options, NULL));
    CHECK_OK(byway_batch_post(rank->batch));
    CHECK_OK(byway_batch_wait(rank->batch));
    buffer_check(&in, 10 + rank->peer);
    buffer_free(&out);
    buffer_free(&in);
}

void all_to_all_in_one_batch(struct rank *rank)
{
    size_t part = (rank->ranks > 4 ? 5 : 18) * BW_MIB + 3; /* more than a ring */
    struct buffer out = buffer_make(rank, best_memory(rank), part * rank->ranks, 0);
    struct buffer in = buffer_make(rank, best_memory(rank), out.bytes, 0);
    byway_op_options options = in_batch(rank);
    for (int peer = 0; peer < rank->ranks; peer++) {
        buffer_fill_part(&out, peer * part, part, 100 + rank->rank * JOB_RANKS + peer);
        CHECK_OK(byway_recv(rank->group, in.data + peer * part, part, peer, &options, NULL));
        CHECK_OK(byway_send(rank->group, out.data + peer * part, part, peer, &options, NULL));
    }
    rank_barrier(rank);
    CHECK_OK(byway_batch_post(rank->batch));
    CHECK_OK(byway_batch_wait(rank->batch));
    for (int peer = 0; peer < rank->ranks; peer++)
        buffer_check_part(&in, peer * part, part, 100 + peer * JOB_RANKS + rank->rank);
    buffer_free(&out);
    buffer_free(&in);
}

/* Rank 0's receive cannot start until all of its send has gone round the others. */
void a_chain_against_a_batch(struct rank *rank)
{
    int next = (rank->rank + 1) % rank->ranks;
    int previous = (rank->rank + rank->ranks - 1) % rank->ranks;
    struct buffer out = buffer_make(rank, best_memory(rank), 20 * BW_MIB, 0);
    struct buffer in = buffer_make(rank, best_memory(rank), out.bytes, 0);
    byway_op_options options = rank->rank == 0 ? in_batch(rank) : rank->on_stream;
    byway_request requests[2];
    buffer_fill(&out, 20 + rank->rank);
    buffer_fill(&in, 0xdead);
    rank_barrier(rank);
    CHECK_OK(byway_recv(rank->group, in.data, in.bytes, previous, &options, &requests[0]));
    if (!rank->device && rank->rank != 0)
        CHECK_OK(byway_wait(requests[0]));
    CHECK_OK(byway_send(rank->group, rank->rank ? in.data : out.data, in.bytes, next, &options,
                        &requests[1]));
    CHECK_OK(byway_batch_post(rank->batch));
    CHECK_OK(byway_wait(requests[0]));
    CHECK_OK(byway_wait(requests[1]));
    buffer_check(&in, 20);
    buffer_free(&out);
    buffer_free(&in);
}

/* Copies on the stream produce what is sent and consume what is received, and nobody waits between.
 */
static void relay(struct rank *rank, enum memory memory, size_t bytes)
{
    enum {
        ROUNDS = 6
    };
    struct bw_device *device = rank->device;
    struct buffer source = buffer_make(rank, DEVICE, ROUNDS * bytes, 0);
    struct buffer result = buffer_make(rank, DEVICE, ROUNDS * bytes, 0);
    struct buffer out = buffer_make(rank, memory, bytes, 0);
    struct buffer in = buffer_make(rank, memory, bytes, 0);
    byway_op_options options = in_batch(rank);
    buffer_fill(&source, 30 + rank->rank);
    buffer_fill(&result, 0xdead);
    rank_barrier(rank);
    for (size_t at = 0; at < source.bytes; at += bytes) {
        CHECK_OK(device->ops->copy(device, rank->stream, (uintptr_t)out.data,
                                   (uintptr_t)source.data + at, bytes));
        CHECK_OK(byway_send(rank->group, out.data, bytes, rank->peer, &options, NULL));
        CHECK_OK(byway_recv(rank->group, in.data, bytes, rank->peer, &options, NULL));
        CHECK_OK(byway_batch_post(rank->batch));
        CHECK_OK(device->ops->copy(device, rank->stream, (uintptr_t)result.data + at,
                                   (uintptr_t)in.data, bytes));
    }
    stream_drain(rank, rank->stream);
    CHECK_OK(byway_group_status(rank->group));
    buffer_check(&result, 30 + rank->peer);
    buffer_free(&source);
    buffer_free(&result);
    buffer_free(&out);
    buffer_free(&in);
}

void ordered_on_the_stream(struct rank *rank)
{
    relay(rank, DEVICE, 1000);
    relay(rank, DEVICE, 2 * BW_MIB);
    relay(rank, PINNED, 1000);
    relay(rank, PINNED, 2 * BW_MIB);
}

/* Each end picks memory and stream for each message by itself, so every pairing follows every
 * other. */
void kinds_and_streams_mixed_on_one_pair(struct rank *rank)
{
    enum {
        COUNT = 64
    };
    static const size_t sizes[] = {0, 40, 3000, 70000, BW_MIB + 64};
    size_t slot = sizes[BW_COUNT(sizes) - 1];
    bool sends = rank->rank < rank->peer;
    struct buffer buffers[2] = {buffer_make(rank, HOST, COUNT * slot, 0),
                                buffer_make(rank, DEVICE, COUNT * slot, 0)};
    byway_op_options options[3] = {BYWAY_OP_OPTIONS_INIT, rank->on_stream, rank->on_stream};
    byway_request requests[COUNT] = {0};
    unsigned seed = rank->rank + 1;
    int kinds[COUNT];
    /* The default stream, or another where there is none. */
    options[2].stream.handle = NULL;
    if (rank->device && application_of(rank)->no_default_stream)
        CHECK_OK(application_stream(rank->device, &options[2].stream.handle));
    for (size_t i = 0; i < COUNT; i++) {
        kinds[i] = rand_r(&seed) % 2;
        buffer_fill_part(&buffers[kinds[i]], i * slot, sizes[i % 5], sends ? 40 + i : 0xdead);
    }
    rank_barrier(rank);
    for (size_t i = 0; i < COUNT && rank->peer != rank->rank; i++)
        CHECK_OK(post(rank, sends, buffers[kinds[i]].data + i * slot, sizes[i % 5], rank->peer,
                      &options[rand_r(&seed) % (rank->threads ? 2 : 3)], &requests[i]));
    for (size_t i = 0; i < COUNT; i++)
        CHECK_OK(byway_wait(requests[i]));
    for (size_t i = 0; i < COUNT && rank->peer != rank->rank; i++)
        buffer_check_part(&buffers[kinds[i]], i * slot, sizes[i % 5], 40 + i);
    buffer_free(&buffers[0]);
    buffer_free(&buffers[1]);
}

/* The receiver finishes while the sender is outside Byway, with more to send than a ring holds. */
void progress_without_calls(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, HOST, 20 * BW_MIB, 0);
    bool sends = rank->rank < rank->peer;
    byway_request request = {0};
    buffer_fill(&buffer, rank->rank <= rank->peer ? 50 : 0xdead);
    if (rank->peer != rank->rank)
        CHECK_OK(post(rank, sends, buffer.data, buffer.bytes, rank->peer, NULL, &request));
    for (bool done = sends; !done;)
        CHECK_OK(byway_test(request, &done));
    rank_barrier(rank);
    CHECK_OK(byway_wait(request));
    buffer_check(&buffer, 50);
    buffer_free(&buffer);
}
