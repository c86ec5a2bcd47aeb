/*
 * The memory through which one rank sends to another, as the CPU and the kernels both see it.
 *
 * Messages are numbered from 0 and laid end to end in one stream of bytes, so both ends know where
 * each lies from its own calls alone. The stream passes through a ring in shared host memory: the
 * sender's `position` says how far it is filled, and the receiver's how far it is emptied. Each end
 * moves in steps of its own choosing. A message that travels another way (through device memory, or
 * in place) still takes its span of the stream, and both positions jump over it.
 */
#ifndef BW_DEVICE_KERNELS_CHANNEL_H
#define BW_DEVICE_KERNELS_CHANNEL_H

typedef unsigned long bw_u64;

#define BW_WINDOW 1024     /* messages that one channel can have in flight */
#define BW_SPAN_UNIT 128UL /* messages start on multiples of this */
#define BW_SMALL 8192UL    /* a message of up to this size is moved in one step */
#define BW_INLINE 56       /* and one of up to this size can ride in its cell */

/* Written over a flag to release whoever waits on it. No count may come near, so a channel fails
 * once it has carried BW_POSITION_MAX bytes: that leaves room for a window of the largest messages.
 */
#define BW_RELEASED (1UL << 62)
#define BW_POSITION_MAX (BW_RELEASED - (1UL << 59))

/*
 * A signature describes one end's call in a single word, so that it is never seen in part: the
 * size, these flags, and which lap of the window it belongs to.
 */
#define BW_SIZE_MAX ((1UL << 48) - 1)
#define BW_SIGN_DEVICE (1UL << 48) /* the buffer is device memory */
#define BW_SIGN_OFFER (1UL << 49)  /* the peer has it mapped; see `offers` */
#define BW_SIGN_JOINED (1UL << 50) /* its stream reaches it together with the message before */
#define BW_SIGN_WHOLE \
    (1UL << 51) /* the data is there already: in the cell if it fits, else the ring */
#define BW_SIGN_LAP(number) (((number) / BW_WINDOW | 2048) << 52) /* never 0 */
#define BW_SIGNS(signature, number) ((signature) >> 52 == BW_SIGN_LAP(number) >> 52)

/* Even an empty message takes some room, so that reaching its end proves that it was posted. */
#define BW_SPAN(bytes) ((((bytes) ? (bytes)-1 : 0) | (BW_SPAN_UNIT - 1)) + 1)

/* What one end publishes. Words that are polled, or rarely written, have cache lines to themselves.
 */
struct bw_side {
    bw_u64 position;
    bw_u64 pad0[15];
    /* These count messages. `arrived`: its stream has reached them. `started`: all blocks
     * of its kernel are running on them, or it has reached their guarded copies in place. `done`:
     * it has let go of their buffers. */
    bw_u64 arrived;
    bw_u64 started;
    bw_u64 done;
    bw_u64 progress; /* changes as data moves outside the host ring */
    bw_u64 copying;  /* nonzero during a copy over a link, which waits for nothing else */
    bw_u64 bridged;  /* the messages for which its GPU has done the peer's half */
    bw_u64 repaid;   /* written by the peer: the messages that it has finished copying in place */
    /* The messages that it may copy in place without a look at the failure flag. */
    bw_u64 unguarded;
    /* `done` plus one, as the first of the two ranks to fail found it. Those had succeeded. */
    bw_u64 done_at_failure;
    bw_u64 pad1[7];
    bw_u64 posted;
    bw_u64 gate; /* `posted` again, for the peer's stream to park on; it can be released */
    bw_u64 pad2[14];
    bw_u64 device_posted; /* `posted`, as of the latest call with device memory */
    bw_u64 pad3[15];
};

struct bw_cell {
    bw_u64 signature;
    unsigned char data[BW_INLINE];
};

/* Where a buffer lies, for a peer that has mapped the registration that holds it. */
struct bw_offer {
    bw_u64 registration;
    bw_u64 address; /* in its owner */
};

/*
 * Two CPUs put a copy of a very short message here too. The two directions of a pair share one
 * cache line, so a rank that has just read a message already holds the line for its reply.
 */
#define BW_EXPRESS 16
#define BW_EXPRESS_TAG(number, bytes) (((number) + 1) << 8 | (bytes))

struct bw_express {
    bw_u64 tag;
    bw_u64
        taken; /* the messages that this rank has finished receiving, which frees the other half */
    unsigned char data[BW_EXPRESS];
};

enum bw_role {
    BW_SENDER,
    BW_RECEIVER,
};

/* The ring follows, at BW_RING_OFFSET. Arrays are indexed by message number modulo the window. */
struct bw_channel {
    struct bw_side sides[2]; /* by role */
    bw_u64 claimed; /* the messages that either end has posted, where they may go in place */
    bw_u64 pad[15];
    struct bw_express express[2]; /* by role; used in the channel from the lower rank */
    bw_u64 pad1[8];
    struct bw_cell cells[BW_WINDOW]; /* the sender's signatures */
    bw_u64 receipts[BW_WINDOW];      /* the receiver's */
    struct bw_offer offers[2][BW_WINDOW];
};

#define BW_RING_OFFSET (128UL << 10)

/*
 * Between kernels that run at the same time, data passes through the receiver's lane, in its device
 * memory, and each kernel polls only flags in its own GPU.
 *
 * A large message goes through slots. A slot is full while its two counts differ, and each end
 * writes its own count to both GPUs.
 *
 * A small one is a letter. It goes to the mailbox in tagged words, which double its size and its
 * position. So that the sender need not wait to learn what kind of memory the receiver has, it
 * writes to the host ring as well, unless it finds the letter `awaited`.
 */
#define BW_SLOTS 64
#define BW_BLOCKS 32 /* the most that one launch uses */
#define BW_MAILBOX(capacity) ((capacity) < 2UL << 20 ? (capacity) / 4 : 512UL << 10)

/* A letter's tag is its number plus one. From this number on tags repeat, so an old word could pass
 * for a new one, and the receiver first waits for `sent`. */
#define BW_UNIQUE_TAGS 0xffffffffUL

struct bw_work {
    bw_u64 buffer;
    bw_u64 bytes;
};

struct bw_lane_flags {
    bw_u64 counts[2][BW_SLOTS]; /* by role */
    bw_u64 sent;    /* at the receiver: the messages that a sending kernel is through with */
    bw_u64 awaited; /* at the sender: the last letter that a kernel has looked for, plus one */
    bw_u64 pad[14];
    /* Reads of one line of host memory queue up behind each other, so only this end's leading block
     * reads there. It passes on what it finds here. */
    struct bw_work work;
    bw_u64 peer_is_device;
    bw_u64 briefed; /* the message that those are about, plus one */
    bw_u64 stop;
    bw_u64 lease;               /* see hold_if_failed() */
    bw_u64 finished[BW_BLOCKS]; /* the messages that each other block is through with */
};

/* One rank's device memory for one peer. As many bytes as the host ring has follow for the slots,
 * at BW_LANE_OFFSET, and then the mailbox, with room for one letter to run past its end. All but
 * the slots starts as zeros. */
struct bw_lane {
    struct bw_lane_flags flags[2]; /* by this rank's role */
};

#define BW_LANE_OFFSET 4096UL
#define BW_MAILBOX_OFFSET(capacity) (BW_LANE_OFFSET + (capacity))
#define BW_LANE_BYTES(capacity) (BW_MAILBOX_OFFSET(capacity) + BW_MAILBOX(capacity) + 2 * BW_SMALL)

#endif
