#include "transport/relay/passage.h"

#include <string.h>

#include "transport/failure.h"
#include "transport/relay/record.h"

bool bw_passage_accepts(struct bw_relay *relay, int peer, const struct bw_label *theirs,
                        uint64_t total)
{
    const struct bw_label *mine = &relay->runner.label;
    if (theirs->id == mine->id && theirs->total == total &&
        bw_summaries_agree(&theirs->summary, &mine->summary))
        return true;
    if (BW_CALL_NUMBER(theirs->id) <= BW_CALL_NUMBER(mine->id))
        bw_group_fail(relay->source.group, bw_explain_label(relay, peer, theirs, total));
    return false;
}

/* Every sender is looked at, so that their conduits are connected, and read, side by side. */
static bool is_ready(struct bw_relay *relay, const struct bw_stage *stage,
                     const struct bw_move *move, uint64_t bytes, bool by_gpu)
{
    bool ready = true;
    for (unsigned i = 0; i < move->from_count; i++) {
        int peer = stage->peers[move->from + i];
        struct bw_line *line = &relay->lines[peer];
        bool whole = true;
        const struct bw_label *label = line->peer->remote
                                           ? bw_freight_peek(&relay->freight, line, bytes, &whole)
                                           : bw_pipe_peek(&line->pipes[BW_RECEIVER]);
        ready &= label && bw_passage_accepts(relay, peer, label, move->bytes) && whole;
    }
    for (unsigned i = 0; i < move->to_count && ready; i++) {
        struct bw_line *line = &relay->lines[stage->peers[move->to + i]];
        ready = line->peer->remote ? bw_freight_has_room(&relay->freight)
                                   : bw_pipe_has_room(line, bytes, by_gpu);
    }
    return ready;
}

static uint64_t load_crate(const struct bw_relay *relay, struct bw_passage *passage, unsigned crate,
                           bool by_gpu)
{
    passage->crates[passage->crate_count++] = crate;
    return bw_crate_address(&relay->freight, crate, by_gpu);
}

/* With bounced hands, the stream copies the move's own operand in, and what it keeps out. */
static void describe_own(const struct bw_relay *relay, const struct bw_move *move,
                         struct bw_task *task)
{
    const struct bw_runner *runner = &relay->runner;
    bool bounces = runner->job->hands == BW_BY_BOUNCE;
    uint64_t own = bounces ? (uintptr_t)relay->office->bounce : move->own + runner->cursor.at;
    uint64_t kept = bounces ? (uintptr_t)relay->office->bounce : move->kept + runner->cursor.at;
    bool owns = move->flags & BW_MOVE_OWN;
    task->arithmetic = runner->job->program->arithmetic;
    if (bounces && task->arithmetic.factor_at)
        task->arithmetic.factor_at = (uintptr_t)relay->office->factor;
    task->operand_count = move->from_count + owns;
    task->result_count = 0;
    task->for_peers = 0;
    task->scaled = move->flags & BW_MOVE_SCALE ? move->own_at + 1 : 0;
    task->divides = (move->flags & BW_MOVE_DIVIDE) != 0;
    if (owns)
        task->operands[move->own_at] = own;
    bool is_there = owns && own == kept && !move->from_count && !task->scaled;
    if (move->flags & BW_MOVE_KEEP && !is_there)
        task->results[task->result_count++] = kept;
}

bool bw_passage_claim(struct bw_relay *relay, struct bw_passage *passage, struct bw_task *task)
{
    const struct bw_runner *runner = &relay->runner;
    const struct bw_stage *stage = &runner->job->program->stages[runner->stage];
    const struct bw_move *move = bw_cursor_move(&runner->cursor, stage);
    bool by_gpu = runner->job->hands == BW_BY_TASKS;
    uint64_t own_bytes = bw_cursor_bytes(&runner->cursor, stage);
    uint64_t bytes = own_bytes * stage->widening;
    if (!is_ready(relay, stage, move, bytes, by_gpu))
        return false;
    passage->move = move;
    passage->crate_count = 0;
    task->bytes = own_bytes;
    describe_own(relay, move, task);
    bw_weigh_operands(stage, move, task);
    for (unsigned i = 0; i < move->from_count; i++) {
        struct bw_line *line = &relay->lines[stage->peers[move->from + i]];
        uint64_t address = line->peer->remote
                               ? load_crate(relay, passage, bw_freight_claim_piece(line), by_gpu)
                               : bw_pipe_claim_piece(line, bytes, by_gpu);
        task->operands[i + (move->flags & BW_MOVE_OWN && i >= move->own_at)] = address;
        if (address)
            continue;
        bw_group_fail(relay->source.group,
                      bw_fail(BYWAY_ERR_MISMATCH, "rank %d put a piece where rank %d cannot get it",
                              line->peer->rank, relay->source.group->rank));
        return false;
    }
    bool ships = false;
    for (unsigned i = 0; i < move->to_count; i++) {
        struct bw_line *line = &relay->lines[stage->peers[move->to + i]];
        ships |= line->peer->remote;
        if (line->peer->remote)
            continue;
        bool cold;
        task->results[task->result_count] = bw_pipe_claim_room(line, bytes, by_gpu, &cold);
        task->for_peers |= cold << task->result_count++;
    }
    if (ships)
        task->results[task->result_count++] =
            load_crate(relay, passage, bw_freight_claim_room(&relay->freight, bytes), by_gpu);
    return true;
}

void bw_passage_settle(struct bw_relay *relay, const struct bw_passage *passage)
{
    struct bw_runner *runner = &relay->runner;
    const struct bw_move *move = passage->move;
    const int *peers = runner->job->program->stages[runner->stage].peers;
    runner->label.total = move->bytes;
    for (unsigned i = 0; i < move->to_count; i++) {
        struct bw_line *line = &relay->lines[peers[move->to + i]];
        if (line->peer->remote)
            bw_freight_send(&relay->freight, line, passage->crates[passage->crate_count - 1],
                            &runner->label);
        else
            bw_pipe_send(line, &runner->label);
    }
    for (unsigned i = 0; i < move->from_count; i++)
        if (!relay->lines[peers[move->from + i]].peer->remote)
            bw_pipe_take(&relay->lines[peers[move->from + i]]);
    for (unsigned i = 0; i < passage->crate_count; i++)
        bw_freight_let_go(&relay->freight, passage->crates[i]);
    bw_store(&relay->ledger->progress, relay->ledger->progress + 1);
}
