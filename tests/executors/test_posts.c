/*
 * A post waits for no peer, and a pending operation holds up only its own stream.
 *
 *     test_posts MIB [ONLY]
 *
 * MIB is the size of a large operation. Each test orders its ranks' calls so that a wrong wait is a
 * deadlock, which ends at the `operation` deadline.
 */
#include <stdlib.h>

#include "tests/executors/operation.h"
#include "tests/support/marker.h"

#define SWAPPED (64 * BW_MIB) /* more than the buffers of any connection */

static size_t large;

static void post_before_the_peer(struct rank *rank)
{
    static const enum kind kinds[] = {ALL_REDUCE, ALL_GATHER, LONE_SEND};
    struct operation operation = operation_make(rank, large);
    for (size_t i = 0; i < BW_COUNT(kinds); i++) {
        byway_request request;
        operation_prepare(&operation, kinds[i], large);
        for (int turn = 0; turn < rank->ranks; turn++) {
            if (turn == rank->rank)
                operation_post(&operation, &request);
            rank_barrier(rank);
        }
        operation_wait(&operation, &request);
        operation_check(&operation);
    }
    operation_free(&operation);
}

/* The same rank, on a second group and a second stream. */
static struct rank on_another_group(const struct rank *rank)
{
    struct rank other = on_another_stream(rank);
    CHECK_OK(byway_group_split(rank->group, 0, rank->rank, NULL, &other.group));
    return other;
}

/* Rank 0 posts the receive of a reply before it sends the request, as a pipeline's prefetch does.
 */
static void request_and_reply(struct rank *rank, const struct rank *replies, size_t bytes)
{
    struct buffer out = buffer_make(rank, DEVICE, bytes, 0);
    struct buffer in = buffer_make(rank, DEVICE, bytes, 0);
    bool asks = rank->rank == 0;
    byway_request received;
    byway_request sent;
    buffer_fill(&out, 1);
    buffer_fill(&in, 0xdead);
    if (asks) {
        CHECK_OK(byway_recv(replies->group, in.data, bytes, 1, &replies->on_stream, &received));
        CHECK_OK(byway_send(rank->group, out.data, bytes, 1, &rank->on_stream, &sent));
    } else {
        CHECK_OK(byway_recv(rank->group, in.data, bytes, 0, &rank->on_stream, &received));
        CHECK_OK(byway_send(replies->group, in.data, bytes, 0, &rank->on_stream, &sent));
    }
    CHECK_OK(byway_wait(received));
    CHECK_OK(byway_wait(sent));
    buffer_check(&in, 1);
    buffer_free(&out);
    buffer_free(&in);
}

static void receive_before_sending(struct rank *rank)
{
    struct rank other_group = on_another_group(rank);
    struct rank other_stream = other_group;
    other_stream.group = rank->group;
    static const size_t sizes[] = {4 * BW_KIB, 16 * BW_MIB};
    for (size_t i = 0; i < BW_COUNT(sizes); i++) {
        request_and_reply(rank, &other_group, sizes[i]);
        request_and_reply(rank, &other_stream, sizes[i]);
    }
    CHECK_OK(byway_group_destroy(other_group.group));
}

/* The peer sends only once the application's upload, on another stream, has ended. */
static void upload_beside_a_receive(struct rank *rank)
{
    struct rank other = on_another_stream(rank);
    struct buffer in = buffer_make(rank, DEVICE, 64 * BW_KIB, 0);
    struct buffer batch = buffer_make(rank, PINNED, 64 * BW_KIB, 0);
    struct buffer uploaded = buffer_make(&other, DEVICE, batch.bytes, 0);
    byway_request request;
    buffer_fill(&in, rank->rank);
    buffer_fill(&batch, 7);
    buffer_fill(&uploaded, 0xdead);
    if (rank->rank == 0) {
        CHECK_OK(byway_recv(rank->group, in.data, in.bytes, 1, &rank->on_stream, &request));
        buffer_write(&uploaded, batch.data, batch.bytes);
    }
    rank_barrier(rank);
    if (rank->rank == 1)
        CHECK_OK(byway_send(rank->group, in.data, in.bytes, 0, &rank->on_stream, &request));
    CHECK_OK(byway_wait(request));
    buffer_check(&in, 1);
    if (rank->rank == 0)
        buffer_check(&uploaded, 7);
    buffer_free(&in);
    buffer_free(&batch);
    buffer_free(&uploaded);
}

