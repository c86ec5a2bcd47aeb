/* A thread block's state for its run, and accessors for the connections that the run uses. */

typedef bw_u64 work_word __attribute__((may_alias));

/* A chunk of a stage, as a block steps through them. */
struct cursor {
    bw_u64 wave;
    unsigned move; /* in the segment at hand */
    unsigned lane;
    unsigned first_lane; /* the block's, in this wave */
};

/* What the threads of a block share. Its state is here too, and not in the registers that the
 * arithmetic needs: one thread changes it, between two barriers. */
struct block {
    work_word words[BW_WORDS(struct bw_run) + BW_SEGMENT_WORDS];
    struct bw_task tasks[BW_FAN]; /* one for each move of a batch */
    unsigned task_count;
    bw_u64 borrowed[BW_SEGMENT_CONNECTORS]; /* the address in each peer's hello */
    unsigned tags[2 * BW_FAN];              /* for LL: of the task's operands, then its results */
    unsigned char on_host[BW_FAN];          /* for LL: of its operands */
    struct {
        bw_u64 flag;
        bw_u64 value;
    } signals[2 * BW_FAN]; /* what the chunk ends by storing */
    unsigned signal_count;
    int fences; /* before them */
    struct spin_limit spin_limit;
    bw_u64 work;    /* in pinned memory, or 0 if it came in the arguments */
    bw_u64 number;  /* as in struct bw_run, once that is known */
    bw_u64 id;      /* of the stage */
    bw_u64 history; /* of the calls before a late collective; else 0 */
    bw_u64 check;
    unsigned index;    /* within the run; block 0 leads */
    unsigned run_at;   /* in `words` */
    unsigned at;       /* where the segment at hand lies in the work, */
    unsigned held_at;  /* and in `words` */
    unsigned stage_at; /* where its stage's first segment lies in the work */
    unsigned stage_words;

    unsigned run_index;
    unsigned stage_count; /* of its run so far, this one included */
    struct cursor cursor; /* the last Simple chunk that was opened */
    int has_failed;       /* only the holding thread uses this */
    int may_begin;
    int managed; /* as in struct bw_execute_args */
};

/* For the functions that wait, which take it in private memory. */
#define SPIN_LIMIT(block)                                                                \
    ((const struct spin_limit){(block)->spin_limit.abort_flag, (block)->spin_limit.stop, \
                               (block)->spin_limit.ns, (block)->spin_limit.leads})

INLINE SHARED struct bw_run *run_of(SHARED struct block *block)
{
    return (SHARED struct bw_run *)&block->words[block->run_at];
}

INLINE SHARED struct bw_segment *segment_of(SHARED struct block *block)
{
    return (SHARED struct bw_segment *)&block->words[block->held_at];
}

/* A stage goes in waves. In each, every move passes up to `lanes` chunks, side by side. */
struct chunk {
    bw_u64 at;      /* in its move */
    bw_u64 before;  /* the chunks of each move in earlier waves */
    unsigned width; /* and in this one */
    unsigned lane;
    unsigned bytes;
};

INLINE SHARED struct bw_connector *connectors_of(SHARED struct bw_segment *segment)
{
    return (SHARED struct bw_connector *)(segment + 1);
}

INLINE SHARED struct bw_move *moves_of(SHARED struct bw_segment *segment)
{
    return (SHARED struct bw_move *)(connectors_of(segment) + segment->connector_count);
}

INLINE unsigned bytes_at(const SHARED struct bw_move *move, bw_u64 at, unsigned most)
{
    return at < move->bytes ? lesser(move->bytes - at, most) : 0;
}

INLINE const SHARED struct bw_work_edge *edges_of(SHARED struct bw_segment *segment)
{
    return (const SHARED struct bw_work_edge *)(moves_of(segment) + segment->move_count);
}

/* How many moves go together with the one at `index`. A batch ends with its segment. */
INLINE unsigned batch_at(SHARED struct bw_segment *segment, unsigned index)
{
    const unsigned batch = moves_of(segment)[index].batch;
    return batch > 1 && !(segment->flags & BW_SEGMENT_LL)
               ? lesser(batch, segment->move_count - index)
               : 1;
}

/* A move's senders and then its receivers, as one list. */
INLINE const SHARED struct bw_work_edge *edge_of(SHARED struct bw_segment *segment,
                                                 const SHARED struct bw_move *move, unsigned i)
{
    return edges_of(segment) +
           (i < move->from_count ? move->from + i : move->to + i - move->from_count);
}

INLINE struct chunk chunk_at(const SHARED struct bw_segment *segment,
                             const SHARED struct bw_move *move, bw_u64 wave, unsigned lane)
{
    const bw_u64 before = wave * segment->lanes;
    const bw_u64 at = (before + lane) * segment->chunk;
    return (struct chunk){at, before, lesser(segment->chunks - before, segment->lanes), lane,
                          bytes_at(move, at, segment->chunk)};
}

INLINE bw_u64 position_at(const SHARED struct bw_connector *connector)
{
    return connector->state + connector->counter * sizeof(bw_u64);
}

INLINE bw_u64 number_of(const SHARED struct bw_connector *connector,
                        const SHARED struct bw_work_edge *edge, const struct chunk *chunk)
{
    return connector->position + chunk->before * connector->stride + edge->order * chunk->width +
           chunk->lane;
}

INLINE unsigned slot_count(const SHARED struct bw_connector *connector)
{
    return 1U << connector->count_shift;
}

