#include "collectives/plan/striped.h"

#include "collectives/plan/tree.h"

struct stripes {
    struct bw_writer *writer;
    const struct bw_layout *layout;
    const struct bw_flow *flow;
    uint64_t block;
    bool by_rank;
    int pass;          /* a node that has more ranks than there are columns takes several */
    unsigned previous; /* this rank's neighbours in its column, in the stage's `peers` */
    unsigned next;
};

/* `demand` has the steps between nodes. This adds the `rounds` within them. */
static bool begin_stage(struct bw_writer *writer, const struct bw_layout *layout,
                        struct bw_demand demand, unsigned rounds)
{
    const struct bw_team *slowest = &layout->slowest;
    const struct bw_delays *near =
        &slowest->geometries[bw_goes_direct(slowest) ? BW_MESH : BW_RING].delays;
    struct bw_geometry geometry = layout->all.geometries[BW_MESH];
    uint64_t spans = (uint64_t)rounds * (slowest->size - 1) * layout->columns / slowest->size;
    geometry.delays.link = layout->across.geometries[BW_MESH].delays.link;
    demand.depth = 2;
    if (slowest->geometries[BW_MESH].networked)
        demand.remote += 2 * (slowest->size - 1);
    demand.moves = rounds * (layout->columns + 1);
    demand.batched = bw_goes_direct(slowest) ? rounds * (bw_max(layout->columns, 2) - 2) : 0;
    demand.touched = 3 * rounds * layout->columns;
    demand.overlaps = bw_time_for(spans * demand.span, near->link);
    demand.waits =
        (uint64_t)rounds * (bw_goes_direct(slowest) ? 1 : slowest->size - 1) * near->step;
    if (!bw_write_stage(writer, &geometry, &demand))
        return false;
    bw_write_neighbours(writer, &layout->near);
    return true;
}

static int node_ahead(const struct bw_layout *layout, int ahead)
{
    return (layout->node + layout->nodes + ahead) % layout->nodes;
}

/* The blocks that end, or begin, in the node that lies `back` in the ring. */
static struct bw_round round_of(const struct stripes *stripes, int back)
{
    const struct bw_layout *layout = stripes->layout;
    int node = node_ahead(layout, -back);
    if (!stripes->by_rank)
        return (struct bw_round){stripes->block, NULL, node * layout->columns, layout->columns};

    int end = layout->starts[node + 1];
    int first = (int)bw_min(layout->starts[node] + stripes->pass * layout->columns, end);
    return (struct bw_round){stripes->block, layout->all.ranks + first, 0,
                             (int)bw_min(end - first, layout->columns)};
}

/* A move for the round's block of a column, which lies at *at; or NULL if that is empty. */
static struct bw_move *move_for(const struct stripes *stripes, const struct bw_round *round,
                                int column, uint64_t *at)
{
    *at = bw_round_at(round, column);
    uint64_t bytes = bw_block_bytes(stripes->flow, (struct bw_cut){round->block}, *at);
    return bytes ? bw_write_move(stripes->writer, bytes) : NULL;
}

static void spread_in_node(const struct stripes *stripes, struct bw_round round)
{
    const struct bw_team *near = &stripes->layout->near;
    const struct bw_flow *flow = stripes->flow;
    struct bw_flow kept = {flow->to + bw_round_at(&round, near->self), flow->to, flow->bytes,
                           .pushes = flow->pushes};
    if (near->size > 1)
        bw_write_spreading_round(stripes->writer, near, &kept, round);
}

/* The rank of this one's column in a node, with the inputs of `count` nodes from `first` on. */
static struct bw_feeder feeder_in(const struct bw_layout *layout, int node, int first, int count)
{
    if (!count)
        return (struct bw_feeder){-1};
    return (struct bw_feeder){layout->across.ranks[node],
                              bw_team_weight(&layout->across, first, count)};
}

/* Gives the move that ends the reduction of the column's block in this node, or NULL. */
static struct bw_move *reduce_round_ring(const struct stripes *stripes)
{
    const struct bw_layout *layout = stripes->layout;
    for (int back = 1;; back++) {
        struct bw_round next = round_of(stripes, (back + 1) % layout->nodes);
        struct bw_move *move = bw_write_reducing_round(
            stripes->writer, &layout->near, stripes->flow, round_of(stripes, back),
            feeder_in(layout, node_ahead(layout, -1), node_ahead(layout, 1 - back), back - 1),
            (struct bw_turn){back - 1, back < layout->nodes ? &next : NULL});
        if (back == layout->nodes)
            return move;
        if (move)
            bw_sends(move, stripes->next, 1, 0);
    }
}

