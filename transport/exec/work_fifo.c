#include "transport/exec/work_fifo.h"

#define BYTES_PER_BLOCK (16 * BW_KIB)

unsigned bw_task_blocks(uint64_t bytes)
{
    return bw_min(bytes / BYTES_PER_BLOCK + 1, BW_BLOCKS);
}

void bw_work_fifo_push(struct bw_work_fifo *work_fifo, const struct bw_task *task, unsigned blocks)
{
    struct bw_work_desc *desc =
        &work_fifo->counter->descs[(work_fifo->granted + 1) % BW_WORK_DESCS];
    for (unsigned copy = 0; copy < bw_min(blocks, BW_TASK_COPIES); copy++)
        desc->copies[copy].task = *task;
    bw_work_fifo_grant(work_fifo, 1);
}

void bw_work_fifo_clear(struct bw_work_fifo *work_fifo)
{
    for (unsigned desc = 0; desc < BW_WORK_DESCS; desc++)
        for (unsigned copy = 0; copy < BW_TASK_COPIES; copy++)
            bw_store(&work_fifo->counter->descs[desc].copies[copy].task.bytes, 0);
}

byway_status bw_stream_ops_flush(struct bw_stream_ops *stream_ops)
{
    unsigned count = stream_ops->count;
    stream_ops->count = 0;
    BW_TRY(stream_ops->status);
    stream_ops->entries += count != 0;
    return count ? stream_ops->device->ops->flags(stream_ops->device, stream_ops->stream,
                                                  stream_ops->flags, count)
                 : BYWAY_OK;
}

byway_status bw_stream_ops_launch(struct bw_stream_ops *stream_ops, enum bw_kernel kernel,
                                  unsigned blocks, const void *args)
{
    BW_TRY(bw_stream_ops_flush(stream_ops));
    stream_ops->entries++;
    return stream_ops->device->ops->launch(stream_ops->device, stream_ops->stream, kernel, blocks,
                                           args);
}

byway_status bw_stream_ops_copy(struct bw_stream_ops *stream_ops, uint64_t to, uint64_t from,
                                uint64_t bytes)
{
    BW_TRY(bw_stream_ops_flush(stream_ops));
    stream_ops->entries++;
    return bw_copy_after_wait(stream_ops->device, stream_ops->stream, to, from, bytes, 0);
}

void bw_stream_ops_announce(struct bw_stream_ops *stream_ops)
{
    if (!stream_ops->announced)
        bw_stream_ops_flag(stream_ops, false,
                           stream_ops->counter + offsetof(struct bw_work_counters, reached),
                           stream_ops->token + stream_ops->step + 1);
    stream_ops->announced = true;
}

void bw_stream_ops_step(struct bw_stream_ops *stream_ops)
{
    bw_stream_ops_announce(stream_ops);
    stream_ops->announced = false;
    bw_stream_ops_flag(stream_ops, true,
                       stream_ops->counter + offsetof(struct bw_work_counters, granted),
                       ++stream_ops->step);
}

byway_status bw_stream_ops_task(struct bw_stream_ops *stream_ops, unsigned blocks)
{
    struct bw_execute_args args = {
        .copying = stream_ops->copying,
        .work = stream_ops->counter + offsetof(struct bw_work_counters, descs) +
                stream_ops->step % BW_WORK_DESCS * sizeof(struct bw_work_desc)};
    return bw_stream_ops_launch(stream_ops, BW_KERNEL_EXECUTE, blocks, &args);
}

/* In this order, so that a CPU which sees nothing granted sees no step of this call either. */
void bw_stream_ops_reset(struct bw_stream_ops *stream_ops)
{
    bw_stream_ops_flag(stream_ops, false,
                       stream_ops->counter + offsetof(struct bw_work_counters, reached), 0);
    bw_stream_ops_flag(stream_ops, false,
                       stream_ops->counter + offsetof(struct bw_work_counters, granted), 0);
}
