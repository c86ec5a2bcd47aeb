/*
 * The kernel executor, byway_execute(). It does all of a launch's runs, whichever executor serves
 * the other end of each connection. See work.h.
 */

#define WAVES_PER_REPORT 4

INLINE void fetch_words(SHARED work_word *to, bw_u64 from, unsigned count)
{
    EACH_THREAD (i, count)
        to[i] = peek_flag(from + i * sizeof(bw_u64));
}

/* A CPU may have advanced a message's connection, and a CPU can write only the pinned copy of the
 * position. */
OUTLINE void read_positions(SHARED struct block *block)
{
    const SHARED struct bw_run *run = run_of(block);
    EACH_THREAD (i, segment_of(block)->connector_count) {
        SHARED struct bw_connector *connector = &connectors_of(segment_of(block))[i];
        connector->position =
            peek_flag(position_at(connector) + (run->flags & BW_RUN_MESSAGES ? run->mirror : 0));
    }

    block_any(0);
}

OUTLINE void load_segment(SHARED struct block *block, unsigned at, unsigned words)
{
    block_any(0);
    if (thread_index() == 0) {
        block->at = at;
        block->held_at = block->work ? BW_WORDS(struct bw_run) : at;
    }
    if (block->work)
        fetch_words(block->words + BW_WORDS(struct bw_run), block->work + at * sizeof(bw_u64),
                    words);
    block_any(0);
    if (run_of(block)->flags & BW_RUN_LATE)
        read_positions(block);
}

INLINE void first_segment(SHARED struct block *block)
{
    if (block->at != block->stage_at)
        load_segment(block, block->stage_at, block->stage_words);
}

INLINE int next_segment(SHARED struct block *block)
{
    if (segment_of(block)->flags & BW_SEGMENT_LAST)
        return 0;
    load_segment(block, block->at + segment_of(block)->words, segment_of(block)->next_words);
    return 1;
}

#define EACH_SEGMENT(block) \
    for (int more = (first_segment(block), 1); more; more = next_segment(block))

/* The host does this when it posts, but a late run must do it on the GPU. */
INLINE void log_call(SHARED struct block *block)
{
    const SHARED struct bw_run *run = run_of(block);
    const SHARED struct bw_segment *segment = segment_of(block);
    if (run->flags & BW_RUN_MESSAGES) {
        store_flag(signature_at(run, run->role, block->id - 1),
                   segment->span | (bw_u64)segment->index << 48 | BW_SIGN_LAP(block->id - 1));
        fence_system();
        store_flag(SIDE(run, posted_flag), block->id);
        count_bytes(FIELD(run->sync, bw_run_sync, bytes_replayed), SIDE(run, bytes_replayed),
                    segment->span);
        return;
    }

    log_collective(run->counters, block->number, run->summary[0], run->summary[1]);
}

OUTLINE void announce_all(SHARED struct block *block)
{
    EACH_SEGMENT (block)
        EACH_THREAD (i, segment_of(block)->connector_count)
            if (connectors_of(segment_of(block))[i].flags & BW_CONNECTOR_ANNOUNCES)
                announce(block, &connectors_of(segment_of(block))[i]);
}

/* On a busy GPU the last block may start long after the first. */
OUTLINE void report_start(SHARED struct block *block)
{
    const SHARED struct bw_run *run = run_of(block);
    const SHARED struct bw_segment *segment = segment_of(block);
    if (block->index == 0 && run->flags & BW_RUN_LATE)
        log_call(block);
    if (block->index == 0)
        store_flag(COUNTER(run, arrived, entered), block->id);
    if (block->index + 1 == segment->blocks && !(segment->flags & BW_SEGMENT_NETWORKED))
        store_flag(COUNTER(run, started, started), block->id);
}

/* Where the moves differ in length, each ends by itself. */
INLINE int has_chunk(SHARED struct block *block, unsigned index, bw_u64 wave, unsigned lane)
{
    SHARED struct bw_segment *segment = segment_of(block);
    const bw_u64 number = wave * segment->lanes + lane;
    return lane < segment->lanes && number < segment->chunks &&
           (segment->span || !number || number * segment->chunk < moves_of(segment)[index].bytes);
}