/* Only the last two ranks have GPUs. The others make the group large, which must not shrink what a
 * pair may post. */
static void send_before_receiving(struct rank *rank)
{
    size_t bytes = rank->device ? SWAPPED : 0;
    if (bytes && rank->device->id.serial) /* the stream executor's sends fill the driver's queue */
        bytes /= 8;
    struct buffer out = buffer_make(rank, best_memory(rank), bytes, 0);
    struct buffer in = buffer_make(rank, best_memory(rank), bytes, 0);
    if (rank->device) {
        struct rank other = on_another_stream(rank);
        byway_request sent;
        byway_request received;
        buffer_fill(&out, rank->rank);
        buffer_fill(&in, 0xdead);
        CHECK_OK(byway_send(rank->group, out.data, bytes, rank->peer, &rank->on_stream, &sent));
        CHECK_OK(byway_recv(rank->group, in.data, bytes, rank->peer, &other.on_stream, &received));
        CHECK_OK(byway_wait(sent));
        CHECK_OK(byway_wait(received));
        buffer_check(&in, rank->peer);
    }
    buffer_free(&out);
    buffer_free(&in);
}

static void reduce_in_opposite_orders(struct rank *rank)
{
    struct rank other = on_another_group(rank);
    struct operation operations[2];
    byway_request requests[2];
    for (int i = 0; i < 2; i++) {
        operations[i] = operation_make(i ? &other : rank, SWAPPED);
        operation_prepare(&operations[i], ALL_REDUCE, SWAPPED);
    }
    for (int i = 0; i < 2; i++)
        operation_post(&operations[i ^ rank->rank], &requests[i ^ rank->rank]);
    for (int i = 0; i < 2; i++)
        operation_wait(&operations[i], &requests[i]);
    for (int i = 0; i < 2; i++) {
        operation_check(&operations[i]);
        operation_free(&operations[i]);
    }
    CHECK_OK(byway_group_destroy(other.group));
}

struct row {
    step_fn *step;
    int ranks;
    const char *environment;
};

static void run_row(void **state)
{
    const struct row *row = *state;
    struct job *job = job_join(&(struct job_options){.ranks = row->ranks,
                                                     .gpu = true,
                                                     .environment = row->environment,
                                                     .without_gpu = row->ranks - 2});
    job_run(job, EVERY_RANK, row->step);
    job_end(job);
}

#define ROW(step, ranks, way, environment)                         \
    {                                                              \
#step ", " way, run_row, NULL, job_teardown, &(struct row) \
        {                                                          \
            step, ranks, environment                               \
        }                                                          \
    }
#define STAGED "BYWAY_PATHS=staged "
#define TCP "BYWAY_PATHS=tcp "

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ROW(post_before_the_peer, 2, "mapped, one queue", ONE_QUEUE),
        ROW(post_before_the_peer, 2, "staged", STAGED),
        ROW(post_before_the_peer, 2, "staged, one queue", STAGED ONE_QUEUE),
        ROW(post_before_the_peer, 2, "tcp, one queue", TCP ONE_QUEUE),
        /* Only CUDA's queues: in one of HIP's, even a running kernel blocks what is behind it. */
        ROW(receive_before_sending, 2, "staged", STAGED "CUDA_DEVICE_MAX_CONNECTIONS=1"),
        ROW(receive_before_sending, 2, "tcp", TCP "CUDA_DEVICE_MAX_CONNECTIONS=1"),
        ROW(upload_beside_a_receive, 2, "mapped", ""),
        ROW(upload_beside_a_receive, 2, "tcp", TCP),
        ROW(send_before_receiving, 8, "staged", STAGED),
        ROW(send_before_receiving, 8, "tcp", TCP),
        ROW(reduce_in_opposite_orders, 2, "staged", STAGED),
        ROW(reduce_in_opposite_orders, 2, "tcp", TCP),
    };
    if (argc < 2)
        return 2;
    large = strtoul(argv[1], NULL, 10) * BW_MIB;
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
