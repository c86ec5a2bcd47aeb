/* The kernels' arguments. Each kernel takes one struct, and does nothing if that is all zero. */
#ifndef BW_DEVICE_KERNELS_ARGS_H
#define BW_DEVICE_KERNELS_ARGS_H

#include "channel.h"
#include "coll_counters.h"
#include "ll_kernel.h"
#include "work.h"

#define BW_KERNEL_THREADS 512

/* X(kernel, its argument), in the order of enum bw_kernel. */
#define BW_KERNELS(X)                         \
    X(byway_copy, struct bw_copy_args)        \
    X(byway_bulk, struct bw_bulk_args)        \
    X(byway_spans, struct bw_spans_args)      \
    X(byway_screen, struct bw_nan_check_args) \
    X(byway_execute, struct bw_execute_args)  \
    X(byway_ll, struct bw_ll_args)

/* A copy that never waits. */
struct bw_copy_args {
    bw_u64 to;
    bw_u64 from;
    bw_u64 bytes;
    bw_u64 abort_flag; /* if set, a flag that stops the copy when it is nonzero */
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
    bw_u64 abort_flag; /* as above, but in device memory, and constant during the launch */
    bw_u64 copying;
};

#define BW_BULK_TILE (16UL << 10)

/* One of a list of copies. Setting `bytes` to 0 cancels it, unless it has begun. */
struct bw_span {
    bw_u64 to;
    bw_u64 from;
    bw_u64 bytes; /* less than 4 GiB */
};

/* Copies a list, with a team of threads for each span. It never waits. */
struct bw_spans_args {
    bw_u64 spans; /* in pinned memory */
    bw_u64 count;
    /* If this is set, every span has that size, and `spans` is two arrays of 32-bit indices, each
     * padded to an even count. They lead into these tables of addresses, for `to` and `from`. */
    bw_u64 bytes;
    bw_u64 to_table;
    bw_u64 from_table;
};

#define BW_CANCELLED_INDEX 0xFFFFFFFFU /* in the first array */

#define BW_BLOCK_SPANS 16UL /* that a block copies side by side */

/* Why a kernel has set the abort flag. For sizes and NaNs, the progress counters' `finding` has the
 * details. */
#define BW_ABORT_TIMEOUT (~0UL)
#define BW_ABORT_SIZES (~1UL)
#define BW_ABORT_NAN (~2UL)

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

/* The host knows of every posted operation, but not of a graph's launches. So posted operations and
 * graphs have separate holds. */
enum {
    BW_HOLD_POSTED,
    BW_HOLD_GRAPHS,
    BW_HOLDS,
};

struct bw_hold {
    bw_u64 state;
    bw_u64 in_kernel; /* a kernel is waiting for the state */
};

/* In a rank's pinned host memory. The `abort_flag` of a kernel that can fail is its address. */
struct bw_failure_flags {
    bw_u64 abort_flag;    /* stops this rank's kernels */
    bw_u64 hold_limit_ns; /* a kernel that has held its stream for this long traps */
    struct bw_hold holds[BW_HOLDS];
};

/* Looks for the first NaN. If there is one, the kernel fills in the progress counters' `finding`
 * and sets the abort flag. */
struct bw_nan_check_args {
    bw_u64 address;
    bw_u64 count;
    bw_u64 counters;
    bw_u64 abort_flag;
    struct bw_kernel_finding finding; /* with the index of the first element */
    unsigned char type;
};

/* A launch's runs: see work.h. With no run, the kernel does one struct bw_task, which never
 * waits. */
struct bw_execute_args {
    bw_u64 abort_flag;
    bw_u64 timeout_ns; /* the longest spin, in case the monitor is not there to end it */
    bw_u64 lease;      /* see hold_if_failed() */
    bw_u64 copying;    /* for a task, as for a copy */
    bw_u64 work;       /* pinned memory that replaces `words`; for a task, a struct bw_work_desc */
    unsigned short run_count;
    unsigned short word_count;
    unsigned char hold;          /* BW_HOLD_POSTED or BW_HOLD_GRAPHS */
    unsigned char checks_hold;   /* first, since some rank of its node shares no memory with it */
    unsigned char managed;       /* a buffer may be memory that a CPU reads directly */
    unsigned char stride;        /* beyond this many runs, a block takes several in turn */
    unsigned char runs[BW_GRID]; /* by block */
    union {
        bw_u64 words[BW_WORK_WORDS]; /* a launch need pass only `word_count` of them */
        struct bw_run inline_runs[BW_WORK_WORDS / BW_WORDS(struct bw_run)];
    };
};

#endif
