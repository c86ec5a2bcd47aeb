/* Helpers with which the algorithms write one rank's plan, stage by stage. */
#ifndef BW_COLLECTIVES_PLAN_WRITER_H
#define BW_COLLECTIVES_PLAN_WRITER_H

#include "collectives/plan/cost.h"
#include "collectives/plan/layout.h"
#include "transport/plan/plan.h"

/* No plan has more bindings than this. The layout's `room` bounds the rest. */
#define BW_BINDING_ROOM(ranks) (4 * (size_t)(ranks))

struct bw_writer {
    struct bw_coll_plan *plan; /* NULL while an algorithm is only priced */
    struct bw_stage *stage;
    struct bw_move *move; /* the next free one */
    int *peer;
    struct bw_weights *weights; /* those of `peer` */
    unsigned widening;          /* of the next stage */
    unsigned stage_count;
    uint64_t time; /* of the stages so far */
};

/* Where a pattern's data comes from and goes to, and the flags that its moves may have. */
struct bw_flow {
    uint64_t from;
    uint64_t to;
    uint64_t bytes;
    unsigned char scale;  /* BW_MOVE_SCALE, or 0 */
    unsigned char divide; /* BW_MOVE_DIVIDE, or 0 */
    bool lends;           /* `from` is the input, and its parts may be read in place */
    bool pushes;          /* `to` is the output, and its parts may be written in place */
};

/* Begins a stage. False if it is only priced, and then the pattern writes no moves. */
static inline bool bw_write_stage(struct bw_writer *writer, const struct bw_geometry *geometry,
                                  const struct bw_demand *demand)
{
    struct bw_stage_cost cost = bw_cost_stage(geometry, demand, writer->widening);
    writer->time += cost.time;
    writer->stage_count++;
    if (!writer->plan)
        return false;

    struct bw_stage *stage = writer->stage = &writer->plan->stages[writer->plan->stage_count++];
    stage->moves = writer->move;
    stage->move_count = 0;
    stage->peers = writer->peer;
    stage->weights = writer->weights;
    stage->peer_count = 0;
    stage->widening = writer->widening;
    stage->depth = demand->depth;
    stage->span = demand->span;
    stage->networked = geometry->networked;
    stage->is_mesh = false;
    stage->multicasts = false;
    stage->ll = cost.ll;
    stage->lanes = cost.lanes;
    stage->backlog = bw_max(demand->backlog, 2);
    stage->chunk = cost.chunk;
    return true;
}

/* Whether all that a member pushes to every other one can be written once. */
static inline bool bw_team_multicasts(const struct bw_team *team)
{
    return team->size > 2 && team->geometries[BW_MESH].multicasts;
}

/* These two add a peer to the stage's `peers`, and return its index. The first is for a peer whose
 * chunks are combined with an own operand. */
static inline unsigned bw_write_sender(struct bw_writer *writer, int rank, unsigned theirs,
                                       unsigned own)
{
    *writer->peer++ = rank;
    *writer->weights++ = (struct bw_weights){theirs, own};
    return writer->stage->peer_count++;
}

static inline unsigned bw_write_peer(struct bw_writer *writer, int rank)
{
    return bw_write_sender(writer, rank, 0, 0);
}

/* A member that brings the inputs of `count` members, from `first` on. */
static inline unsigned bw_write_member(struct bw_writer *writer, const struct bw_team *team,
                                       int position, int first, int count)
{
    return bw_write_sender(writer, team->ranks[position], bw_team_weight(team, first, count),
                           bw_team_weight(team, team->self, 1));
}

static inline struct bw_move *bw_write_move(struct bw_writer *writer, uint64_t bytes)
{
    writer->stage->move_count++;
    *writer->move = (struct bw_move){.bytes = bytes};
    return writer->move++;
}

/* Makes a batch of the moves that have been written from `first` on. */
static inline void bw_write_batch(const struct bw_writer *writer, struct bw_move *first)
{
    if (first < writer->move && writer->stage->span)
        first->batch = writer->move - first;
}

/* These set the four parts of a move. Each returns the move, so that calls can be nested. */
static inline struct bw_move *bw_reads(struct bw_move *move, uint64_t own, unsigned flags)
{
    move->own = own;
    move->flags |= BW_MOVE_OWN | flags;
    return move;
}

static inline struct bw_move *bw_keeps(struct bw_move *move, uint64_t kept, unsigned flags)
{
    move->kept = kept;
    move->flags |= BW_MOVE_KEEP | flags;
    return move;
}

static inline struct bw_move *bw_receives(struct bw_move *move, unsigned first, unsigned count,
                                          unsigned flags)
{
    move->from = first;
    move->from_count = count;
    move->flags |= count ? flags : 0;
    return move;
}

static inline struct bw_move *bw_sends(struct bw_move *move, unsigned first, unsigned count,
                                       unsigned flags)
{
    move->to = first;
    move->to_count = count;
    move->flags |= count ? flags : 0;
    return move;
}

static inline void bw_write_copy(struct bw_writer *writer, uint64_t from, uint64_t to,
                                 uint64_t bytes)
{
    if (from != to && bytes)
        bw_keeps(bw_reads(bw_write_move(writer, bytes), from, 0), to, 0);
}

static inline unsigned bw_if_lends(const struct bw_flow *flow, unsigned flag)
{
    return flow->lends ? flag : 0;
}

static inline unsigned bw_if_pushes(const struct bw_flow *flow, unsigned flag)
{
    return flow->pushes ? flag : 0;
}

#endif
