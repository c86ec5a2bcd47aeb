/* The public sends and receives: their arguments are checked here, and made into calls. */
#include "collectives/batch.h"

static inline byway_status check_message(byway_group *group, const byway_op_options *options,
                                         struct bw_call *call, size_t *count)
{
    size_t unit;
    BW_TRY(bw_check_type(options->type, &unit));
    *count = call->bytes >> __builtin_ctzl(unit);
    if (!call->bytes) { /* there is nothing for the CPU to move, so a stream need not wait for it */
        call->on_device = call->has_stream;
        return BYWAY_OK;
    }
    if (call->bytes > BW_SIZE_MAX)
        return bw_fail(BYWAY_ERR_ARGUMENT, "a message of %zu bytes is too large; the limit is %lu",
                       (size_t)call->bytes, BW_SIZE_MAX);
    if (call->bytes & (unit - 1))
        return bw_fail(BYWAY_ERR_ARGUMENT, "%zu bytes are not a whole number of %s elements",
                       (size_t)call->bytes, byway_type_name(options->type));
    return bw_check_buffer(group, options, "buffer", call->buffer, call->bytes, unit,
                           &call->on_device);
}

static void describe(byway_call *seen, const struct bw_call *call, size_t count,
                     const byway_op_options *options)
{
    seen->group = call->end->source.group;
    seen->peer = call->end->peer->rank;
    seen->type = options->type;
    seen->stream = options->stream;
    seen->on_device = call->on_device && count;
    seen->captured = call->capture != 0;
    if (call->end->role == BW_SENDER) {
        seen->operation = BYWAY_SEND;
        seen->input = call->buffer;
        seen->input_count = count;
    } else {
        seen->operation = BYWAY_RECV;
        seen->output = call->buffer;
        seen->output_count = count;
    }
}

static BW_APART byway_status submit(struct bw_call *call, size_t count,
                                    const byway_op_options *options,
                                    const struct bw_stream_facts *stream)
{
    struct bw_ticket ticket = BW_TICKET_INIT;
    describe(&ticket.call, call, count, options);
    ticket.request = call->request;
    byway_request posted;
    return bw_submit(&(struct bw_op_list){1, &ticket, &posted, .calls = call}, options, stream);
}

static byway_status transfer(byway_group *group, enum bw_role role, void *buffer, size_t bytes,
                             int peer, const byway_op_options *options, byway_request *request)
{
    byway_op_options spare;
    struct bw_stream_facts stream;
    BW_TRY(bw_check_peer(group, peer));
    BW_TRY(bw_dispatch_enter(group));
    BW_TRY(bw_check_options(group, &options, &spare, &stream));
    struct bw_call call = {.end = &group->peers[peer].ends[role],
                           .buffer = buffer,
                           .bytes = bytes,
                           .request = request};
    call.has_stream = stream.id != 0;
    call.stream = stream.handle;
    call.stream_id = stream.id;
    call.capture = stream.capture;
    size_t count;
    BW_TRY(check_message(group, options, &call, &count));
    if (!options->batch && !stream.capture && bw_dispatch_is_unwatched(group))
        return bw_dispatch_pass(&call);
    return submit(&call, count, options, &stream);
}

byway_status byway_send(byway_group *group, const void *buffer, size_t bytes, int peer,
                        const byway_op_options *options, byway_request *request)
{
    return transfer(group, BW_SENDER, (void *)buffer, bytes, peer, options, request);
}

byway_status byway_recv(byway_group *group, void *buffer, size_t bytes, int peer,
                        const byway_op_options *options, byway_request *request)
{
    return transfer(group, BW_RECEIVER, buffer, bytes, peer, options, request);
}
