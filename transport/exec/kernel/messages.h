/*
 * The kernel executor for sends and receives of device memory: one launch runs any number of them.
 */
#ifndef BW_TRANSPORT_EXEC_KERNEL_MESSAGES_H
#define BW_TRANSPORT_EXEC_KERNEL_MESSAGES_H

#include "transport/exec/method.h"

extern const struct bw_method bw_kernel_method; /* one kernel, for the runs of several ends */

/* Consecutive calls of one end, linked by `next`. */
struct bw_message_run {
    const struct bw_call *first;
    unsigned count;
    unsigned turn;   /* as in struct bw_run */
    unsigned blocks; /* the launch sets this */
};

/* The runs are of one group, whose device is entered, and are put in another order. Unless they
 * are captured, they have been numbered. */
byway_status bw_kernel_messages(struct bw_message_run *runs, unsigned count, void *stream,
                                uint64_t stream_id);

#endif
