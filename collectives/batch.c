#include "collectives/batch.h"

#include <stdlib.h>
#include <string.h>

/* `array` is the address of a pointer, which is left as it is on failure. */
static bool resize(void *array, size_t bytes)
{
    void *memory;
    memcpy(&memory, array, sizeof memory);
    memory = realloc(memory, bytes);
    if (memory)
        memcpy(array, &memory, sizeof memory);
    return memory != NULL;
}

static bool make_room(struct bw_batch_part *part, bool for_plans)
{
    struct bw_op_list *ops = &part->ops;
    if (ops->count < part->room)
        return true;
    size_t room = part->room * 2 + 8;
    bool made = resize(&ops->tickets, room * sizeof *ops->tickets) &&
                resize(&ops->requests, room * sizeof *ops->requests) &&
                (for_plans ? resize(&ops->plans, room * sizeof(struct bw_coll_plan *))
                           : resize(&ops->calls, room * sizeof *ops->calls));
    part->room = made ? room : part->room;
    return made;
}

byway_status bw_batch_record(byway_batch *batch, const struct bw_op_list *one,
                             const struct bw_stream_facts *stream)
{
    struct bw_batch_part *part = &batch->parts[!one->plans];
    struct bw_op_list *ops = &part->ops;
    if (!make_room(part, one->plans)) {
        bw_op_list_drop(one);
        return bw_fail_memory();
    }
    if (one->plans)
        ops->plans[ops->count] = *one->plans;
    else
        ops->calls[ops->count] = *one->calls;
    ops->tickets[ops->count++] = *one->tickets;
    batch->stream = *stream;
    return BYWAY_OK;
}

byway_status byway_batch_create(byway_batch **batch)
{
    if (!batch)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_batch_create: `batch` is NULL");
    byway_batch *made = calloc(1, sizeof *made);
    if (!made)
        return bw_fail_memory();
    *batch = made;
    return BYWAY_OK;
}

void byway_batch_destroy(byway_batch *batch)
{
    if (!batch)
        return;
    for (size_t k = 0; k < BW_COUNT(batch->parts); k++) {
        struct bw_op_list *ops = &batch->parts[k].ops;
        bw_op_list_drop(ops);
        free(ops->tickets);
        free(ops->requests);
        free(ops->plans);
        free(ops->calls);
    }
    free(batch);
}

byway_status byway_batch_post(byway_batch *batch)
{
    if (!batch)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the batch is NULL");
    byway_status status = BYWAY_OK;
    for (size_t k = 0; k < BW_COUNT(batch->parts); k++) {
        struct bw_batch_part *part = &batch->parts[k];
        part->posted = status == BYWAY_OK ? part->ops.count : 0;
        if (part->posted)
            status = bw_dispatch_post(&part->ops);
        else
            bw_op_list_drop(&part->ops);
        part->ops.count = 0;
    }
    batch->stream = (struct bw_stream_facts){0};
    return status;
}

byway_status byway_batch_wait(byway_batch *batch)
{
    if (!batch)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the batch is NULL");
    for (size_t k = 0; k < BW_COUNT(batch->parts); k++)
        for (size_t i = 0; i < batch->parts[k].posted; i++)
            BW_TRY(byway_wait(batch->parts[k].ops.requests[i]));
    return BYWAY_OK;
}