/* The column has sent this node's block on. */
static void spread_round_ring(const struct stripes *stripes)
{
    const struct bw_layout *layout = stripes->layout;
    for (int back = 1; back < layout->nodes; back++) {
        uint64_t at;
        struct bw_round round = round_of(stripes, back);
        struct bw_move *move = move_for(stripes, &round, layout->near.self, &at);
        if (move) {
            bw_receives(bw_keeps(move, stripes->flow->to + at, 0), stripes->previous, 1, 0);
            bw_sends(move, stripes->next, back < layout->nodes - 1, 0);
        }
        spread_in_node(stripes, round);
    }
}

static void all_reduce(const struct stripes *stripes)
{
    struct bw_round own = round_of(stripes, 0);
    struct bw_move *move = reduce_round_ring(stripes);
    if (move)
        bw_sends(
            bw_keeps(move, stripes->flow->to + bw_round_at(&own, stripes->layout->near.self), 0),
            stripes->next, 1, 0);
    spread_in_node(stripes, own);
    spread_round_ring(stripes);
}

/* The two halves of that. In between, each column's block rests in its place in `to`. */
static void reduce_to_owners(const struct stripes *stripes)
{
    struct bw_round own = round_of(stripes, 0);
    struct bw_move *move = reduce_round_ring(stripes);
    if (move)
        bw_keeps(move, stripes->flow->to + bw_round_at(&own, stripes->layout->near.self), 0);
}

static void spread_from_owners(const struct stripes *stripes)
{
    uint64_t at;
    struct bw_round own = round_of(stripes, 0);
    struct bw_move *move = move_for(stripes, &own, stripes->layout->near.self, &at);
    if (move)
        bw_sends(bw_reads(move, stripes->flow->to + at, 0), stripes->next, 1, 0);
    spread_in_node(stripes, own);
    spread_round_ring(stripes);
}

/* After the first pass, a column hands its result to the rank that owns it. */
static void reduce_scatter(const struct stripes *stripes)
{
    struct bw_writer *writer = stripes->writer;
    const struct bw_team *near = &stripes->layout->near;
    int columns = stripes->layout->columns;
    struct bw_move *move = reduce_round_ring(stripes);
    if (move && !stripes->pass)
        bw_keeps(move, stripes->flow->to, 0);
    else if (move)
        bw_sends(move, bw_write_peer(writer, near->ranks[stripes->pass * columns + near->self]), 1,
                 0);
    else if (near->self / columns == stripes->pass)
        bw_receives(bw_keeps(bw_write_move(writer, stripes->block), stripes->flow->to, 0),
                    bw_write_peer(writer, near->ranks[near->self % columns]), 1, 0);
}

/* The first pass spreads all the node's own blocks, and so later ones find them in the output. */
static void all_gather(const struct stripes *stripes)
{
    uint64_t at;
    const struct bw_team *near = &stripes->layout->near;
    const struct bw_flow *flow = stripes->flow;
    struct bw_round own = round_of(stripes, 0);
    struct bw_move *move = move_for(stripes, &own, near->self, &at);
    if (move)
        bw_sends(bw_reads(move, stripes->pass ? flow->to + at : flow->from, 0), stripes->next, 1,
                 0);
    if (!stripes->pass)
        bw_write_spreading_round(stripes->writer, near, flow,
                                 (struct bw_round){stripes->block, near->ranks, 0, near->size});
    spread_round_ring(stripes);
}

