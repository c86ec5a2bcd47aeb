/*
 * A rank's state for collectives.
 *
 * A call is run by one kernel, by a stream that waits on the FIFOs' flags, or by the CPU
 * (exec/cpu/), which does the arithmetic itself or has a stream do it. The executor that runs a
 * call updates the progress counters. The posting thread enqueues all the GPU work
 * (enqueue/coll_steps.c).
 */
#ifndef BW_TRANSPORT_GROUP_COLL_STATE_H
#define BW_TRANSPORT_GROUP_COLL_STATE_H

#include "transport/group/coll_status.h"
#include "transport/group/group.h"
#include "transport/group/work_fifo_state.h"
#include "transport/plan/steps.h"

/* Calls in flight. The log must still hold one when the slowest rank comes to it. */
#define BW_CALLS 192

enum bw_runner_kind {
    BW_BY_CPU,
    BW_BY_STREAM_FENCE, /* the CPU, while a stream waits */
    BW_BY_TASKS,        /* the CPU, which gives a waiting stream a task for each chunk */
    BW_BY_BOUNCE,       /* the CPU, on copies that the stream makes: the GPU runs no kernels */
    BW_BY_STREAM,       /* these two need no CPU */
    BW_BY_KERNEL,
};

static inline bool bw_runs_kernels(enum bw_runner_kind runner_kind)
{
    return runner_kind == BW_BY_TASKS || runner_kind >= BW_BY_STREAM;
}

/* A collective call whose executor has been chosen. */
struct bw_coll_call {
    struct bw_coll_plan *plan;
    uint64_t ticket; /* its request's; 0 in a graph */
    uint64_t number; /* 0 if it is numbered when it begins */
    enum bw_runner_kind runner_kind;
    bool held; /* its poster is still reading the plan */
};

static inline unsigned bw_coll_call_hold(const struct bw_coll_call *coll_call)
{
    return coll_call->ticket ? BW_HOLD_POSTED : BW_HOLD_GRAPHS;
}

enum bw_run_phase {
    BW_ARRIVING,
    BW_CHECKING_NAN,
    BW_MOVING,
    BW_DRAINING,
};

/* The CPU executor's state in its current call. */
struct bw_runner {
    struct bw_coll_call *coll_call; /* NULL between calls */
    struct bw_work_fifo *work_fifo;
    enum bw_run_phase phase;
    unsigned stage;
    uint64_t id;
    uint64_t seal; /* with the history */
    uint64_t check;
    struct bw_cursor cursor;
    struct bw_cursor chunks[BW_WORK_DESCS]; /* by step, of the tasks that the GPU has */
};

static inline const struct bw_stage *bw_runner_stage(const struct bw_runner *runner)
{
    return &runner->coll_call->plan->stages[runner->stage];
}

/* The enqueuing of one group's share of a batch. */
struct bw_enqueue {
    struct bw_coll *next;
    size_t index; /* in the batch */
    bool aside;   /* the work goes on `own_stream`, as a side stream */
    struct bw_coll_call coll_call;
    struct bw_coll_call *queued; /* its place in the CPU's queue */
    bool kept_by_graph;          /* a graph keeps its plan */
    bool open;                   /* `coll_call` is being enqueued */
    bool checking_nan;
    bool entered; /* the write of the counters' `entered` has been enqueued */
    unsigned stage;
    struct bw_cursor cursor;
    struct bw_stream_ops stream_ops;
    uint64_t stream_id;
};

/* Only the monitor uses it. See monitor/hang_detector.c. */
struct bw_hang_detector;

struct bw_coll {
    struct bw_source source;
    struct bw_coll_counters *counters;
    struct bw_link_table *link_table;

    struct bw_control_block *control_block;
    size_t control_block_bytes;
    uint64_t control_block_on_gpu;

    uint64_t copying; /* the GPU's address of the counters' `copying`; or 0 */
    void *own_stream;
    uint64_t own_stream_id;
    void *order; /* an event: see enqueue/launch_order.h */

    /* Under the group's `lock`. */
    struct bw_work_fifo eager;
    struct bw_work_fifo replay;
    struct bw_runner runner;
    uint64_t proxy_until; /* the latest call that has a remote peer, while it is unfinished; or 0 */
    bool proxy_serves_stream;
    struct bw_coll_call calls[BW_LOG]; /* a queue */
    uint64_t calls_in;
    uint64_t calls_out;

    /* A graph may come between calls, so they follow `order`, and are numbered as they begin. It
     * may be read without the lock, and orders nothing. */
    atomic_bool late;
    bool checks_hold; /* as in struct bw_execute_args */
    struct bw_graph_resources *graph_resources;
    pthread_t posters[BW_LOG]; /* by ticket */
    pthread_t capturer;        /* of the latest graph */

    /* Stored under that lock, and read anywhere with bw_load(). */
    bw_u64 posted;        /* calls with a request */
    bw_u64 gpu_until;     /* the latest of them that is on a stream */
    bw_u64 stream_until;  /* and that is on a caller's */
    bw_u64 cpu_stage;     /* the id of the latest stage that the CPU has begun */
    bw_u64 good;          /* these succeeded; any thread may raise it */
    bw_u64 finished_well; /* the counters' `finished` before any failure; likewise */
    bw_u64 replayed_end;  /* the struct bw_end whose task a graph has next, or 0 */
    bw_u64 proxied;       /* rises whenever the proxy moves bytes */
    bw_u64 has_lent;      /* a peer's kernel has been given a caller's buffer */
    bw_u64 blanked;       /* the group has failed, and no work descriptor holds a task any more */

    /* Held while a batch or GPU work is posted, waits for room included. */
    pthread_mutex_t post_lock;
    struct bw_enqueue enqueue;
    struct bw_capture_stream *capture_streams;
    uint64_t steps;       /* put on streams for the eager work FIFO */
    uint64_t chunks;      /* and for BW_BY_STREAM */
    uint64_t last_ticket; /* of the latest call on a stream */
    uint64_t last_stream;

    pthread_mutex_t nan_check_lock; /* over the sends' bounce buffer */
    pthread_mutex_t stray_lock;
    bw_u64 strays; /* checks of sends that failed; stored under that lock */

    struct bw_hang_detector *hang_detector;
};

static inline uint64_t bw_coll_counters_on_gpu(const byway_group *group, size_t offset)
{
    return group->shared.shared_block_on_gpu + offsetof(struct bw_shared_block, counters) + offset;
}

#endif
