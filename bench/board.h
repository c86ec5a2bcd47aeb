/* The memory that the driver shares with the ranks of one row: settings, results and flags. */
#ifndef BW_BENCH_BOARD_H
#define BW_BENCH_BOARD_H

#include <stdalign.h>

#include "base/deadline.h"
#include "base/status.h"
#include "device/device.h"

#define BW_ROUNDS_MAX 99
#define BW_CONTENDERS_MAX 5
#define BW_ROW_THREADS 4 /* the most in a row whose ranks are threads */
#define BW_RING_SLOTS 4
#define BW_RING_CHUNK (4 * BW_MIB)

struct bw_settings {
    unsigned rounds;
    bw_time run_time; /* for one contender in one round */
    bw_time limit;    /* for one launch of a row's ranks */
    bool small;
    uint64_t bytes; /* if not 0, in place of the row's size */
    bool simulated; /* the whole benchmark runs under scripts/simulate */
};

/* What one contender scored, a sample for each round. */
struct bw_series {
    unsigned count;
    double samples[BW_ROUNDS_MAX];
    char note[256]; /* its version, or why it has no samples */
};

/* Written by rank 0, apart from `error`, and read by the driver once the ranks have exited. */
struct bw_outcome {
    struct bw_series series[BW_CONTENDERS_MAX];
    struct bw_series posting; /* Byway's time to post a put or a get, in microseconds */
    struct bw_gpu_id gpu;
    char skipped[BW_ERROR_MAX];
    char error[BW_ERROR_MAX];
};

/* A counter with one writer, far enough from the others that prefetching does not join them. */
struct bw_flag {
    alignas(256) _Atomic uint64_t count;
    uint64_t payload;
};

enum bw_flag_name {
    BW_FLAG_HOP,                                         /* one for each rank */
    BW_FLAG_DEVICE_HOP = BW_FLAG_HOP + 2,                /* likewise */
    BW_FLAG_PINNED_HOP = BW_FLAG_DEVICE_HOP + 2,         /* likewise */
    BW_FLAG_MEET = BW_FLAG_PINNED_HOP + 2,               /* one for each rank */
    BW_FLAG_STREAM_RING = BW_FLAG_MEET + BW_ROW_THREADS, /* chunks filled, then chunks emptied */
    BW_FLAG_HOST_RING = BW_FLAG_STREAM_RING + 2,
    BW_FLAG_STOP = BW_FLAG_HOST_RING + 2, /* not zero: kernels must not spin any more */
    BW_FLAG_COUNT,
};

/* For the raw floors. GPU rows pin it. */
struct bw_commons {
    alignas(4096) unsigned char ring[BW_RING_SLOTS][BW_RING_CHUNK];
    struct bw_flag flags[BW_FLAG_COUNT];
};

struct bw_board {
    unsigned row;
    struct bw_settings settings;
    bw_time deadline;
    atomic_flag has_error; /* guards no data: it picks the one writer of outcome.error */
    struct bw_outcome outcome;
    struct bw_commons commons;
};

/* A zeroed board, which other processes can map at `path` until *fd is closed. */
byway_status bw_board_create(char *path, size_t size, int *fd, struct bw_board **board);
byway_status bw_board_map(const char *path, struct bw_board **board);
void bw_board_unmap(struct bw_board *board);

/* Records the calling thread's last error, unless a failure is on the board already. */
void bw_board_fail(struct bw_board *board);

#endif
