/*
 * Reduce-scatter and all-gather patterns, in which each member of a team owns a block of the data.
 * Each pattern writes one stage of a plan.
 */
#ifndef BW_COLLECTIVES_PLAN_BLOCKS_H
#define BW_COLLECTIVES_PLAN_BLOCKS_H

#include "collectives/plan/writer.h"

/* The flow's bytes, cut into blocks. The last may be short or empty. */
struct bw_cut {
    uint64_t block;
    bool by_rank; /* block r is rank r's; else that of position r */
};

enum {
    BW_REDUCE_BLOCKS = 1, /* each member gets the reduction of its block of everyone's `from` */
    BW_SPREAD_BLOCKS = 2, /* and everyone's `to` gets each member's block */
};

/* At most `count` blocks, which start on whole lines. */
struct bw_cut bw_cut_evenly(uint64_t bytes, int count);

/* Where the block of a position lies in the flow, and how long it is. */
uint64_t bw_block_at(const struct bw_team *team, struct bw_cut cut, int position);
uint64_t bw_block_bytes(const struct bw_flow *flow, struct bw_cut cut, uint64_t at);

/* Whether every member exchanges blocks with every other directly; if not, they pass blocks round
 * the ring. */
static inline bool bw_goes_direct(const struct bw_team *team)
{
    return team->size <= BW_FAN && team->even;
}

/* With only one of the `halves`, the other end of the flow is this member's block alone. */
void bw_write_blocks(struct bw_writer *writer, const struct bw_team *team,
                     const struct bw_flow *flow, struct bw_cut cut, unsigned halves);

/* The root sends to every other member at once. For a team that goes direct and multicasts. */
void bw_write_broadcast(struct bw_writer *writer, const struct bw_team *team,
                        const struct bw_flow *flow, int root);

/* One half, by rank, for nodes of equal size. A block crosses once to or from each other node,
 * between ranks of the same position, and is reduced before that or spread after it. */
void bw_write_columns(struct bw_writer *writer, const struct bw_layout *layout,
                      const struct bw_flow *flow, uint64_t block, unsigned half);

/* As BW_SPREAD_BLOCKS by rank, for the whole group, in steps that each double what a rank has. Half
 * of the flow must fit in a chunk. */
void bw_write_doubling(struct bw_writer *writer, const struct bw_layout *layout,
                       const struct bw_flow *flow, uint64_t block);

#endif
