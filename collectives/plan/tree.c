#include "collectives/plan/tree.h"

#include "base/util.h"

/* A node's leader has children of both kinds, and one move takes them all. */
#define NEAR_FAN 4
#define FAR_FAN (BW_FAN - 1 - NEAR_FAN)

/* Each level of a subtree is a run of vertices. A chain is one run. */
static unsigned weight_below(const struct bw_team *team, int vertex, int root, int fan)
{
    int size = team->size;
    unsigned weight = 0;
    if (fan == 1)
        return bw_team_weight(team, (vertex + root) % size, size - vertex);
    for (int width = 1; vertex < size; vertex = vertex * fan + 1, width *= fan)
        weight += bw_team_weight(team, (vertex + root) % size, (int)bw_min(width, size - vertex));
    return weight;
}

static void add_child(struct bw_tree *tree, int child, unsigned weight)
{
    tree->weights[tree->child_count] = weight;
    tree->children[tree->child_count++] = child;
}

/* These two give positions, which their callers turn into ranks. */
static struct bw_tree heap(const struct bw_team *team, int self, int root, int fan)
{
    int size = team->size;
    int vertex = (self - root + size) % size;
    struct bw_tree tree = {.parent = vertex ? ((vertex - 1) / fan + root) % size : -1};
    for (int child = vertex * fan + 1; child <= vertex * fan + fan && child < size; child++)
        add_child(&tree, (child + root) % size, weight_below(team, child, root, fan));
    return tree;
}

/* From the root to both ends of the line. */
static struct bw_tree two_arms(const struct bw_team *team, int root)
{
    int self = team->self;
    struct bw_tree tree = {.parent = self == root ? -1 : self < root ? self + 1 : self - 1};
    if (self <= root && self > 0)
        add_child(&tree, self - 1, bw_team_weight(team, 0, self));
    if (self >= root && self < team->size - 1)
        add_child(&tree, self + 1, bw_team_weight(team, self + 1, team->size - 1 - self));
    return tree;
}

/* A few steps over mapped links are quicker than one through host memory. */
static enum bw_reach reach_for(const struct bw_team *team, int fan)
{
    if (fan > 1 && team->mapped[BW_MESH] == team->mapped[BW_LINE])
        return BW_MESH;
    return fan > 1 || team->open ? BW_LINE : BW_RING;
}

unsigned bw_tree_levels(int size, int fan)
{
    unsigned levels = 0;
    if (fan == 1)
        return size - 1;
    for (int last = size - 1; last; last = (last - 1) / fan)
        levels++;
    return levels;
}

struct bw_tree bw_tree_in_team(const struct bw_team *team, int root, int fan)
{
    struct bw_tree tree =
        reach_for(team, fan) == BW_LINE ? two_arms(team, root) : heap(team, team->self, root, fan);
    tree.parent = tree.parent < 0 ? -1 : team->ranks[tree.parent];
    for (unsigned k = 0; k < tree.child_count; k++)
        tree.children[k] = team->ranks[tree.children[k]];
    tree.own_weight = bw_team_weight(team, team->self, 1);
    return tree;
}

/* The root leads its own node, and the first rank of each other leads that. */
static struct bw_tree tree_of_nodes(const struct bw_layout *layout, int root, int near_fan,
                                    int far_fan)
{
    const int *order = layout->all.ranks;
    int root_node = bw_node_of(layout, root);
    int leader =
        root_node == layout->node ? layout->positions[root] - layout->starts[root_node] : 0;
    struct bw_tree tree = bw_tree_in_team(&layout->near, leader, near_fan);
    if (tree.parent >= 0)
        return tree;
    struct bw_tree far = heap(&layout->across, layout->node, root_node, far_fan);
    if (far.parent >= 0)
        tree.parent = far.parent == root_node ? root : order[layout->starts[far.parent]];
    for (unsigned k = 0; k < far.child_count; k++)
        add_child(&tree, order[layout->starts[far.children[k]]], far.weights[k]);
    return tree;
}

static struct bw_demand demand_of(const struct bw_flow *flow, unsigned levels, unsigned fan,
                                  unsigned halves)
{
    unsigned count = __builtin_popcount(halves);
    return (struct bw_demand){.span = flow->bytes,
                              .depth = 1,
                              .steps = levels * count,
                              .cycle = count > 1 ? levels * count : 0,
                              .fan = fan,
                              .moves = count,
                              .sent = fan * count,
                              .touched = (fan + 2) * count,
                              .remote = (fan + 1) * count};
}

