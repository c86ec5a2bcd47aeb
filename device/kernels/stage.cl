/*
 * A whole stage of a collective in one kernel, beside the peers' kernels. Each block polls only its
 * own GPU. Counts start again in every stage and carry its id, so nothing is kept between launches,
 * and a launch can be replayed.
 */

#define ROUNDS_PER_REPORT 16

#define ARITHMETIC_OF(given)                                                              \
    {                                                                                     \
        (given).factor, (given).factor_at, (given).divisor, (given).type, (given).combine \
    }

INLINE bw_u64 id_of(bw_u64 id, bw_u64 panel)
{
    return id ? id : peek_flag(FIELD(panel, bw_panel, id));
}

/* One thread does this, after a fence, once the whole launch has let go of the buffers. */
INLINE void close_turn(bw_u64 ledger, bw_u64 id, int ends_call, bw_u64 completes)
{
    store_flag(FIELD(ledger, bw_ledger, finished), ends_call ? BW_CALL_END(id) : id);
    if (completes)
        store_flag(FIELD(ledger, bw_ledger, completed), completes);
}

KERNEL void byway_number(const struct bw_number_args args)
{
    if (!args.turn.ledger || thread_index() != 0)
        return;
    const bw_u64 entered = load_flag(FIELD(args.turn.ledger, bw_ledger, entered));
    const bw_u64 number = BW_CALL_NUMBER(entered) + args.starts_call;
    store_flag(FIELD(args.turn.panel, bw_panel, id), BW_STAGE_ID(number, args.stage));
    if (!args.starts_call)
        return;
    const bw_u64 entry =
        FIELD(args.turn.ledger, bw_ledger, log) + number % BW_LOG * sizeof(struct bw_log_entry);
    store_flag(FIELD(entry, bw_log_entry, summary[0]), args.summary[0]);
    store_flag(FIELD(entry, bw_log_entry, summary[1]), args.summary[1]);
    fence_system();
    store_flag(FIELD(entry, bw_log_entry, number), number);
    store_flag(FIELD(args.turn.ledger, bw_ledger, entered), BW_STAGE_ID(number, args.stage));
}

/* A block's view of one peer. */
struct bond {
    struct bw_tie tie;
    bw_u64 input; /* the peer's buffers, if it has lent them */
    bw_u64 output;
    unsigned sent; /* pieces */
    unsigned taken;
    int rank;
    int greeted;
};

/* What the threads of a block share. */
struct floor {
    struct bw_task task;
    struct bond bonds[BW_FUSED_RANKS - 1];
    struct bw_move moves[BW_FUSED_MOVES];
    unsigned char peers[BW_FUSED_PEERS];
    unsigned char weights[BW_FUSED_PEERS];
};

struct stage {
    struct patience patience;
    bw_u64 id;
    bw_u64 check;
    bw_u64 ledger;
    bw_u64 panel;
    unsigned hold;
    int checks_hold;
    int averages; /* a constant of the kernel */
    bw_u64 input;
    bw_u64 output;
    unsigned piece;
    unsigned tie_count;
};

/* Any other check is not accepted. The watchdogs find out how the calls differ. */
INLINE int await_greeting(const struct stage *stage, SHARED struct bond *bond)
{
    const bw_u64 greeting = FIELD(bond->tie.near, bw_inbox, greeting);
    struct spin spin = {0, 0};
    while (load_flag(FIELD(greeting, bw_greeting, check)) != stage->check)
        if (!keep_spinning(&stage->patience, &spin))
            return 0;
    const bw_u64 input = peek_flag(FIELD(greeting, bw_greeting, input));
    const bw_u64 output = peek_flag(FIELD(greeting, bw_greeting, output));
    const bw_u64 sends = peek_flag(FIELD(greeting, bw_greeting, sends));
    bond->input = input;
    bond->output = output;
    if (sends == bond->tie.receives)
        return 1;
    /* One block reports, so that two findings are not mixed. It meets every peer. */
    if (block_index() != 0)
        return 0;
    const bw_u64 finding = FIELD(stage->ledger, bw_ledger, finding);
    store_flag(FIELD(finding, bw_finding, number), BW_CALL_NUMBER(stage->id));
    store_flag(FIELD(finding, bw_finding, peer), bond->rank);
    store_flag(FIELD(finding, bw_finding, sizes[BW_SENDER]), sends);
    store_flag(FIELD(finding, bw_finding, sizes[BW_RECEIVER]), bond->tie.receives);
    poison_group(stage->patience.poison, BW_POISON_SIZES);
    return 0;
}

