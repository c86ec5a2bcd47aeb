/* One rank's end of the channel to or from one peer, and the calls that are posted on it. */
#ifndef BW_TRANSPORT_GROUP_END_H
#define BW_TRANSPORT_GROUP_END_H

#include <pthread.h>

#include <byway/transfer.h>

#include "base/deadline.h"
#include "device/kernels/args.h"
#include "transport/conn/conn.h"

/* Below this size, the handshake that a zero-copy transfer needs costs more than the second
 * copy. */
#define BW_IN_PLACE BW_MIB

/* Where both ends can be kernels, a message of up to this size goes by LL. */
#define BW_LL_MESSAGE (64 * BW_KIB)

/* The timer of a caller's wait that the monitor cannot see. */
struct bw_wait_timer {
    bw_time checked;
    bw_time waited;
    uint64_t mark;
};

/* The object that a request points at. The struct of each kind begins with this one. */
struct bw_source {
    byway_group *group;
    enum bw_source_kind {
        BW_FROM_REGISTRY,
        BW_FROM_END,
        BW_FROM_COLL,
    } kind;
    /* For byway_test(). Setting the flag acquires `tested` from the thread that last cleared it. */
    atomic_flag testing;
    struct bw_wait_timer tested;
};

static inline byway_request bw_request(struct bw_source *source, uint64_t ticket)
{
    return (byway_request){{(uintptr_t)source, ticket}};
}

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
    uint64_t positions[BW_COUNTERS]; /* of its first chunk */
    uint64_t offset;                 /* the bytes of the wave's earlier calls on its end */
    uint64_t signature;
    uint64_t lent;   /* its buffer as the peer has it mapped, for a copy in place */
    uint64_t remote; /* the peer's buffer as mapped here, likewise */
    struct bw_region_ref *region_ref; /* these two are for GPUDirect: see path/net/direct.c */
    bool by_gpudirect;                /* it crosses slots in device memory */
    const struct bw_method *method;   /* its GPU work, or NULL if it has none */
};

/* The part of a posted call that the CPU keeps until the call is retired. */
struct bw_op {
    uint64_t number; /* a graph's kernel leaves an older one here */
    void *buffer;
    uint64_t bytes;
    uint64_t position;                /* in the FIFO that a CPU would use */
    struct bw_region_ref *region_ref; /* for a device buffer that the CPU has a NIC move */
    pthread_t poster;
    bool by_cpu;   /* the CPU moves the data */
    bool fenced;   /* but only once a stream has arrived */
    bool bridged;  /* and it is done only once this rank's GPU has done the peer's half */
    bool replayed; /* it is `by_cpu`, but the CPU has the GPU do it: see captured_ops.h */
    bool borrows;  /* it is in a graph, whose tasks use the peer's own buffer */
    bool pending;  /* it counts in the group's `cpu_pending` */
};

/* The GPU work of one end's calls, while it is being enqueued. See schedule.c. */
struct bw_track {
    struct bw_call *first; /* the calls of this wave */
    struct bw_call *last;
    unsigned count;
    struct bw_call *run; /* the calls that the current steps serve */
    struct bw_call *run_last;
    unsigned stage; /* the method's own; 0 before its first step */
    uint64_t chunk; /* the next of the run's message */
    uint64_t at;    /* how far into the wave its next step is, in bytes, and its turn there */
    int phase;
    const bw_u64 *signal; /* shows that the latest step is over, unless only `done` will */
    uint64_t signal_value;
    void *stream;
    uint64_t stream_id;
    bool forked;               /* it runs beside the callers' streams, and not on one */
    struct bw_end *next;       /* in the wave */
    struct bw_end *aggregated; /* another end, whose run goes in this one's kernel */

    uint64_t followed; /* the caller's stream that it last waited for */
    bool guarded;      /* see bw_copy_to_lender() */
    bool guard_fetched;
    bool is_aggregated;
    bool leads;      /* it never waits, so it goes first and leaves the stream free */
    bool held_later; /* another track's hold will follow it on its stream */
};

