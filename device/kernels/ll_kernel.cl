/*
 * byway_ll(), the low-latency kernel for small work. ll_kernel.h says why, and ll.cl has the
 * protocol.
 */

/* A warp takes each edge, since its threads would read the argument one after another. The first
 * warps are left to load data. */
#define EACH_EDGE(i, run)                                                             \
    for (unsigned(i) = (run).first_edge + (thread_count() - 1 - thread_index()) / 32; \
         (i) < (run).end_edge && (thread_count() - 1 - thread_index()) % 32 == 0;     \
         (i) += (thread_count() + 31) / 32)

/* An edge, once its position is known and its FIFO chosen. */
struct found_edge {
    bw_u64 slots;
    bw_u64 first;
    unsigned count_shift;
    int on_host;
};

struct ll_block {
    struct found_edge edges[BW_LL_EDGES];
};

INLINE bw_u64 found_slot(const SHARED struct found_edge *edge, unsigned lane)
{
    return edge->slots + (((unsigned)edge->first + lane) & ((1U << edge->count_shift) - 1)) *
                             (unsigned)BW_LL_SLOT_BYTES;
}

INLINE unsigned found_tag(const SHARED struct found_edge *edge, unsigned lane)
{
    return BW_LL_TAG((edge->first + lane) >> edge->count_shift);
}

/* As await_peer_memory(). False on failure. */
INLINE int choose_slots(struct spin_limit spin_limit, SHARED struct found_edge *edge, unsigned lane,
                        int sends, bw_u64 signature_at, bw_u64 host_slots, bw_u64 hello, bw_u64 id,
                        bw_u64 check)
{
    const unsigned tag = found_tag(edge, lane);
    struct spin spin = {0, 0};
    while (sends ? peek_flag(hello) != BW_HELLO(check, 0)
                 : tag == BW_LL_LAST_TAG || peek_flag(found_slot(edge, lane)) >> 32 != tag) {
        if (!keep_spinning(spin_limit, &spin))
            return 0;
        const bw_u64 signature = spin.polls % POLLS_PER_SIGNATURE ? 0 : load_flag(signature_at);
        if (!BW_SIGNS(signature, id - 1))
            continue;
        if (!(signature & BW_SIGN_DEVICE))
            edge->slots = host_slots;
        break;
    }
    return 1;
}

/* Once tags repeat: waits for the tails of `count` senders' chunks, or stores those of receivers'.
 */
INLINE int pass_tails(struct spin_limit spin_limit, SHARED struct ll_block *block, unsigned first,
                      unsigned count, int sends, unsigned lane, int failed)
{
    if (block_any(failed))
        return 0;
    EACH_THREAD (i, count) {
        const SHARED struct found_edge *edge = &block->edges[first + i];
        const bw_u64 tail = found_slot(edge, lane) + BW_LL_TAIL_OFFSET;
        if (found_tag(edge, lane) != BW_LL_LAST_TAG)
            continue;
        fence_system();
        if (sends)
            store_flag(tail, edge->first + lane + 1);
        else
            failed |= !await_count(spin_limit, tail, edge->first + lane + 1);
    }
    return !block_any(failed);
}

INLINE void add_float_vector(unsigned type, struct sum *sum, vector16 operand)
{
    if (type == BW_FLOAT32)
        add_to_sum(BW_FLOAT32, sum, operand, 1);
    else if (type == BW_BFLOAT16)
        add_to_sum(BW_BFLOAT16, sum, operand, 1);
    else
        add_to_sum(BW_FLOAT16, sum, operand, 1);
}

INLINE vector16 end_float_vector(unsigned type, struct sum *sum)
{
    if (type == BW_FLOAT32)
        return end_sum(BW_FLOAT32, sum, 1);
    return type == BW_BFLOAT16 ? end_sum(BW_BFLOAT16, sum, 1) : end_sum(BW_FLOAT16, sum, 1);
}