INLINE bw_u64 slot_in(const struct stage *stage, bw_u64 inbox, unsigned count)
{
    return inbox + BW_INBOX_BYTES +
           (bw_u64)(block_index() * BW_STAGE_SLOTS + count % BW_STAGE_SLOTS) * stage->piece;
}

INLINE bw_u64 own_flag(bw_u64 flags)
{
    return flags + block_index() * sizeof(bw_u64);
}

/* The id in a count wraps, so only a count of this very stage will do. A peer cannot go on to write
 * a later stage's before this rank has. */
INLINE int await_pieces(const struct stage *stage, bw_u64 flags, unsigned pieces)
{
    struct spin spin = {0, 0};
    while (load_flag(own_flag(flags)) - BW_PIECE_COUNT(stage->id, pieces) >=
           BW_MOST_PIECES - pieces)
        if (!keep_spinning(&stage->patience, &spin))
            return 0;
    return 1;
}

INLINE int await_taken(const struct stage *stage, const SHARED struct bond *bond, unsigned pieces)
{
    return await_pieces(stage, FIELD(bond->tie.near, bw_inbox, taken), pieces);
}

/* Waits for a peer's piece, and gives its address. */
INLINE int find_operand(const struct stage *stage, const SHARED struct bond *bond,
                        const SHARED struct bw_move *move, bw_u64 at, SHARED bw_u64 *operand)
{
    if (move->flags & BW_MOVE_PULL && bond->input)
        *operand = bond->input + (move->own - stage->input) + at;
    else if (move->flags & BW_MOVE_PUSHED && bond->tie.output)
        *operand = move->kept + at;
    else
        *operand = slot_in(stage, bond->tie.near, bond->taken);
    return await_pieces(stage, FIELD(bond->tie.near, bw_inbox, sent), bond->taken + 1);
}

/* Waits for room at a peer, and gives its address; or 0 if the peer will fetch the piece. */
INLINE int find_result(const struct stage *stage, const SHARED struct bond *bond,
                       const SHARED struct bw_move *move, bw_u64 at, SHARED bw_u64 *result)
{
    if (move->flags & BW_MOVE_OFFER && bond->tie.input) {
        *result = 0;
        return 1;
    }
    if (move->flags & BW_MOVE_PUSH && bond->output) {
        *result = bond->output + (move->kept - stage->output) + at;
        return 1;
    }
    *result = slot_in(stage, bond->tie.far, bond->sent);
    return bond->sent < BW_STAGE_SLOTS || await_taken(stage, bond, bond->sent + 1 - BW_STAGE_SLOTS);
}

/* A move's senders and then its receivers, as one list. Each has a thread of its own. */
INLINE SHARED struct bond *bond_at(SHARED struct floor *floor, const SHARED struct bw_move *move,
                                   unsigned i)
{
    const unsigned at = i < move->from_count ? move->from + i : move->to + i - move->from_count;
    return &floor->bonds[floor->peers[at]];
}

/* The parts of the task that are this rank's own. The kept result comes after the receivers'. */
INLINE void describe_own(int averages, SHARED struct floor *floor,
                         const SHARED struct bw_move *move, bw_u64 at)
{
    SHARED struct bw_task *task = &floor->task;
    const int owns = move->flags & BW_MOVE_OWN;
    const int computes = move->flags & BW_MOVE_SCALE || (owns && move->from_count);
    int keeps = (move->flags & BW_MOVE_KEEP) != 0;
    if (!computes && owns && move->own == move->kept)
        keeps = 0;
    if (move->flags & BW_MOVE_PUSHED && bond_at(floor, move, 0)->tie.output)
        keeps = 0;
    task->operand_count = move->from_count + owns;
    task->result_count = move->to_count + keeps;
    task->scaled = move->flags & BW_MOVE_SCALE ? move->own_at + 1 : 0;
    for (unsigned i = 0; averages && i < task->operand_count; i++)
        task->weights[i] =
            i == move->own_at ? 1 : floor->weights[move->from + i - (i > move->own_at)];
    if (owns)
        task->operands[move->own_at] = move->own + at;
    if (keeps)
        task->results[move->to_count] = move->kept + at;
}