INLINE bw_u64 slot_index(const SHARED struct bw_connector *connector, bw_u64 number)
{
    return number & (slot_count(connector) - 1);
}

INLINE bw_u64 slot_at(const SHARED struct bw_connector *connector, bw_u64 number)
{
    return connector->slots + (slot_index(connector, number) << connector->slot_shift);
}

INLINE int is_last_thread(void)
{
    return thread_index() == thread_count() - 1;
}

/* Where a move's sender i comes among the task's operands. */
INLINE unsigned operand_index(const SHARED struct bw_move *move, unsigned i)
{
    return i + (move->flags & BW_MOVE_OWN && i >= move->own_at);
}

/* The parts of the task that are this rank's own. The kept result comes after the receivers'. */
INLINE void describe_own(SHARED struct block *block, SHARED struct bw_task *task,
                         const SHARED struct bw_move *move, bw_u64 at)
{
    const struct bw_arithmetic arithmetic = run_of(block)->arithmetic;
    const int owns = move->flags & BW_MOVE_OWN;
    const int is_there =
        owns && move->own == move->kept && !move->from_count && !(move->flags & BW_MOVE_SCALE);
    const int keeps = move->flags & BW_MOVE_KEEP && !is_there;
    task->arithmetic = arithmetic;
    task->operand_count = move->from_count + owns;
    task->result_count = move->to_count + keeps;
    task->scaled = move->flags & BW_MOVE_SCALE ? move->own_at + 1 : 0;
    task->divides = (move->flags & BW_MOVE_DIVIDE) != 0;
    if (owns)
        task->operands[move->own_at] = move->own + at;
    if (keeps)
        task->results[move->to_count] = move->kept + at;
}

INLINE void weigh_operand(SHARED struct bw_task *task, const SHARED struct bw_move *move,
                          const SHARED struct bw_work_edge *edge, unsigned i)
{
    task->weights[operand_index(move, i)] = edge->weights[0];
    if (i == 0 && move->flags & BW_MOVE_OWN)
        task->weights[move->own_at] = edge->weights[1];
}

/* The address of a progress counter, by its name for messages and for collectives. */
#define COUNTER(run, of_side, of_counters)                                                 \
    ((run)->flags & BW_RUN_MESSAGES                                                        \
         ? FIELD((run)->counters + (run)->role * sizeof(struct bw_side), bw_side, of_side) \
         : FIELD((run)->counters, bw_coll_counters, of_counters))
#define SIDE(run, member) \
    FIELD((run)->counters + (run)->role * sizeof(struct bw_side), bw_side, member)

/* For one thread. The total is kept in device memory, where it is quick to read. */
INLINE void count_bytes(bw_u64 total, bw_u64 published, bw_u64 bytes)
{
    bytes += peek_flag(total);
    store_flag(total, bytes);
    store_flag(published, bytes);
}

INLINE bw_u64 hello_in(bw_u64 flags, int by_sender)
{
    return FIELD(flags, bw_fifo_flags, hellos) + (by_sender ? 0 : sizeof(struct bw_fifo_hello));
}

INLINE bw_u64 own_hello(const SHARED struct bw_connector *connector)
{
    return hello_in(connector->far, connector->flags & BW_CONNECTOR_SENDS);
}

INLINE int lends(const SHARED struct bw_connector *connector)
{
    return connector->flags & BW_CONNECTOR_ZERO_COPY && connector->lent;
}

INLINE void announce(SHARED struct block *block, const SHARED struct bw_connector *connector)
{
    bw_u64 hello = BW_HELLO(block->check, lends(connector));
    if (lends(connector)) {
        store_flag(FIELD(own_hello(connector), bw_fifo_hello, address),
                   connector->lent |
                       (segment_of(block)->flags & BW_SEGMENT_MERGES ? BW_LENDS_ALL : 0));
        fence_system();
    } else if (segment_of(block)->flags & BW_SEGMENT_NETWORKED && connector->lent) {
        hello = BW_PROXY_HELLO(connector->lent, connector->position + connector->advance);
    }
    store_flag(own_hello(connector), hello);
}

/* A peer that fails clears its hello, fences, and then reads whether this rank is in a stage. So
 * before this rank uses the peer's buffer, it marks the stage as entered, fences, and reads the
 * hello again. */
INLINE int take_hello(SHARED struct block *block, unsigned index)
{
    SHARED struct bw_connector *connector = &connectors_of(segment_of(block))[index];
    const bw_u64 hello = hello_in(connector->near, !(connector->flags & BW_CONNECTOR_SENDS));
    const bw_u64 seen = load_flag(hello);
    if ((seen | 1) != BW_HELLO(block->check, 1))
        return 0;

    bw_u64 address = 0;
    if (seen & 1) {
        address = peek_flag(FIELD(hello, bw_fifo_hello, address));
        store_flag(COUNTER(run_of(block), arrived, entered), block->id);
        fence_total();
        if (load_flag(hello) != seen)
            return 0;
    }
    block->borrowed[index] = address;
    connector->flags |= BW_CONNECTOR_GREETED;
    return 1;
}

INLINE bw_u64 borrowed_from(SHARED struct block *block, unsigned index)
{
    return block->borrowed[index] & ~BW_LENDS_ALL;
}

INLINE int await_hello(SHARED struct block *block, unsigned index)
{
    struct spin spin = {0, 0};
    while (!(connectors_of(segment_of(block))[index].flags & BW_CONNECTOR_GREETED) &&
           !take_hello(block, index))
        if (!keep_spinning(SPIN_LIMIT(block), &spin))
            return 0;
    return 1;
}
