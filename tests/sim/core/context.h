/*
 * The part of a simulated GPU that is no vendor's own. Each stand-in library links a private copy
 * of tests/sim/core, and adds its vendor's entry points and rules.
 *
 * "GPU" always means an index of tests/sim/machine.h, and never an ordinal.
 */
#ifndef BW_TESTS_SIM_CORE_CONTEXT_H
#define BW_TESTS_SIM_CORE_CONTEXT_H

#include <stdatomic.h>
#include <stddef.h>

#include "base/util.h"
#include "tests/sim/counts.h"
#include "tests/sim/machine.h"

/* What the core's `int` functions return. The numbers are those that CUDA and HIP share. */
enum {
    BW_SIM_OK = 0,
    BW_SIM_INVALID_VALUE = 1,
    BW_SIM_OUT_OF_MEMORY = 2,
    BW_SIM_NOT_INITIALIZED = 3,
    BW_SIM_DEVICE_UNAVAILABLE = 46,
    BW_SIM_MAP_FAILED = 205,
    BW_SIM_PEER_ACCESS_UNSUPPORTED = 217,
    BW_SIM_OPERATING_SYSTEM = 304,
    BW_SIM_INVALID_HANDLE = 400,
    BW_SIM_ILLEGAL_STATE = 401,
    BW_SIM_NOT_READY = 600,
    BW_SIM_ILLEGAL_ADDRESS = 700,
    BW_SIM_HOST_MEMORY_ALREADY_REGISTERED = 712,
    BW_SIM_CAPTURE_UNSUPPORTED = 900,
    BW_SIM_CAPTURE_INVALIDATED = 901,
    BW_SIM_CAPTURE_MERGE = 902,
    BW_SIM_CAPTURE_UNMATCHED = 903,
    BW_SIM_CAPTURE_UNJOINED = 904,
    BW_SIM_CAPTURE_ISOLATION = 905,
    BW_SIM_CAPTURE_IMPLICIT = 906,
    BW_SIM_CAPTURED_EVENT = 907,
    BW_SIM_CAPTURE_WRONG_THREAD = 908,
};

/* Returns from the calling function unless `call` succeeds. */
#define BW_SIM_TRY(call)             \
    do {                             \
        int bw_result_ = (call);     \
        if (bw_result_ != BW_SIM_OK) \
            return bw_result_;       \
    } while (0)

/* A process's hold on one GPU. There is one for each, and it lasts as long as the process. */
struct bw_sim_context {
    int gpu;
    int queues;       /* in-order hardware queues, which its streams share */
    unsigned entries; /* that a stream holds before it blocks the caller; 0 for 1,024 */
    bool serial;      /* a copy or a kernel holds up all that is behind it in its queue */
    bool one_ring;    /* all its streams' copies to and from pinned memory run in order */
    bool synchronous; /* a copy or a kernel has ended when its call returns */
    /* Each of these is complete in itself and publishes nothing, so it pairs with nothing. */
    atomic_bool created;
    atomic_uint resets;
    atomic_int error;  /* sticky */
    atomic_uint peers; /* a bit for each GPU whose BW_SIM_PLAIN memory it may use */
};

#define BW_SIM_MAX_QUEUES 32

/* A runtime calls this once, before all else. */
int bw_sim_start(int queues);

/* Succeeds once bw_sim_start() has, in this very process and not in a forked child. */
int bw_sim_started(void);

struct bw_sim_context *bw_sim_context_of(int gpu);

/* Marks the context as created, unless another process has an exclusive GPU. */
int bw_sim_context_open(int gpu);

/* Whether the link lets `gpu` map the memory of `peer`. */
int bw_sim_check_peer(int gpu, int peer);

#endif
