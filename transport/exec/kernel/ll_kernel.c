#include "transport/exec/kernel/ll_kernel.h"

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* One run's only segment. The work's words are of another type, so its parts are copied out. */
struct source {
    struct bw_run run;
    struct bw_segment segment;
    const bw_u64 *connectors;
    const bw_u64 *moves;
    const bw_u64 *edges;
};

#define COPY_OUT(to, words, index) memcpy(&(to), (words) + (size_t)(index)*BW_WORDS(to), sizeof(to))

static struct bw_connector connector_at(const struct source *source, unsigned index)
{
    struct bw_connector connector;
    COPY_OUT(connector, source->connectors, index);
    return connector;
}

static bool add_edge(struct bw_ll_args *args, const struct source *source, unsigned index)
{
    struct bw_work_edge edge;
    COPY_OUT(edge, source->edges, index);
    struct bw_connector connector = connector_at(source, edge.connector);
    if (args->edge_count == BW_LL_EDGES)
        return false;

    args->edges[args->edge_count++] =
        (struct bw_ll_edge){connector.slots,
                            (source->run.flags & BW_RUN_LATE ? 0 : connector.position) +
                                edge.order * source->segment.chunks,
                            connector.state,
                            connector.lent,
                            connector.count_shift,
                            (connector.flags & BW_CONNECTOR_SENDS ? BW_LL_SENDS : 0) |
                                (connector.flags & BW_CONNECTOR_ON_HOST ? BW_QUICK_ON_HOST : 0) |
                                (edge.order + 1U == connector.stride ? BW_LL_CLOSES : 0)};
    return true;
}

static bool add_move(struct bw_ll_args *args, const struct source *source, unsigned index,
                     struct bw_ll_move *ll)
{
    const struct bw_arithmetic *arithmetic = &source->run.arithmetic;
    struct bw_move move;
    COPY_OUT(move, source->moves, index);
    bool owns = move.flags & BW_MOVE_OWN;
    bool sums_floats = arithmetic->combine == BW_ADD && BW_HAS_TUNED_SUM(arithmetic->type);
    if (move.flags & BW_MOVE_SCALE || (move.from_count + owns > 1 && !sums_floats))
        return false;

    bool keeps = move.flags & BW_MOVE_KEEP && !(owns && !move.from_count && move.own == move.kept);
    *ll = (struct bw_ll_move){owns ? move.own : 0, keeps ? move.kept : 0, move.bytes,
                              args->edge_count,    move.from_count,       move.to_count,
                              move.own_at};
    unsigned on_device = (source->segment.flags & BW_SEGMENT_CHOOSES) != 0;
    for (unsigned i = 0; i < move.from_count + move.to_count; i++)
        if (!add_edge(args, source,
                      on_device +
                          (i < move.from_count ? move.from + i : move.to + i - move.from_count)))
            return false;
    return true;
}

static void describe_message(const struct source *source, struct bw_ll_run *run,
                             struct bw_ll_choice *choice)
{
    const struct bw_run *from = &source->run;
    uint64_t side = from->counters + from->role * sizeof(struct bw_side);
    run->id = from->number + 1;
    run->entered = side + offsetof(struct bw_side, arrived);
    run->started = side + offsetof(struct bw_side, started);
    run->finished = side + offsetof(struct bw_side, done);
    *choice = (struct bw_ll_choice){0};
    if (source->segment.connector_count == 1)
        return;

    struct bw_connector device = connector_at(source, 1);
    uint64_t hello = offsetof(struct bw_fifo_flags, hellos[BW_RECEIVER]);
    if (from->role == BW_SENDER || device.flags & BW_CONNECTOR_ANNOUNCES)
        choice->hello = (from->role == BW_SENDER ? device.near : device.far) + hello;
    if (!(source->segment.flags & BW_SEGMENT_CHOOSES))
        return;
    choice->host_slots = connector_at(source, 0).slots;
    choice->signature = from->counters + offsetof(struct bw_channel, signatures) +
                        (!from->role * BW_WINDOW + from->number % BW_WINDOW) * sizeof(bw_u64);
}

static void describe_call(const struct source *source, struct bw_ll_run *run,
                          struct bw_ll_call *call)
{
    const struct bw_run *from = &source->run;
    run->id = BW_STAGE_ID(from->number, from->index);
    run->entered = from->counters + offsetof(struct bw_coll_counters, entered);
    run->started = from->counters + offsetof(struct bw_coll_counters, started);
    run->finished = from->counters + offsetof(struct bw_coll_counters, finished);
    *call = (struct bw_ll_call){from->counters,
                                from->completes,
                                from->flags & BW_RUN_LATE ? from->number_at : 0,
                                from->mirror,
                                {from->summary[0], from->summary[1]}};
}

static bool add_run(const struct bw_execute_args *work, unsigned index, struct bw_ll_args *args)
{
    struct source source;
    struct bw_ll_run *run = &args->runs[index];
    unsigned first_move = index ? run[-1].end_move : 0;
    COPY_OUT(source.run, work->words, index);
    COPY_OUT(source.segment, work->words + source.run.first, 0);
    source.connectors = work->words + source.run.first + BW_WORDS(struct bw_segment);
    source.moves =
        source.connectors + (size_t)source.segment.connector_count * BW_WORDS(struct bw_connector);
    source.edges = source.moves + (size_t)source.segment.move_count * BW_WORDS(struct bw_move);
    const unsigned whole = BW_SEGMENT_LL | BW_SEGMENT_LAST;
    if (source.run.stage_count != 1 || source.run.flags == (BW_RUN_MESSAGES | BW_RUN_LATE) ||
        (source.segment.flags & whole) != whole || !source.segment.move_count ||
        first_move + source.segment.move_count > BW_LL_MOVES)
        return false;

    *run = (struct bw_ll_run){.sync = source.run.sync,
                              .seal = source.run.seal,
                              .first_block = source.run.first_block,
                              .blocks = source.run.blocks,
                              .first_move = first_move,
                              .end_move = first_move + source.segment.move_count,
                              .first_edge = args->edge_count,
                              .lanes = source.segment.chunks};
    for (unsigned i = 0; i < source.segment.move_count; i++)
        if (!add_move(args, &source, i, &args->moves[first_move + i]))
            return false;
    run->end_edge = args->edge_count;

    args->type = source.run.arithmetic.type;
    args->is_call = !(source.run.flags & BW_RUN_MESSAGES);
    if (args->is_call)
        describe_call(&source, run, &args->call);
    else
        describe_message(&source, run, &args->choices[index]);
    return true;
}

bool bw_ll_args_from(const struct bw_execute_args *work, struct bw_ll_args *args)
{
    if (work->work || work->checks_hold || work->run_count > BW_LL_RUNS ||
        work->run_count > work->stride)
        return false;

    memset(args, 0, offsetof(struct bw_ll_args, moves));
    args->run_count = work->run_count;
    args->hold = work->hold;
    args->managed = work->managed;
    args->abort_flag = work->abort_flag;
    args->timeout_ns = work->timeout_ns;
    args->lease = work->lease;
    for (unsigned index = 0; index < work->run_count; index++)
        if (!add_run(work, index, args))
            return false;
    return true;
}