/* `value` is the rank's own vector, or the check. */
INLINE int pass_ll_vector(struct spin_limit spin_limit, SHARED struct ll_block *block,
                          struct bw_ll_move move, unsigned type, unsigned lane, unsigned bytes,
                          unsigned vector, vector16 value)
{
    const unsigned operands = move.from_count ? move.from_count + (move.own != 0) : 0;
    const SHARED struct found_edge *edge = &block->edges[move.first_edge];
    const vector16 own = value;
    struct sum sum = empty_sum();
    EACH_ROLLED (i, operands) {
        value = own;
        if (!move.own || i != move.own_at) {
            if (!await_ll(spin_limit, found_slot(edge, lane), found_tag(edge, lane), bytes, vector,
                          edge->on_host, &value))
                return 0;
            edge++;
        }
        if (operands > 1)
            add_float_vector(type, &sum, value);
    }
    if (operands > 1 && vector)
        value = end_float_vector(type, &sum);

    EACH_ROLLED (i, move.to_count)
        put_ll(found_slot(&edge[i], lane), found_tag(&edge[i], lane), bytes, vector, value);
    if (move.kept && vector)
        store_vector(move.kept + lane * (unsigned)BW_LL_CHUNK, bytes, vector, value);
    return 1;
}

INLINE unsigned lane_bytes(unsigned bytes, unsigned lane)
{
    const int left = (int)(bytes - lane * (unsigned)BW_LL_CHUNK);
    return left < 0 ? 0 : left < (int)BW_LL_CHUNK ? (unsigned)left : BW_LL_CHUNK;
}

INLINE vector16 own_vector(struct bw_ll_move move, unsigned lane, unsigned vector, bw_u64 check)
{
    const unsigned bytes = lane_bytes(move.bytes, lane);
    if (move.own && vector - 1 < BW_LL_VECTORS(bytes) - 1)
        return load_vector(move.own + lane * (unsigned)BW_LL_CHUNK, bytes, vector);
    return vector_of(BW_MOVE_CHECK(check, move.bytes), 0);
}

/* Field by field, since copying a struct out of an argument would first copy all of it. */
#define LL_MOVE(move)                                                                \
    (struct bw_ll_move)                                                              \
    {                                                                                \
        (move).own, (move).kept, (move).bytes, (move).first_edge, (move).from_count, \
            (move).to_count, (move).own_at                                           \
    }

