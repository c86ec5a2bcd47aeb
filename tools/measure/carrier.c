#include "tools/measure/carrier.h"

#include <stdlib.h>

#include "base/status.h"
#include "tools/measure/collective.h"

struct library {
    struct bw_carrier carrier;
    byway_op_options alone;
    byway_op_options batched;
    byway_request latest; /* of the transfers that were posted alone */
    bool batch_posted;
};

static byway_status library_open(struct bw_carrier *carrier, void *argument)
{
    (void)argument;
    struct library *library = (struct library *)carrier;
    const struct bw_rig *rig = carrier->rig;
    library->alone = (byway_op_options)BYWAY_OP_OPTIONS_INIT;
    library->alone.host_memory = !rig->on_gpu;
    if (rig->on_gpu)
        library->alone.stream = (byway_stream){rig->device->id.vendor, rig->stream};
    library->batched = library->alone;
    return byway_batch_create(&library->batched.batch);
}

static byway_status post(byway_group *group, const struct bw_transfer *transfer,
                         const byway_op_options *options, byway_request *request)
{
    void *buffer = (void *)transfer->address;
    if (transfer->send)
        return byway_send(group, buffer, transfer->bytes, transfer->peer, options, request);
    return byway_recv(group, buffer, transfer->bytes, transfer->peer, options, request);
}

static byway_status library_step(struct bw_carrier *carrier, const struct bw_transfer *transfers,
                                 unsigned count)
{
    struct library *library = (struct library *)carrier;
    const struct bw_rig *rig = carrier->rig;
    if (count == 1) {
        BW_TRY(transfers->collective
                   ? bw_collective_post(rig, transfers, &library->alone, &library->latest)
                   : post(rig->group, transfers, &library->alone, &library->latest));
        return rig->on_gpu ? BYWAY_OK : byway_wait(library->latest);
    }
    for (unsigned i = 0; i < count; i++)
        BW_TRY(post(rig->group, &transfers[i], &library->batched, NULL));
    BW_TRY(byway_batch_post(library->batched.batch));
    library->batch_posted = true;
    return rig->on_gpu ? BYWAY_OK : byway_batch_wait(library->batched.batch);
}

static byway_status library_confirm(struct bw_carrier *carrier)
{
    struct library *library = (struct library *)carrier;
    BW_TRY(byway_wait(library->latest));
    return library->batch_posted ? byway_batch_wait(library->batched.batch) : BYWAY_OK;
}

static void library_close(struct bw_carrier *carrier)
{
    struct library *library = (struct library *)carrier;
    if (library->batched.batch)
        byway_batch_destroy(library->batched.batch);
}

const struct bw_carrier_ops bw_byway_carrier = {
    .state_size = sizeof(struct library),
    .open = library_open,
    .step = library_step,
    .confirm = library_confirm,
    .close = library_close,
};

byway_status bw_carrier_open(const struct bw_carrier_ops *ops, const struct bw_rig *rig,
                             void *argument, struct bw_carrier **carrier)
{
    struct bw_carrier *opened = calloc(1, ops->state_size);
    if (!opened)
        return bw_fail_memory();
    *opened = (struct bw_carrier){.ops = ops, .rig = rig};
    byway_status status = ops->open ? ops->open(opened, argument) : BYWAY_OK;
    if (status == BYWAY_OK)
        *carrier = opened;
    else
        bw_carrier_close(opened);
    return status;
}

byway_status bw_carrier_close(struct bw_carrier *carrier)
{
    if (!carrier)
        return BYWAY_OK;
    byway_status status = carrier->ops->withdraw ? carrier->ops->withdraw(carrier) : BYWAY_OK;
    if (carrier->ops->close)
        carrier->ops->close(carrier);
    free(carrier);
    return status;
}
