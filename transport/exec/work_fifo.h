/*
 * The work FIFO, from the CPU to a GPU stream. The stream's steps are enqueued ahead of time, and
 * the CPU supplies each step's task later, once its addresses are known.
 *
 * At step k the stream writes `reached` = k, which says that all before is done, and parks until
 * `granted` >= k. A task kernel may follow, which reads what to do from work descriptor k. The CPU
 * may fill work descriptors and grant steps ahead of the stream.
 *
 * In the eager work FIFO the steps are numbered through the life of the group. In the replay work
 * FIFO, which graphs use, they start from 1 in every call, `reached` also names the call, and the
 * stream sets both back to 0.
 */
#ifndef BW_TRANSPORT_EXEC_WORK_FIFO_H
#define BW_TRANSPORT_EXEC_WORK_FIFO_H

#include "transport/group/work_fifo_state.h"

static inline bool bw_work_fifo_has_room(const struct bw_work_fifo *work_fifo)
{
    return work_fifo->granted - work_fifo->settled < BW_WORK_DESCS;
}

static inline void bw_work_fifo_grant(struct bw_work_fifo *work_fifo, uint64_t steps)
{
    work_fifo->granted += steps;
    bw_store(&work_fifo->counter->granted, work_fifo->granted);
}

/* How many blocks a task of this size is launched with. */
unsigned bw_task_blocks(uint64_t bytes);

/* Grants the next step, with its task. */
void bw_work_fifo_push(struct bw_work_fifo *work_fifo, const struct bw_task *task, unsigned blocks);

/* Empties every work descriptor. A kernel may be reading them meanwhile. */
void bw_work_fifo_clear(struct bw_work_fifo *work_fifo);

byway_status bw_stream_ops_flush(struct bw_stream_ops *stream_ops);

/* A full list is flushed first. If that flush fails, the next flush returns the error. */
static inline void bw_stream_ops_add(struct bw_stream_ops *stream_ops, struct bw_flag_step step)
{
    if (stream_ops->count == BW_FLAG_STEPS)
        stream_ops->status = bw_stream_ops_flush(stream_ops);
    stream_ops->flags[stream_ops->count++] = step;
}

static inline void bw_stream_ops_flag(struct bw_stream_ops *stream_ops, bool wait, uint64_t address,
                                      uint64_t value)
{
    bw_stream_ops_add(stream_ops, (struct bw_flag_step){wait, address, value});
}

byway_status bw_stream_ops_launch(struct bw_stream_ops *stream_ops, enum bw_kernel kernel,
                                  unsigned blocks, const void *args);
byway_status bw_stream_ops_copy(struct bw_stream_ops *stream_ops, uint64_t to, uint64_t from,
                                uint64_t bytes);

/* The first enqueues the next step's write of `reached`. The second also enqueues its wait for
 * `granted`. */
void bw_stream_ops_announce(struct bw_stream_ops *stream_ops);
void bw_stream_ops_step(struct bw_stream_ops *stream_ops);

/* The kernel for the step just enqueued. */
byway_status bw_stream_ops_task(struct bw_stream_ops *stream_ops, unsigned blocks);

/* After the last step of a call: holds the stream if the group has failed. */
static inline void bw_stream_ops_hold(struct bw_stream_ops *stream_ops, const byway_group *group,
                                      unsigned kind)
{
    bw_stream_ops_add(stream_ops, bw_hold_step(group, kind));
}

/* After the last step of a call in a graph, and after its hold, at which `reached` shows it. */
void bw_stream_ops_reset(struct bw_stream_ops *stream_ops);

#endif