/* The blocks go on taking lanes in turn from one wave to the next, which evens out their shares. */
INLINE unsigned next_first_lane(const SHARED struct bw_segment *segment, unsigned lane)
{
    while (lane < segment->lanes)
        lane += segment->blocks;
    return lane - segment->lanes;
}

/* Finds the block's next chunk. False at the end of the stage. */
INLINE int advance(SHARED struct block *block, struct cursor *cursor)
{
    while (cursor->move >= segment_of(block)->move_count ||
           !has_chunk(block, cursor->move, cursor->wave, cursor->lane)) {
        cursor->lane = cursor->first_lane;
        if (cursor->move < segment_of(block)->move_count)
            cursor->move += batch_at(segment_of(block), cursor->move);
        if (cursor->move < segment_of(block)->move_count)
            continue;
        cursor->move = 0;
        if (next_segment(block))
            continue;
        if (++cursor->wave * segment_of(block)->lanes >= segment_of(block)->chunks)
            return 0;

        first_segment(block);
        cursor->lane = cursor->first_lane = next_first_lane(segment_of(block), cursor->first_lane);
        if (cursor->wave % WAVES_PER_REPORT == 0 && block->index == 0 && is_last_thread())
            store_flag(COUNTER(run_of(block), progress, progress), block->id + cursor->wave);
    }
    return 1;
}

/* Passes LL chunks itself. 1 if a Simple chunk's task is ready, 0 at the end of the stage, and -1
 * on failure. */
OUTLINE int next_chunk(SHARED struct block *block, int is_first)
{
    struct cursor cursor = {0, 0, block->index, block->index};
    if (is_first)
        first_segment(block);
    else
        cursor = (struct cursor){block->cursor.wave, block->cursor.move,
                                 block->cursor.lane + segment_of(block)->blocks,
                                 block->cursor.first_lane};
    for (;; cursor.lane += segment_of(block)->blocks) {
        if (!advance(block, &cursor))
            return 0;
        if (!(segment_of(block)->flags & BW_SEGMENT_LL))
            break;
        if (!pass_ll(block, cursor.move, cursor.lane))
            return -1;
    }
    if (!open_chunk(block, cursor.move, cursor.wave, cursor.lane))
        return -1;
    if (thread_index() == 0)
        block->cursor = cursor;
    return 1;
}

/* Nothing is kept in registers across the arithmetic, which needs them all. A value that had to be
 * fetched from the thread's stack would queue behind all the chunk's stores. */
INLINE int run_waves(SHARED struct block *block)
{
    int next = next_chunk(block, 1);
    for (; next > 0; next = next_chunk(block, 0)) {
        EACH_ROLLED (k, block->task_count)
            block_reduce(&block->tasks[k], 0, block->tasks[k].bytes);
        close_chunk(block);
    }
    return next == 0;
}

/* The thread that reports has a warp to itself, unless it is busy with a whole chunk. */
#define REPORTER (thread_count() * 7 / 8)

INLINE int run_stage(SHARED struct block *block)
{
    if (block->index == 0 && segment_of(block)->flags & BW_SEGMENT_ANNOUNCES)
        announce_all(block);
    if (thread_index() == REPORTER)
        report_start(block);
    if (block->index >= segment_of(block)->blocks)
        return 1;
    if (segment_of(block)->flags & BW_SEGMENT_CHOOSES && !choose_fifo(block))
        return 0;
    if (segment_of(block)->flags & BW_SEGMENT_MERGES && !merge_chunks(block))
        return 0;
    return run_waves(block);
}

INLINE int is_last_stage(SHARED struct block *block)
{
    return block->stage_count == run_of(block)->stage_count;
}

INLINE bw_u64 last_id_of(SHARED struct block *block)
{
    const SHARED struct bw_run *run = run_of(block);
    return run->flags & BW_RUN_MESSAGES ? block->number + run->stage_count
                                        : BW_CALL_END(BW_STAGE_ID(block->number, 0));
}

/* A sender waits until the stage's last slots have been taken. A receiver that has had no need to
 * read them gives them back. */
