/* The floor of any transfer: one plain copy, by memcpy or cuMemcpyAsync. Rank 1 copies its own
 * send buffer to where it would have received, and rank 0 does nothing. */
#include <string.h>

#include "bench/contenders/contenders.h"
#include "device/cuda/api.h"

static byway_status copy_open(struct bw_carrier *carrier, void *seat)
{
    carrier->delivery = carrier->rig->rank == 1 ? BW_DELIVERS_OWN : BW_DELIVERS_NOTHING;
    return bw_floor_open(carrier, seat);
}

static byway_status copy_step(struct bw_carrier *carrier, const struct bw_transfer *transfers,
                              unsigned count)
{
    const struct bw_rig *rig = carrier->rig;
    for (unsigned i = 0; i < count && rig->rank == 1; i++) {
        if (transfers[i].send)
            continue;
        uint64_t to = transfers[i].address, from = rig->out + (to - rig->in);
        if (rig->on_gpu)
            BW_TRY(BW_CU(cuMemcpyAsync, to, from, transfers[i].bytes, rig->stream));
        else
            memcpy((void *)to, (const void *)from, transfers[i].bytes);
    }
    return BYWAY_OK;
}

const struct bw_carrier_ops bw_copy_floor = {
    .state_size = sizeof(struct bw_floor), .open = copy_open, .step = copy_step};

/* On a GPU, and one at a time, as puts and gets are timed. */
static byway_status awaited_step(struct bw_carrier *carrier, const struct bw_transfer *transfers,
                                 unsigned count)
{
    BW_TRY(copy_step(carrier, transfers, count));
    return carrier->rig->rank == 1 ? bw_floor_drain((struct bw_floor *)carrier) : BYWAY_OK;
}

const struct bw_carrier_ops bw_awaited_copy_floor = {
    .state_size = sizeof(struct bw_floor), .open = copy_open, .step = awaited_step};

static byway_status pinned_open(struct bw_carrier *carrier, void *seat)
{
    carrier->delivery = BW_DELIVERS_NOTHING;
    return bw_floor_open(carrier, seat);
}

/* Half of any way through the host: rank 0 copies from its GPU to the board's ring, lap by lap. */
static byway_status pinned_step(struct bw_carrier *carrier, const struct bw_transfer *transfers,
                                unsigned count)
{
    (void)count;
    const struct bw_floor *floor = (struct bw_floor *)carrier;
    if (!transfers->send)
        return BYWAY_OK;
    uint64_t ring = floor->commons_address + offsetof(struct bw_commons, ring);
    size_t lap = sizeof floor->commons->ring;
    for (size_t at = 0; at < transfers->bytes; at += lap)
        BW_TRY(BW_CU(cuMemcpyAsync, ring, transfers->address + at,
                     bw_min(transfers->bytes - at, lap), carrier->rig->stream));
    return bw_floor_drain(floor);
}

const struct bw_carrier_ops bw_pinned_copy_floor = {
    .state_size = sizeof(struct bw_floor), .open = pinned_open, .step = pinned_step};
