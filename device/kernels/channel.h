/*
 * The channel: shared memory in which the sender and the receiver of a connection publish the sizes
 * and the progress of their messages.
 */
#ifndef BW_DEVICE_KERNELS_CHANNEL_H
#define BW_DEVICE_KERNELS_CHANNEL_H

#include "conn.h"

#define BW_WINDOW 1024 /* messages that one connection can have in flight */

/* A signature describes one end's call in a single word, so that it is never seen in part: the
 * size, these flags, and which lap of the window it belongs to. */
#define BW_SIZE_MAX ((1UL << 48) - 1)
#define BW_SIGN_DEVICE (1UL << 48)    /* the buffer is device memory */
#define BW_SIGN_OFFER (1UL << 49)     /* the peer's stream may copy it in place; see `offers` */
#define BW_SIGN_JOINED (1UL << 50)    /* its stream reaches it together with the message before */
#define BW_SIGN_GPUDIRECT (1UL << 51) /* the proxy finds its chunks in device memory */
#define BW_SIGN_LAP(number) (((number) / BW_WINDOW | 2048) << 52) /* never 0 */
#define BW_SIGNS(signature, number) ((signature) >> 52 == BW_SIGN_LAP(number) >> 52)

/* One end's progress counters, in messages unless they say otherwise. */
struct bw_side {
    bw_u64 arrived; /* its stream has reached them */
    /* All the blocks of its kernel are running on them, or its stream has reached their guarded
     * copies in place. */
    bw_u64 started;
    bw_u64 done;      /* it no longer uses their buffers */
    bw_u64 progress;  /* changes as data moves outside host memory */
    bw_u64 copying;   /* nonzero during a copy over a link, which waits for nothing else */
    bw_u64 bridged;   /* its GPU has done the peer's half of them */
    bw_u64 repaid;    /* written by the peer, which has finished copying them in place */
    bw_u64 unguarded; /* it may copy them in place without a look at the failure flag */
    /* `done` plus one, as the first of the two ranks to fail found it. Those had succeeded. */
    bw_u64 done_at_failure;
    bw_u64 bytes_in_place; /* by its kernels */
    bw_u64 bytes_replayed; /* by its graphs' kernels */
    bw_u64 turn;           /* see struct bw_run */
    bw_u64 pad0[4];
    bw_u64 posted;
    bw_u64 posted_flag; /* `posted` again, for the peer's stream to wait on; it can be released */
    bw_u64 pad1[14];
};

/* Arrays are indexed by role, and then by message number modulo the window. */
struct bw_channel {
    struct bw_side sides[2];
    bw_u64 claimed; /* the messages that either end has posted, where they may go in place */
    bw_u64 pad[15];
    bw_u64 signatures[2][BW_WINDOW];
    bw_u64 offers[2][BW_WINDOW]; /* the buffer, as the peer has it mapped */
};

#endif
