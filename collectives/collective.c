/* The public collectives: their arguments are checked here, and made into plans. */
#include <stdlib.h>
#include <string.h>

#include "collectives/batch.h"
#include "collectives/plan/plan.h"
#include "collectives/shape.h"
#include "transport/path/link_table.h"

static bool has_root(byway_operation operation)
{
    return operation == BYWAY_REDUCE || operation == BYWAY_BROADCAST || operation == BYWAY_GATHER ||
           operation == BYWAY_SCATTER;
}

static byway_status check_memory(byway_call *call, const byway_op_options *options, size_t unit)
{
    bool input = false;
    bool output = false;
    if (call->input_count)
        BW_TRY(bw_check_buffer(call->group, options, "input", call->input, call->input_count * unit,
                               unit, &input));
    if (call->output_count)
        BW_TRY(bw_check_buffer(call->group, options, "output", call->output,
                               call->output_count * unit, unit, &output));
    if (call->input_count && call->output_count && input != output)
        return bw_fail(
            BYWAY_ERR_ARGUMENT,
            "the input is %s memory and the output is %s memory; they must be of one kind",
            input ? "GPU" : "host", output ? "GPU" : "host");
    call->on_device = input || output;
    /* The other ranks may have data, and this one must plan as they do. */
    if (call->input_counts && !call->input_count && !call->output_count)
        call->on_device = call->stream.vendor != BYWAY_VENDOR_NONE && !options->host_memory;
    return BYWAY_OK;
}

static byway_status read_factor(const byway_call *call, const byway_op_options *options,
                                size_t unit, struct bw_arithmetic *arithmetic)
{
    bool on_device;
    if (!options->factor)
        return bw_fail(BYWAY_ERR_ARGUMENT, "a premultiplied sum needs a `factor` in its options");
    BW_TRY(
        bw_check_buffer(call->group, options, "factor", options->factor, unit, unit, &on_device));
    if (on_device && !call->on_device && call->input_count)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the factor is GPU memory, but the buffers are not");
    arithmetic->factor = 0;
    if (on_device)
        arithmetic->factor_at = (uintptr_t)options->factor;
    else
        memcpy(&arithmetic->factor, options->factor, unit);
    return BYWAY_OK;
}

static byway_status check_call(struct bw_ticket *ticket, size_t count,
                               const byway_op_options *options, size_t *unit)
{
    byway_call *call = &ticket->call;
    BW_TRY(bw_check_type(call->type, unit));
    if ((unsigned)call->reduction >= BW_REDUCTION_COUNT)
        return bw_fail(BYWAY_ERR_ARGUMENT, "%d is not a byway_reduction", (int)call->reduction);
    if (has_root(call->operation))
        BW_TRY(bw_check_peer(call->group, call->root));
    BW_TRY(call->operation == BYWAY_ALL_TO_ALL_UNEVEN ? bw_shape_uneven(ticket, *unit)
                                                      : bw_shape_even(call, count, *unit));
    return check_memory(call, options, *unit);
}

static byway_status make_plan(struct bw_ticket *ticket, size_t count,
                              const byway_op_options *options, const struct bw_stream_facts *stream,
                              struct bw_coll_plan **made)
{
    const byway_call *call = &ticket->call;
    byway_group *group = call->group;
    size_t unit;
    BW_TRY(check_call(ticket, count, options, &unit));
    const struct bw_layout *layout = bw_dispatch_layout(bw_dispatch_of(group), call->on_device);
    uint64_t scratch =
        call->operation == BYWAY_REDUCE_SCATTER ? bw_map_scratch(group, call->on_device) : 0;
    struct bw_coll_plan *plan = layout ? bw_plan_collective(layout, call, count, scratch) : NULL;
    if (!plan)
        return bw_fail_memory();
    *made = plan;
    if (group->device && (count || call->input_counts))
        plan->summary.memory = call->on_device ? BW_USES_DEVICE : BW_USES_HOST;
    plan->has_stream = stream->id != 0;
    plan->stream = stream->handle;
    plan->stream_id = stream->id;
    plan->capture = stream->capture;
    if (call->reduction == BYWAY_PREMULTIPLIED_SUM)
        return read_factor(call, options, unit, &plan->arithmetic);
    return BYWAY_OK;
}