INLINE int make_move(const struct stage *stage, SHARED struct floor *floor,
                     const SHARED struct bw_move *move, bw_u64 at)
{
    const unsigned senders = move->from_count;
    const unsigned peers = senders + move->to_count;
    int failed = 0;
    EACH_THREAD (i, peers) {
        SHARED struct bond *bond = bond_at(floor, move, i);
        const unsigned operand = i + (move->flags & BW_MOVE_OWN && i >= move->own_at);
        failed |=
            (!bond->greeted && !await_greeting(stage, bond)) ||
            !(i < senders ? find_operand(stage, bond, move, at, &floor->task.operands[operand])
                          : find_result(stage, bond, move, at, &floor->task.results[i - senders]));
    }
    if (thread_index() == thread_count() - 1)
        describe_own(stage->averages, floor, move, at);
    if (block_any(failed))
        return 0;
    /* Counting here, between two barriers, lets any thread take a bond in the next move. */
    EACH_THREAD (i, peers) {
        SHARED struct bond *bond = bond_at(floor, move, i);
        bond->greeted = 1;
        if (i < senders)
            bond->taken++;
        else
            bond->sent++;
    }
    const int moved =
        block_perform(stage->averages, &floor->task, 0, lesser(move->bytes - at, stage->piece));
    block_any(0);
    /* The last threads signal, so that the first can be waiting for the next move meanwhile. */
    for (unsigned i = thread_count() - 1 - thread_index(); i < peers; i += thread_count()) {
        const SHARED struct bond *bond = bond_at(floor, move, i);
        if (moved)
            fence_system();
        if (i < senders)
            store_flag(own_flag(FIELD(bond->tie.far, bw_inbox, taken)),
                       BW_PIECE_COUNT(stage->id, bond->taken));
        else
            store_flag(own_flag(FIELD(bond->tie.far, bw_inbox, sent)),
                       BW_PIECE_COUNT(stage->id, bond->sent));
    }
    return 1;
}

/* The fence also puts `entered` before any look at a peer's greeting. A failing peer takes its
 * greeting back and then reads `entered`, so it knows whether its buffers can still be touched.
 *
 * After a failure the inputs may be garbage, which a peer would pass on to ranks whose holds this
 * one cannot set. If there are any, nobody is greeted then. */
INLINE int begin_stage(const struct stage *stage, const SHARED struct floor *floor)
{
    if (block_index() == block_count() - 1 && thread_index() == thread_count() - 1)
        store_flag(FIELD(stage->ledger, bw_ledger, started), stage->id);
    if (block_index() != 0)
        return block_awaits(&stage->patience, FIELD(stage->panel, bw_panel, begun), stage->id);
    EACH_THREAD (i, stage->tie_count + 1) {
        const bw_u64 greeting =
            i < stage->tie_count ? FIELD(floor->bonds[i].tie.far, bw_inbox, greeting) : 0;
        const bw_u64 state = stage->checks_hold
                                 ? peek_flag(hold_at(stage->patience.poison, stage->hold))
                                 : BW_STREAMS_RUN;
        if (greeting) {
            store_flag(FIELD(greeting, bw_greeting, input), floor->bonds[i].tie.input);
            store_flag(FIELD(greeting, bw_greeting, output), floor->bonds[i].tie.output);
            store_flag(FIELD(greeting, bw_greeting, sends), floor->bonds[i].tie.sends);
        } else {
            store_flag(FIELD(stage->ledger, bw_ledger, entered), stage->id);
        }
        fence_total();
        if (!greeting)
            store_flag(FIELD(stage->panel, bw_panel, begun), stage->id);
        else if (state == BW_STREAMS_RUN)
            store_flag(FIELD(greeting, bw_greeting, check), stage->check);
    }
    block_any(0);
    return 1;
}

INLINE int run_rounds(const struct stage *stage, SHARED struct floor *floor, unsigned move_count,
                      bw_u64 longest)
{
    const bw_u64 stride = (bw_u64)block_count() * stage->piece;
    unsigned round = 0;
    for (bw_u64 at = (bw_u64)block_index() * stage->piece; at < longest || at == 0; at += stride) {
        for (unsigned i = 0; i < move_count; i++)
            if ((at < floor->moves[i].bytes || at == 0) &&
                !make_move(stage, floor, &floor->moves[i], at))
                return 0;
        if (++round % ROUNDS_PER_REPORT == 0 && thread_index() == 0 && block_index() == 0)
            store_flag(FIELD(stage->ledger, bw_ledger, progress), at);
    }
    /* Once all is taken, the peers have read the greeting and let go of what was lent. */
    int failed = 0;
    EACH_THREAD (i, stage->tie_count)
        failed |=
            floor->bonds[i].sent && !await_taken(stage, &floor->bonds[i], floor->bonds[i].sent);
    return !block_any(failed);
}

/* The leading block waits for the others. False if this block has failed. */
INLINE int join_blocks(const struct stage *stage, int good)
{
    const bw_u64 finished = FIELD(stage->panel, bw_panel, finished);
    int failed = !good;
    for (unsigned block = thread_index() + 1; good && block_index() == 0 && block < block_count();
         block += thread_count())
        failed |= !await_count(&stage->patience, finished + block * sizeof(bw_u64), stage->id);
    return !block_any(failed);
}

