#include "collectives/plan/plan.h"

#include <stdlib.h>

#include "base/status.h"
#include "collectives/plan/blocks.h"
#include "collectives/plan/exchange.h"
#include "collectives/plan/tree.h"
#include "transport/path/link_table.h"

#define BOTH_BLOCKS (BW_REDUCE_BLOCKS | BW_SPREAD_BLOCKS)

/* Kernels go round a ring of up to this many ranks faster than they take fewer, larger steps. */
#define QUICK_RING 16

/* A ring's many steps would take longer than a tree's extra copies. */
static bool is_small(const struct bw_team *team, uint64_t bytes)
{
    return bytes <= team->step * team->size / 4;
}

static bool suits_one_shot(const struct bw_team *team, uint64_t bytes)
{
    if (team->size > BW_FAN || team->mapped[BW_MESH] != team->mapped[BW_LINE])
        return false;
    return (team->geometries[BW_MESH].ll_chunks && bytes <= BW_LL_CHUNK) ||
           bytes * (team->size - 1) <= team->shot;
}

/* The second half of a flow that rests in `to` between its halves. */
static struct bw_flow way_out(struct bw_flow flow)
{
    return (struct bw_flow){flow.to, flow.to, flow.bytes, .pushes = flow.pushes};
}

static void all_reduce_in_team(struct bw_writer *writer, const struct bw_team *team,
                               const struct bw_flow *flow)
{
    if (suits_one_shot(team, flow->bytes)) {
        bw_write_one_shot(writer, team, flow);
    } else if (!bw_goes_direct(team) && is_small(team, flow->bytes)) {
        struct bw_tree tree = bw_tree_of_team(team, team->size / 2, true);
        bw_write_tree(writer, &tree, flow, BW_REDUCE_UP | BW_SPREAD_DOWN);
    } else if (team->open) { /* there and back, and never over the bad link */
        struct bw_tree tree = bw_tree_of_team(team, 0, false);
        struct bw_flow back = way_out(*flow);
        bw_write_tree(writer, &tree, flow, BW_REDUCE_UP);
        bw_write_tree(writer, &tree, &back, BW_SPREAD_DOWN);
    } else {
        bw_write_blocks(writer, team, flow, bw_cut_evenly(flow->bytes, team->size), BOTH_BLOCKS);
    }
}

/* The middle stage: the nodes' partial results meet, where this rank has one. */
static void all_reduce_across(struct bw_writer *writer, const struct bw_team *across,
                              const struct bw_flow *part, bool takes_part)
{
    if (takes_part)
        all_reduce_in_team(writer, across, part);
    else
        bw_write_stage(writer, &across->geometries[BW_MESH], 0, 1);
}

static void all_reduce_by_leaders(struct bw_writer *writer, const struct bw_layout *layout,
                                  const struct bw_flow *flow)
{
    struct bw_tree tree = bw_tree_of_team(&layout->near, 0, true);
    struct bw_flow part = {flow->to, flow->to, flow->bytes};
    struct bw_flow out = way_out(*flow);
    bw_write_tree(writer, &tree, flow, BW_REDUCE_UP);
    all_reduce_across(writer, &layout->across, &part, tree.parent < 0);
    bw_write_tree(writer, &tree, &out, BW_SPREAD_DOWN);
}

/* A column is the ranks that have the same position in each node. Each takes a part of the data
 * between the nodes, and so uses a NIC of its own where there is one. */
static void all_reduce_by_columns(struct bw_writer *writer, const struct bw_layout *layout,
                                  const struct bw_flow *flow)
{
    const struct bw_team *near = &layout->near;
    struct bw_cut cut = bw_cut_evenly(flow->bytes, layout->columns);
    uint64_t at = bw_block_at(near, cut, near->self);
    struct bw_flow in = *flow;
    struct bw_flow part = {flow->to + at, flow->to + at, bw_block_bytes(flow, cut, at)};
    struct bw_flow out = way_out(*flow);
    in.to = out.from = part.to;
    bw_write_blocks(writer, near, &in, cut, BW_REDUCE_BLOCKS);
    all_reduce_across(writer, &layout->across, &part, part.bytes);
    bw_write_blocks(writer, near, &out, cut, BW_SPREAD_BLOCKS);
}

static void all_reduce(struct bw_writer *writer, const struct bw_layout *layout,
                       const struct bw_flow *flow)
{
    if (layout->nodes == 1 || layout->all.even)
        all_reduce_in_team(writer, &layout->all, flow);
    else if (is_small(&layout->across, flow->bytes))
        all_reduce_by_leaders(writer, layout, flow);
    else
        all_reduce_by_columns(writer, layout, flow);
}

