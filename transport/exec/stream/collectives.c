#include "transport/exec/stream/collectives.h"

#include <string.h>

#include "transport/exec/chunk.h"
#include "transport/exec/work_fifo.h"

static void wait_for_slots(struct bw_enqueue *enqueue, const struct bw_stage *stage, uint64_t check)
{
    const struct bw_cursor *cursor = &enqueue->cursor;
    const struct bw_move *move = bw_cursor_move(cursor, stage);
    struct bw_stream_ops *stream_ops = &enqueue->stream_ops;
    for (unsigned i = 0; i < move->from_count + move->to_count; i++) {
        const struct bw_fifo *fifo = bw_cursor_binding(cursor, stage, i)->fifo;
        uint64_t number = bw_cursor_number(cursor, stage, i);
        const struct bw_slot_header *header = bw_fifo_header(fifo, number);
        bool receives = i < move->from_count;
        const bw_u64 *flag = receives ? &header->tail : bw_fifo_head(fifo, number);
        uint64_t value = receives ? number + 1 : bw_fifo_head_for(fifo, number);
        if (bw_load(flag) < value)
            bw_stream_ops_flag(stream_ops, true, bw_fifo_on_gpu(fifo, flag), value);
        if (bw_cursor_at(cursor, stage))
            continue;

        /* A receiver waits for these two, and a sender writes them. */
        bw_stream_ops_flag(stream_ops, receives, bw_fifo_on_gpu(fifo, &header->check), check);
        bw_stream_ops_flag(stream_ops, receives, bw_fifo_on_gpu(fifo, &header->inverse),
                           BW_CHECK_MASK - check);
    }
}

static void signal_peers(struct bw_enqueue *enqueue, const struct bw_stage *stage)
{
    const struct bw_cursor *cursor = &enqueue->cursor;
    const struct bw_move *move = bw_cursor_move(cursor, stage);
    for (unsigned i = move->from_count + move->to_count; i--;) {
        const struct bw_fifo *fifo = bw_cursor_binding(cursor, stage, i)->fifo;
        uint64_t number = bw_cursor_number(cursor, stage, i);
        const bw_u64 *flag =
            i < move->from_count ? bw_fifo_head(fifo, number) : &bw_fifo_header(fifo, number)->tail;
        bw_stream_ops_flag(&enqueue->stream_ops, false, bw_fifo_on_gpu(fifo, flag), number + 1);
    }
}

/* A copy engine needs no multiprocessor, and on a shared GPU no switch between processes. But a
 * driver makes a copy from one host buffer to another on the calling thread, once the stream is
 * there. */
static bool suits_copy_engine(const struct bw_enqueue *enqueue, const struct bw_stage *stage,
                              const struct bw_task *task)
{
    const struct bw_move *move = bw_cursor_move(&enqueue->cursor, stage);
    return task->operand_count == 1 && !task->scaled && stage->binding_count &&
           !(move->from_count && move->to_count) && !enqueue->stream_ops.copying &&
           stage->bindings->fifo->slots;
}

static byway_status enqueue_task(struct bw_coll *coll, const struct bw_stage *stage,
                                 const struct bw_task *task)
{
    struct bw_stream_ops *stream_ops = &coll->enqueue.stream_ops;
    if (suits_copy_engine(&coll->enqueue, stage, task)) {
        for (unsigned i = 0; i < task->result_count; i++)
            BW_TRY(
                bw_stream_ops_copy(stream_ops, task->results[i], task->operands[0], task->bytes));
        return BYWAY_OK;
    }

    /* It never waits, so within one GPU it may take all of it for a moment. */
    uint64_t blocks = stream_ops->copying ? bw_task_blocks(task->bytes)
                                          : bw_min(task->bytes / (64 * BW_KIB) + 1,
                                                   stream_ops->device->resident_blocks);
    struct bw_execute_args args = {.copying = stream_ops->copying, .word_count = BW_WORDS(*task)};
    memcpy(args.words, task, sizeof *task);
    return bw_stream_ops_launch(stream_ops, BW_KERNEL_EXECUTE, blocks, &args);
}

byway_status bw_stream_chunk(struct bw_coll *coll, const struct bw_stage *stage)
{
    struct bw_enqueue *enqueue = &coll->enqueue;
    const struct bw_coll_plan *plan = enqueue->coll_call.plan;
    uint64_t check =
        BW_STAGE_CHECK(plan->seal, BW_STAGE_ID(enqueue->coll_call.number, enqueue->stage));
    struct bw_task task = {0};
    bw_chunk_task(plan, stage, &enqueue->cursor, true, &task);
    wait_for_slots(enqueue, stage,
                   BW_MOVE_CHECK(check, bw_cursor_move(&enqueue->cursor, stage)->bytes));
    if (task.bytes && task.result_count)
        BW_TRY(enqueue_task(coll, stage, &task));
    signal_peers(enqueue, stage);
    bw_cursor_advance(&enqueue->cursor, stage);
    return BYWAY_OK;
}