OUTLINE int settle_slots(SHARED struct block *block, const SHARED struct bw_connector *connector)
{
    int failed = 0;
    EACH_THREAD (i, lesser(connector->advance, slot_count(connector))) {
        const bw_u64 number = connector->position + connector->advance - 1 - i;
        const bw_u64 head = head_in(connector->near, connector, number);
        if (connector->flags & BW_CONNECTOR_SENDS) {
            failed |= !await_count(SPIN_LIMIT(block), head, number + 1);
            continue;
        }
        if (connector->flags & BW_CONNECTOR_DRAINS)
            failed |= !await_count(SPIN_LIMIT(block), header_in(connector->near, connector, number),
                                   number + 1);
        if (!failed)
            store_flag(head_in(connector->far, connector, number), number + 1);
    }
    return !failed;
}

/* For the leading block, once all are through with the stage. */
INLINE int close_connectors(SHARED struct block *block)
{
    SHARED struct bw_segment *segment = segment_of(block);
    int good = 1;
    EACH_THREAD (i, segment->connector_count) {
        const SHARED struct bw_connector *connector = &connectors_of(segment)[i];
        const bw_u64 end = connector->position + connector->advance;
        if (!connector->advance)
            continue;
        if (segment->flags & BW_SEGMENT_LL && !(connector->flags & BW_CONNECTOR_SENDS))
            store_flag(connector->lent, end);
        if (run_of(block)->flags & BW_RUN_LATE) {
            store_flag(position_at(connector), end);
            store_flag(position_at(connector) + run_of(block)->mirror, end);
        }
    }
    for (unsigned i = 0; !(segment->flags & BW_SEGMENT_LL) && i < segment->connector_count; i++)
        if (connectors_of(segment)[i].flags & (BW_CONNECTOR_DRAINS | BW_CONNECTOR_BYPASSED))
            good = good && settle_slots(block, &connectors_of(segment)[i]);
    return !block_any(!good);
}

OUTLINE int end_stage(SHARED struct block *block)
{
    const int is_last = is_last_stage(block);
    const int managed = block->managed;
    const SHARED struct bw_run *run = run_of(block);
    const bw_u64 id = is_last ? last_id_of(block) : block->id;
    /* Nothing but the end of its kernel shows that a collective in a graph is over. */
    const int is_awaited = run->flags & BW_RUN_MESSAGES || run->completes;
    const bw_u64 passed = FIELD(run->sync, bw_run_sync, passed);
    if (block->index != 0) {
        if (!(segment_of(block)->flags & BW_SEGMENT_LL))
            block_any(0); /* its last signals come first */
        if (thread_index() == 0) {
            if (!is_last || is_awaited)
                fence_outputs(managed);
            store_flag(finished_flag(run_of(block)->sync, block->index), 2 * id);
        }
        while (!is_last && next_segment(block))
            ;
        return is_last || block_awaits(SPIN_LIMIT(block), passed, block->id);
    }

    if (!join_blocks(SPIN_LIMIT(block), run->sync,
                     is_last ? run->blocks : segment_of(block)->blocks, id))
        return 0;
    EACH_SEGMENT (block)
        if (!close_connectors(block))
            return 0;
    if (thread_index() != 0)
        return 1;

    const int messages = run->flags & BW_RUN_MESSAGES;
    const int moves_on = run->flags & BW_RUN_LATE && (messages || run->completes);
    if (!is_last || is_awaited)
        fence_outputs(managed || moves_on ||
                      (messages && !(segment_of(block)->flags & BW_SEGMENT_LL)));
    if (!is_last) {
        store_flag(passed, block->id);
        store_flag(COUNTER(run, done, finished), block->id);
    }
    return 1;
}

/* Peers may no longer use this rank's buffers. The fence pairs with that in take_hello(). False if
 * a block of the run may still be using them. */
OUTLINE int abandon_run(SHARED struct block *block)
{
    const bw_u64 last_id = last_id_of(block);
    if (block->index != 0) {
        if (thread_index() == 0) {
            fence_system();
            store_flag(finished_flag(run_of(block)->sync, block->index), 2 * last_id + 1);
        }
        return 0;
    }

    EACH_SEGMENT (block)
        EACH_THREAD (i, segment_of(block)->connector_count)
            if (connectors_of(segment_of(block))[i].flags & BW_CONNECTOR_ANNOUNCES)
                store_flag(own_hello(&connectors_of(segment_of(block))[i]), 0);
    block_any(0);
    return thread_index() == 0 &&
           give_up(SPIN_LIMIT(block), run_of(block)->sync, run_of(block)->blocks, last_id);
}

