/* The work FIFO's part of a rank's state for collectives. exec/work_fifo.h says how it is used. */
#ifndef BW_TRANSPORT_GROUP_WORK_FIFO_STATE_H
#define BW_TRANSPORT_GROUP_WORK_FIFO_STATE_H

#include "transport/group/group.h"

#define BW_BOUNCE_CHUNK BW_LARGEST_HOST_CHUNK
#define BW_WORK_DESCS 8
#define BW_TOKEN_SHIFT 32

struct bw_work_counters {
    bw_u64 reached;
    bw_u64 pad0[15];
    bw_u64 granted;
    bw_u64 pad1[15];
    struct bw_work_desc descs[BW_WORK_DESCS];
};

/* A rank's private host memory. It is pinned if the rank has a GPU. */
struct bw_control_block {
    struct bw_work_counters eager;
    struct bw_work_counters replay;
    bw_u64 factor[16];
    bw_u64 strays_over; /* see bw_nan_check_abandon_send() */
    bw_u64 chunks;      /* that streams have done without the CPU */
    bw_u64 pad[14];
    unsigned char scratch[BW_SCRATCH];
    unsigned char bounce[]; /* BW_BOUNCE_CHUNK, if the GPU runs no kernels */
};

/* The CPU's side, under the group's `lock`. */
struct bw_work_fifo {
    struct bw_work_counters *counter;
    uint64_t on_gpu;
    uint64_t token;   /* in place, as the stream adds it to `reached` */
    uint64_t granted; /* the word itself can be released or reset */
    uint64_t settled; /* the steps whose ends have been acted on */
};

/* The step that the stream has reached, or 0 while `reached` holds another call's token. */
static inline uint64_t bw_work_fifo_reached(const struct bw_work_fifo *work_fifo)
{
    uint64_t reached = bw_load(&work_fifo->counter->reached);
    if (work_fifo->token && (reached ^ work_fifo->token) >> BW_TOKEN_SHIFT)
        return 0;
    return reached - work_fifo->token;
}

/* The stream is parked at the next step. */
static inline bool bw_work_fifo_is_waited_at(const struct bw_work_fifo *work_fifo)
{
    return bw_work_fifo_reached(work_fifo) > work_fifo->granted;
}

/* The posting thread's side: enqueues work on one stream, and batches flag operations into one
 * driver call. */
struct bw_stream_ops {
    struct bw_device *device;
    void *stream;
    uint64_t counter; /* on the GPU */
    uint64_t copying; /* for tasks: see bw_execute_args */
    uint64_t token;
    uint64_t step;    /* the latest that was enqueued */
    bool announced;   /* that the stream has reached the one after */
    unsigned entries; /* that it has put in the driver's queue */
    unsigned count;
    byway_status status;
    struct bw_flag_step flags[BW_FLAG_STEPS];
};

#endif
