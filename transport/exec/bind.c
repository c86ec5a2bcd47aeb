#include "transport/exec/bind.h"

#include <string.h>

#include "transport/path/link_table.h"
#include "transport/plan/steps.h"

/* A rank without a GPU does not know what kind of memory the others use. */
static uint64_t seal_of(const struct bw_coll_plan *plan)
{
    struct bw_summary summary = plan->summary;
    uint64_t words[2];
    uint64_t seal = 0;
    if (!plan->group->all_gpus)
        summary.memory = BW_USES_NONE;
    memcpy(words, &summary, sizeof words);
    for (int i = 0; i < 2; i++) {
        seal = (seal ^ words[i]) * UINT64_C(0xD6E8FEB86659FD93);
        seal ^= seal >> 32;
    }
    return seal;
}

/* Plans use a FIFO either all through a stage or for a few moves in a row. */
static unsigned find_binding(const struct bw_stage *stage, const struct bw_fifo *fifo)
{
    for (unsigned first = 0, end = stage->binding_count; first < end; first++) {
        if (stage->bindings[first].fifo == fifo)
            return first;
        if (stage->bindings[--end].fifo == fifo)
            return end;
    }
    return stage->binding_count;
}

static struct bw_stage_edge bind_edge(const struct bw_coll_plan *plan, struct bw_stage *stage,
                                      const struct bw_move *move, int rank, enum bw_role role)
{
    struct bw_conn *conn = &plan->group->peers[rank].conns[BW_COLLECTIVES][role];
    bool multicasts =
        stage->multicasts && move->flags & (role == BW_SENDER ? BW_MOVE_PUSH : BW_MOVE_PUSHED);
    struct bw_fifo *fifo = multicasts
                               ? &conn->multicast
                               : bw_map_fifo(plan->group, conn, bw_on_device(plan), stage->ll);
    unsigned index = stage->depth > 1 ? find_binding(stage, fifo) : stage->binding_count;

    struct bw_fifo_binding *binding = &stage->bindings[index];
    if (index == stage->binding_count) {
        stage->binding_count++;
        memset(binding, 0, offsetof(struct bw_fifo_binding, pooled));
        binding->conn = conn;
        binding->fifo = fifo;
    }
    binding->advance += bw_chunk_count(bw_move_reach(stage, move), stage->chunk);
    binding->flags |= move->flags;
    return (struct bw_stage_edge){index, binding->stride++};
}

void bw_coll_plan_bind(struct bw_coll_plan *plan)
{
    struct bw_fifo_binding *bindings = plan->bindings;
    struct bw_stage_edge *edge = plan->edges;
    plan->seal = seal_of(plan);
    for (struct bw_stage *stage = plan->stages; stage < plan->stages + plan->stage_count; stage++) {
        stage->bindings = bindings;
        stage->binding_count = 0;
        stage->edges = edge;
        stage->longest = stage->span;
        for (const struct bw_move *move = stage->moves; move < stage->moves + stage->move_count;
             move++) {
            stage->longest = bw_max(stage->longest, move->bytes);
            for (unsigned i = 0; i < move->from_count; i++)
                *edge++ = bind_edge(plan, stage, move, stage->peers[move->from + i], BW_RECEIVER);
            for (unsigned i = 0; i < move->to_count; i++)
                *edge++ = bind_edge(plan, stage, move, stage->peers[move->to + i], BW_SENDER);
        }
        bindings += stage->binding_count;
        if (!stage->binding_count) /* no link has limited it, and a bounce buffer must hold it */
            stage->chunk = bw_min(stage->chunk, BW_LARGEST_HOST_CHUNK);
    }
}

void bw_stage_place(const struct bw_stage *stage)
{
    for (struct bw_fifo_binding *binding = stage->bindings;
         binding < stage->bindings + stage->binding_count; binding++) {
        bw_u64 *position = &binding->conn->state->positions[binding->fifo->counter];
        binding->position = bw_load(position);
        bw_store(position, binding->position + binding->advance);
    }
}