/* Whether a ring of blocks would be mostly latency, and no kernel would hide that. */
static bool wants_few_steps(const struct bw_team *team, uint64_t bytes)
{
    bool has_quick_ring = team->geometries[BW_RING].ll_chunks && team->size <= QUICK_RING;
    return !bw_goes_direct(team) && !has_quick_ring && is_small(team, bytes);
}

static void blocks_by_rank(struct bw_writer *writer, const struct bw_layout *layout,
                           const struct bw_flow *flow, uint64_t block, unsigned half)
{
    if (layout->nodes > 1 && layout->columns > 1 &&
        layout->nodes * layout->columns == layout->all.size)
        bw_write_columns(writer, layout, flow, block, half);
    else
        bw_write_blocks(writer, &layout->all, flow, (struct bw_cut){block, true}, half);
}

static void all_gather(struct bw_writer *writer, const struct bw_layout *layout,
                       const struct bw_flow *flow, uint64_t block)
{
    const struct bw_team *all = &layout->all;
    if (wants_few_steps(all, flow->bytes) &&
        flow->bytes / 2 <= all->geometries[BW_MESH].shape.slot_bytes)
        bw_write_doubling(writer, layout, flow, block);
    else
        blocks_by_rank(writer, layout, flow, block, BW_SPREAD_BLOCKS);
}

static void reduce_scatter(struct bw_writer *writer, const struct bw_layout *layout,
                           const struct bw_flow *flow, uint64_t block, uint64_t scratch)
{
    const struct bw_team *all = &layout->all;
    if (!wants_few_steps(all, flow->bytes) || flow->bytes > BW_SCRATCH || layout->lacks_scratch) {
        blocks_by_rank(writer, layout, flow, block, BW_REDUCE_BLOCKS);
        return;
    }
    struct bw_flow whole = {flow->from, scratch, flow->bytes, flow->scale};
    all_reduce(writer, layout, &whole);
    bw_write_stage(writer, &all->geometries[BW_MESH], block, 1);
    bw_write_copy(writer, scratch + layout->rank * block, flow->to, block);
}

static void from_or_to_root(struct bw_writer *writer, const struct bw_layout *layout,
                            const struct bw_flow *flow, int root, unsigned half)
{
    const struct bw_team *team = layout->nodes > 1 ? &layout->across : &layout->all;
    struct bw_tree tree = bw_tree_of_group(layout, root, is_small(team, flow->bytes / 2));
    bw_write_tree(writer, &tree, flow, half);
}

static void alone(struct bw_writer *writer, const struct bw_layout *layout,
                  const struct bw_flow *flow)
{
    bw_write_stage(writer, &layout->all.geometries[BW_MESH], flow->bytes, 1);
    if (flow->scale && flow->bytes)
        bw_keeps(bw_reads(bw_write_move(writer, flow->bytes), flow->from, flow->scale), flow->to,
                 0);
    else
        bw_write_copy(writer, flow->from, flow->to, flow->bytes);
}

/* Exact sums are wider than any buffer's elements, so one stage reduces and they stay on links. */
static void average_integers(struct bw_writer *writer, const struct bw_layout *layout,
                             const byway_call *call, struct bw_flow flow)
{
    int root = call->operation == BYWAY_REDUCE ? call->root : layout->all.ranks[0];
    struct bw_cut cut = {flow.bytes, true};
    flow.scale = BW_MOVE_SCALE;
    flow.divide = BW_MOVE_DIVIDE;
    flow.lends = false;
    writer->widening = BW_WIDENING(call->type);
    if (call->operation == BYWAY_REDUCE_SCATTER) {
        flow.bytes *= layout->all.size;
        bw_write_blocks(writer, &layout->all, &flow, cut, BW_REDUCE_BLOCKS);
    } else {
        from_or_to_root(writer, layout, &flow, root, BW_REDUCE_UP);
    }
    writer->widening = 1;
    struct bw_flow out = way_out(flow);
    if (call->operation == BYWAY_ALL_REDUCE)
        from_or_to_root(writer, layout, &out, root, BW_SPREAD_DOWN);
}

