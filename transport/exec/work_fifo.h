/*
 * How the CPU leads a stream through work that was enqueued before anyone knew what it would be.
 *
 * At step k the stream writes `reached` = k, which says that all before is done, and parks until
 * `granted` >= k. A task kernel may follow, which reads what to do from sheet k. The CPU may fill
 * sheets and grant steps ahead of the stream.
 *
 * At the eager desk the steps are numbered through the life of the group. At the replay desk they
 * start from 1 in every job, `reached` also names the job, and the stream sets both back to 0.
 */
#ifndef BW_TRANSPORT_EXEC_WORK_FIFO_H
#define BW_TRANSPORT_EXEC_WORK_FIFO_H

#include "transport/group/work_fifo_state.h"

static inline bool bw_desk_has_sheet(const struct bw_desk *desk)
{
    return desk->granted - desk->settled < BW_SHEETS;
}

static inline void bw_desk_grant(struct bw_desk *desk, uint64_t steps)
{
    desk->granted += steps;
    bw_store(&desk->counter->granted, desk->granted);
}

/* How many blocks a task of this size is launched with. */
unsigned bw_task_blocks(uint64_t bytes);

/* Grants the next step, with its task. */
void bw_desk_order(struct bw_desk *desk, const struct bw_task *task, unsigned blocks);

/* Leaves no task on any sheet. A kernel may be reading them. */
void bw_desk_blank(struct bw_desk *desk);

byway_status bw_feed_flush(struct bw_feed *feed);

/* A full list is sent by itself. A failure of that is returned by the next flush. */
static inline void bw_feed_add(struct bw_feed *feed, struct bw_flag_step step)
{
    if (feed->count == BW_FLAG_STEPS)
        feed->status = bw_feed_flush(feed);
    feed->flags[feed->count++] = step;
}

static inline void bw_feed_flag(struct bw_feed *feed, bool wait, uint64_t address, uint64_t value)
{
    bw_feed_add(feed, (struct bw_flag_step){wait, address, value});
}

byway_status bw_feed_launch(struct bw_feed *feed, enum bw_kernel kernel, unsigned blocks,
                            const void *args);
byway_status bw_feed_copy(struct bw_feed *feed, uint64_t to, uint64_t from, uint64_t bytes);

/* The first half of the next step, and the whole of it. */
void bw_feed_announce(struct bw_feed *feed);
void bw_feed_step(struct bw_feed *feed);

/* The kernel for the step just enqueued. */
byway_status bw_feed_task(struct bw_feed *feed, unsigned blocks);

/* After the last step of a call: holds the stream if the group has failed. */
static inline void bw_feed_hold(struct bw_feed *feed, const byway_group *group, unsigned kind)
{
    bw_feed_add(feed, bw_hold_step(group, kind));
}

/* After the last step of a job in a graph, and after its hold, at which `reached` shows it. */
void bw_feed_reset(struct bw_feed *feed);

#endif
