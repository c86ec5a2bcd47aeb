/*
 * A rank's progress counters and flight recorder for collectives. CPUs and kernels share this
 * layout.
 */
#ifndef BW_DEVICE_KERNELS_COLL_COUNTERS_H
#define BW_DEVICE_KERNELS_COLL_COUNTERS_H

#include "conn.h"

/* Collectives are numbered from 1, in the order in which they run. A stage's id is the same on
 * every rank, and grows. */
#define BW_STAGE_ID(number, stage) ((number) << 3 | (stage))
#define BW_CALL_NUMBER(id) ((id) >> 3)
#define BW_CALL_END(id) ((id) | 7)

/* A call's seal includes the history of all before it. So ranks whose calls differed, but only
 * sent, get no further than their next receive, on whichever FIFO. */
#define BW_HISTORY_AFTER(seal) ((seal)*0xBF58476D1CE4E5B9UL)

/* Where a rank's collectives stand. */
struct bw_call_position {
    bw_u64 number; /* of the latest */
    bw_u64 history;
};

/* The flight recorder. A reader tells a whole entry by its checksum, so a writer needs no fence. */
#define BW_LOG 256
struct bw_log_entry {
    bw_u64 number;
    bw_u64 summary[2];
    bw_u64 checksum;
};
#define BW_LOG_CHECKSUM(number, first, second) \
    BW_MOVE_CHECK(BW_STAGE_CHECK((first)*0xBF58476D1CE4E5B9UL, number), (second) ^ (second) >> 32)

/* Why a kernel has failed its group. */
struct bw_kernel_finding {
    bw_u64 number; /* of the call */
    bw_u64 summary[2];
    bw_u64 index;    /* of a NaN */
    bw_u64 state;    /* the connection's struct bw_conn_state, which names the peer */
    bw_u64 sizes[2]; /* by role */
};

/* Whichever executor runs a stage writes these. */
struct bw_coll_counters {
    bw_u64 entered;   /* the id of the latest stage that has begun */
    bw_u64 finished;  /* likewise, that is over; BW_CALL_END() after a call's last stage */
    bw_u64 completed; /* how many of the calls with a request are over, well or not */
    bw_u64 progress;  /* changes as data moves */
    bw_u64 clean;     /* 1, or 0 to park the stream that has found a NaN until all ranks know */
    bw_u64 started;   /* the id of the latest stage all of whose blocks are running */
    bw_u64 copying; /* nonzero while a task's kernel runs, if the rank has a link that can stall */
    bw_u64 completed_at_failure; /* as `done_at_failure` in channel.h */
    bw_u64 pad[8];
    struct bw_kernel_finding finding;
    struct bw_log_entry log[BW_LOG]; /* by number */
};

#endif
