/*
 * A connection: the memory through which one rank sends to another, as CPUs and kernels see it.
 *
 * A connection has FIFOs of slots. Its chunks are numbered from 0, chunk n goes in slot n modulo
 * the slot count, and each end works out the numbers from its own calls. Every slot has its own
 * tail and head, so any number of blocks can work at either end, and neither end knows whether the
 * other is a kernel, a stream, a CPU or the proxy.
 */
#ifndef BW_DEVICE_KERNELS_CONN_H
#define BW_DEVICE_KERNELS_CONN_H

typedef unsigned long bw_u64;

enum bw_role {
    BW_SENDER,
    BW_RECEIVER,
};

#define BW_SLOTS 64  /* the most that a FIFO has */
#define BW_INLINE 16 /* in host memory, a chunk of up to this size goes in its slot's header */

/* Written over a flag after a failure, to release a stream that waits on it. */
#define BW_RELEASED (1UL << 62)

/* A receiver takes data only under the check that it expects. `seal` is a digest of what the ranks
 * must agree on, `id` numbers the message or the stage, and `total` is the size of the move. */
#define BW_CHECK_MASK ((1UL << 60) - 1)
#define BW_STAGE_CHECK(seal, id) (((seal) + (id)*0x9E3779B97F4A7C15UL) & BW_CHECK_MASK)
#define BW_MOVE_CHECK(stage_check, total) \
    (((stage_check) + (total)*0xD6E8FEB86659FD92UL) & BW_CHECK_MASK)

/* Simple protocol: the sender writes a chunk and its header, fences, and then stores `tail`. */
struct bw_slot_header {
    bw_u64 tail;    /* the chunk's number, plus one */
    bw_u64 check;   /* a receiver compares it for the first chunk of a move */
    bw_u64 inverse; /* BW_CHECK_MASK - check, since a stream can only wait for "at least" */
    bw_u64 total;
    bw_u64 bytes; /* of the chunk, for the proxy */
    bw_u64 slot;  /* only between CPUs that pool their slots */
    unsigned char data[BW_INLINE];
};

/* Zero-copy: at the start of a stage, a kernel tells its peer where its buffer is. */
struct bw_fifo_hello {
    bw_u64 check;   /* BW_HELLO(); written last, and cleared after a failure */
    bw_u64 address; /* as the peer has it mapped */
};
#define BW_LENDS_ALL (1UL << 63) /* in the address: see BW_SEGMENT_MERGES */
#define BW_HELLO(stage_check, has_address) ((stage_check) << 2 | 2 | (has_address))

/* A remote peer's FIFO has its slots for one stage at a time. The executor's hello tells the proxy
 * which they are, and how far the stage goes, in one word. `window` is never 0. */
#define BW_PROXY_HELLO(window, end) ((bw_u64)(window) << 32 | ((end)&0xFFFFFFFFUL))

/* In host memory the two ends share one copy. In device memory each polls its own, and writes the
 * other's. */
struct bw_fifo_flags {
    struct bw_slot_header headers[BW_SLOTS];
    bw_u64 heads[BW_SLOTS]; /* by slot: the number of the last chunk taken from it, plus one */
    bw_u64 ll_head;         /* the LL chunks that have been taken; stored when a stage ends */
    bw_u64 pad0[15];
    struct bw_fifo_hello hellos[2]; /* by the writer's role */
    bw_u64 pad1[12];
};

/*
 * LL protocol: each 8-byte word carries 4 bytes of data and a tag, so nobody needs a fence. A chunk
 * is a vector of 16 bytes that holds the move's check, and then the data's vectors. Word k of all
 * its vectors lies together, so that a warp's accesses merge. A stage has at most as many chunks as
 * the FIFO has slots.
 */
#define BW_LL_SLOT_BYTES 16384UL
#define BW_LL_CHUNK 8064UL /* leaves a thread of the block for the check */
#define BW_LL_VECTORS(bytes) (((bytes) + 15) / 16 + 1)
#define BW_LL_WORD(vectors, vector, k) ((k) * (((vectors) + 3) & ~3U) + (vector))

/* The tag counts laps of the FIFO, up to this. From then on an old word could pass for a new one,
 * so the sender also fences and stores a tail in the slot's last word. */
#define BW_LL_LAST_TAG 0xFFFFFFFFUL
#define BW_LL_TAG(lap) ((lap) < BW_LL_LAST_TAG ? (lap) + 1 : BW_LL_LAST_TAG)
#define BW_LL_TAIL_OFFSET (BW_LL_SLOT_BYTES - sizeof(bw_u64))

/* A connection counts its chunks apart for each of these. */
enum bw_counter_kind {
    BW_COUNT_HOST,
    BW_COUNT_DEVICE,
    BW_COUNT_LL,
    BW_COUNT_MULTICAST, /* its slots are the sender's, for all its receivers at once */
    BW_COUNTERS,
};

/* One end's position. It has a copy in pinned and one in device memory. */
struct bw_conn_state {
    bw_u64 positions[BW_COUNTERS]; /* of the next chunk */
    bw_u64 ll_head;                /* as a sending kernel last read it */
};

#endif
