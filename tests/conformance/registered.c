/* Registered memory: copied in place where the path allows, and right either way. */
#include <stdlib.h>
#include <string.h>

#include "tests/conformance/cases.h"

/* Only the stand-ins of tests/rdma/ and tests/plugin/ are known to give GPUDirect. */
static bool is_mapped(const struct rank *rank)
{
    const char *gpudirect = getenv("BWSIM_GPUDIRECT");
    return path_to(rank, rank->peer) < BYWAY_PATH_STAGED ||
           (gpudirect && strcmp(gpudirect, "none") != 0);
}

void registered_buffers_go_in_place(struct rank *rank)
{
    struct buffer out = buffer_make(rank, DEVICE, 6 * BW_MIB + 3, 5);
    struct buffer in = buffer_make(rank, DEVICE, out.bytes, 2);
    byway_memory *memories[2] = {buffer_register(&out), buffer_register(&in)};
    uint64_t before = bytes_in_place(rank);
    for (int round = 1; round <= 4; round++)
        exchange(&out, &in, round);
    CHECK(bytes_in_place(rank) - before == (is_mapped(rank) ? 8 * out.bytes : 0));
    buffer_deregister(&out, memories[0]);
    buffer_deregister(&in, memories[1]);
    before = bytes_in_place(rank);
    exchange(&out, &in, 5);
    CHECK(bytes_in_place(rank) == before || rank->peer == rank->rank); /* it needs no mapping */
    buffer_free(&out);
    buffer_free(&in);
}

/* The even rank has registered device memory. `first` is the parity of the rank that posts first.
 */
static void meet_registered(const struct buffer *buffer, bool even_sends, int first, uint64_t seed)
{
    struct rank *rank = buffer->rank;
    bool sends = even_sends == (rank->rank % 2 == 0) || rank->peer == rank->rank;
    byway_request request = {0};
    buffer_fill(buffer, sends ? seed : 0xdead);
    for (int turn = 0; turn < 2; turn++) {
        rank_barrier(rank);
        if (rank->rank % 2 != (first ^ turn) || rank->peer == rank->rank)
            continue;
        CHECK_OK(sends ? byway_send(rank->group, buffer->data, buffer->bytes, rank->peer,
                                    &rank->on_stream, &request)
                       : byway_recv(rank->group, buffer->data, buffer->bytes, rank->peer,
                                    &rank->on_stream, &request));
    }
    CHECK_OK(byway_wait(request));
    buffer_check(buffer, seed);
}

void registered_at_one_end(struct rank *rank)
{
    static const enum memory others[] = {DEVICE, HOST};
    for (size_t i = 0; i < BW_COUNT(others); i++) {
        bool even = rank->rank % 2 == 0;
        struct buffer buffer = buffer_make(rank, even ? DEVICE : others[i], 17 * BW_MIB + 9, 1);
        struct buffer decoy = buffer_make(rank, HOST, 1, 0);
        byway_memory *memory = buffer_register(even ? &buffer : &decoy);
        for (int way = 0; way < 4; way++)
            meet_registered(&buffer, way & 1, way >> 1, 60 + way);
        buffer_deregister(&buffer, memory);
        buffer_free(&buffer);
        buffer_free(&decoy);
    }
}

/* Copies in place between small messages, which use the ring, in both directions at once. */
void registered_and_plain_in_one_batch(struct rank *rank)
{
    static const size_t sizes[] = {BW_MIB, BW_MIB + 1, 100, 2 * BW_MIB, 500000, 0, BW_MIB, BW_MIB};
    size_t total = 0;
    for (size_t i = 0; i < BW_COUNT(sizes); i++)
        total += sizes[i];
    struct buffer out = buffer_make(rank, DEVICE, total, 0);
    struct buffer in = buffer_make(rank, DEVICE, total, 0);
    byway_memory *memories[2] = {buffer_register(&out), buffer_register(&in)};
    byway_op_options options = in_batch(rank);
    buffer_fill(&out, 70 + rank->rank);
    buffer_fill(&in, 0xdead);
    rank_barrier(rank);
    for (size_t i = 0, at = 0; i < BW_COUNT(sizes); at += sizes[i++]) {
        CHECK_OK(byway_send(rank->group, out.data + at, sizes[i], rank->peer, &options, NULL));
        CHECK_OK(byway_recv(rank->group, in.data + at, sizes[i], rank->peer, &options, NULL));
    }
    CHECK_OK(byway_batch_post(rank->batch));
    CHECK_OK(byway_batch_wait(rank->batch));
    buffer_check(&in, 70 + rank->peer);
    buffer_deregister(&out, memories[0]);
    buffer_deregister(&in, memories[1]);
    buffer_free(&out);
    buffer_free(&in);
}
