/* The memory through which collectives run, as the CPU and the kernels both see it. */
#ifndef BW_DEVICE_KERNELS_RELAY_H
#define BW_DEVICE_KERNELS_RELAY_H

#include "task.h"

#define BW_FUSED_RANKS 16 /* the most that a fused stage may join, directly or not */
#define BW_FUSED_MOVES 32
#define BW_FUSED_PEERS 32 /* entries of a stage's `peers` */

/* Collectives are numbered from 1, in the order in which they run. A stage's id is the same on
 * every rank, and grows. */
#define BW_STAGE_ID(number, stage) ((number) << 3 | (stage))
#define BW_CALL_NUMBER(id) ((id) >> 3)
#define BW_CALL_END(id) ((id) | 7)

/* Data is accepted only under the same check. `seal` is a digest of what ranks must agree on. */
#define BW_CHECK(seal, id) ((seal) + (id)*0x9E3779B97F4A7C15UL)

#define BW_LOG 256

struct bw_log_entry {
    bw_u64 number; /* written last */
    bw_u64 summary[2];
};

/* Why a kernel has poisoned its rank. */
struct bw_finding {
    bw_u64 number; /* of the call */
    bw_u64 summary[2];
    bw_u64 index; /* of a NaN */
    bw_u64 peer;
    bw_u64 sizes[2]; /* by role */
};

/* A rank's account of its collectives, in its home. Whoever runs a stage, CPU or GPU, writes it. */
struct bw_ledger {
    bw_u64 entered;   /* the id of the latest stage that has begun */
    bw_u64 finished;  /* and that is over; BW_CALL_END() of it after a call's last */
    bw_u64 completed; /* how many of the calls with a request are over, well or not */
    bw_u64 progress;  /* changes as data moves */
    bw_u64 clean;     /* 1, or 0 to park the stream that has found a NaN until all ranks know */
    bw_u64 started;   /* the id of the latest fused stage all of whose blocks are running */
    bw_u64 copying; /* nonzero while a task's kernel runs, if the rank has a link that can stall */
    bw_u64 completed_at_failure; /* as `done_at_failure` in channel.h */
    bw_u64 pad[8];
    struct bw_finding finding;
    struct bw_log_entry log[BW_LOG]; /* by number */
};

/* One task for the GPU. Reads of a line of host memory queue up, so few blocks share a copy. */
#define BW_TASK_COPIES 8

struct bw_order_sheet {
    struct {
        struct bw_task task;
        bw_u64 pad[9];
    } copies[BW_TASK_COPIES];
};

/* A rank's flags for its own fused kernels, in device memory. */
struct bw_panel {
    bw_u64 id;
    bw_u64 begun; /* the stage that the leading block has entered */
    bw_u64 stop;  /* a kernel has failed, so later ones do nothing */
    bw_u64 shots; /* how many one-shot kernels have run */
    bw_u64 lease; /* see hold_if_failed() */
    bw_u64 pad[11];
    bw_u64 finished[BW_BLOCKS]; /* the stage that each other block is through with */
};

/* What a kernel tells a peer's before anything else. After it, nothing of an earlier stage is left
 * in its slots. */
struct bw_greeting {
    bw_u64 check; /* written last */
    bw_u64 input;
    bw_u64 output;
    bw_u64 sends;
};

#define BW_STAGE_SLOTS 2
#define BW_MOST_PIECES (1UL << 24)
#define BW_PIECE_COUNT(id, pieces) ((id)*BW_MOST_PIECES + (pieces))

/* A one-shot kernel sends words that each hold four bytes and a tag, so it needs no fence. */
#define BW_SHOT_WORDS (BW_SMALL / 4 + 16)

/* Device memory in which one peer writes to a rank. Slots follow, at BW_INBOX_BYTES. */
struct bw_inbox {
    struct bw_greeting greeting;
    bw_u64 pad[12];
    bw_u64 sent[BW_BLOCKS]; /* by block, as BW_PIECE_COUNT() */
    bw_u64 taken[BW_BLOCKS];
    bw_u64 shots[2][BW_SHOT_WORDS]; /* used in turn; the check follows the data's room */
};

#define BW_INBOX_BYTES (64UL << 10)

#endif
