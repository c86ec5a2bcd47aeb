/*
 * A launch's work, as the host encodes it for byway_execute().
 *
 * It is a list of runs, which proceed side by side on their own blocks: one for a collective, or
 * one for each end in a batch of sends and receives. A run does its stages in order, and a message
 * is a stage of one move. A stage is one or more segments, each of which fits in shared memory.
 */
#ifndef BW_DEVICE_KERNELS_WORK_H
#define BW_DEVICE_KERNELS_WORK_H

#include "task.h"

#define BW_BLOCKS 32      /* the most that a run uses */
#define BW_GRID 64        /* the most that a launch uses */
#define BW_WORK_WORDS 242 /* fills the 2 KiB of arguments that every vendor takes */
#define BW_WORDS(type) ((unsigned)(sizeof(type) / sizeof(bw_u64)))

/* Device memory through which the blocks of a run synchronise. */
struct bw_run_sync {
    bw_u64 finished[BW_BLOCKS]; /* twice the id of each block's last stage; odd if it has failed */
    bw_u64 passed;              /* the id of the last stage that all are through with */
    bw_u64 stop;                /* the leading block has seen the group fail */
    bw_u64 bytes_in_place;      /* these two are copied to the struct bw_side */
    bw_u64 bytes_replayed;
    bw_u64 pad[12];
};

enum {
    BW_RUN_MESSAGES = 1,
    /* A graph may run first, so the kernel reads the run's number and FIFO positions from device
     * memory, and writes them back. */
    BW_RUN_LATE = 2,
};

struct bw_run {
    bw_u64 counters; /* the rank's struct bw_coll_counters; for messages, the struct bw_channel */
    bw_u64 sync;
    bw_u64 number;    /* the call's, or the first message's */
    bw_u64 number_at; /* if it is late: the struct bw_call_position, or the side's `posted` */
    bw_u64 seal;      /* of its first stage, which can so begin a moment sooner */
    bw_u64 mirror;    /* from an address of state in device memory to its pinned copy */
    bw_u64 completes; /* if set, what the progress counters' `completed` becomes */
    bw_u64 summary[2];
    struct bw_arithmetic arithmetic;
    unsigned first;       /* where its first segment starts, in words */
    unsigned first_words; /* and that segment's size */
    unsigned stage_count;
    /* If set, the graph has host buffers on the same end, which the CPU posts. The run waits until
     * the side's `turn` has this value, and clears it at its end. */
    unsigned turn;
    unsigned char first_block;
    unsigned char blocks;
    unsigned char flags;
    unsigned char index; /* of its first stage */
    unsigned char role;  /* of messages */
};

enum {
    BW_SEGMENT_LL = 1,
    BW_SEGMENT_LAST = 2,      /* of its stage */
    BW_SEGMENT_ANNOUNCES = 4, /* some connector of the stage sends a hello */
    /* A message whose peer may have either kind of memory. It has a connector and an edge for a
     * host buffer, and then for a device buffer. */
    BW_SEGMENT_CHOOSES = 8,
    BW_SEGMENT_NETWORKED = 16, /* a wait in it says nothing about the links between GPUs */
    /* The stage joins every pair of its ranks, and this rank lends its buffers to all of them. If
     * all do, no slot is used, and the chunks can be larger. */
    BW_SEGMENT_MERGES = 32,
};

/* Its connectors follow it, then its moves, and then the moves' edges. */
struct bw_segment {
    bw_u64 seal;   /* for a message, its size */
    bw_u64 span;   /* as in struct bw_stage */
    bw_u64 chunks; /* of the stage's longest move, or of the span */
    bw_u64 input;
    bw_u64 output;
    unsigned chunk;
    unsigned device_chunk; /* these two replace `chunk` and `lanes` if it chooses device memory */
    unsigned short lanes;
    unsigned char device_lanes;
    unsigned char blocks; /* that have chunks in it */
    unsigned char index;  /* of a collective's stage; for a message, its signature's flags */
    unsigned char flags;
    unsigned char widening;
    unsigned char connector_count;
    unsigned char move_count;
    unsigned short words;
    unsigned next_words;
};

enum {
    BW_CONNECTOR_SENDS = 1,
    BW_CONNECTOR_ON_HOST = 2,   /* its headers are; see BW_INLINE */
    BW_CONNECTOR_ZERO_COPY = 4, /* the peer's hello may bring an address */
    BW_CONNECTOR_ANNOUNCES = 8, /* this end sends a hello */
    BW_CONNECTOR_DRAINS = 16,   /* the stage ends only once all its chunks have been taken */
    BW_CONNECTOR_EMPTY = 32,    /* the FIFO is empty when the stage begins */
    /* The kernel sets these two. */
    BW_CONNECTOR_GREETED = 64,
    BW_CONNECTOR_BYPASSED = 128, /* the message went another way, so its slots are free again */
};

/* One end of a FIFO, for one stage. */
struct bw_connector {
    bw_u64 near; /* the struct bw_fifo_flags that this end polls */
    bw_u64 far;  /* and that it writes */
    bw_u64 slots;
    bw_u64 state;    /* its struct bw_conn_state, in device memory */
    bw_u64 position; /* of the stage's first chunk */
    bw_u64 advance;  /* the stage's chunks, in the last segment that uses the FIFO; else 0 */
    /* For zero-copy, this rank's buffer as the peer has it mapped, or 0. For LL, `ll_head`. For a
     * remote peer, the window of BW_PROXY_HELLO(). */
    bw_u64 lent;
    unsigned stride; /* how many of the stage's moves use the FIFO */
    unsigned char slot_shift;
    unsigned char count_shift;
    unsigned char counter; /* an enum bw_counter_kind */
    unsigned char flags;
};

/* One peer of one move. A move's `from` and `to` index the segment's edges. */
struct bw_work_edge {
    unsigned short order; /* among the moves that use the FIFO */
    unsigned short connector;
    unsigned short weights[2]; /* of the peer's operand, and of the rank's own */
};

/* Each segment of a long plan is a trip to host memory for every block, so they are large. */
#define BW_SEGMENT_WORDS 1000

#define BW_SEGMENT_CONNECTORS (BW_SEGMENT_WORDS / BW_WORDS(struct bw_connector))

/* A task that the CPU writes to pinned memory. Reads of one line of host memory queue up, so few
 * blocks share a copy. */
#define BW_TASK_COPIES 8
struct bw_work_desc {
    struct {
        struct bw_task task;
        bw_u64 pad[9];
    } copies[BW_TASK_COPIES];
};

#endif