/* The ticket has the caller's arguments, unchecked. */
static byway_status collective(struct bw_ticket *ticket, size_t count,
                               const byway_op_options *options)
{
    byway_call *call = &ticket->call;
    byway_op_options spare;
    struct bw_stream_facts stream;
    BW_TRY(bw_dispatch_enter(call->group));
    BW_TRY(bw_check_options(call->group, &options, &spare, &stream));
    call->stream = options->stream;
    call->captured = stream.capture != 0;
    struct bw_coll_plan *plan = NULL;
    byway_request posted;
    struct bw_op_list ops = {1, ticket, &posted, .plans = &plan};
    byway_status status = make_plan(ticket, count, options, &stream, &plan);
    if (status == BYWAY_OK)
        return bw_submit(&ops, options, &stream);
    bw_op_list_drop(&ops);
    return bw_fail(status, "%s: %s", byway_operation_name(call->operation), byway_last_error());
}

static inline void fill(struct bw_ticket *ticket, byway_operation operation, byway_group *group,
                        const void *input, void *output, byway_type type, byway_request *request)
{
    *ticket = BW_TICKET_INIT;
    ticket->call.group = group;
    ticket->call.operation = operation;
    ticket->call.input = input;
    ticket->call.output = output;
    ticket->call.type = type;
    ticket->request = request;
}

/* `reduction` is NULL for one that has none, and `root` is -1. */
static byway_status even(byway_operation operation, byway_group *group, const void *input,
                         void *output, size_t count, byway_type type,
                         const byway_reduction *reduction, int root,
                         const byway_op_options *options, byway_request *request)
{
    struct bw_ticket ticket;
    fill(&ticket, operation, group, input, output, type, request);
    ticket.call.reduces = reduction != NULL;
    ticket.call.reduction = reduction ? *reduction : BYWAY_SUM;
    ticket.call.root = root;
    return collective(&ticket, count, options);
}

byway_status byway_all_reduce(byway_group *group, const void *input, void *output, size_t count,
                              byway_type type, byway_reduction reduction,
                              const byway_op_options *options, byway_request *request)
{
    return even(BYWAY_ALL_REDUCE, group, input, output, count, type, &reduction, -1, options,
                request);
}

byway_status byway_reduce(byway_group *group, const void *input, void *output, size_t count,
                          byway_type type, byway_reduction reduction, int root,
                          const byway_op_options *options, byway_request *request)
{
    return even(BYWAY_REDUCE, group, input, output, count, type, &reduction, root, options,
                request);
}

byway_status byway_broadcast(byway_group *group, const void *input, void *output, size_t count,
                             byway_type type, int root, const byway_op_options *options,
                             byway_request *request)
{
    return even(BYWAY_BROADCAST, group, input, output, count, type, NULL, root, options, request);
}

byway_status byway_all_gather(byway_group *group, const void *input, void *output, size_t count,
                              byway_type type, const byway_op_options *options,
                              byway_request *request)
{
    return even(BYWAY_ALL_GATHER, group, input, output, count, type, NULL, -1, options, request);
}

byway_status byway_reduce_scatter(byway_group *group, const void *input, void *output, size_t count,
                                  byway_type type, byway_reduction reduction,
                                  const byway_op_options *options, byway_request *request)
{
    return even(BYWAY_REDUCE_SCATTER, group, input, output, count, type, &reduction, -1, options,
                request);
}

byway_status byway_all_to_all(byway_group *group, const void *input, void *output, size_t count,
                              byway_type type, const byway_op_options *options,
                              byway_request *request)
{
    return even(BYWAY_ALL_TO_ALL, group, input, output, count, type, NULL, -1, options, request);
}

byway_status byway_gather(byway_group *group, const void *input, void *output, size_t count,
                          byway_type type, int root, const byway_op_options *options,
                          byway_request *request)
{
    return even(BYWAY_GATHER, group, input, output, count, type, NULL, root, options, request);
}

byway_status byway_scatter(byway_group *group, const void *input, void *output, size_t count,
                           byway_type type, int root, const byway_op_options *options,
                           byway_request *request)
{
    return even(BYWAY_SCATTER, group, input, output, count, type, NULL, root, options, request);
}

byway_status byway_barrier(byway_group *group, const byway_op_options *options,
                           byway_request *request)
{
    return even(BYWAY_BARRIER, group, NULL, NULL, 0, BYWAY_UINT8, NULL, -1, options, request);
}

byway_status byway_all_to_all_uneven(byway_group *group, const void *input,
                                     const size_t *input_counts, const size_t *input_offsets,
                                     void *output, const size_t *output_counts,
                                     const size_t *output_offsets, byway_type type,
                                     const byway_op_options *options, byway_request *request)
{
    struct bw_ticket ticket;
    fill(&ticket, BYWAY_ALL_TO_ALL_UNEVEN, group, input, output, type, request);
    ticket.call.input_counts = input_counts;
    ticket.call.input_offsets = input_offsets;
    ticket.call.output_counts = output_counts;
    ticket.call.output_offsets = output_offsets;
    return collective(&ticket, 0, options);
}
