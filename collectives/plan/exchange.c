#include "collectives/plan/exchange.h"

/* A rank sends a chunk to this many peers before it takes theirs. */
#define WINDOW BW_FAN

/* And where it forwards, to this many nodes more. */
#define NODES_AHEAD 2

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
    struct bw_move *batch = writer->move;
    for (int turn = first; turn < first + WINDOW && turn < ranks; turn++) {
        int peer = turn - layout->rank + (turn < layout->rank ? ranks : 0);
        struct range out = sent_to(exchange, peer);
        if (peer == layout->rank || (!out.exists && !received_from(exchange, peer).exists))
            continue;
        unsigned at = bw_write_peer(writer, peer);
        if (out.exists)
            bw_sends(bw_reads(bw_write_move(writer, out.bytes), out.address, 0), at, 1, 0);
    }
    bw_write_batch(writer, batch);

    batch = writer->move;
    for (unsigned at = start; at < writer->stage->peer_count; at++) {
        struct range in = received_from(exchange, writer->stage->peers[at]);
        if (in.exists)
            bw_receives(bw_keeps(bw_write_move(writer, in.bytes), in.address, 0), at, 1, 0);
    }
    bw_write_batch(writer, batch);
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
    struct bw_demand demand = {
        .span = block,
        .depth = 1,
        .steps = steps,
        .cycle = steps,
        .fan = 1,
        .moves = 2 * ranks - 1,
        .batched = block && ranks > 1 ? 2 * (ranks - 1 - bw_min(steps, ranks - 1)) : 0,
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

/* The node that this rank's node meets at a turn. The two meet each other at the same one. */
static int node_at_turn(const struct bw_layout *layout, int turn)
{
    return (turn + layout->nodes - layout->node) % layout->nodes;
}

/* The stage's `peers` are this node's other ranks, and then a counterpart for each turn. */
static unsigned counterpart_at(const struct bw_layout *layout, int turn)
{
    return layout->columns - 1 + turn - (turn > 2 * layout->node % layout->nodes);
}

/* A rank passes on, or for its own node keeps, the blocks that its node has for its counterpart. */
static void send_to_node(const struct exchange *exchange, int turn)
{
    struct bw_writer *writer = exchange->writer;
    const struct bw_layout *layout = exchange->layout;
    int node = node_at_turn(layout, turn);
    int size = layout->columns;
    unsigned far = counterpart_at(layout, turn);
    struct bw_move *batch = writer->move;
    for (int ahead = node == layout->node; ahead < size; ahead++)
        send_block(exchange, rank_in(layout, node, ahead), ahead ? (unsigned)ahead - 1 : far);
    bw_write_batch(writer, batch);

    batch = writer->move;
    for (int back = 1; back < size; back++)
        if (node == layout->node)
            receive_block(exchange, rank_in(layout, node, -back), size - back - 1);
        else
            bw_sends(bw_receives(bw_write_move(writer, exchange->block), size - back - 1, 1, 0),
                     far, 1, 0);
    bw_write_batch(writer, batch);
}

static void receive_from_node(const struct exchange *exchange, int turn)
{
    const struct bw_layout *layout = exchange->layout;
    int node = node_at_turn(layout, turn);
    struct bw_move *batch = exchange->writer->move;
    for (int back = 0; back < layout->columns && node != layout->node; back++)
        receive_block(exchange, rank_in(layout, node, -back), counterpart_at(layout, turn));
    bw_write_batch(exchange->writer, batch);
}

void bw_write_forwarded_exchange(struct bw_writer *writer, const struct bw_layout *layout,
                                 const byway_call *call, uint64_t block)
{
    struct exchange exchange = {writer, layout, call, block};
    unsigned ranks = layout->all.size;
    struct bw_demand demand = {.span = block,
                               .depth = 2,
                               .steps = layout->nodes + 1,
                               .cycle = layout->nodes + 1,
                               .fan = 1,
                               .moves = 3 * ranks,
                               .batched = 3 * (ranks - layout->nodes),
                               .backlog = layout->columns > 4   ? 8
                                          : layout->columns > 2 ? 4
                                                                : 2,
                               .sent = ranks - layout->columns,
                               .touched = 6 * ranks,
                               .remote = 2 * (layout->nodes - 1)};
    if (!bw_write_stage(writer, &layout->all.geometries[BW_MESH], &demand))
        return;

    for (int ahead = 1; ahead < layout->columns; ahead++)
        bw_write_peer(writer, rank_in(layout, layout->node, ahead));
    for (int turn = 0; turn < layout->nodes; turn++)
        if (node_at_turn(layout, turn) != layout->node)
            bw_write_peer(writer, rank_in(layout, node_at_turn(layout, turn), 0));

    /* All that a rank has for a node leaves before anything from it comes, as in write_window(). */
    for (int turn = 0; turn < layout->nodes + NODES_AHEAD; turn++) {
        if (turn < layout->nodes)
            send_to_node(&exchange, turn);
        if (turn >= NODES_AHEAD)
            receive_from_node(&exchange, turn - NODES_AHEAD);
    }
    write_own_block(&exchange);
}
