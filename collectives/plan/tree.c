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

static struct bw_tree team_tree(const struct bw_team *team, int root, int fan)
{
    /* A few steps over mapped links are quicker than one through host memory. */
    bool wide = fan > 1 && team->mapped[BW_MESH] == team->mapped[BW_LINE];
    enum bw_reach reach = wide ? BW_MESH : fan > 1 || team->open ? BW_LINE : BW_RING;
    struct bw_tree tree =
        reach == BW_LINE ? two_arms(team, root) : heap(team, team->self, root, fan);
    tree.parent = tree.parent < 0 ? -1 : team->ranks[tree.parent];
    for (unsigned k = 0; k < tree.child_count; k++)
        tree.children[k] = team->ranks[tree.children[k]];
    tree.own_weight = bw_team_weight(team, team->self, 1);
    tree.geometry = &team->geometries[reach];
    return tree;
}

struct bw_tree bw_tree_of_team(const struct bw_team *team, int root, bool wide)
{
    return team_tree(team, root, wide ? BW_FAN - 1 : 1);
}

static int node_at(const struct bw_layout *layout, int position)
{
    int node = 0;
    while (layout->starts[node + 1] <= position)
        node++;
    return node;
}

struct bw_tree bw_tree_of_group(const struct bw_layout *layout, int root, bool wide)
{
    int position = layout->positions[root];
    if (layout->nodes == 1 || layout->all.even)
        return bw_tree_of_team(&layout->all, position, wide);
    /* The root leads its own node, and the first rank of each other leads that. */
    const int *order = layout->all.ranks;
    int root_node = node_at(layout, position);
    int leader = root_node == layout->node ? position - layout->starts[root_node] : 0;
    struct bw_tree tree = team_tree(&layout->near, leader, wide ? NEAR_FAN : 1);
    tree.geometry = &layout->all.geometries[BW_MESH];
    if (tree.parent >= 0)
        return tree;
    struct bw_tree far = heap(&layout->across, layout->node, root_node, wide ? FAR_FAN : 1);
    if (far.parent >= 0)
        tree.parent = far.parent == root_node ? root : order[layout->starts[far.parent]];
    for (unsigned k = 0; k < far.child_count; k++)
        add_child(&tree, order[layout->starts[far.children[k]]], far.weights[k]);
    return tree;
}

void bw_write_tree(struct bw_writer *writer, const struct bw_tree *tree, const struct bw_flow *flow,
                   unsigned halves)
{
    unsigned below = halves & BW_REDUCE_UP ? tree->child_count : 0;
    unsigned onward = halves & BW_SPREAD_DOWN ? tree->child_count : 0;
    bw_write_stage(writer, tree->geometry, flow->bytes, 1);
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

void bw_write_one_shot(struct bw_writer *writer, const struct bw_team *team,
                       const struct bw_flow *flow)
{
    bw_write_stage(writer, &team->geometries[BW_MESH], flow->bytes, 1);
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
    unsigned others = team->size - 1;
    bw_sends(bw_reads(bw_write_move(writer, flow->bytes), flow->from, flow->scale), 0, others, 0);
    struct bw_move *move = bw_reads(bw_write_move(writer, flow->bytes), flow->from, flow->scale);
    bw_receives(bw_keeps(move, flow->to, 0), 0, others, 0)->own_at = lower;
}
