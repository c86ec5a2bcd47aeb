/* What the raw floors share: the board's flags, from the host and from a stream. */
#include "bench/contenders/contenders.h"
#include "device/cuda/api.h"

byway_status bw_floor_open(struct bw_carrier *carrier, void *seat)
{
    struct bw_floor *floor = (struct bw_floor *)carrier;
    const struct bw_seat *own = seat;
    floor->commons = &own->board->commons;
    floor->commons_address = own->commons_address;
    if (carrier->rig->on_gpu && carrier->rig->device->id.vendor != BYWAY_VENDOR_NVIDIA)
        return bw_fail(BYWAY_ERR_UNSUPPORTED, "the raw floors are written for CUDA");
    return BYWAY_OK;
}

uint64_t bw_floor_flag_address(const struct bw_floor *floor, unsigned flag)
{
    return floor->commons_address + offsetof(struct bw_commons, flags) +
           flag * sizeof(struct bw_flag);
}

static byway_status stream_step(const struct bw_floor *floor, int operation, unsigned flag,
                                uint64_t count)
{
    struct bw_cu_mem_op step = {
        .operation = operation, .address = bw_floor_flag_address(floor, flag), .value = count};
    return BW_CU(cuStreamBatchMemOp, floor->carrier.rig->stream, 1, &step, 0);
}

byway_status bw_floor_stream_write(const struct bw_floor *floor, unsigned flag, uint64_t count)
{
    return stream_step(floor, BW_CU_STREAM_MEM_OP_WRITE_VALUE_64, flag, count);
}

byway_status bw_floor_stream_wait(const struct bw_floor *floor, unsigned flag, uint64_t count)
{
    return stream_step(floor, BW_CU_STREAM_MEM_OP_WAIT_VALUE_64, flag, count);
}

byway_status bw_floor_drain(const struct bw_floor *floor)
{
    unsigned turns = 0;
    int result;
    while ((result = bw_cuda.cuStreamQuery(floor->carrier.rig->stream)) == BW_CUDA_ERROR_NOT_READY)
        BW_TRY(bw_keep_spinning(&floor->carrier, &turns));
    return bw_cuda_check(result, "cuStreamQuery");
}
