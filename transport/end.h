/* One rank's end of the channel to or from one peer, and the calls that are posted on it. */
#ifndef BW_TRANSPORT_END_H
#define BW_TRANSPORT_END_H

#include <pthread.h>

#include <byway/transfer.h>

#include "base/deadline.h"
#include "device/kernels/args.h"

/* The steps that one stream may have queued. At five entries each, they fit the driver's queue. */
#define BW_QUEUE_STEPS 192

/* Words in shared memory. Each load pairs with the store, by a CPU or a GPU, of the value it sees.
 */
static inline uint64_t bw_load(const bw_u64 *word)
{
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

static inline void bw_store(bw_u64 *word, uint64_t value)
{
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

/* A caller's notes on a wait that the watchdog cannot see. */
struct bw_patience {
    bw_time checked;
    bw_time waited;
    uint64_t mark;
};

/* What a request points at. Each of these kinds begins with it. */
struct bw_source {
    byway_group *group;
    enum bw_source_kind {
        BW_FROM_REGISTRY,
        BW_FROM_END,
        BW_FROM_RELAY,
    } kind;
    /* For byway_test(). The flag acquires the notes from whoever last cleared it. */
    atomic_flag testing;
    struct bw_patience tested;
};

/* A send or a receive, from the caller's arguments until it has been posted. */
struct bw_call {
    struct bw_end *end;
    void *buffer;
    uint64_t bytes;
    bool on_device;
    bool has_stream;
    void *stream;
    byway_request *request;
    uint64_t stream_id;
    uint64_t capture; /* of the stream; 0 if it is not capturing a graph */
    /* Posting fills in the rest. */
    byway_memory *registration;
    bool posted;
    bool nothing_ahead; /* for a send: no GPU work was in flight, so no hold comes before it */
    bool rejoins; /* it ran on another stream, and its own has yet to be made to wait for it */
    struct bw_call *next; /* on the same end, in the same wave */
    uint64_t number;
    uint64_t position;
    uint64_t signature;
    uint64_t remote;                /* the peer's buffer as mapped here, for a copy in place */
    struct bw_lease *lease;         /* these two are for GPUDirect: see net/direct.c */
    uint64_t ring;                  /* device memory to cross instead of the channel's ring */
    const struct bw_method *method; /* its GPU work, or NULL if it has none */
};

/* What is kept of a posted call, for the CPU. */
struct bw_op {
    void *buffer;
    uint64_t bytes;
    uint64_t position;
    struct bw_lease *lease; /* for a device buffer that the CPU has a NIC move */
    pthread_t poster;
    bool by_lane;  /* it crosses a ring in device memory */
    bool by_cpu;   /* the CPU moves the data */
    bool gated;    /* but only once a stream has arrived */
    bool bridged;  /* and it is done only once this rank's GPU has done the peer's half */
    bool replayed; /* it is `by_cpu`, but the CPU has the GPU do it: see relay/errands.h */
    bool on_net;   /* whatever the buffer, the CPU takes it over a conduit */
};

/* The GPU work of one end's calls, while it is being enqueued. See schedule.c. */
struct bw_track {
    struct bw_call *first; /* the calls of this wave */
    struct bw_call *last;
    unsigned count;
    struct bw_call *job; /* the calls that the current steps serve */
    struct bw_call *job_last;
    unsigned stage; /* the method's own; 0 before its first step */
    uint64_t at;    /* where in the channel its next step is, and its turn there */
    int phase;
    void *stream;
    uint64_t stream_id;
    bool forked;          /* it runs beside the callers' streams, and not on one */
    struct bw_end *next;  /* in the wave */
    struct bw_end *rider; /* another end, whose job goes in this one's kernel */
    unsigned rank_tracks; /* how many of this rank's ends share its GPU in the wave */
    uint64_t followed;    /* the caller's stream that it last waited for */
    bool guarded;         /* see bw_copy_to_lender() */
    bool guard_fetched;
    bool rides;
    bool leads;      /* it never waits, so it goes first and leaves the stream free */
    bool held_later; /* another track's hold will follow it on its stream */
};

/* An end's steps that are on a stream and not yet over. */
struct bw_queue {
    uint64_t stream;
    uint64_t over_at[BW_QUEUE_STEPS]; /* for each, the position that shows it is over */
    unsigned first;
    unsigned count;
};

/* The watchdog's notes on the oldest unfinished operation. */
struct bw_watch {
    uint64_t mark; /* changes with any progress */
    bw_time waited;
    bw_time stalled;
    bw_time warned; /* `waited`, at the latest warning */
};

struct bw_end {
    struct bw_source source;
    struct bw_peer *peer;
    enum bw_role role;
    struct bw_channel *channel;
    struct bw_side *mine;
    struct bw_side *theirs;
    struct bw_express *express[2]; /* this rank's half of the pair's line, then the peer's */
    uint64_t capacity;
    uint64_t on_gpu; /* the channel's address for this rank's GPU */

    /* Under the group's `lock`. Counts are of messages. */
    struct bw_op *ops; /* BW_WINDOW of them */
    uint64_t posted;
    uint64_t position;  /* where the next message starts */
    uint64_t room;      /* how far `posted` is known to be allowed to go */
    uint64_t retired;   /* the CPU has nothing more to do for these */
    uint64_t cpu_at;    /* how far the CPU has moved the oldest of the rest */
    uint64_t allowed;   /* how far the peer is known to let it go */
    uint64_t expressed; /* the last message in the express line, plus one */
    uint64_t bytes;
    uint64_t bytes_in_place;
    struct bw_queue steps;
    struct bw_queue joins; /* the callers' streams' waits for forked steps */
    struct bw_end *next_active;
    bool active; /* `retired` is behind `posted` */

    /* Read anywhere, with bw_load(). */
    bw_u64 blocks; /* of its latest spinning kernel, which is on this stream */
    bw_u64 blocks_stream;
    bw_u64 good;         /* these succeeded */
    bw_u64 gpu_until;    /* the last message with GPU work, plus one */
    bw_u64 gated_until;  /* likewise for host buffers on a stream */
    bw_u64 stream_until; /* for those on a caller's stream */
    bw_u64 lent_until;   /* and for buffers that the peer copies in place */
    bw_u64 captured;     /* a graph may hold calls of this end */
    bw_u64 enqueuing;    /* the poster is in the driver, which may keep a copy from starting */

    /* Held while calls are posted in a batch or with GPU work, waits for room included. */
    pthread_mutex_t post_lock;
    struct bw_track track;
    void *own_stream; /* made at set-up, since making one can wait for a parked stream */
    uint64_t own_stream_id;
    void *replayed; /* an event that graphs record after this end's calls; `captured` releases it */
    uint64_t covered; /* work put on either of the next two streams follows this many messages */
    uint64_t ran_on;
    uint64_t joined_to;

    struct bw_watch watch;
};

/* How many of the end's operations are known to have succeeded. */
static inline uint64_t bw_end_successes(const struct bw_end *end)
{
    return bw_max(bw_load(&end->good) + 1, bw_load(&end->mine->done_at_failure)) - 1;
}

static inline bool bw_same_stream(const struct bw_call *a, const struct bw_call *b)
{
    return a->has_stream == b->has_stream && a->stream_id == b->stream_id;
}

static inline uint64_t bw_call_end(const struct bw_call *call)
{
    return call->position + BW_SPAN(call->bytes);
}

static inline bw_u64 *bw_signature_at(struct bw_channel *channel, enum bw_role role,
                                      uint64_t number)
{
    return role == BW_SENDER ? &channel->cells[number % BW_WINDOW].signature
                             : &channel->receipts[number % BW_WINDOW];
}

/* The peer's signature for a message, or 0 if it has not posted it. */
static inline uint64_t bw_peer_signature(const struct bw_end *end, uint64_t number)
{
    uint64_t signature = bw_load(bw_signature_at(end->channel, !end->role, number));
    return BW_SIGNS(signature, number) ? signature : 0;
}

static inline char *bw_ring_of(const struct bw_end *end)
{
    return (char *)end->channel + BW_RING_OFFSET;
}

/* A counter that a failure can overwrite with BW_RELEASED. Whoever computes with one reads it here,
 * and sees a released one as 0: the other side has made no progress. */
static inline uint64_t bw_load_counter(const bw_u64 *word)
{
    uint64_t value = bw_load(word);
    return value < BW_RELEASED ? value : 0;
}

/* How far the peer's position lets `role` go now. */
static inline uint64_t bw_ring_limit(const struct bw_end *end, enum bw_role role)
{
    return bw_load_counter(&end->channel->sides[!role].position) +
           (role == BW_SENDER ? end->capacity : 0);
}

/* A GPU that does not spin copies a chunk of the ring at a time. */
static inline uint64_t bw_chunk_bytes(const struct bw_end *end)
{
    return end->capacity / 4;
}

/* Where the piece of `call` that starts at `position` ends. */
static inline uint64_t bw_chunk_end(const struct bw_call *call, uint64_t position)
{
    return bw_min((position | (bw_chunk_bytes(call->end) - 1)) + 1, bw_call_end(call));
}

/* The GPU's address for something in the channel. */
static inline uint64_t bw_on_gpu(const struct bw_end *end, const void *in_channel)
{
    return end->on_gpu + (uint64_t)((const char *)in_channel - (const char *)end->channel);
}

#endif
