#include "tests/support/buffer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GUARD 256
#define GUARD_SEED 0x6a5dU
#define SLICE (8 * BW_MIB)

enum memory best_memory(const struct rank *rank)
{
    return rank->device ? DEVICE : HOST;
}

const struct application *application_of(const struct rank *rank)
{
    return application_for(rank->device->id.vendor);
}

bool has_memory(const struct rank *rank, enum memory memory)
{
    return memory == HOST || (rank->device && application_of(rank)->has(memory));
}

bool has_graphs(const struct rank *rank)
{
    return rank->device && application_of(rank)->capture_begin;
}

void capture_begin(struct rank *rank)
{
    CHECK_OK(application_of(rank)->capture_begin(rank->stream, !rank->threads));
}

void *capture_end(struct rank *rank)
{
    void *graph = NULL;
    CHECK_OK(application_of(rank)->capture_end(rank->stream, &graph));
    return graph;
}

void graph_replay(struct rank *rank, void *graph)
{
    CHECK_OK(application_of(rank)->graph_replay(graph, rank->stream));
}

void graph_destroy(struct rank *rank, void *graph)
{
    CHECK_OK(application_of(rank)->graph_destroy(graph));
}

byway_op_options in_batch(const struct rank *rank)
{
    byway_op_options options = rank->on_stream;
    options.batch = rank->batch;
    return options;
}

void stream_drain(const struct rank *rank, void *stream)
{
    if (rank->device)
        CHECK_OK(bw_stream_wait(rank->device, stream, bw_after(120 * BW_SECOND)));
}

static void make_pattern(uint64_t *words, size_t start, size_t bytes, uint64_t seed)
{
    for (size_t i = 0; i * 8 < bytes; i++) {
        uint64_t word = ((seed << 40) + start / 8 + i + 1) * UINT64_C(0x9e3779b97f4a7c15);
        words[i] = word ^ word >> 31;
    }
}

static void copy(const struct buffer *buffer, void *to, const void *from, size_t bytes)
{
    struct rank *rank = buffer->rank;
    if (buffer->memory == HOST || buffer->memory == PINNED) {
        memcpy(to, from, bytes);
        return;
    }
    CHECK_OK(
        rank->device->ops->copy(rank->device, rank->stream, (uintptr_t)to, (uintptr_t)from, bytes));
    stream_drain(rank, rank->stream);
}

void buffer_write(const struct buffer *buffer, const void *from, size_t bytes)
{
    copy(buffer, buffer->data, from, bytes);
}

void buffer_read(const struct buffer *buffer, void *to, size_t bytes)
{
    copy(buffer, to, buffer->data, bytes);
}

static void visit(const struct buffer *buffer, char *data, size_t bytes, uint64_t seed, bool fill)
{
    size_t most = bw_min(bytes, SLICE);
    uint64_t *wanted = malloc(most + 8);
    char *found = malloc(most + 1);
    CHECK(wanted && found);
    for (size_t at = 0; at < bytes; at += SLICE) {
        size_t count = bw_min(bytes - at, SLICE);
        make_pattern(wanted, at, count, seed);
        if (fill) {
            copy(buffer, data + at, wanted, count);
            continue;
        }
        copy(buffer, found, data + at, count);
        if (memcmp(found, wanted, count) != 0) {
            fprintf(stderr,
                    "rank %d: %zu bytes at offset %td of memory kind %d, seed %llu, differ in "
                    "the slice at %zu\n",
                    buffer->rank->rank, bytes, data - buffer->data, buffer->memory,
                    (unsigned long long)seed, at);
            CHECK(!"the data is right");
        }
    }
    free(wanted);
    free(found);
}

static void visit_guards(const struct buffer *buffer, bool fill)
{
    visit(buffer, buffer->data - GUARD, GUARD, GUARD_SEED, fill);
    visit(buffer, buffer->data + buffer->bytes, GUARD, GUARD_SEED, fill);
}

void buffer_fill_part(const struct buffer *buffer, size_t at, size_t bytes, uint64_t seed)
{
    visit(buffer, buffer->data + at, bytes, seed, true);
}

void buffer_check_part(const struct buffer *buffer, size_t at, size_t bytes, uint64_t seed)
{
    visit(buffer, buffer->data + at, bytes, seed, false);
}

void buffer_fill(const struct buffer *buffer, uint64_t seed)
{
    buffer_fill_part(buffer, 0, buffer->bytes, seed);
    visit_guards(buffer, true);
}

void buffer_check(const struct buffer *buffer, uint64_t seed)
{
    buffer_check_part(buffer, 0, buffer->bytes, seed);
    visit_guards(buffer, false);
}

