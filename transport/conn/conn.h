/*
 * One end of a connection, and the operations of a CPU on its FIFOs. device/kernels/conn.h has the
 * protocol.
 */
#ifndef BW_TRANSPORT_CONN_CONN_H
#define BW_TRANSPORT_CONN_CONN_H

#include "transport/conn/shape.h"
#include "transport/conn/slot_pool.h"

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

/* A counter that a failure can overwrite with BW_RELEASED. Code that computes with such a counter
 * reads it here, and sees a released one as 0: the other side has made no progress. */
static inline uint64_t bw_load_counter(const bw_u64 *word)
{
    uint64_t value = bw_load(word);
    return value < BW_RELEASED ? value : 0;
}

/* Keeps the slots on whole pages. */
#define BW_FIFO_FLAGS_BYTES (8 * BW_KIB)
_Static_assert(sizeof(struct bw_fifo_flags) <= BW_FIFO_FLAGS_BYTES, "the slots follow the flags");

struct bw_fifo {
    struct bw_fifo_shape shape;
    enum bw_counter_kind counter;
    bool inlines;                /* see BW_INLINE */
    struct bw_fifo_flags *flags; /* these two are NULL where they lie in device memory */
    unsigned char *slots;
    uint64_t near; /* for this rank's GPU, as in struct bw_connector */
    uint64_t far;
    uint64_t slots_on_gpu;     /* 0 if the GPU cannot reach them */
    uint64_t free_until;       /* the chunks for which a sending CPU has seen room */
    struct bw_slot_pool *pool; /* or NULL */
};

struct bw_conn {
    struct bw_peer *peer;
    enum bw_role role;
    struct bw_fifo fifos[BW_FIFO_KINDS];
    struct bw_fifo multicast; /* see path/multicast.h */
    struct bw_conn_state *state;
    /* The host memory that it has mapped, and for messages the channel before it; or NULL. */
    void *mapping;
    size_t mapping_bytes;
    bool pinned;
};

/* What a connection takes of host memory, which starts as zeros, and of each rank's device memory.
 * The device's flags start as zeros, and serve both directions of the pair. */
uint64_t bw_conn_host_bytes(const struct bw_conn *conn);
uint64_t bw_conn_device_slot_bytes(const struct bw_conn *conn);
uint64_t bw_conn_device_flag_bytes(const struct bw_conn *conn);

/* Set-up calls these three in this order. */
void bw_conn_init(struct bw_conn *conn, const struct bw_conn_facts *facts);
void bw_conn_use_host(struct bw_conn *conn, void *memory, uint64_t on_gpu);
void bw_conn_use_device(struct bw_conn *conn, uint64_t slots, uint64_t own_flags,
                        uint64_t peer_flags);

/* After a failure: lets a stream pass its waits for the other end. */
void bw_conn_release(const struct bw_conn *conn);

/* Changes whenever a chunk is taken from one of the FIFOs whose flags are in host memory. */
uint64_t bw_conn_mark(const struct bw_conn *conn);

static inline uint64_t bw_fifo_index(const struct bw_fifo *fifo, uint64_t number)
{
    return number & (fifo->shape.slot_count - 1);
}

static inline struct bw_slot_header *bw_fifo_header(const struct bw_fifo *fifo, uint64_t number)
{
    return &fifo->flags->headers[bw_fifo_index(fifo, number)];
}

static inline bw_u64 *bw_fifo_head(const struct bw_fifo *fifo, uint64_t number)
{
    return &fifo->flags->heads[bw_fifo_index(fifo, number)];
}

/* The GPU's address for one of the FIFO's flags in host memory. */
static inline uint64_t bw_fifo_on_gpu(const struct bw_fifo *fifo, const void *flag)
{
    return fifo->near + (uint64_t)((const char *)flag - (const char *)fifo->flags);
}

static inline bool bw_fifo_pools(const struct bw_fifo *fifo, uint64_t bytes)
{
    return fifo->pool && bytes > BW_INLINE;
}

/* Where a chunk of `bytes` lies, for the CPU or for the GPU. */
static inline uint64_t bw_fifo_data(const struct bw_fifo *fifo, uint64_t number, uint64_t bytes,
                                    bool by_gpu)
{
    if (bw_fifo_pools(fifo, bytes))
        return bw_slot_pool_data(fifo, number);
    if (bytes > BW_INLINE || !fifo->inlines)
        return (by_gpu ? fifo->slots_on_gpu : (uintptr_t)fifo->slots) +
               bw_fifo_index(fifo, number) * fifo->shape.slot_bytes;
    const unsigned char *data = bw_fifo_header(fifo, number)->data;
    return by_gpu ? bw_fifo_on_gpu(fifo, data) : (uintptr_t)data;
}

/* The value that a slot's head must have reached before a chunk may be written; or 0. */
static inline uint64_t bw_fifo_head_for(const struct bw_fifo *fifo, uint64_t number)
{
    return number < fifo->shape.slot_count ? 0 : number + 1 - fifo->shape.slot_count;
}

/* For a sender that writes its chunks in order. Reading a head misses the cache, so the sender
 * reads ahead as far as there is room, and remembers the result. */
static inline bool bw_fifo_has_room(struct bw_fifo *fifo, uint64_t number)
{
    if (number < fifo->free_until)
        return true;
    uint64_t next = number;
    while (next < number + fifo->shape.slot_count &&
           bw_load_counter(bw_fifo_head(fifo, next)) >= bw_fifo_head_for(fifo, next))
        next++;
    if (next > number)
        fifo->free_until = next;
    return next > number;
}

/* A move, as its first chunk's header describes it. */
struct bw_move_header {
    uint64_t check;
    uint64_t total;
};

static inline struct bw_move_header bw_move_header_for(uint64_t stage_check, uint64_t total)
{
    return (struct bw_move_header){BW_MOVE_CHECK(stage_check, total), total};
}

/* Publishes a written chunk to the receiver. */
static inline void bw_fifo_publish(const struct bw_fifo *fifo, uint64_t number,
                                   struct bw_move_header move_header, uint64_t bytes)
{
    struct bw_slot_header *header = bw_fifo_header(fifo, number);
    bw_store(&header->check, move_header.check);
    bw_store(&header->inverse, BW_CHECK_MASK - move_header.check);
    bw_store(&header->total, move_header.total);
    bw_store(&header->bytes, bytes);
    bw_store(&header->tail, number + 1);
}

static inline bool bw_fifo_has_chunk(const struct bw_fifo *fifo, uint64_t number)
{
    return bw_load(&bw_fifo_header(fifo, number)->tail) == number + 1;
}

/* Gives a chunk's slot back to the sender. */
static inline void bw_fifo_take(const struct bw_fifo *fifo, uint64_t number)
{
    bw_store(bw_fifo_head(fifo, number), number + 1);
}

static inline bool bw_fifo_was_taken(const struct bw_fifo *fifo, uint64_t number)
{
    return bw_load_counter(bw_fifo_head(fifo, number)) > number;
}

#endif