/* The monitor's timers for the oldest unfinished operation. */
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
    struct bw_conn *conn;
    /* A stream is at one end and no kernel at the other. The posts then compare sizes, and the
     * check in a header, which would slow a stream, is not used. */
    bool unchecked;
    bool mapped;     /* its device FIFO reaches the peer's GPU */
    uint64_t on_gpu; /* the channel's address for this rank's GPU */

    /* Under the group's `lock`. Counts are of messages. */
    struct bw_op *ops; /* BW_WINDOW of them */
    uint64_t posted;

    uint64_t room;       /* how far `posted` is known to be allowed to go */
    uint64_t retired;    /* the CPU has nothing more to do for these */
    uint64_t cpu_chunks; /* how many the CPU has moved of the oldest of the rest */
    uint64_t bytes;
    uint64_t bytes_in_place;

    struct bw_end *next_active;
    bool active; /* `retired` is behind `posted` */

    /* Read anywhere, with bw_load(). */
    bw_u64 blocks; /* of its latest spinning kernel, which is on this stream */
    bw_u64 blocks_stream;
    bw_u64 blocks_until;
    bw_u64 good;         /* these succeeded */
    bw_u64 gpu_until;    /* the last message with GPU work, plus one */
    bw_u64 fenced_until; /* likewise for host buffers on a stream */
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

/* How many messages the end has begun or posted, those of a graph's kernels included. */
static inline uint64_t bw_end_posted(const struct bw_side *side)
{
    return bw_max(bw_load(&side->posted), bw_load_counter(&side->arrived));
}

static inline bw_u64 *bw_signature_at(struct bw_channel *channel, enum bw_role role,
                                      uint64_t number)
{
    return &channel->signatures[role][number % BW_WINDOW];
}

/* The peer's signature for a message, or 0 if it has not posted it. */
static inline uint64_t bw_peer_signature(const struct bw_end *end, uint64_t number)
{
    uint64_t signature = bw_load(bw_signature_at(end->channel, !end->role, number));
    return BW_SIGNS(signature, number) ? signature : 0;
}

static inline bool bw_goes_by_ll(const struct bw_end *end, uint64_t bytes)
{
    return bytes <= BW_LL_MESSAGE && end->conn->fifos[BW_FIFO_HOST_LL].shape.slot_count;
}

/* The FIFO of a message that has a host buffer at either end. The device's is the next. */
static inline struct bw_fifo *bw_host_fifo(const struct bw_end *end, uint64_t bytes)
{
    return &end->conn->fifos[bw_goes_by_ll(end, bytes) ? BW_FIFO_HOST_LL : BW_FIFO_HOST];
}

/* Whether a device buffer's message goes through device memory if the peer's is one too. A copy
 * within a GPU makes it switch between processes, which takes as long as staging 1 MiB. */
static inline bool bw_may_use_device_fifo(const struct bw_end *end, uint64_t bytes)
{
    const struct bw_fifo *fifo = bw_host_fifo(end, bytes) + 1;
    return end->mapped && (!fifo->flags || bytes >= BW_IN_PLACE);
}

static inline uint64_t bw_message_chunk(const struct bw_fifo *fifo, uint64_t bytes)
{
    return fifo->counter == BW_COUNT_LL ? BW_LL_CHUNK : bw_shape_chunk(&fifo->shape, bytes);
}

static inline uint64_t bw_message_chunks(const struct bw_fifo *fifo, uint64_t bytes)
{
    return bw_chunk_count(bytes, bw_message_chunk(fifo, bytes));
}

static inline struct bw_move_header bw_header_of_message(uint64_t number, uint64_t bytes)
{
    return bw_move_header_for(BW_STAGE_CHECK(bytes, number + 1), bytes);
}

/* The GPU's address for something in the channel. */
static inline uint64_t bw_on_gpu(const struct bw_end *end, const void *in_channel)
{
    return end->on_gpu + (uint64_t)((const char *)in_channel - (const char *)end->channel);
}

/* Changes whenever either rank gets anywhere on this end's channel. */
static inline uint64_t bw_progress_mark(const struct bw_end *end)
{
    uint64_t mark = bw_conn_mark(end->conn);
    for (int role = 0; role < 2; role++) {
        const struct bw_side *side = &end->channel->sides[role];
        mark += bw_load(&side->done) + bw_load(&side->progress);
    }
    return mark;
}

#endif
