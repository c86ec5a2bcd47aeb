#include "transport/relay/brief.h"

#include "device/combine.h"
#include "transport/relay/passage.h"

bool bw_brief_send(struct bw_relay *relay, const struct bw_job *job)
{
    const struct bw_stage *stage = job->program->stages;
    struct bw_label *label = &relay->runner.label;
    for (unsigned i = 0; i < stage->peer_count; i++)
        if (!bw_pipe_has_room(&relay->lines[stage->peers[i]], 0, false))
            return false;
    *label = (struct bw_label){BW_STAGE_ID(job->number, 0), job->program->summary, stage->span};
    for (unsigned i = 0; i < stage->peer_count; i++)
        bw_pipe_send_on_slip(&relay->lines[stage->peers[i]], label,
                             (const void *)(uintptr_t)stage->moves->own);
    bw_store(&relay->cpu_stage, label->id);
    bw_store(&relay->ledger->entered, label->id);
    return true;
}

bool bw_brief_receive(struct bw_relay *relay)
{
    const struct bw_job *job = relay->runner.job;
    const struct bw_stage *stage = job->program->stages;
    const struct bw_move *move = &stage->moves[1];
    struct bw_task task;
    for (unsigned i = 0; i < stage->peer_count; i++) {
        const struct bw_pipe *pipe = &relay->lines[stage->peers[i]].pipes[BW_RECEIVER];
        const struct bw_label *label = bw_pipe_peek(pipe);
        if (!label || !bw_passage_accepts(relay, stage->peers[i], label, move->bytes))
            return false;
        task.operands[i + (i >= move->own_at)] = (uintptr_t)bw_pipe_next_slip(pipe)->data;
    }
    task.bytes = move->bytes;
    task.operand_count = stage->peer_count + 1;
    task.result_count = 1;
    task.for_peers = 0;
    task.scaled = 0;
    task.divides = 0;
    task.arithmetic = job->program->arithmetic;
    bw_weigh_operands(stage, move, &task);
    task.operands[move->own_at] = move->own;
    task.results[0] = move->kept;
    bw_combine(&task);
    for (unsigned i = 0; i < stage->peer_count; i++)
        bw_pipe_take_from_slip(&relay->lines[stage->peers[i]]);
    bw_store(&relay->ledger->finished, BW_CALL_END(relay->runner.label.id));
    bw_store(&relay->ledger->completed, job->ticket);
    return true;
}
