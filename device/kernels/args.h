/* The kernels' arguments. Each kernel takes one struct, and does nothing if that is all zero. */
#ifndef BW_DEVICE_KERNELS_ARGS_H
#define BW_DEVICE_KERNELS_ARGS_H

#include "relay.h"

#define BW_KERNEL_THREADS 512

/* X(kernel, its argument), in the order of enum bw_kernel. */
#define BW_KERNELS(X)                            \
    X(byway_copy, struct bw_copy_args)           \
    X(byway_bulk, struct bw_bulk_args)           \
    X(byway_exchange, struct bw_exchange_args)   \
    X(byway_exchange_pair, struct bw_pair_args)  \
    X(byway_task, struct bw_task_args)           \
    X(byway_screen, struct bw_screen_args)       \
    X(byway_number, struct bw_number_args)       \
    X(byway_stage, struct bw_stage_args)         \
    X(byway_stage_average, struct bw_stage_args) \
    X(byway_one_shot, struct bw_one_shot_args)

/* A copy that never waits. */
struct bw_copy_args {
    bw_u64 to;
    bw_u64 from;
    bw_u64 bytes;
    bw_u64 poison; /* if set, a flag that stops the copy when it is nonzero */
    /* If set, the peer's signature. When that names device memory, these two are used instead. */
    bw_u64 signature;
    bw_u64 device_to;
    bw_u64 device_from;
    bw_u64 copying; /* if set, a flag that is 1 while the kernel runs */
};

/* A copy at the GPU's full speed, given a block for each BW_BULK_TILE. */
struct bw_bulk_args {
    bw_u64 to; /* all three are multiples of 16 */
    bw_u64 from;
    bw_u64 bytes;
    bw_u64 poison; /* as above, but in device memory, and constant during the launch */
    bw_u64 copying;
};

#define BW_BULK_TILE (16UL << 10)

/* Consecutive messages at one end of one channel. */
struct bw_run {
    bw_u64 channel;
    bw_u64 lane;      /* this rank's */
    bw_u64 peer_lane; /* the peer's, as mapped here */
    bw_u64 works;     /* a struct bw_work for each message, indexed like the channel's arrays */
    bw_u64 number;    /* the first message's */
    bw_u64 position;
    bw_u64 peer_position; /* as it stood at the launch, which may save reading it */
    struct bw_work first; /* saves reading it from host memory */
    unsigned capacity;    /* of the host ring; a power of two */
    unsigned slot_bytes;
    unsigned short count;
    unsigned char role;
    unsigned char blocks;         /* a power of two */
    unsigned char peer_is_device; /* for the first message; 0 if not known */
    unsigned char managed;        /* a buffer may be memory that a CPU reads directly */
};

#define BW_RUNS 16

/* What a kernel stores in the poison word: its patience has ended, or see the ledger's `finding`.
 */
#define BW_POISON_PATIENCE (~0UL)
#define BW_POISON_SIZES (~1UL)
#define BW_POISON_NAN (~2UL)

/*
 * An operation on a stream ends by waiting while its hold's state is BW_STREAMS_HELD. A rank that
 * fails sets that state, for itself and for every peer whose memory it maps, before anything else.
 *
 * A stream's own wait reads the state. A kernel trusts a reading for BW_LEASE_NS. So a failing rank
 * lets its streams drain, which can put garbage where a peer's kernel reads, only after
 * BW_DRAIN_DELAY_NS.
 */
enum {
    BW_STREAMS_HELD,
    BW_STREAMS_RUN,
    BW_STREAMS_RELEASED, /* the group has failed, and the program knows */
};

#define BW_LEASE_NS 500000L
#define BW_DRAIN_DELAY_NS 5000000L

/* The host knows of every posted operation, but not of a graph's launches. So each has a hold. */
enum {
    BW_HOLD_POSTED,
    BW_HOLD_GRAPHS,
    BW_HOLDS,
};

struct bw_hold {
    bw_u64 state;
    bw_u64 in_kernel; /* a kernel is waiting for the state */
};

