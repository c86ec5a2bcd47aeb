#include "collectives/plan/plan.h"

#include <stdlib.h>

#include "base/status.h"
#include "collectives/plan/algorithms.h"

static void alone(struct bw_writer *writer, const struct bw_layout *layout,
                  const struct bw_flow *flow)
{
    writer->plan->algorithm = "copy";
    bw_write_stage(writer, &layout->all.geometries[BW_MESH],
                   &(struct bw_demand){flow->bytes, 1, .moves = 1, .touched = 2});
    if (flow->scale && flow->bytes)
        bw_keeps(bw_reads(bw_write_move(writer, flow->bytes), flow->from, flow->scale), flow->to,
                 0);
    else
        bw_write_copy(writer, flow->from, flow->to, flow->bytes);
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
    if (ranks == 1 && call->operation != BYWAY_ALL_TO_ALL_UNEVEN) {
        alone(writer, layout, &flow);
        return;
    }

    if (!block)
        flow = (struct bw_flow){0};
    if (call->operation == BYWAY_ALL_GATHER || call->operation == BYWAY_REDUCE_SCATTER)
        flow.bytes *= ranks;
    bw_write_cheapest(&(struct bw_job){writer, layout, call, flow, block, scratch, &layout->all});
}

struct bw_coll_plan *bw_plan_collective(const struct bw_layout *layout, const byway_call *call,
                                        uint64_t count, uint64_t scratch)
{
    size_t room = layout->room;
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
    plan->across = NULL;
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