static void set_arithmetic(struct bw_arithmetic *arithmetic, const byway_call *call, int ranks,
                           struct bw_flow *flow)
{
    static const unsigned char operators[BW_REDUCTION_COUNT] = {[BYWAY_PRODUCT] = BW_MULTIPLY,
                                                                [BYWAY_MAX] = BW_LARGER,
                                                                [BYWAY_MIN] = BW_SMALLER,
                                                                [BYWAY_AVERAGE] = BW_AVERAGE};
    *arithmetic = (struct bw_arithmetic){.divisor = ranks, .type = call->type};
    if (!call->reduces)
        return;
    arithmetic->combine = operators[call->reduction];
    if (call->reduction == BYWAY_PREMULTIPLIED_SUM)
        flow->scale = BW_MOVE_SCALE;
    flow->lends = !flow->scale;
}

static void write_plan(struct bw_writer *writer, const struct bw_layout *layout,
                       const byway_call *call, uint64_t block, uint64_t scratch)
{
    struct bw_coll_plan *plan = writer->plan;
    int ranks = layout->all.size;
    struct bw_flow flow = {plan->input, plan->output, block, .pushes = true};
    set_arithmetic(&plan->arithmetic, call, ranks, &flow);
    if (call->operation == BYWAY_ALL_TO_ALL_UNEVEN) {
        bw_write_exchange(writer, layout, call, 0);
    } else if (ranks == 1) {
        alone(writer, layout, &flow);
    } else if (!block) { /* the ranks still meet, and so their calls are compared */
        all_reduce(writer, layout, &(struct bw_flow){0});
    } else if (plan->arithmetic.combine == BW_AVERAGE && !BW_IS_FLOAT(plan->arithmetic.type)) {
        average_integers(writer, layout, call, flow);
    } else if (call->operation == BYWAY_ALL_REDUCE) {
        all_reduce(writer, layout, &flow);
    } else if (call->operation == BYWAY_REDUCE) {
        from_or_to_root(writer, layout, &flow, call->root, BW_REDUCE_UP);
    } else if (call->operation == BYWAY_BROADCAST && bw_goes_direct(&layout->all) &&
               bw_team_multicasts(&layout->all)) {
        bw_write_broadcast(writer, &layout->all, &flow, call->root);
    } else if (call->operation == BYWAY_BROADCAST) {
        from_or_to_root(writer, layout, &flow, call->root, BW_SPREAD_DOWN);
    } else if (call->operation == BYWAY_ALL_GATHER) {
        flow.bytes *= ranks;
        all_gather(writer, layout, &flow, block);
    } else if (call->operation == BYWAY_REDUCE_SCATTER) {
        flow.bytes *= ranks;
        reduce_scatter(writer, layout, &flow, block, scratch);
    } else {
        bw_write_exchange(writer, layout, call, block);
    }
}

struct bw_coll_plan *bw_plan_collective(const struct bw_layout *layout, const byway_call *call,
                                        uint64_t count, uint64_t scratch)
{
    size_t room = BW_PLAN_ROOM(layout->all.size);
    size_t ranges = call->input_counts ? layout->all.size : 1;
    struct bw_coll_plan *plan =
        malloc(sizeof *plan + ranges * sizeof(struct bw_nan_range) +
               BW_BINDING_ROOM(layout->all.size) * sizeof(struct bw_fifo_binding) +
               room * (sizeof(struct bw_move) + 2 * sizeof(struct bw_stage_edge) + sizeof(int) +
                       sizeof(struct bw_weights)));
    if (!plan)
        return NULL;
    struct bw_nan_range *nan_ranges = (struct bw_nan_range *)(plan + 1);
    plan->bindings = (struct bw_fifo_binding *)(nan_ranges + ranges);
    plan->edges = (struct bw_stage_edge *)(plan->bindings + BW_BINDING_ROOM(layout->all.size));
    struct bw_move *moves = (struct bw_move *)(plan->edges + 2 * room);
    size_t unit = BW_TYPE_BYTES(call->type);
    /* Field by field, since clearing the stages too would be much of a small call's time. */
    plan->group = call->group;
    plan->summary = (struct bw_summary){.count = count,
                                        .root = call->root,
                                        .operation = call->operation,
                                        .type = call->type,
                                        .reduction = call->reduces ? call->reduction + 1 : 0};
    plan->input = (uintptr_t)call->input;
    plan->input_bytes = call->input_count * unit;
    plan->output = (uintptr_t)call->output;
    plan->output_bytes = call->output_count * unit;
    plan->nan_ranges = nan_ranges;
    plan->nan_range_count = 0;
    plan->stage_count = 0;
    int *peers = (int *)(moves + room);
    struct bw_writer writer = {.plan = plan,
                               .move = moves,
                               .peer = peers,
                               .weights = (struct bw_weights *)(peers + room),
                               .widening = 1};
    write_plan(&writer, layout, call, count * unit, scratch);
    return plan;
}
