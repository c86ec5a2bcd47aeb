/*
 * A small all-reduce in one hop, in tagged words. A rank that has a peer's words for one shot knows
 * that the peer has read those of the shot before, so two buffers, used in turn, need no
 * acknowledgement.
 */

/* Tags repeat after twice this many shots. A buffer is wiped this often, so none lasts that long.
 */
#define SHOTS_PER_WIPE (1UL << 30)

struct shot {
    struct patience patience;
    bw_u64 buffer; /* its offset in an inbox */
    unsigned tag;
};

INLINE struct tagged shot_in(const struct shot *shot, bw_u64 inbox)
{
    return (struct tagged){inbox + shot->buffer, BW_SHOT_WORDS / 4, shot->tag};
}

#define CHECK_VECTOR (BW_SMALL / 16)

/* Under any other check it waits on, until the watchdogs have found how the calls differ. */
INLINE int catch_check(const struct shot *shot, bw_u64 inbox, bw_u64 check)
{
    struct spin spin = {0, 0};
    vector16 value;
    while (await_tagged(&shot->patience, shot_in(shot, inbox), CHECK_VECTOR, &value)) {
        if (half_of_vector(value, 0) == check)
            return 1;
        if (!keep_spinning(&shot->patience, &spin))
            break;
    }
    return 0;
}

INLINE vector16 own_share(bw_u64 input, unsigned bytes, unsigned vector, int scales,
                          struct bw_arithmetic arithmetic)
{
    const unsigned some = lesser(bytes - 16 * vector, 16);
    const vector16 value = load_some(readable(input + 16 * vector, some), some);
    if (!scales)
        return value;
    return scaled(arithmetic.type, value,
                  factor_of(arithmetic.type, arithmetic.factor, arithmetic.factor_at));
}

KERNEL void byway_one_shot(const struct bw_one_shot_args args)
{
    if (!args.turn.ledger)
        return;
    const struct bw_arithmetic arithmetic = ARITHMETIC_OF(args.turn.arithmetic);
    const unsigned vectors = (args.bytes + 15) / 16;
    const unsigned from_last = thread_count() - 1 - thread_index();
    const int scales = args.flags & BW_MOVE_SCALE;
    const int averages = BW_AVERAGES_FLOATS(arithmetic) && args.peer_count;
    const bw_u64 shots = peek_flag(FIELD(args.turn.panel, bw_panel, shots));
    const bw_u64 stopped = peek_flag(FIELD(args.turn.panel, bw_panel, stop));
    const bw_u64 id = id_of(args.turn.id, args.turn.panel);
    const bw_u64 check = BW_CHECK(args.turn.seal, id);
    const struct shot shot = {{args.turn.poison, args.turn.poison, args.turn.patience_ns},
                              FIELD(0, bw_inbox, shots) +
                                  shots % 2 * BW_SHOT_WORDS * sizeof(bw_u64),
                              (unsigned)shots | 1U << 31};
    vector16 own = {0, 0, 0, 0};
    EACH_THREAD (vector, vectors) {
        own = own_share(args.input, args.bytes, vector, scales, arithmetic);
        for (unsigned peer = 0; peer < args.peer_count && !stopped; peer++)
            put_tagged(shot_in(&shot, args.far[peer]), vector, own);
    }
    int failed = stopped != 0;
    if (from_last == 0) {
        store_flag(FIELD(args.turn.ledger, bw_ledger, entered), id);
        store_flag(FIELD(args.turn.ledger, bw_ledger, started), id);
    }
    for (unsigned peer = from_last; peer < args.peer_count; peer += thread_count())
        put_tagged(shot_in(&shot, args.far[peer]), CHECK_VECTOR, vector_of(check, 0));
    for (unsigned peer = from_last; peer < args.peer_count; peer += thread_count())
        failed = failed || !catch_check(&shot, args.near[peer], check);
    for (unsigned first = 0; first < vectors; first += thread_count()) {
        const unsigned vector = first + thread_index();
        struct fold fold = {0};
        struct operands operands;
        if (averages)
            operands.count = args.peer_count + 1;
        if (vector < vectors && vectors > thread_count())
            own = own_share(args.input, args.bytes, vector, scales, arithmetic);
        for (unsigned i = 0; i <= args.peer_count && vector < vectors && !failed; i++) {
            vector16 next = own;
            if (i != args.own_at)
                failed =
                    !await_tagged(&shot.patience, shot_in(&shot, args.near[i - (i > args.own_at)]),
                                  vector, &next);
            if (!averages) {
                fold_in(arithmetic.type, arithmetic.combine, &fold, next, !i);
                continue;
            }
            operands.vectors[i] = next;
            operands.weights[i] = 1;
        }
        failed = block_any(failed);
        if (failed)
            break;
        if (vector >= vectors)
            continue;
        const vector16 held =
            averages ? averaged(arithmetic.type, &operands)
                     : fold_out(arithmetic.type, arithmetic.combine, &fold, args.peer_count + 1);
        const unsigned some = lesser(args.bytes - 16 * vector, 16);
        store_some(writable(args.output + 16 * vector, some), some, held);
        written(args.output + 16 * vector, some);
    }
    for (unsigned peer = 0; shots % SHOTS_PER_WIPE < 2 && peer < args.peer_count; peer++)
        EACH_THREAD (i, BW_SHOT_WORDS)
            store_flag(args.near[peer] + shot.buffer + i * sizeof(bw_u64), 0);
    block_any(0);
    if (thread_index() == 0) {
        store_flag(FIELD(args.turn.panel, bw_panel, shots), shots + 1);
        if (failed)
            store_flag(FIELD(args.turn.panel, bw_panel, stop), 1);
        if (args.managed)
            fence_system();
        else
            fence_device();
        close_turn(args.turn.ledger, id, args.turn.ends_call, args.turn.completes);
    }
    if (failed)
        hold_stream(args.turn.poison, args.turn.hold);
    else
        hold_if_failed(args.turn.poison, args.turn.hold, FIELD(args.turn.panel, bw_panel, lease));
}
