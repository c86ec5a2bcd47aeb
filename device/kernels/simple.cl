/* One chunk of a move by the Simple protocol. Each of the move's peers has a thread for its flags.
 */

INLINE bw_u64 header_in(bw_u64 flags, const SHARED struct bw_connector *connector, bw_u64 number)
{
    return flags + slot_index(connector, number) * sizeof(struct bw_slot_header);
}

INLINE bw_u64 head_in(bw_u64 flags, const SHARED struct bw_connector *connector, bw_u64 number)
{
    return FIELD(flags, bw_fifo_flags, heads) + slot_index(connector, number) * sizeof(bw_u64);
}

INLINE bw_u64 data_of(const SHARED struct bw_connector *connector, bw_u64 number, unsigned bytes)
{
    return connector->flags & BW_CONNECTOR_ON_HOST && bytes <= BW_INLINE
               ? FIELD(header_in(connector->near, connector, number), bw_slot_header, data)
               : slot_at(connector, number);
}

/* The sizes in an uneven all-to-all are in no log, so the monitors cannot compare them. */
INLINE void report_if_sizes_differ(SHARED struct block *block,
                                   const SHARED struct bw_connector *connector, bw_u64 header,
                                   bw_u64 expected)
{
    const bw_u64 total = peek_flag(FIELD(header, bw_slot_header, total));
    const bw_u64 finding = FIELD(run_of(block)->counters, bw_coll_counters, finding);
    if (run_of(block)->flags & BW_RUN_MESSAGES || segment_of(block)->span || total == expected ||
        peek_flag(FIELD(header, bw_slot_header, check)) != BW_MOVE_CHECK(block->check, total) ||
        load_flag(block->spin_limit.abort_flag))
        return;

    store_flag(FIELD(finding, bw_kernel_finding, number), BW_CALL_NUMBER(block->id));
    store_flag(FIELD(finding, bw_kernel_finding, state), connector->state);
    store_flag(FIELD(finding, bw_kernel_finding, sizes[BW_SENDER]), total);
    store_flag(FIELD(finding, bw_kernel_finding, sizes[BW_RECEIVER]), expected);
    abort_group(block->spin_limit.abort_flag, BW_ABORT_SIZES);
}

/* If the check differs, the receiver keeps waiting until the monitors have found how the calls
 * differ. */
INLINE int await_tail(SHARED struct block *block, const SHARED struct bw_connector *connector,
                      bw_u64 number, bw_u64 total, int is_first)
{
    const bw_u64 header = header_in(connector->near, connector, number);
    const bw_u64 check = BW_MOVE_CHECK(block->check, total);
    struct spin spin = {0, 0};
    do {
        const bw_u64 seen = is_first ? peek_flag(FIELD(header, bw_slot_header, check)) : check;
        const bw_u64 tail = load_flag(header);
        if (tail > number && seen == check)
            return tail < BW_RELEASED;
        if (tail > number && spin.polls == POLLS_PER_CHECK)
            report_if_sizes_differ(block, connector, header, total);
        if (tail <= number && spin.polls == POLLS_PER_CHECK)
            spin.polls = 0;
    } while (keep_spinning(SPIN_LIMIT(block), &spin));
    return 0;
}

/* Waits for a sender's chunk, and gives its address. */
INLINE int find_operand(SHARED struct block *block, const SHARED struct bw_move *move,
                        const SHARED struct bw_work_edge *edge, const struct chunk *chunk,
                        SHARED bw_u64 *operand)
{
    SHARED struct bw_segment *segment = segment_of(block);
    const SHARED struct bw_connector *connector = &connectors_of(segment)[edge->connector];
    const bw_u64 number = number_of(connector, edge, chunk);
    const int pulls = connector->flags & BW_CONNECTOR_ZERO_COPY && move->flags & BW_MOVE_PULL;
    if (pulls && !await_hello(block, edge->connector))
        return 0;

    const bw_u64 borrowed = pulls ? borrowed_from(block, edge->connector) : 0;
    if (move->flags & BW_MOVE_PUSHED && lends(connector))
        *operand = move->kept + chunk->at;
    else if (borrowed)
        *operand = borrowed + (move->own - segment->input) + chunk->at;
    else
        *operand = data_of(connector, number, chunk->bytes * segment->widening);
    return await_tail(block, connector, number, move->bytes, chunk->at == 0);
}