/* In a rank's pinned host memory. The `poison` of a kernel that can fail is its address. */
struct bw_failure_flags {
    bw_u64 poison;        /* stops this rank's kernels */
    bw_u64 hold_limit_ns; /* a kernel that has held its stream for this long traps */
    struct bw_hold holds[BW_HOLDS];
};

struct bw_exchange {
    bw_u64 poison;
    bw_u64 patience_ns; /* the longest spin, in case the watchdog is not there to end it */
    unsigned count;
    unsigned letters; /* every run is one letter that may be passed promptly */
};

/* Runs that proceed side by side, each on its own blocks. They spin while they wait. */
struct bw_exchange_args {
    struct bw_exchange exchange;
    struct bw_run runs[BW_RUNS];
};

/* The start of the same, for one or two runs: large arguments make a launch slower. */
struct bw_pair_args {
    struct bw_exchange exchange;
    struct bw_run runs[2];
};

/* Does a task that the CPU has written to pinned memory. It never waits. */
struct bw_task_args {
    bw_u64 order;   /* a struct bw_order_sheet */
    bw_u64 copying; /* as for a copy */
};

/* Looks for the first NaN. If there is one, it fills in the ledger's `finding` and poisons. */
struct bw_screen_args {
    bw_u64 address;
    bw_u64 count;
    bw_u64 ledger;
    bw_u64 poison;
    struct bw_finding finding; /* with the index of the first element */
    unsigned char type;
};

/* What every kernel of a fused stage is told. */
struct bw_turn {
    bw_u64 ledger;
    bw_u64 panel;
    bw_u64 poison;
    bw_u64 patience_ns;
    bw_u64 id;        /* the stage's, or 0 if byway_number() has left it on the panel */
    bw_u64 seal;      /* see BW_CHECK() */
    bw_u64 completes; /* if set, what the ledger's `completed` becomes */
    struct bw_arithmetic arithmetic;
    unsigned char ends_call;
    unsigned char hold; /* BW_HOLD_POSTED or BW_HOLD_GRAPHS */
};

/* Numbers a stage by the ledger, when the stream reaches it. */
struct bw_number_args {
    struct bw_turn turn;
    bw_u64 summary[2];
    unsigned char stage;
    unsigned char starts_call;
};

/* A peer of a fused stage. */
struct bw_tie {
    bw_u64 near;  /* this rank's struct bw_inbox for the peer */
    bw_u64 far;   /* the peer's for this rank, as mapped here */
    bw_u64 input; /* this rank's buffers as the peer has them mapped, or 0 */
    bw_u64 output;
    bw_u64 sends; /* bytes, over the whole stage */
    bw_u64 receives;
};

/* Block b does rounds b, b + blocks and so on, through BW_STAGE_SLOTS slots of its own. */
struct bw_stage_args {
    struct bw_turn turn;
    bw_u64 input;
    bw_u64 output;
    bw_u64 longest; /* of the moves */
    unsigned piece;
    unsigned char move_count;
    unsigned char tie_count;
    unsigned char checks_hold; /* first, since some rank of its island shares no memory with it */
    unsigned char peers[BW_FUSED_PEERS];   /* as indices of `ties` */
    unsigned char weights[BW_FUSED_PEERS]; /* of what each sends; an own operand's is 1 */
    int ranks[BW_FUSED_RANKS - 1];
    struct bw_tie ties[BW_FUSED_RANKS - 1];
    struct bw_move moves[BW_FUSED_MOVES];
};

/* An all-reduce of at most BW_SMALL bytes, in one block and one hop. */
struct bw_one_shot_args {
    struct bw_turn turn;
    bw_u64 input;
    bw_u64 output;
    unsigned bytes;
    unsigned char peer_count;
    unsigned char own_at;
    unsigned char flags;   /* BW_MOVE_SCALE */
    unsigned char managed; /* as in struct bw_run */
    bw_u64 near[BW_FAN - 1];
    bw_u64 far[BW_FAN - 1];
};

#endif
