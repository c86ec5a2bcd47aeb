/*
 * One chunk of a move by the LL protocol, which conn.h describes. Each thread takes one vector.
 *
 * The first vector is the check. If the check differs, its thread keeps waiting until the monitors
 * have found how the calls differ. The other threads may pass garbage on meanwhile, but no later
 * rank can finish without the check.
 */

#define POLLED_WHOLE 2048

INLINE bw_u64 ll_word(bw_u64 slot, unsigned bytes, unsigned vector, unsigned k)
{
    return slot + (unsigned)(BW_LL_WORD(BW_LL_VECTORS(bytes), vector, k) * sizeof(bw_u64));
}

INLINE void put_ll(bw_u64 slot, unsigned tag, unsigned bytes, unsigned vector, vector16 value)
{
    EACH_HELD (k, 4)
        store_flag(ll_word(slot, bytes, vector, k), (bw_u64)tag << 32 | value[k]);
}

/* For the first vector, *value starts as the check. */
INLINE int await_ll(struct spin_limit spin_limit, bw_u64 slot, unsigned tag, unsigned bytes,
                    unsigned vector, int on_host, vector16 *value)
{
    const bw_u64 check = half_of_vector(*value, 0);
    struct spin spin = {0, 0};
    /* Polls of whole chunks would crowd a PCIe link, so a warp first polls a single word. */
    while (on_host && bytes > POLLED_WHOLE &&
           peek_flag(ll_word(slot, bytes, vector & ~31U, 3)) >> 32 != tag)
        if (!keep_spinning(spin_limit, &spin))
            return 0;
    for (;;) {
        bw_u64 words[4];
        unsigned missing = 0;
        EACH_HELD (k, 4)
            words[k] = peek_flag(ll_word(slot, bytes, vector, k));
        EACH_HELD (k, 4)
            missing |= (unsigned)(words[k] >> 32) ^ tag;
        *value = (vector16){(unsigned)words[0], (unsigned)words[1], (unsigned)words[2],
                            (unsigned)words[3]};
        if (!missing && (vector || half_of_vector(*value, 0) == check))
            return 1;
        if (!keep_spinning(spin_limit, &spin))
            return 0;
    }
}

/* Waits until chunks below `end` fit in a FIFO of `slots`. The receiver's head may be in host
 * memory, so it is read only when its last reading, which `state` keeps, is not enough. */
INLINE int await_ll_room(struct spin_limit spin_limit, bw_u64 state, bw_u64 head_at, bw_u64 known,
                         bw_u64 end, unsigned slots)
{
    struct spin spin = {0, 0};
    if (end <= known + slots)
        return 1;
    while (end > (known = peek_flag(head_at)) + slots)
        if (!keep_spinning(spin_limit, &spin))
            return 0;
    store_flag(FIELD(state, bw_conn_state, ll_head), known);
    return 1;
}

/* A vector's part of a buffer of `bytes`. The first has none. */
INLINE unsigned vector_bytes(unsigned bytes, unsigned vector)
{
    const unsigned left = bytes - 16 * (vector - 1);
    return left < 16 ? left : 16;
}

INLINE vector16 load_vector(bw_u64 buffer, unsigned bytes, unsigned vector)
{
    const unsigned some = vector_bytes(bytes, vector);
    return load_some(readable(buffer + 16 * (vector - 1), some), some);
}

INLINE void store_vector(bw_u64 buffer, unsigned bytes, unsigned vector, vector16 value)
{
    const unsigned some = vector_bytes(bytes, vector);
    store_some(writable(buffer + 16 * (vector - 1), some), some, value);
    written(buffer + 16 * (vector - 1), some);
}

INLINE unsigned ll_tag(const SHARED struct bw_connector *connector, bw_u64 number)
{
    return BW_LL_TAG(number >> connector->count_shift);
}

/* Gives the task the slot of the move's peer i. */
INLINE int find_ll_slot(SHARED struct block *block, const SHARED struct bw_move *move, unsigned i,
                        const struct chunk *chunk)
{
    const SHARED struct bw_work_edge *edge = edge_of(segment_of(block), move, i);
    const SHARED struct bw_connector *connector =
        &connectors_of(segment_of(block))[edge->connector];
    const bw_u64 number = number_of(connector, edge, chunk);
    const bw_u64 slot = slot_at(connector, number);
    const unsigned tag = ll_tag(connector, number);
    if (i >= move->from_count) {
        block->tasks->results[i - move->from_count] = slot;
        block->tags[BW_FAN + i - move->from_count] = tag;
        block->signals[i - move->from_count].value = number + 1;
        return await_ll_room(SPIN_LIMIT(block), connector->state, connector->lent,
                             peek_flag(FIELD(connector->state, bw_conn_state, ll_head)), number + 1,
                             slot_count(connector));
    }

    weigh_operand(block->tasks, move, edge, i);
    block->tasks->operands[operand_index(move, i)] = slot;
    block->tags[operand_index(move, i)] = tag;
    block->on_host[operand_index(move, i)] = connector->flags & BW_CONNECTOR_ON_HOST;
    return tag != BW_LL_LAST_TAG ||
           await_count(SPIN_LIMIT(block), slot + BW_LL_TAIL_OFFSET, number + 1);
}

INLINE int pass_vector(SHARED struct block *block, const SHARED struct bw_move *move,
                       const struct chunk *chunk, unsigned vector)
{
    const SHARED struct bw_task *task = block->tasks;
    const vector16 check = vector_of(BW_MOVE_CHECK(block->check, move->bytes), 0);
    vector16 operands[BW_FAN];
    EACH_ROLLED (i, task->operand_count) {
        vector16 operand = check;
        if (move->flags & BW_MOVE_OWN && i == move->own_at)
            operand = vector ? load_vector(move->own + chunk->at, chunk->bytes, vector) : check;
        else if (!await_ll(SPIN_LIMIT(block), task->operands[i], block->tags[i], chunk->bytes,
                           vector, block->on_host[i], &operand))
            return 0;
        operands[i] = operand;
    }

    if (vector)
        scale_operand(task, operands, factors_of(task));
    const vector16 value = vector ? combine_vectors(task, operands) : check;
    EACH_ROLLED (i, move->to_count)
        put_ll(task->results[i], block->tags[BW_FAN + i], chunk->bytes, vector, value);
    if (vector && task->result_count > move->to_count)
        store_vector(move->kept + chunk->at, chunk->bytes, vector, value);
    return 1;
}

INLINE int pass_ll(SHARED struct block *block, unsigned index, unsigned lane)
{
    const SHARED struct bw_move *move = &moves_of(segment_of(block))[index];
    const struct chunk chunk = chunk_at(segment_of(block), move, 0, lane);
    int failed = 0;
    EACH_THREAD (i, move->from_count + move->to_count)
        failed |= !find_ll_slot(block, move, i, &chunk);
    if (is_holding_thread())
        describe_own(block, block->tasks, move, chunk.at);
    if (block_any(failed))
        return 0;

    EACH_THREAD (vector, BW_LL_VECTORS(chunk.bytes))
        failed = failed || !pass_vector(block, move, &chunk, vector);
    if (block_any(failed))
        return 0;

    EACH_THREAD (i, move->to_count) {
        if (block->tags[BW_FAN + i] != BW_LL_LAST_TAG)
            continue;
        fence_system();
        store_flag(block->tasks->results[i] + BW_LL_TAIL_OFFSET, block->signals[i].value);
    }
    return !block_any(0);
}
