#include "transport/exec/work_fifo.h"

#define BYTES_PER_BLOCK (16 * BW_KIB)

unsigned bw_task_blocks(uint64_t bytes)
{
    return bw_min(bytes / BYTES_PER_BLOCK + 1, BW_BLOCKS);
}

void bw_desk_order(struct bw_desk *desk, const struct bw_task *task, unsigned blocks)
{
    struct bw_order_sheet *sheet = &desk->counter->sheets[(desk->granted + 1) % BW_SHEETS];
    for (unsigned copy = 0; copy < bw_min(blocks, BW_TASK_COPIES); copy++)
        sheet->copies[copy].task = *task;
    bw_desk_grant(desk, 1);
}

void bw_desk_blank(struct bw_desk *desk)
{
    for (unsigned sheet = 0; sheet < BW_SHEETS; sheet++)
        for (unsigned copy = 0; copy < BW_TASK_COPIES; copy++)
            bw_store(&desk->counter->sheets[sheet].copies[copy].task.bytes, 0);
}

byway_status bw_feed_flush(struct bw_feed *feed)
{
    unsigned count = feed->count;
    feed->count = 0;
    BW_TRY(feed->status);
    feed->entries += count != 0;
    return count ? feed->device->ops->flags(feed->device, feed->stream, feed->flags, count)
                 : BYWAY_OK;
}

byway_status bw_feed_launch(struct bw_feed *feed, enum bw_kernel kernel, unsigned blocks,
                            const void *args)
{
    BW_TRY(bw_feed_flush(feed));
    feed->entries++;
    return feed->device->ops->launch(feed->device, feed->stream, kernel, blocks, args);
}

byway_status bw_feed_copy(struct bw_feed *feed, uint64_t to, uint64_t from, uint64_t bytes)
{
    BW_TRY(bw_feed_flush(feed));
    feed->entries++;
    return feed->device->ops->copy(feed->device, feed->stream, to, from, bytes);
}

void bw_feed_announce(struct bw_feed *feed)
{
    if (!feed->announced)
        bw_feed_flag(feed, false, feed->counter + offsetof(struct bw_counter, reached),
                     feed->token + feed->step + 1);
    feed->announced = true;
}

void bw_feed_step(struct bw_feed *feed)
{
    bw_feed_announce(feed);
    feed->announced = false;
    bw_feed_flag(feed, true, feed->counter + offsetof(struct bw_counter, granted), ++feed->step);
}

byway_status bw_feed_task(struct bw_feed *feed, unsigned blocks)
{
    struct bw_execute_args args = {.copying = feed->copying,
                                   .work = feed->counter + offsetof(struct bw_counter, sheets) +
                                           feed->step % BW_SHEETS * sizeof(struct bw_order_sheet)};
    return bw_feed_launch(feed, BW_KERNEL_EXECUTE, blocks, &args);
}

/* In this order, so that a CPU which sees nothing granted sees no step of this job either. */
void bw_feed_reset(struct bw_feed *feed)
{
    bw_feed_flag(feed, false, feed->counter + offsetof(struct bw_counter, reached), 0);
    bw_feed_flag(feed, false, feed->counter + offsetof(struct bw_counter, granted), 0);
}
