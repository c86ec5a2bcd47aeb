/* What can be put on a stream, and running it a step at a time. */
#ifndef BW_TESTS_SIM_CORE_WORK_H
#define BW_TESTS_SIM_CORE_WORK_H

#include "tests/sim/core/link.h"

enum bw_sim_work_kind {
    /* These run at the head of their hardware queue, and hold up all that is behind them. */
    BW_SIM_MARK, /* waits for `after`, if that is set */
    BW_SIM_FLAGS,
    BW_SIM_CALL,
    /* These leave the queue when they start. */
    BW_SIM_COPY,
    BW_SIM_KERNEL,
};

/* Reached when a stream has finished this many entries. It stays valid for ever. */
struct bw_sim_point {
    struct bw_sim_stream *stream;
    uint64_t count;
};

/* The data of BW_SIM_FLAGS is an array of these. */
struct bw_sim_flag {
    enum {
        BW_SIM_STORE,
        BW_SIM_AWAIT,          /* until the flag is at least `value` */
        BW_SIM_AWAIT_WRAPPING, /* the same, by the sign of the difference */
    } action;
    uint64_t address;
    uint64_t value;
};

struct bw_sim_copy {
    uint64_t to;
    uint64_t from;
    uint64_t bytes; /* that are left */
    bool to_pageable;
    bool from_pageable;
    bool synchronous;
    bool pinned;         /* one end is pinned host memory, and the other is device memory */
    bw_time arrival;     /* when the next chunk has crossed its link; 0 before it sets out */
    bw_time paced_until; /* it does not end before this */
};

struct bw_sim_launch {
    void (*kernel)(const void *args);
    unsigned blocks;
    unsigned started;
    unsigned resident;
    struct bw_sim_block *running;
};

struct bw_sim_work {
    enum bw_sim_work_kind kind;
    union {
        struct bw_sim_point after;
        struct {
            unsigned done;
            unsigned count;
        } flags;
        /* Polled, with the entry's data and bw_sim_engine_lock held, until it returns true. */
        bool (*call)(struct bw_sim_context *context, void *data);
        struct bw_sim_copy copy;
        struct bw_sim_launch launch;
    };
};

/* What one sweep over a context's work found. */
struct bw_sim_pulse {
    bool moved;
    bool polling;    /* something waits for memory to change */
    bw_time wake_at; /* something waits for this time; or BW_SIM_NEVER */
};

/* These check work before it is submitted. */
int bw_sim_check_flag(const struct bw_sim_context *context, const struct bw_sim_flag *flag);
int bw_sim_prepare_copy(const struct bw_sim_context *context, uint64_t to, uint64_t from,
                        size_t bytes, struct bw_sim_work *work);

/* These run on the context's engine, never block, and return true when the work has ended. */
bool bw_sim_step_flags(struct bw_sim_context *context, struct bw_sim_work *work,
                       const struct bw_sim_flag *flags, struct bw_sim_pulse *pulse);
bool bw_sim_step_copy(struct bw_sim_context *context, struct bw_sim_copy *copy,
                      struct bw_sim_pulse *pulse);
bool bw_sim_step_launch(struct bw_sim_context *context, struct bw_sim_launch *launch,
                        const void *args, struct bw_sim_pulse *pulse);

#define BW_SIM_MAX_ARGUMENT 4096 /* bytes, in CUDA and HIP */

struct bw_sim_kernel {
    const char *name;
    void (*run)(const void *args);
    size_t args_bytes;
};

/* The kernel of kernels.cl with this name, or NULL. */
const struct bw_sim_kernel *bw_sim_kernel_named(const char *name);

#endif
