#include "tests/chaos/library.h"

const bool library_is_nccl = false;

static _Thread_local byway_group_options shrink_options = BYWAY_GROUP_OPTIONS_INIT;

byway_status library_join(const byway_group_options *options, void **made)
{
    return byway_group_create(options, (byway_group **)made);
}

byway_status library_split(struct role *parent, int colour, int key, void **made)
{
    return byway_group_split(parent->handle, colour, key, NULL, (byway_group **)made);
}

void library_set_deadlines(double seconds)
{
    shrink_options.timeouts.connect = shrink_options.timeouts.stall = shrink_options.timeouts.peer =
        shrink_options.timeouts.operation = seconds;
}

byway_status library_shrink(struct role *parent, int *excluded, int count, void **made)
{
    return byway_group_shrink(parent->handle, excluded, count, &shrink_options,
                              (byway_group **)made);
}

byway_status library_grow(struct role *parent, int ranks, void **made)
{
    return byway_group_grow(parent->handle, ranks, NULL, (byway_group **)made);
}

byway_status library_grow_id(struct role *parent, byway_id *id)
{
    return byway_group_grow_id(parent->handle, id);
}

static const char *open_call(const byway_call *call, void *player)
{
    (void)call;
    ((struct player *)player)->hooks_open++;
    return NULL;
}

static void close_call(const byway_call *call, byway_status status, void *player)
{
    (void)call, (void)status;
    ((struct player *)player)->hooks_open--;
}

byway_status library_adopt(struct player *player, struct role *role)
{
    byway_hook_options hook = {sizeof hook, "chaos", open_call, close_call, player};
    role->view.group = role->handle;
    role->view.rank = byway_group_rank(role->handle);
    role->view.ranks = byway_group_size(role->handle);
    return plot.hooks ? byway_hook_add(role->handle, &hook, NULL) : BYWAY_OK;
}

byway_status library_post(struct role *role, struct act *first, struct act *end,
                          byway_op_options options, bool batched)
{
    options.batch = batched ? role->view.batch : NULL;
    for (struct act *act = first; act < end; act++) {
        byway_op_options own = options;
        /* Its blocks may all be empty, and then only a stream says that they are the GPU's. */
        if (act->trial.operation == BYWAY_ALL_TO_ALL_UNEVEN && !own.stream.vendor)
            own.stream = role->view.on_stream.stream;
        BW_TRY(act_post(act, own));
    }
    return batched ? byway_batch_post(options.batch) : BYWAY_OK;
}

byway_status library_wait(const struct act *act)
{
    return byway_wait(act->request);
}

byway_status library_broadcast_id(struct role *role, byway_id *id, int root)
{
    byway_request request;
    BW_TRY(byway_broadcast(role->handle, id, id, sizeof *id, BYWAY_UINT8, root, NULL, &request));
    return byway_wait(request);
}

/* Peers answer only within calls, so a barrier keeps them there. */
byway_status library_toggle_registration(struct role *role, const struct buffer *buffer)
{
    byway_memory *memory = role->registration;
    byway_memory *made = NULL;
    byway_request request;
    byway_status status =
        memory ? byway_memory_deregister(memory, &request)
               : byway_memory_register(role->handle, buffer->data, buffer->bytes, &made, &request);
    role->registration = made;
    BW_TRY(status);
    BW_TRY(byway_wait(request));
    BW_TRY(byway_barrier(role->handle, NULL, &request));
    return byway_wait(request);
}

byway_status library_status(struct role *role)
{
    return byway_group_status(role->handle);
}

byway_status library_abort(struct role *role)
{
    return byway_group_abort(role->handle);
}

byway_status library_destroy(struct role *role)
{
    return byway_group_destroy(role->handle);
}
