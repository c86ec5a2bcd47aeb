/* Tree patterns: a reduction goes up to the root, and a broadcast comes down from it. */
#ifndef BW_COLLECTIVES_PLAN_TREE_H
#define BW_COLLECTIVES_PLAN_TREE_H

#include "collectives/plan/writer.h"

/* This rank's place in a tree. */
struct bw_tree {
    int parent; /* -1 at the root */
    int children[BW_FAN - 1];
    unsigned weights[BW_FAN - 1]; /* how many ranks' inputs come up through each child */
    unsigned own_weight;
    unsigned child_count;
};

enum {
    BW_REDUCE_UP = 1,   /* the root's `to` gets the reduction of everyone's `from` */
    BW_SPREAD_DOWN = 2, /* everyone's `to` gets that, or else the root's `from` */
};

/* The most children that a rank can have. A fan of 1 makes a chain along the best links. */
#define BW_WIDEST (BW_FAN - 1)

/* The edges from the root to the deepest of `size` vertices. */
unsigned bw_tree_levels(int size, int fan);

/* `root` is a position in the team. */
struct bw_tree bw_tree_in_team(const struct bw_team *team, int root, int fan);

/* One stage. With both `halves`, a chunk comes down before the next goes up. */
void bw_write_team_tree(struct bw_writer *writer, const struct bw_team *team,
                        const struct bw_flow *flow, int root, int fan, unsigned halves);

/* One half, over all the nodes, with one edge into each node. `root` is a rank. */
void bw_write_group_tree(struct bw_writer *writer, const struct bw_layout *layout,
                         const struct bw_flow *flow, int root, int fan, unsigned half);

/* An all-reduce in one step, for at most BW_FAN members: each sends everything to all the others.
 */
void bw_write_one_shot(struct bw_writer *writer, const struct bw_team *team,
                       const struct bw_flow *flow);

#endif