KERNEL void byway_ll(const struct bw_ll_args passed)
{
#define args IN_PLACE(struct bw_ll_args, passed)
    SHARED struct ll_block block;
    if (!args.run_count)
        return;
    unsigned which = 0;
    EACH_HELD (i, BW_LL_RUNS - 1)
        which += i + 1 < args.run_count && block_index() >= args.runs[i + 1].first_block;
#define RUN args.runs[which]
    const unsigned index = block_index() - RUN.first_block;
    const bw_u64 number_at = args.is_call ? args.call.number_at : 0;

    /* All the loads that depend on nothing go first. */
    const bw_u64 leased = is_holding_thread() ? peek_flag(args.lease) : 0;
    const bw_u64 before = number_at ? peek_flag(number_at) : 0;
    const bw_u64 seal = RUN.seal + (number_at ? load_history(number_at) : 0);
    vector16 own = own_vector(LL_MOVE(args.moves[RUN.first_move]), index, thread_index(), 0);
    const struct spin_limit spin_limit = {args.abort_flag, FIELD(RUN.sync, bw_run_sync, stop),
                                          args.timeout_ns, index == 0};
    int failed = 0;
    int repeats = 0;
    EACH_EDGE (i, RUN) {
        SHARED struct found_edge *edge = &block.edges[i];
        const int sends = args.edges[i].flags & BW_LL_SENDS;
        const bw_u64 state = args.edges[i].state;
        const bw_u64 known = sends ? peek_flag(FIELD(state, bw_conn_state, ll_head)) : 0;
        const bw_u64 first =
            args.edges[i].first +
            (number_at ? peek_flag(FIELD(state, bw_conn_state, positions[BW_COUNT_LL])) : 0);
        edge->slots = args.edges[i].slots;
        edge->first = first;
        edge->on_host = args.edges[i].flags & BW_QUICK_ON_HOST;
        edge->count_shift = args.edges[i].count_shift;
        repeats |= found_tag(edge, RUN.lanes - 1) == BW_LL_LAST_TAG;
        if (sends)
            failed |= !await_ll_room(spin_limit, state, args.edges[i].head, known,
                                     first + RUN.lanes, 1U << args.edges[i].count_shift);
        if (args.is_call)
            continue;

        const bw_u64 check = BW_STAGE_CHECK(RUN.seal, RUN.id);
        const bw_u64 hello = args.choices[which].hello;
        if (hello && !sends && index == 0)
            store_flag(hello, BW_HELLO(check, 0));
        if (index == 0) /* before it waits for the peer, so that the monitor sees that */
            store_flag(RUN.entered, RUN.id);
        if (args.choices[which].signature && !failed)
            failed = !choose_slots(spin_limit, edge, index, sends, args.choices[which].signature,
                                   args.choices[which].host_slots, hello, RUN.id, check);
    }

    const bw_u64 id = RUN.id + (number_at ? BW_STAGE_ID(before + 1, 0) : 0);
    const bw_u64 check = BW_STAGE_CHECK(seal, id);
    if (is_holding_thread()) {
        if (index == 0 && number_at)
            log_collective(args.call.counters, before + 1, args.call.summary[0],
                           args.call.summary[1]);
        if (index == 0)
            store_flag(RUN.entered, id);
        if (index + 1 == RUN.blocks)
            store_flag(RUN.started, id);
    }
    repeats = block_any(failed | repeats); /* pass_tails() then tells every thread of a failure */

    for (unsigned m = RUN.first_move; m < RUN.end_move; m++) {
        const struct bw_ll_move move = LL_MOVE(args.moves[m]);
        for (unsigned lane = index; lane < RUN.lanes; lane += RUN.blocks) {
            const unsigned bytes = lane_bytes(move.bytes, lane);
            if (repeats)
                failed = !pass_tails(spin_limit, &block, move.first_edge, move.from_count, 0, lane,
                                     failed);
            EACH_THREAD (vector, BW_LL_VECTORS(bytes)) {
                if (m != RUN.first_move || lane != index || vector != thread_index() || !vector)
                    own = own_vector(move, lane, vector, check);
                failed = failed || !pass_ll_vector(spin_limit, &block, move, args.type, lane, bytes,
                                                   vector, own);
            }
            if (repeats)
                failed = !pass_tails(spin_limit, &block, move.first_edge + move.from_count,
                                     move.to_count, 1, lane, failed);
        }
    }

    const bw_u64 last_id = args.is_call ? BW_CALL_END(id) : id;
    const bw_u64 completes = args.is_call ? args.call.completes : 0;
    const int is_awaited = completes || !args.is_call;
    failed = block_any(failed);
    if (index != 0) {
        if (thread_index() != 0)
            return;
        if (is_awaited || failed)
            fence_outputs(args.managed);
        store_flag(finished_flag(RUN.sync, index), 2 * last_id + (failed != 0));
        return;
    }

    failed = failed || !join_blocks(spin_limit, RUN.sync, RUN.blocks, last_id);
    EACH_EDGE (i, RUN) {
        const bw_u64 end = block.edges[i].first + RUN.lanes;
        const bw_u64 position = FIELD(args.edges[i].state, bw_conn_state, positions[BW_COUNT_LL]);
        if (failed || !(args.edges[i].flags & BW_LL_CLOSES))
            continue;
        if (!(args.edges[i].flags & BW_LL_SENDS))
            store_flag(args.edges[i].head, end);
        if (number_at) {
            store_flag(position, end);
            store_flag(position + args.call.mirror, end);
        }
    }
    if (is_awaited)
        block_any(0);

    if (thread_index() == 0 && (!failed || give_up(spin_limit, RUN.sync, RUN.blocks, last_id))) {
        if (number_at)
            store_call_position(number_at, args.call.mirror, before + 1, seal);
        if (is_awaited)
            fence_outputs(args.managed || number_at);
        store_flag(RUN.finished, last_id);
        if (completes)
            store_flag(FIELD(args.call.counters, bw_coll_counters, completed), completes);
    }
    if (failed)
        hold_stream(args.abort_flag, args.hold);
    else
        hold_if_failed(args.abort_flag, args.hold, args.lease, leased);
#undef RUN
#undef args
}
