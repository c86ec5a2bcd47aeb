/* The number and size of the slots in a connection's FIFOs. Both ends compute the same shapes. */
#ifndef BW_TRANSPORT_CONN_SHAPE_H
#define BW_TRANSPORT_CONN_SHAPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/util.h"
#include "device/kernels/conn.h"

/* A pair has a connection in each direction for each of these. */
enum bw_traffic {
    BW_MESSAGES, /* sends and receives */
    BW_COLLECTIVES,
};

/* What runs a rank's operations on device memory. */
enum bw_executor {
    BW_EXECUTOR_CPU, /* it has no GPU */
    BW_EXECUTOR_KERNEL,
    BW_EXECUTOR_STREAM,
};

enum bw_fifo_kind {
    BW_FIFO_HOST,
    BW_FIFO_DEVICE, /* for a mapped pair, or GPUDirect */
    BW_FIFO_HOST_LL,
    BW_FIFO_DEVICE_LL,
    BW_FIFO_KINDS,
};

struct bw_fifo_shape {
    uint32_t slot_bytes;     /* a power of two */
    uint32_t slot_count;     /* likewise; 0 if the connection has no such FIFO */
    uint32_t lanes;          /* how many chunks of a move go side by side */
    uint32_t smallest_chunk; /* a move is cut this fine to fill the lanes */
};

/* All that the shapes depend on. */
struct bw_conn_facts {
    enum bw_traffic traffic;
    enum bw_executor executors[2]; /* of the two ranks, in either order */
    int ranks;                     /* of their node; for a remote pair, those to make room for */
    bool remote;
    bool self;
};

void bw_conn_shapes(const struct bw_conn_facts *facts, struct bw_fifo_shape shapes[BW_FIFO_KINDS]);

/* The most that a stage may ask for of a remote peer's FIFO, whose slots come from a pool. */
struct bw_fifo_shape bw_network_shape(enum bw_executor executor, bool bypasses_kernel);

#define BW_POOL_BYTES (16 * BW_MIB) /* enough for any stage but an exchange with many peers */
#define BW_LARGEST_HOST_CHUNK (2 * BW_MIB)
#define BW_SCRATCH (64 * BW_KIB) /* what a rank has for plans to use; see bw_map_scratch() */

static inline uint64_t bw_shape_bytes(const struct bw_fifo_shape *shape)
{
    return (uint64_t)shape->slot_bytes * shape->slot_count;
}

/* The size of the chunks of a move of `bytes`. */
static inline uint64_t bw_shape_chunk(const struct bw_fifo_shape *shape, uint64_t bytes)
{
    if (bytes <= shape->smallest_chunk || shape->smallest_chunk == shape->slot_bytes)
        return shape->smallest_chunk;
    uint64_t share = bw_round_up((bytes - 1) / shape->lanes + 1, 128);
    return bw_min(bw_max(share, shape->smallest_chunk), shape->slot_bytes);
}

/* Even an empty move has a chunk. */
static inline uint64_t bw_chunk_count(uint64_t bytes, uint64_t chunk)
{
    return bytes <= chunk ? 1 : (bytes - 1) / chunk + 1;
}

#endif
