#include "transport/exec/bind.h"

#include <string.h>

#include "transport/path/link_table.h"
#include "transport/plan/steps.h"

/* A rank without a GPU does not know what kind of memory the others use. */
static uint64_t seal_of(const struct bw_program *program)
{
    struct bw_summary summary = program->summary;
    uint64_t words[2];
    uint64_t seal = 0;
    if (!program->group->all_gpus)
        summary.memory = BW_USES_NONE;
    memcpy(words, &summary, sizeof words);
    for (int i = 0; i < 2; i++) {
        seal = (seal ^ words[i]) * UINT64_C(0xD6E8FEB86659FD93);
        seal ^= seal >> 32;
    }
    return seal;
}

static struct bw_edge bind_edge(const struct bw_program *program, struct bw_stage *stage,
                                const struct bw_move *move, int rank, enum bw_role role)
{
    struct bw_conn *conn = &program->group->peers[rank].conns[BW_COLLECTIVES][role];
    bool multicasts =
        stage->multicasts && move->flags & (role == BW_SENDER ? BW_MOVE_PUSH : BW_MOVE_PUSHED);
    struct bw_fifo *fifo =
        multicasts ? &conn->multicast
                   : bw_map_fifo(program->group, conn, bw_on_device(program), stage->ll);
    unsigned index = stage->depth > 1 ? 0 : stage->binding_count;
    while (index < stage->binding_count && stage->bindings[index].fifo != fifo)
        index++;

    struct bw_binding *binding = &stage->bindings[index];
    if (index == stage->binding_count) {
        stage->binding_count++;
        *binding = (struct bw_binding){conn, fifo};
    }
    binding->advance += bw_piece_count(bw_move_reach(stage, move), stage->piece);
    binding->flags |= move->flags;
    return (struct bw_edge){index, binding->stride++};
}

void bw_program_bind(struct bw_program *program)
{
    struct bw_binding *bindings = program->bindings;
    struct bw_edge *edge = program->edges;
    program->seal = seal_of(program);
    for (struct bw_stage *stage = program->stages; stage < program->stages + program->stage_count;
         stage++) {
        stage->bindings = bindings;
        stage->binding_count = 0;
        stage->edges = edge;
        stage->longest = stage->span;
        for (const struct bw_move *move = stage->moves; move < stage->moves + stage->move_count;
             move++) {
            stage->longest = bw_max(stage->longest, move->bytes);
            for (unsigned i = 0; i < move->from_count; i++)
                *edge++ =
                    bind_edge(program, stage, move, stage->peers[move->from + i], BW_RECEIVER);
            for (unsigned i = 0; i < move->to_count; i++)
                *edge++ = bind_edge(program, stage, move, stage->peers[move->to + i], BW_SENDER);
        }
        bindings += stage->binding_count;
        if (!stage->binding_count) /* no link has limited it, and a bounce buffer must hold it */
            stage->piece = bw_min(stage->piece, BW_LARGEST_HOST_PIECE);
    }
}

void bw_stage_place(const struct bw_stage *stage)
{
    for (struct bw_binding *binding = stage->bindings;
         binding < stage->bindings + stage->binding_count; binding++) {
        bw_u64 *position = &binding->conn->state->positions[binding->fifo->counter];
        binding->position = bw_load(position);
        bw_store(position, binding->position + binding->advance);
    }
}
