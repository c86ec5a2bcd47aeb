/*
 * Iterates over a plan's chunks. The enqueuing thread and the CPU executor both follow this order.
 */
#ifndef BW_TRANSPORT_PLAN_STEPS_H
#define BW_TRANSPORT_PLAN_STEPS_H

#include "base/util.h"
#include "transport/plan/plan.h"

static inline bool bw_on_device(const struct bw_coll_plan *plan)
{
    return plan->summary.memory == BW_USES_DEVICE;
}

/* The first stage from `stage` on that has moves; or the count. */
static inline unsigned bw_stage_from(const struct bw_coll_plan *plan, unsigned stage)
{
    while (stage < plan->stage_count && !plan->stages[stage].move_count)
        stage++;
    return stage;
}

/* A rank that sits out every stage still goes through one, which enters the call in its progress
 * counters. */
static inline unsigned bw_first_stage(const struct bw_coll_plan *plan)
{
    unsigned stage = bw_stage_from(plan, 0);
    return stage < plan->stage_count ? stage : 0;
}

static inline bool bw_is_last_stage(const struct bw_coll_plan *plan, unsigned stage)
{
    return bw_stage_from(plan, stage + 1) >= plan->stage_count;
}

#define BW_EACH_STAGE(index, plan)                                              \
    for (unsigned(index) = bw_first_stage(plan); (index) < (plan)->stage_count; \
         (index) = bw_stage_from(plan, (index) + 1))

/* The bytes that a move's chunks would cover if none were empty. */
static inline uint64_t bw_move_reach(const struct bw_stage *stage, const struct bw_move *move)
{
    return stage->span ? stage->span : move->bytes;
}

/* A chunk of a stage, or a place among a plan's NaN ranges. It starts as all zero. */
struct bw_cursor {
    uint64_t start;  /* of the wave, in bytes */
    uint64_t before; /* the chunks of each move in earlier waves */
    unsigned index;  /* of the move */
    unsigned edge;   /* its first */
    unsigned lane;
};

/* The move at the cursor, or NULL at the end. */
static inline const struct bw_move *bw_cursor_move(const struct bw_cursor *cursor,
                                                   const struct bw_stage *stage)
{
    return cursor->index < stage->move_count ? &stage->moves[cursor->index] : NULL;
}

static inline uint64_t bw_cursor_at(const struct bw_cursor *cursor, const struct bw_stage *stage)
{
    return cursor->start + cursor->lane * stage->chunk;
}

static inline uint64_t bw_cursor_bytes(const struct bw_cursor *cursor, const struct bw_stage *stage)
{
    uint64_t bytes = stage->moves[cursor->index].bytes;
    return bw_min(bytes - bw_min(bw_cursor_at(cursor, stage), bytes), stage->chunk);
}

/* Of the move's peer i, counting its senders and then its receivers. */
static inline const struct bw_fifo_binding *
bw_cursor_binding(const struct bw_cursor *cursor, const struct bw_stage *stage, unsigned i)
{
    return &stage->bindings[stage->edges[cursor->edge + i].binding];
}

/* The chunk's number in that peer's FIFO. */
static inline uint64_t bw_cursor_number(const struct bw_cursor *cursor,
                                        const struct bw_stage *stage, unsigned i)
{
    const struct bw_fifo_binding *binding = bw_cursor_binding(cursor, stage, i);
    uint64_t order = stage->edges[cursor->edge + i].order;
    uint64_t width =
        order ? bw_min(bw_chunk_count(stage->longest - cursor->start, stage->chunk), stage->lanes)
              : 0;
    return binding->position + cursor->before * binding->stride + order * width + cursor->lane;
}

static inline void bw_cursor_advance(struct bw_cursor *cursor, const struct bw_stage *stage)
{
    const struct bw_move *move = &stage->moves[cursor->index];
    if (++cursor->lane < stage->lanes && bw_cursor_at(cursor, stage) < bw_move_reach(stage, move))
        return;

    cursor->lane = 0;
    do {
        cursor->edge += move->from_count + move->to_count;
        if (++cursor->index == stage->move_count) {
            uint64_t next = cursor->start + stage->lanes * stage->chunk;
            if (next >= stage->longest)
                return;
            *cursor = (struct bw_cursor){next, cursor->before + stage->lanes};
        }
        move = &stage->moves[cursor->index];
    } while (cursor->start && bw_move_reach(stage, move) <= cursor->start);
}

/* Gives the next part of the NaN ranges, of at most `most` bytes, and steps over it; or false. */
static inline bool bw_cursor_nan_range(struct bw_cursor *cursor, const struct bw_coll_plan *plan,
                                       uint64_t most, struct bw_nan_range *part)
{
    while (cursor->index < plan->nan_range_count &&
           cursor->start >= plan->nan_ranges[cursor->index].count)
        *cursor = (struct bw_cursor){.index = cursor->index + 1};
    if (cursor->index == plan->nan_range_count)
        return false;
    const struct bw_nan_range *nan_range = &plan->nan_ranges[cursor->index];
    uint64_t size = BW_TYPE_BYTES(plan->summary.type);
    *part = (struct bw_nan_range){nan_range->address + cursor->start * size,
                                  bw_min(nan_range->count - cursor->start, most / size),
                                  nan_range->first + cursor->start};
    cursor->start += part->count;
    return true;
}

#endif
