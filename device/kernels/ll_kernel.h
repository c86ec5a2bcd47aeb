/*
 * The argument of byway_ll(), which runs work that is only one LL stage for each run, with at most
 * a sum of floats. That is what a server's decode step waits for.
 *
 * byway_execute() can run the same work. But a thread's code takes some ten cycles an instruction,
 * and finding its way through work.h's general form costs that kernel 5 us on an H200. Here the
 * host has worked out all that it can.
 */
#ifndef BW_DEVICE_KERNELS_LL_KERNEL_H
#define BW_DEVICE_KERNELS_LL_KERNEL_H

#include "conn.h"

#define BW_LL_RUNS 4
#define BW_LL_MOVES 16
#define BW_LL_EDGES 28

struct bw_ll_run {
    bw_u64 sync;
    bw_u64 id; /* if it is late, only its stage's index */
    bw_u64 seal;
    bw_u64 entered; /* the addresses of its progress counters */
    bw_u64 started;
    bw_u64 finished;
    unsigned char first_block;
    unsigned char blocks;
    unsigned char first_move;
    unsigned char end_move;
    unsigned char first_edge;
    unsigned char end_edge;
    unsigned short lanes;
};

struct bw_ll_move {
    bw_u64 own; /* these two are 0 where it has none */
    bw_u64 kept;
    unsigned bytes;
    unsigned char first_edge; /* its senders, and then its receivers */
    unsigned char from_count;
    unsigned char to_count;
    unsigned char own_at;
};

enum {
    BW_LL_SENDS = 1,
    BW_LL_CLOSES = 2,     /* it is the stage's last use of its FIFO */
    BW_QUICK_ON_HOST = 4, /* its slots are in host memory */
};

struct bw_ll_edge {
    bw_u64 slots;
    bw_u64 first; /* the number of its first chunk; if it is late, counted from the position */
    bw_u64 state; /* as in struct bw_connector */
    bw_u64 head;
    unsigned char count_shift;
    unsigned char flags;
};

/* For a message: as BW_SEGMENT_CHOOSES. Its edge has the device's slots. */
struct bw_ll_choice {
    bw_u64 signature; /* the address of the peer's, or 0 if there is nothing to choose */
    bw_u64 host_slots;
    bw_u64 hello; /* a sender's to wait for, or a receiver's to store; or 0 */
};

/* For a collective. */
struct bw_ll_call {
    bw_u64 counters;
    bw_u64 completes;
    bw_u64 number_at; /* 0 unless it is late */
    bw_u64 mirror;
    bw_u64 summary[2];
};

struct bw_ll_args {
    unsigned char run_count;
    unsigned char edge_count; /* a launch need pass no more than these */
    unsigned char type;
    unsigned char hold;
    unsigned char managed;
    unsigned char is_call;
    struct bw_ll_run runs[BW_LL_RUNS];
    bw_u64 abort_flag;
    bw_u64 timeout_ns;
    bw_u64 lease;
    union {
        struct bw_ll_call call;
        struct bw_ll_choice choices[BW_LL_RUNS];
    };
    struct bw_ll_move moves[BW_LL_MOVES];
    struct bw_ll_edge edges[BW_LL_EDGES];
};

#endif