static void write_tree(struct bw_writer *writer, const struct bw_tree *tree,
                       const struct bw_flow *flow, unsigned halves)
{
    unsigned below = halves & BW_REDUCE_UP ? tree->child_count : 0;
    unsigned onward = halves & BW_SPREAD_DOWN ? tree->child_count : 0;
    for (unsigned k = 0; k < tree->child_count; k++)
        bw_write_sender(writer, tree->children[k], tree->weights[k], tree->own_weight);
    if (tree->parent < 0) {
        struct bw_move *move = bw_write_move(writer, flow->bytes);
        bw_receives(bw_reads(move, flow->from, flow->scale), 0, below, 0);
        bw_sends(bw_keeps(move, flow->to, flow->divide), 0, onward,
                 bw_if_pushes(flow, BW_MOVE_PUSH));
        return;
    }
    unsigned parent = bw_write_peer(writer, tree->parent);
    if (halves & BW_REDUCE_UP) {
        struct bw_move *move = bw_write_move(writer, flow->bytes);
        bw_receives(bw_reads(move, flow->from, flow->scale), 0, below, 0);
        bw_sends(move, parent, 1, 0);
    }
    if (halves & BW_SPREAD_DOWN) {
        struct bw_move *move = bw_write_move(writer, flow->bytes);
        bw_receives(bw_keeps(move, flow->to, 0), parent, 1, bw_if_pushes(flow, BW_MOVE_PUSHED));
        bw_sends(move, 0, onward, bw_if_pushes(flow, BW_MOVE_PUSH));
    }
}

void bw_write_team_tree(struct bw_writer *writer, const struct bw_team *team,
                        const struct bw_flow *flow, int root, int fan, unsigned halves)
{
    enum bw_reach reach = reach_for(team, fan);
    int children = reach == BW_LINE ? 1 : (int)bw_min(fan, bw_max(team->size - 1, 1));
    struct bw_demand demand =
        demand_of(flow, bw_tree_levels(team->size, children), children, halves);
    if (!bw_write_stage(writer, &team->geometries[reach], &demand) || team->self < 0)
        return;
    struct bw_tree tree = bw_tree_in_team(team, root, fan);
    write_tree(writer, &tree, flow, halves);
}

void bw_write_group_tree(struct bw_writer *writer, const struct bw_layout *layout,
                         const struct bw_flow *flow, int root, int fan, unsigned half)
{
    if (layout->nodes == 1 || layout->all.even) {
        bw_write_team_tree(writer, &layout->all, flow, layout->positions[root], fan, half);
        return;
    }

    int near_fan = fan > 1 ? NEAR_FAN : 1;
    int far_fan = (int)bw_min(bw_min(fan, FAR_FAN), layout->nodes - 1);
    struct bw_demand demand = demand_of(flow,
                                        bw_tree_levels(layout->slowest.size, near_fan) +
                                            bw_tree_levels(layout->nodes, far_fan),
                                        far_fan, half);
    if (!bw_write_stage(writer, &layout->all.geometries[BW_MESH], &demand))
        return;
    struct bw_tree tree = tree_of_nodes(layout, root, near_fan, far_fan);
    write_tree(writer, &tree, flow, half);
}

void bw_write_one_shot(struct bw_writer *writer, const struct bw_team *team,
                       const struct bw_flow *flow)
{
    unsigned others = team->size - 1;
    struct bw_demand demand = {.span = flow->bytes,
                               .depth = 1,
                               .steps = 1,
                               .cycle = 1,
                               .fan = others,
                               .moves = 2,
                               .sent = others,
                               .touched = 2 * others + 3,
                               .remote = 2 * others};
    if (!bw_write_stage(writer, &team->geometries[BW_MESH], &demand) || team->self < 0)
        return;

    /* All combine in the order of the ranks, and so get the same bits. */
    int *peers = writer->peer;
    struct bw_weights *weights = writer->weights;
    unsigned lower = 0;
    for (int position = 0; position < team->size; position++) {
        int rank = team->ranks[position];
        if (position == team->self)
            continue;
        unsigned at = bw_write_member(writer, team, position, position, 1);
        struct bw_weights weight = weights[at];
        for (; at && peers[at - 1] > rank; at--) {
            peers[at] = peers[at - 1];
            weights[at] = weights[at - 1];
        }
        peers[at] = rank;
        weights[at] = weight;
        lower += rank < team->ranks[team->self];
    }
    bw_sends(bw_reads(bw_write_move(writer, flow->bytes), flow->from, flow->scale), 0, others, 0);
    struct bw_move *move = bw_reads(bw_write_move(writer, flow->bytes), flow->from, flow->scale);
    bw_receives(bw_keeps(move, flow->to, 0), 0, others, 0)->own_at = lower;
}