/* One thread does this, once the whole run has let go of its buffers. */
OUTLINE void close_run(SHARED struct block *block)
{
    const SHARED struct bw_run *run = run_of(block);
    const bw_u64 last_id = last_id_of(block);
    if (run->flags & BW_RUN_MESSAGES) {
        if (run->flags & BW_RUN_LATE)
            store_flag(run->number_at, last_id);
        store_flag(SIDE(run, done), last_id);
        if (run->turn) {
            fence_system();
            store_flag(SIDE(run, turn), 0);
        }
        return;
    }

    if (run->flags & BW_RUN_LATE)
        store_call_position(run->number_at, run->mirror, block->number, run->seal + block->history);
    store_flag(FIELD(run->counters, bw_coll_counters, finished), BW_CALL_END(last_id));
    if (!run->completes)
        return;
    if (run->flags & BW_RUN_LATE) /* the host may then go on from that position */
        fence_system();
    store_flag(FIELD(run->counters, bw_coll_counters, completed), run->completes);
}

/* A late run's messages come after all that was posted on their end, which a failure ends too.
 * False if they never got their numbers. */
OUTLINE int number_messages(SHARED struct block *block)
{
    SHARED struct bw_run *run = run_of(block);
    struct spin spin = {0, 0};
    while (run->turn && load_flag(SIDE(run, turn)) != run->turn)
        if (!keep_spinning(SPIN_LIMIT(block), &spin))
            return 0;
    block->number = load_flag(run->number_at);
    if (await_regardless(SPIN_LIMIT(block), SIDE(run, done), block->number))
        return 1;
    abort_group(block->spin_limit.abort_flag, BW_ABORT_TIMEOUT);
    return 0;
}

/* The run's stage of that count begins with the segment at hand. */
OUTLINE void open_stage(SHARED struct block *block, unsigned count)
{
    block_any(0);
    const SHARED struct bw_run *run = run_of(block);
    if (thread_index() == 0) {
        block->stage_count = count;
        block->stage_at = block->at;
        block->stage_words = segment_of(block)->words;
        block->id = run->flags & BW_RUN_MESSAGES
                        ? block->number + count
                        : BW_STAGE_ID(block->number, segment_of(block)->index);
        block->check = BW_STAGE_CHECK(segment_of(block)->seal + block->history, block->id);
    }
    block_any(0);
}

/* False after a failure. */
INLINE int execute_run(SHARED struct block *block)
{
    if (run_of(block)->flags == (BW_RUN_LATE | BW_RUN_MESSAGES)) {
        if (block_any(is_last_thread() && !number_messages(block)))
            return 0;
        open_stage(block, 1);
    }
    if (run_of(block)->flags & BW_RUN_LATE)
        read_positions(block);

    int good = block->may_begin;
    while (good && (good = run_stage(block) && end_stage(block)) && !is_last_stage(block)) {
        load_segment(block, block->at + segment_of(block)->words, segment_of(block)->next_words);
        open_stage(block, block->stage_count + 1);
    }

    if (good ? block->index == 0 && thread_index() == 0 : abandon_run(block))
        close_run(block);
    return good;
}

/* For the stream executor, which has waited on the stream. */
INLINE void execute_task(SHARED struct block *block, bw_u64 desc, bw_u64 copying)
{
    const SHARED struct bw_task *task = (const SHARED struct bw_task *)block->words;
    if (desc)
        fetch_words(block->words,
                    desc + block_index() % BW_TASK_COPIES *
                               (sizeof(struct bw_work_desc) / BW_TASK_COPIES),
                    BW_WORDS(struct bw_task));

    block_any(0);
    const bw_u64 share = share_of(task->bytes);
    const bw_u64 start = share * block_index();
    begin_copying(copying);
    if (start < task->bytes)
        block_reduce(task, start, lesser(share, task->bytes - start));
    end_copying(copying);
}

/* One thread makes a run the block's, at its first stage. A macro, since the run may be a part of
 * the kernel's argument, all of which a pointer to it would copy. */