/* True for the one thread that is to close the turn. */
INLINE int end_stage(const struct stage *stage, const SHARED struct floor *floor, int failed)
{
    const bw_u64 finished = FIELD(stage->panel, bw_panel, finished);
    if (thread_index() != 0)
        return 0;
    if (failed)
        store_flag(FIELD(stage->panel, bw_panel, stop), 1);
    fence_system();
    if (block_index() != 0) {
        store_flag(own_flag(finished), stage->id);
        return 0;
    }
    if (!failed)
        return 1;
    for (unsigned i = 0; i < stage->tie_count; i++)
        store_flag(FIELD(floor->bonds[i].tie.far, bw_inbox, greeting.check), 0);
    fence_total(); /* pairs with begin_stage() */
    return await_blocks(&stage->patience, finished, block_count(), stage->id);
}

INLINE void run_stage(const struct stage *stage, SHARED struct floor *floor, unsigned move_count,
                      bw_u64 longest, int ends_call, bw_u64 completes)
{
    const int stopped =
        block_any(thread_index() == 0 && peek_flag(FIELD(stage->panel, bw_panel, stop)));
    const int good =
        !stopped && begin_stage(stage, floor) && run_rounds(stage, floor, move_count, longest);
    const int failed = !join_blocks(stage, good);
    if (end_stage(stage, floor, failed))
        close_turn(stage->ledger, stage->id, ends_call, completes);
    if (block_index() == 0 && failed)
        hold_stream(stage->patience.poison, stage->hold);
    else if (block_index() == 0)
        hold_if_failed(stage->patience.poison, stage->hold, FIELD(stage->panel, bw_panel, lease));
}

/* Field by field, since copying a struct out of an argument would first copy all of it. */
#define FILL_FLOOR(floor, args)                                                           \
    EACH_THREAD (i, (args).tie_count) {                                                   \
        const struct bond bond = {.tie = {(args).ties[i].near, (args).ties[i].far,        \
                                          (args).ties[i].input, (args).ties[i].output,    \
                                          (args).ties[i].sends, (args).ties[i].receives}, \
                                  .rank = (args).ranks[i]};                               \
        (floor).bonds[i] = bond;                                                          \
    }                                                                                     \
    EACH_THREAD (i, (args).move_count) {                                                  \
        const struct bw_move move = {                                                     \
            (args).moves[i].own,      (args).moves[i].kept,   (args).moves[i].bytes,      \
            (args).moves[i].from,     (args).moves[i].to,     (args).moves[i].from_count, \
            (args).moves[i].to_count, (args).moves[i].own_at, (args).moves[i].flags};     \
        (floor).moves[i] = move;                                                          \
    }                                                                                     \
    EACH_THREAD (i, BW_FUSED_PEERS) {                                                     \
        (floor).peers[i] = (args).peers[i];                                               \
        (floor).weights[i] = (args).weights[i];                                           \
    }                                                                                     \
    if (thread_index() == 0) {                                                            \
        const struct bw_arithmetic arithmetic = ARITHMETIC_OF((args).turn.arithmetic);    \
        (floor).task.arithmetic = arithmetic;                                             \
    }

#define DEFINE_STAGE(name, of_averages)                                                          \
    KERNEL void name(const struct bw_stage_args args)                                            \
    {                                                                                            \
        SHARED struct floor floor;                                                               \
        if (!args.turn.ledger)                                                                   \
            return;                                                                              \
        const bw_u64 id = id_of(args.turn.id, args.turn.panel);                                  \
        const bw_u64 stop =                                                                      \
            block_index() ? FIELD(args.turn.panel, bw_panel, stop) : args.turn.poison;           \
        const struct stage stage = {.patience = {args.turn.poison, stop, args.turn.patience_ns}, \
                                    .id = id,                                                    \
                                    .check = BW_CHECK(args.turn.seal, id),                       \
                                    .ledger = args.turn.ledger,                                  \
                                    .panel = args.turn.panel,                                    \
                                    .hold = args.turn.hold,                                      \
                                    .checks_hold = args.checks_hold,                             \
                                    .averages = (of_averages),                                   \
                                    .input = args.input,                                         \
                                    .output = args.output,                                       \
                                    .piece = args.piece,                                         \
                                    .tie_count = args.tie_count};                                \
        FILL_FLOOR(floor, args)                                                                  \
        run_stage(&stage, &floor, args.move_count, args.longest, args.turn.ends_call,            \
                  args.turn.completes);                                                          \
    }

/* Averages have a kernel of their own, since their registers and their code would slow the sums. */
DEFINE_STAGE(byway_stage, 0)
DEFINE_STAGE(byway_stage_average, 1)
