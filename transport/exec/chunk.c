#include "transport/exec/chunk.h"

#include "transport/group/call_log.h"
#include "transport/group/failure.h"

void bw_chunk_task(const struct bw_coll_plan *plan, const struct bw_stage *stage,
                   const struct bw_cursor *cursor, bool by_gpu, struct bw_task *task)
{
    const struct bw_move *move = bw_cursor_move(cursor, stage);
    uint64_t at = bw_cursor_at(cursor, stage);
    bool owns = move->flags & BW_MOVE_OWN;
    task->bytes = bw_cursor_bytes(cursor, stage);
    task->arithmetic = plan->arithmetic;
    task->operand_count = move->from_count + owns;
    task->result_count = 0;
    task->scaled = move->flags & BW_MOVE_SCALE ? move->own_at + 1 : 0;
    task->divides = (move->flags & BW_MOVE_DIVIDE) != 0;
    bw_weigh_operands(stage, move, task);

    if (owns)
        task->operands[move->own_at] = move->own + at;
    bool is_there = owns && move->own == move->kept && !move->from_count && !task->scaled;
    if (move->flags & BW_MOVE_KEEP && !is_there)
        task->results[task->result_count++] = move->kept + at;
    task->for_peers = ((1U << move->to_count) - 1) << task->result_count;

    for (unsigned i = 0; i < move->from_count + move->to_count; i++) {
        uint64_t slot =
            bw_fifo_data(bw_cursor_binding(cursor, stage, i)->fifo,
                         bw_cursor_number(cursor, stage, i), task->bytes * stage->widening, by_gpu);
        if (i < move->from_count)
            task->operands[i + (owns && i >= move->own_at)] = slot;
        else
            task->results[task->result_count++] = slot;
    }
}

/* If the check differs, the receiver keeps waiting until the monitors have found how the calls
 * differ. But the sizes in an uneven all-to-all are in no log. */
static bool accepts(struct bw_coll *coll, const struct bw_fifo_binding *binding, uint64_t number,
                    uint64_t total)
{
    const struct bw_runner *runner = &coll->runner;
    const struct bw_slot_header *header = bw_fifo_header(binding->fifo, number);
    byway_group *group = coll->source.group;
    uint64_t check = bw_load(&header->check);
    if (check == BW_MOVE_CHECK(runner->check, total))
        return true;

    uint64_t sent = bw_load(&header->total);
    if (check == BW_MOVE_CHECK(runner->check, sent))
        bw_group_fail(group, bw_explain_sizes(group, BW_CALL_NUMBER(runner->id),
                                              binding->conn->peer->rank, sent, total));
    return false;
}

bool bw_chunk_is_ready(struct bw_coll *coll)
{
    const struct bw_cursor *cursor = &coll->runner.cursor;
    const struct bw_stage *stage = bw_runner_stage(&coll->runner);
    const struct bw_move *move = bw_cursor_move(cursor, stage);
    uint64_t bytes = bw_cursor_bytes(cursor, stage) * stage->widening;
    for (unsigned i = 0; i < move->from_count + move->to_count; i++) {
        const struct bw_fifo_binding *binding = bw_cursor_binding(cursor, stage, i);
        uint64_t number = bw_cursor_number(cursor, stage, i);
        if (i >= move->from_count) {
            if (!bw_fifo_has_room(binding->fifo, number) ||
                (bw_fifo_pools(binding->fifo, bytes) &&
                 !bw_slot_pool_claim(binding->fifo->pool, number)))
                return false;
        } else if (!bw_fifo_has_chunk(binding->fifo, number) ||
                   (!bw_cursor_at(cursor, stage) && !accepts(coll, binding, number, move->bytes))) {
            return false;
        }
    }
    return true;
}

void bw_chunk_settle(struct bw_coll *coll, const struct bw_cursor *cursor)
{
    const struct bw_stage *stage = bw_runner_stage(&coll->runner);
    const struct bw_move *move = bw_cursor_move(cursor, stage);
    struct bw_move_header move_header = bw_move_header_for(coll->runner.check, move->bytes);
    uint64_t bytes = bw_cursor_bytes(cursor, stage) * stage->widening;
    for (unsigned i = move->from_count + move->to_count; i--;) {
        const struct bw_fifo_binding *binding = bw_cursor_binding(cursor, stage, i);
        const struct bw_peer *peer = binding->conn->peer;
        if (i < move->from_count && bw_fifo_pools(binding->fifo, bytes))
            bw_slot_pool_keep(binding->fifo, bw_cursor_number(cursor, stage, i));
        if (i < move->from_count)
            bw_fifo_take(binding->fifo, bw_cursor_number(cursor, stage, i));
        else
            bw_fifo_publish(binding->fifo, bw_cursor_number(cursor, stage, i), move_header, bytes);
        if (!peer->remote)
            bw_ring_doorbell(atomic_load_explicit(&peer->shared_block, memory_order_relaxed));
    }
    bw_store(&coll->counters->progress, coll->counters->progress + 1);
}