#define OPEN_RUN(block, run, which, in_work)                                                   \
    do {                                                                                       \
        const bw_u64 number =                                                                  \
            (run).flags == BW_RUN_LATE ? peek_flag((run).number_at) + 1 : (run).number;        \
        const bw_u64 history = (run).flags == BW_RUN_LATE ? load_history((run).number_at) : 0; \
        const bw_u64 id =                                                                      \
            (run).flags & BW_RUN_MESSAGES ? number + 1 : BW_STAGE_ID(number, (run).index);     \
        (block).run_index = (which);                                                           \
        (block).stage_count = 1;                                                               \
        (block).run_at = (in_work) ? 0 : (which)*BW_WORDS(struct bw_run);                      \
        (block).at = (block).stage_at = (run).first;                                           \
        (block).stage_words = (run).first_words;                                               \
        (block).held_at = (in_work) ? BW_WORDS(struct bw_run) : (run).first;                   \
        (block).index = block_index() - (run).first_block;                                     \
        (block).spin_limit.stop = FIELD((run).sync, bw_run_sync, stop);                        \
        (block).spin_limit.leads = block_index() == (run).first_block;                         \
        (block).number = number;                                                               \
        (block).id = id;                                                                       \
        (block).history = history;                                                             \
        (block).check = BW_STAGE_CHECK((run).seal + history, id);                              \
    } while (0)

OUTLINE void fetch_run(SHARED struct block *block, unsigned index)
{
    const SHARED struct bw_run *run = (const SHARED struct bw_run *)block->words;
    block_any(0);
    fetch_words(block->words, block->work + index * sizeof *run, BW_WORDS(struct bw_run));
    block_any(0);
    fetch_words(block->words + BW_WORDS(struct bw_run), block->work + run->first * sizeof(bw_u64),
                run->first_words);
    if (is_last_thread())
        OPEN_RUN(*block, *run, index, 1);
    block_any(0);
}

/* The threads of a warp read an argument one address after another, and each new line of it is a
 * trip to memory. So each warp takes one line. */
#define LINE_WORDS 8
#define EACH_WORD(i, count)                                                    \
    for (unsigned(i) = thread_index() / 32 * LINE_WORDS + thread_index() % 32; \
         (i) < (count) && thread_index() % 32 < LINE_WORDS; (i) += (thread_count() + 3) / 4)

/* One entry point for all the work, since the driver compiles the arithmetic again for each. */
KERNEL void byway_execute(const struct bw_execute_args passed)
{
#define args IN_PLACE(struct bw_execute_args, passed)
    SHARED struct block block;
    const unsigned index = args.runs[block_index() % BW_GRID];
    if (is_last_thread() && args.run_count && !args.work)
        OPEN_RUN(block, args.inline_runs[index], index, 0);
    EACH_WORD (i, args.word_count)
        block.words[i] = args.words[i];
    if (thread_index() == REPORTER) {
        block.spin_limit.abort_flag = args.abort_flag;
        block.spin_limit.ns = args.timeout_ns;
        block.work = args.work;
        block.managed = args.managed;
        /* After a failure the inputs may be garbage, which a peer would pass on to ranks whose
         * holds this one cannot set. */
        block.may_begin =
            !args.checks_hold || peek_flag(hold_at(args.abort_flag, args.hold)) == BW_STREAMS_RUN;
    }
    block_any(0);
    if (!args.run_count) {
        if (args.work || args.word_count)
            execute_task(&block, args.work, args.copying);
        return;
    }

    if (is_holding_thread())
        block.has_failed = 0;
    if (args.work)
        fetch_run(&block, index);
    for (;;) {
        if (!execute_run(&block) && is_holding_thread())
            block.has_failed = 1;
        if (block.run_index + args.stride >= args.run_count)
            break;
        fetch_run(&block, block.run_index + args.stride);
    }

    /* A block that takes several runs leads them all. */
    if (block.index != 0 || !is_holding_thread())
        return;
    if (block.has_failed)
        hold_stream(args.abort_flag, args.hold);
    else
        hold_if_failed(args.abort_flag, args.hold, args.lease, peek_flag(args.lease));
#undef args
}
