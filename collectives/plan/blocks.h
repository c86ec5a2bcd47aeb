/*
 * Reduce-scatter and all-gather patterns, in which each member of a team owns a block of the data.
 * Each pattern writes one stage of a plan, and a round is a part of one.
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

/* As BW_SPREAD_BLOCKS by rank, for the whole group, in steps that each double what a rank has. A
 * block must fit in a slot. */
void bw_write_doubling(struct bw_writer *writer, const struct bw_layout *layout,
                       const struct bw_flow *flow, uint64_t block);

/* A round is one half within a node, for some of the flow's blocks: one for each of the node's
 * first `count` positions. */
struct bw_round {
    uint64_t block;
    const int *owners; /* by position, the number of its block; or NULL for those from `first` on */
    int first;
    int count;
};

/* Where the block of a position lies in the flow; past its end if there is none. */
uint64_t bw_round_at(const struct bw_round *round, int position);

/* A stage that has rounds begins with this. */
void bw_write_neighbours(struct bw_writer *writer, const struct bw_team *team);

/* A rank outside the team, which sends the reduction of `weight` more inputs; or -1. */
struct bw_feeder {
    int rank;
    unsigned weight;
};

/* A round's place among those that follow one another. All but the first have a feeder, and the
 * first has one only if it is also the last. */
struct bw_turn {
    unsigned number;             /* from 0 */
    const struct bw_round *next; /* NULL for the last */
};

/* Gives the move that reduces this member's block, for the caller to keep or send; or NULL. */
struct bw_move *bw_write_reducing_round(struct bw_writer *writer, const struct bw_team *team,
                                        const struct bw_flow *flow, struct bw_round round,
                                        struct bw_feeder feeder, struct bw_turn turn);

/* The flow's `from` is this member's block alone. */
void bw_write_spreading_round(struct bw_writer *writer, const struct bw_team *team,
                              const struct bw_flow *flow, struct bw_round round);

#endif
