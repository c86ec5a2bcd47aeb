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
    unsigned ranks = layout->all.size;
    unsigned remote = ranks - (layout->slowest.geometries[BW_MESH].networked ? 1 : layout->columns);
    unsigned steps = (ranks + WINDOW - 1) / WINDOW;
    struct bw_demand demand = {.span = block,
                               .depth = 1,
                               .steps = steps,
                               .cycle = steps,
                               .fan = 1,
                               .moves = 2 * ranks - 1,
                               .sent = remote ? remote : ranks - 1,
                               .touched = 4 * ranks,
                               .remote = call->root < 0 ? 2 * remote : remote};
    if (!bw_write_stage(writer, &layout->all.geometries[BW_MESH], &demand))
        return;

    for (int first = 0; first < layout->all.size; first += WINDOW)
        write_window(&exchange, first);
    write_own_block(&exchange);
}

/* The rank of a node that lies `ahead` of this one's position. */
static int rank_in(const struct bw_layout *layout, int node, int ahead)
{
    int position = (layout->near.self + layout->columns + ahead) % layout->columns;
    return layout->all.ranks[layout->starts[node] + position];
}

static void send_block(const struct exchange *exchange, int owner, unsigned to)
{
    bw_sends(bw_reads(bw_write_move(exchange->writer, exchange->block),
                      sent_to(exchange, owner).address, 0),
             to, 1, 0);
}

static void receive_block(const struct exchange *exchange, int origin, unsigned from)
{
    bw_receives(bw_keeps(bw_write_move(exchange->writer, exchange->block),
                         received_from(exchange, origin).address, 0),
                from, 1, 0);
}

/* All that this rank has for the node leaves before anything from it comes, as in write_window().
 * The stage's `peers` begin with this node's other ranks. */
static void meet_node(const struct exchange *exchange, int node)
{
    struct bw_writer *writer = exchange->writer;
    const struct bw_layout *layout = exchange->layout;
    int size = layout->columns;
    for (int ahead = 1; ahead < size; ahead++)
        send_block(exchange, rank_in(layout, node, ahead), ahead - 1);
    if (node == layout->node) {
        for (int back = 1; back < size; back++)
            receive_block(exchange, rank_in(layout, node, -back), size - back - 1);
        return;
    }

    unsigned far = bw_write_peer(writer, rank_in(layout, node, 0));
    send_block(exchange, rank_in(layout, node, 0), far);
    for (int back = 1; back <= size; back++) {
        if (back < size)
            bw_sends(bw_receives(bw_write_move(writer, exchange->block), size - back - 1, 1, 0),
                     far, 1, 0);
        receive_block(exchange, rank_in(layout, node, 1 - back), far);
    }
}

void bw_write_forwarded_exchange(struct bw_writer *writer, const struct bw_layout *layout,
                                 const byway_call *call, uint64_t block)
{
    struct exchange exchange = {writer, layout, call, block};
    unsigned ranks = layout->all.size;
    struct bw_demand demand = {.span = block,
                               .depth = 2,
                               .steps = ranks / 2,
                               .cycle = ranks / 2,
                               .fan = 1,
                               .moves = 3 * ranks,
                               .sent = ranks - layout->columns,
                               .touched = 6 * ranks,
                               .remote = 2 * (layout->nodes - 1)};
    if (!bw_write_stage(writer, &layout->all.geometries[BW_MESH], &demand))
        return;

    for (int ahead = 1; ahead < layout->columns; ahead++)
        bw_write_peer(writer, rank_in(layout, layout->node, ahead));
    for (int turn = 0; turn < layout->nodes; turn++)
        meet_node(&exchange, (turn + layout->nodes - layout->node) % layout->nodes);
    write_own_block(&exchange);
}