/* Waits for room at a receiver, and gives its address; or 0 if the receiver will fetch the chunk,
 * or shares the first receiver's slot. */
INLINE int find_result(SHARED struct block *block, const SHARED struct bw_move *move,
                       const SHARED struct bw_work_edge *edge, const struct chunk *chunk,
                       SHARED bw_u64 *result)
{
    SHARED struct bw_segment *segment = segment_of(block);
    const SHARED struct bw_connector *connector = &connectors_of(segment)[edge->connector];
    const bw_u64 number = number_of(connector, edge, chunk);
    const bw_u64 header = header_in(connector->far, connector, number);
    const bw_u64 check = BW_MOVE_CHECK(block->check, move->bytes);
    const unsigned bytes = chunk->bytes * segment->widening;
    const int pushes = connector->flags & BW_CONNECTOR_ZERO_COPY && move->flags & BW_MOVE_PUSH;
    if (pushes && !await_hello(block, edge->connector))
        return 0;

    const int is_shared = connector->counter == BW_COUNT_MULTICAST && bytes > BW_INLINE &&
                          edge != edge_of(segment, move, move->from_count);
    const bw_u64 borrowed = pushes ? borrowed_from(block, edge->connector) : 0;
    if (borrowed)
        *result = borrowed + (move->kept - segment->output) + chunk->at;
    else if (is_shared || (move->flags & BW_MOVE_OFFER && lends(connector)))
        *result = 0;
    else
        *result = data_of(connector, number, bytes);

    const bw_u64 empty_at = connector->flags & BW_CONNECTOR_EMPTY ? connector->position : 0;
    if (number - empty_at >= slot_count(connector) &&
        !await_count(SPIN_LIMIT(block), head_in(connector->near, connector, number),
                     number + 1 - slot_count(connector)))
        return 0;

    if (chunk->at == 0) {
        store_flag(FIELD(header, bw_slot_header, check), check);
        store_flag(FIELD(header, bw_slot_header, inverse), BW_CHECK_MASK - check);
        store_flag(FIELD(header, bw_slot_header, total), move->bytes);
    }
    if (connector->flags & BW_CONNECTOR_ON_HOST)
        store_flag(FIELD(header, bw_slot_header, bytes), bytes);
    return 1;
}

#define WARP 32
#define CACHE_LINE 128

#ifndef prefetch_line
#define prefetch_line(address) ((void)0)
#endif

/* A collective's own operand can be on its way to the cache while the block's first warp waits for
 * the flags. That gains a large one 3% to 7%, and a message nothing. */
INLINE void prefetch_own(SHARED struct block *block, const SHARED struct bw_move *move, bw_u64 wave,
                         unsigned lane)
{
    if (thread_index() < WARP || !(move->flags & BW_MOVE_OWN) ||
        segment_of(block)->flags & BW_SEGMENT_MERGES || run_of(block)->flags & BW_RUN_MESSAGES)
        return;
    const struct chunk chunk = chunk_at(segment_of(block), move, wave, lane);
    for (unsigned i = CACHE_LINE * (thread_index() - WARP); i < chunk.bytes;
         i += CACHE_LINE * (thread_count() - WARP))
        prefetch_line(move->own + chunk.at + i);
}

/* The largest chunk that needs no slot. A block reports its progress only between chunks. */
#define LARGEST_MERGED (4UL << 20)

/* If every rank lends all, the stage has as few chunks as still pass through every slot's flags.
 * They take the last of the numbers that the host has counted. False on failure. */
OUTLINE int merge_chunks(SHARED struct block *block)
{
    SHARED struct bw_segment *segment = segment_of(block);
    const unsigned heard = moves_of(segment)->flags & BW_MOVE_OFFER ? 0 : BW_CONNECTOR_SENDS;
    int failed = 0;
    int copies = 0;
    EACH_THREAD (i, segment->connector_count) {
        if ((connectors_of(segment)[i].flags & BW_CONNECTOR_SENDS) != heard)
            continue;
        failed |= !await_hello(block, i);
        copies |= failed || !(block->borrowed[i] & BW_LENDS_ALL);
    }
    if (block_any(copies))
        return !block_any(failed);

    const bw_u64 chunks = ((segment->span - 1) / (BW_SLOTS * LARGEST_MERGED) + 1) * BW_SLOTS;
    EACH_THREAD (i, segment->connector_count) {
        SHARED struct bw_connector *connector = &connectors_of(segment)[i];
        connector->position += connector->advance - chunks * connector->stride;
        connector->advance = chunks * connector->stride;
        connector->flags |= BW_CONNECTOR_EMPTY;
    }
    if (is_last_thread()) {
        segment->chunk = ((unsigned)((segment->span - 1) / chunks) / 128 + 1) * 128;
        segment->chunks = chunks;
    }
    block_any(0);
    return 1;
}

