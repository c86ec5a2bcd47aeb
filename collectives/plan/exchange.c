#include "collectives/plan/exchange.h"

/* A rank sends a chunk to this many peers before it takes theirs. */
#define WINDOW 8

struct exchange {
    struct bw_writer *writer;
    const struct bw_layout *layout;
    const byway_call *call;
    uint64_t block;
};

struct range {
    uint64_t address;
    uint64_t bytes;
    bool exists; /* an empty one still passes, so that the two ends' sizes are compared */
};

static struct range sent_to(const struct exchange *exchange, int peer)
{
    const byway_call *call = exchange->call;
    uint64_t input = (uintptr_t)call->input;
    size_t unit = byway_type_bytes(call->type);
    if (call->operation == BYWAY_ALL_TO_ALL_UNEVEN)
        return (struct range){input + call->input_offsets[peer] * unit,
                              call->input_counts[peer] * unit, true};
    if (call->operation == BYWAY_GATHER)
        return (struct range){input, exchange->block, peer == call->root};
    return (struct range){input + peer * exchange->block, exchange->block,
                          call->root < 0 || call->root == exchange->layout->rank};
}

static struct range received_from(const struct exchange *exchange, int peer)
{
    const byway_call *call = exchange->call;
    uint64_t output = (uintptr_t)call->output;
    size_t unit = byway_type_bytes(call->type);
    if (call->operation == BYWAY_ALL_TO_ALL_UNEVEN)
        return (struct range){output + call->output_offsets[peer] * unit,
                              call->output_counts[peer] * unit, true};
    if (call->operation == BYWAY_SCATTER)
        return (struct range){output, exchange->block, peer == call->root};
    return (struct range){output + peer * exchange->block, exchange->block,
                          call->root < 0 || call->root == exchange->layout->rank};
}

/* The two ranks of a pair meet at the same turn, and each sends a chunk before it receives that
 * chunk: so the two may be the same memory. */
static void write_window(const struct exchange *exchange, int first)
{
    struct bw_writer *writer = exchange->writer;
    const struct bw_layout *layout = exchange->layout;
    int ranks = layout->all.size;
    unsigned start = writer->stage->peer_count;
    for (int turn = first; turn < first + WINDOW && turn < ranks; turn++) {
        int peer = turn - layout->rank + (turn < layout->rank ? ranks : 0);
        struct range out = sent_to(exchange, peer);
        if (peer == layout->rank || (!out.exists && !received_from(exchange, peer).exists))
            continue;
        unsigned at = bw_write_peer(writer, peer);
        if (out.exists)
            bw_sends(bw_reads(bw_write_move(writer, out.bytes), out.address, 0), at, 1, 0);
    }
    for (unsigned at = start; at < writer->stage->peer_count; at++) {
        struct range in = received_from(exchange, writer->stage->peers[at]);
        if (in.exists)
            bw_receives(bw_keeps(bw_write_move(writer, in.bytes), in.address, 0), at, 1, 0);
    }
}

static void write_own_block(const struct exchange *exchange)
{
    struct range out = sent_to(exchange, exchange->layout->rank);
    struct range in = received_from(exchange, exchange->layout->rank);
    if (out.exists && in.exists)
        bw_write_copy(exchange->writer, out.address, in.address, in.bytes);
}

void bw_write_exchange(struct bw_writer *writer, const struct bw_layout *layout,
                       const byway_call *call, uint64_t block)
{
    struct exchange exchange = {writer, layout, call, block};
    bw_write_stage(writer, &layout->all.geometries[BW_MESH], block, 1);
    for (int first = 0; first < layout->all.size; first += WINDOW)
        write_window(&exchange, first);
    write_own_block(&exchange);
}