void bw_write_striped_ring(struct bw_writer *writer, const struct bw_layout *layout,
                           const struct bw_flow *flow, struct bw_cut cut, unsigned halves)
{
    struct stripes stripes = {writer, layout, flow, cut.block, cut.by_rank};
    int laps = stripes.by_rank ? bw_layout_passes(layout) : __builtin_popcount(halves);
    unsigned steps = laps * (layout->nodes - 1);
    struct bw_demand demand = {bw_min(stripes.block, flow->bytes),
                               .steps = steps,
                               .cycle = steps,
                               .fan = 1,
                               .sent = steps,
                               .remote = 2};
    if (!begin_stage(writer, layout, demand, laps * layout->nodes))
        return;

    if (layout->across.self >= 0) {
        stripes.previous = bw_write_peer(writer, layout->across.ranks[node_ahead(layout, -1)]);
        stripes.next = bw_write_peer(writer, layout->across.ranks[node_ahead(layout, 1)]);
    }
    if (!stripes.by_rank && laps == 2)
        all_reduce(&stripes);
    else if (!stripes.by_rank)
        (halves == BW_REDUCE_BLOCKS ? reduce_to_owners : spread_from_owners)(&stripes);
    for (; stripes.by_rank && stripes.pass < laps; stripes.pass++)
        (halves == BW_REDUCE_BLOCKS ? reduce_scatter : all_gather)(&stripes);
}

/* Begins a stage in which each column has one block. */
static bool begin_rooted(const struct stripes *stripes, int fan)
{
    const struct bw_layout *layout = stripes->layout;
    struct bw_demand demand = {bw_min(stripes->block, stripes->flow->bytes),
                               .steps = bw_tree_levels(layout->nodes, fan), .fan = fan, .sent = fan,
                               .remote = fan + 1};
    return begin_stage(stripes->writer, layout, demand, 2);
}

/* The root's moves with the other columns of its node. */
static void write_root(const struct stripes *stripes, const struct bw_round *round, bool sends)
{
    const struct bw_team *near = &stripes->layout->near;
    struct bw_move *first = stripes->writer->move;
    for (int column = 0; column < round->count; column++) {
        uint64_t at;
        struct bw_move *move = column == near->self ? NULL : move_for(stripes, round, column, &at);
        if (!move)
            continue;
        unsigned peer = bw_write_peer(stripes->writer, near->ranks[column]);
        if (sends)
            bw_sends(bw_reads(move, stripes->flow->from + at, 0), peer, 1, 0);
        else
            bw_receives(bw_keeps(move, stripes->flow->to + at, 0), peer, 1, 0);
    }
    if (round->count <= BW_FAN)
        bw_write_batch(stripes->writer, first);
}

void bw_write_striped_broadcast(struct bw_writer *writer, const struct bw_layout *layout,
                                const struct bw_flow *flow, int root, int fan)
{
    struct stripes stripes = {writer, layout, flow,
                              bw_cut_evenly(flow->bytes, layout->columns).block};
    struct bw_round round = {stripes.block, NULL, 0, layout->columns};
    if (!begin_rooted(&stripes, fan))
        return;
    if (layout->rank == root)
        write_root(&stripes, &round, true);

    uint64_t at;
    struct bw_move *move = move_for(&stripes, &round, layout->near.self, &at);
    if (move) {
        struct bw_tree tree = bw_tree_in_team(&layout->across, bw_node_of(layout, root), fan);
        if (layout->rank == root)
            bw_reads(move, flow->from + at, 0);
        else
            bw_receives(move, bw_write_peer(writer, tree.parent < 0 ? root : tree.parent), 1, 0);
        bw_sends(bw_keeps(move, flow->to + at, 0), writer->stage->peer_count, tree.child_count, 0);
        for (unsigned k = 0; k < tree.child_count; k++)
            bw_write_peer(writer, tree.children[k]);
    }
    spread_in_node(&stripes, round);
}

void bw_write_striped_reduce(struct bw_writer *writer, const struct bw_layout *layout,
                             const struct bw_flow *flow, int root)
{
    struct stripes stripes = {writer, layout, flow,
                              bw_cut_evenly(flow->bytes, layout->columns).block};
    struct bw_round round = {stripes.block, NULL, 0, layout->columns};
    if (!begin_rooted(&stripes, 1))
        return;

    int level = node_ahead(layout, -bw_node_of(layout, root));
    int below = node_ahead(layout, 1);
    struct bw_move *move = bw_write_reducing_round(
        writer, &layout->near, flow, round,
        feeder_in(layout, below, below, layout->nodes - 1 - level), (struct bw_turn){0});
    if (move && layout->rank == root)
        bw_keeps(move, flow->to + bw_round_at(&round, layout->near.self), 0);
    else if (move)
        bw_sends(move,
                 bw_write_peer(writer, level ? layout->across.ranks[node_ahead(layout, -1)] : root),
                 1, 0);
    if (layout->rank == root)
        write_root(&stripes, &round, false);
}