/* Waits for the flag of a move's peer i, and enters that peer in the task and in `signals`. */
INLINE int open_edge(SHARED struct block *block, const SHARED struct bw_move *move,
                     SHARED struct bw_task *task, unsigned i, unsigned signal,
                     const struct chunk *chunk)
{
    SHARED struct bw_segment *segment = segment_of(block);
    const SHARED struct bw_work_edge *edge = edge_of(segment, move, i);
    const SHARED struct bw_connector *connector = &connectors_of(segment)[edge->connector];
    const bw_u64 number = number_of(connector, edge, chunk);
    const unsigned senders = move->from_count;
    block->signals[signal].flag = i < senders ? head_in(connector->far, connector, number)
                                              : header_in(connector->far, connector, number);
    block->signals[signal].value = number + 1;
    if (i >= senders)
        return find_result(block, move, edge, chunk, &task->results[i - senders]);
    weigh_operand(task, move, edge, i);
    return find_operand(block, move, edge, chunk, &task->operands[operand_index(move, i)]);
}

/* Waits for the flags of the block's chunk of each move of a batch, and describes their tasks. */
INLINE int open_chunk(SHARED struct block *block, unsigned index, bw_u64 wave, unsigned lane)
{
    SHARED struct bw_segment *segment = segment_of(block);
    const SHARED struct bw_move *moves = &moves_of(segment)[index];
    const unsigned count = batch_at(segment, index);
    const unsigned peers = moves->from_count + moves->to_count;
    int failed = 0;
    prefetch_own(block, moves, wave, lane);
    EACH_THREAD (i, count * peers) {
        const unsigned k = count > 1 ? i >> (peers - 1) : 0;
        const struct chunk chunk = chunk_at(segment, &moves[k], wave, lane);
        failed |= !open_edge(block, &moves[k], &block->tasks[k], i - k * peers, i, &chunk);
    }

    /* Threads of another warp describe the rest. */
    for (unsigned k = (thread_index() + (thread_count() + 1) / 2) % thread_count(); k < count;
         k += thread_count()) {
        const SHARED struct bw_move *move = &moves[k];
        SHARED struct bw_task *task = &block->tasks[k];
        const struct chunk chunk = chunk_at(segment, move, wave, lane);
        describe_own(block, task, move, chunk.at);
        task->bytes = chunk.bytes;
        if (move->flags & BW_MOVE_PUSHED &&
            lends(&connectors_of(segment)[edge_of(segment, move, 0)->connector]))
            task->result_count = move->to_count; /* the sender has stored what is kept */
        if (k)
            continue;
        block->task_count = count;
        block->signal_count = count * peers;
        const int offers = count == 1 &&
                           (move->flags & (BW_MOVE_OFFER | BW_MOVE_PUSH)) == BW_MOVE_OFFER &&
                           lends(&connectors_of(segment)[edge_of(segment, move, 0)->connector]);
        block->fences = move->to_count && !offers;
    }
    return !block_any(failed);
}

/* The last threads signal, so that the first can be waiting for the next chunk meanwhile. Only a
 * chunk that has been written for a peer needs a fence: what was read has arrived by the barrier.
 */
OUTLINE void close_chunk(SHARED struct block *block)
{
    const unsigned count = block->signal_count;
    const int fences = block->fences;
    const unsigned i = thread_count() - 1 - thread_index();
    const bw_u64 flag = block->signals[i % (2 * BW_FAN)].flag;
    const bw_u64 value = block->signals[i % (2 * BW_FAN)].value;
    block_any(0);
    if (i >= count)
        return;

    if (fences)
        fence_system();
    store_flag(flag, value);
    for (unsigned more = i + thread_count(); more < count; more += thread_count())
        store_flag(block->signals[more].flag, block->signals[more].value);
}
