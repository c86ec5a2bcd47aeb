/*
 * Patterns across nodes that use every NIC, in one stage.
 *
 * A column is the ranks that have the same position in each node. Each column carries its own
 * blocks between the nodes, and each node reduces a block before it leaves, or spreads it after it
 * comes. Those rounds alternate with the steps between nodes, so a node's links and the network are
 * busy at the same time.
 */
#ifndef BW_COLLECTIVES_PLAN_STRIPED_H
#define BW_COLLECTIVES_PLAN_STRIPED_H

#include "collectives/plan/blocks.h"

/* Round a ring of the nodes. Blocks by rank take one of the `halves`, and the other end of the flow
 * is this rank's block alone. Else each node has a block for each column. */
void bw_write_striped_ring(struct bw_writer *writer, const struct bw_layout *layout,
                           const struct bw_flow *flow, struct bw_cut cut, unsigned halves);

/* Down a tree of the nodes, in which each has up to `fan` children. */
void bw_write_striped_broadcast(struct bw_writer *writer, const struct bw_layout *layout,
                                const struct bw_flow *flow, int root, int fan);

/* Up a chain of the nodes. */
void bw_write_striped_reduce(struct bw_writer *writer, const struct bw_layout *layout,
                             const struct bw_flow *flow, int root);

#endif