void buffer_check_guards(const struct buffer *buffer)
{
    visit_guards(buffer, false);
}

static char *allocate(struct rank *rank, enum memory memory, size_t room)
{
    uint64_t address = 0;
    if (memory == HOST)
        return aligned_alloc(GUARD, room);
    CHECK_OK(application_of(rank)->allocate(rank->device, rank->stream, memory, room, &address));
    stream_drain(rank, rank->stream);
    return (char *)(uintptr_t)address;
}

struct buffer buffer_make(struct rank *rank, enum memory memory, size_t bytes, size_t offset)
{
    size_t room = bw_round_up(bytes + offset + 2 * GUARD, memory >= VIRTUAL ? PIECE : GUARD);
    rank_barrier(rank);
    char *base = allocate(rank, memory, room);
    CHECK(base);
    rank_barrier(rank);
    return (struct buffer){rank, memory, base, room, base + GUARD + offset, bytes};
}

void buffer_free(struct buffer *buffer)
{
    struct rank *rank = buffer->rank;
    uint64_t address = (uintptr_t)buffer->base;
    stream_drain(rank, rank->stream);
    rank_barrier(rank);
    if (buffer->memory == HOST)
        free(buffer->base);
    else
        CHECK_OK(application_of(rank)->release(rank->device, rank->stream, buffer->memory, address,
                                               buffer->room));
    rank_barrier(rank);
}

void exchange(const struct buffer *out, const struct buffer *in, uint64_t seed)
{
    struct rank *rank = out->rank;
    byway_op_options options = in_batch(rank);
    buffer_fill(out, seed * JOB_RANKS + rank->rank);
    buffer_fill(in, 0xdead);
    if (rank->threads)
        rank_barrier(rank);
    CHECK_OK(byway_send(rank->group, out->data, out->bytes, rank->peer, &options, NULL));
    CHECK_OK(byway_recv(rank->group, in->data, in->bytes, rank->peer, &options, NULL));
    CHECK_OK(byway_batch_post(rank->batch));
    CHECK_OK(byway_batch_wait(rank->batch));
    buffer_check(in, seed * JOB_RANKS + rank->peer);
}

void exchange_some(struct rank *rank)
{
    struct buffer out = buffer_make(rank, best_memory(rank), 3 * BW_MIB + 5, 0);
    struct buffer in = buffer_make(rank, best_memory(rank), out.bytes, 0);
    exchange(&out, &in, 1);
    buffer_free(&out);
    buffer_free(&in);
}

/* Peers answer only within calls, so this barrier is made of messages. */
static void meet_in_byway(struct rank *rank)
{
    byway_op_options options = BYWAY_OP_OPTIONS_INIT;
    options.batch = rank->batch;
    for (int peer = 0; peer < rank->ranks; peer++) {
        CHECK_OK(byway_send(rank->group, NULL, 0, peer, &options, NULL));
        CHECK_OK(byway_recv(rank->group, NULL, 0, peer, &options, NULL));
    }
    CHECK_OK(byway_batch_post(rank->batch));
    CHECK_OK(byway_batch_wait(rank->batch));
}

byway_memory *buffer_register(const struct buffer *buffer)
{
    byway_memory *memory;
    byway_request request;
    CHECK_OK(
        byway_memory_register(buffer->rank->group, buffer->data, buffer->bytes, &memory, &request));
    CHECK_OK(byway_wait(request));
    meet_in_byway(buffer->rank);
    return memory;
}

void buffer_deregister(const struct buffer *buffer, byway_memory *memory)
{
    byway_request request;
    CHECK_OK(byway_memory_deregister(memory, &request));
    CHECK_OK(byway_wait(request));
    meet_in_byway(buffer->rank);
}

struct gate gate_close(struct rank *rank)
{
    struct gate gate = {(void *)allocate(rank, PINNED, sizeof *gate.flag)};
    CHECK(gate.flag);
    *gate.flag = 0;
    struct bw_flag_step step = {true, (uintptr_t)gate.flag, 1};
    CHECK_OK(rank->device->ops->flags(rank->device, rank->stream, &step, 1));
    return gate;
}

void gate_open(const struct gate *gate)
{
    *gate->flag = 1;
}

uint64_t bytes_in_place(struct rank *rank)
{
    byway_counters counters = BYWAY_COUNTERS_INIT;
    CHECK_OK(byway_group_counters(rank->group, rank->peer, &counters));
    return counters.bytes_in_place;
}

byway_path path_to(const struct rank *rank, int peer)
{
    byway_path path;
    CHECK_OK(byway_group_path(rank->group, peer, &path));
    return path;
}
