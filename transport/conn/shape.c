#include "transport/conn/shape.h"

#include <string.h>

#include "device/kernels/work.h"
#include "transport/conn/slot_pool.h"

/* By traffic: what one kind of FIFO may come to over all of a rank's peers, and for one. */
static const uint64_t pinned_budget[] = {32 * BW_MIB, 16 * BW_MIB};
static const uint64_t device_budget[] = {32 * BW_MIB, 56 * BW_MIB};
#define NETWORK_BUDGET (16 * BW_MIB) /* for sends and receives */
#define LARGEST_FIFO (16 * BW_MIB)
#define LARGEST_NETWORK_FIFO (4 * BW_MIB)
#define SMALLEST_FIFO (256 * BW_KIB)

/* A CPU wants its slots to stay in cache, and its copies to overlap the peer's. */
static const struct bw_fifo_shape cpu_shapes[] = {{32 * BW_KIB, 32, 1, 32 * BW_KIB},
                                                  {64 * BW_KIB, BW_POOLED, 1, 64 * BW_KIB}};

/* A block idles for about 2 us at each chunk's flags. Smaller slots stay in the GPU's cache. */
#define KERNEL_FIFO_FOR_COLLECTIVES (8 * BW_MIB)
#define SMALLEST_DEVICE_CHUNK (16 * BW_KIB)
#define SMALLEST_HOST_CHUNK (32 * BW_KIB)

/* Few blocks fill a PCIe link or a network, and the others are left to the application. */
#define HOST_LANES 16
#define NETWORK_LANES 8

/* Processes that share a GPU pay for a switch between them whenever a FIFO is full. That takes a
 * whole time slice, 2 ms, while another stream of the process waits for an event. */
#define STREAM_FIFO_FOR_COLLECTIVES (64 * BW_MIB)
#define STREAM_BUDGET (96 * BW_MIB)

/* By traffic. Half of the pinned ones are kept from this many ranks on. */
static const uint32_t host_ll_slots[] = {32, 16};
#define LARGE_NODE 9

/* In device memory, for the collectives with all peers together. */
#define LARGEST_LL_FIFO (4 * BW_MIB)

static uint64_t fit(uint64_t bytes, uint64_t copies, uint64_t budget)
{
    while (bytes > SMALLEST_FIFO && bytes * copies > budget)
        bytes /= 2;
    return bytes;
}

/* A plan needs room for two waves. */
static struct bw_fifo_shape for_kernels(uint64_t bytes, uint64_t most_lanes, uint64_t smallest)
{
    uint64_t slot = bw_max(bytes / (2 * most_lanes), smallest);
    return (struct bw_fifo_shape){slot, bytes / slot, bytes / slot / 2, smallest};
}

/* A copy engine needs large copies to reach full speed, and a stream waits for one slot at a time.
 */
static struct bw_fifo_shape for_streams(uint64_t bytes, enum bw_traffic traffic)
{
    uint32_t count = traffic == BW_MESSAGES ? 8 : 4;
    return (struct bw_fifo_shape){bytes / count, count, count / 2, bytes / count};
}

static struct bw_fifo_shape for_ll(uint32_t count)
{
    return (struct bw_fifo_shape){BW_LL_SLOT_BYTES, count, BW_BLOCKS, BW_LL_CHUNK};
}

static bool either_is(const struct bw_conn_facts *facts, enum bw_executor executor)
{
    return facts->executors[0] == executor || facts->executors[1] == executor;
}

/* A message crosses a network as a stream of bytes, so only its own rank's executor matters. */
static struct bw_fifo_shape for_network(const struct bw_conn_facts *facts)
{
    uint64_t bytes = fit(LARGEST_NETWORK_FIFO, 2 * (uint64_t)(facts->ranks - 1), NETWORK_BUDGET);
    if (facts->traffic == BW_COLLECTIVES)
        return (struct bw_fifo_shape){0};
    if (either_is(facts, BW_EXECUTOR_KERNEL))
        return for_kernels(bytes, NETWORK_LANES, SMALLEST_HOST_CHUNK);
    return either_is(facts, BW_EXECUTOR_STREAM) ? for_streams(bytes, BW_MESSAGES)
                                                : (struct bw_fifo_shape){0};
}

struct bw_fifo_shape bw_network_shape(enum bw_executor executor, bool bypasses_kernel)
{
    if (executor == BW_EXECUTOR_KERNEL)
        return (struct bw_fifo_shape){256 * BW_KIB, 0, BW_BLOCKS,
                                      bypasses_kernel ? SMALLEST_DEVICE_CHUNK : 64 * BW_KIB};
    if (executor == BW_EXECUTOR_STREAM) /* each chunk is a launch, and a turn at a shared GPU */
        return (struct bw_fifo_shape){2 * BW_MIB, 0, 2, BW_MIB};
    return (struct bw_fifo_shape){256 * BW_KIB, 0, NETWORK_LANES, 128 * BW_KIB};
}

void bw_conn_shapes(const struct bw_conn_facts *facts, struct bw_fifo_shape shapes[BW_FIFO_KINDS])
{
    enum bw_traffic traffic = facts->traffic;
    uint64_t peers = facts->ranks - 1;
    memset(shapes, 0, BW_FIFO_KINDS * sizeof *shapes);
    if (facts->remote) {
        shapes[BW_FIFO_HOST] = for_network(facts);
        return;
    }
    if (facts->self && traffic == BW_COLLECTIVES)
        return;

    uint64_t largest = facts->self              ? BW_MIB
                       : traffic == BW_MESSAGES ? LARGEST_FIFO
                                                : LARGEST_FIFO / 2;
    uint64_t pinned = fit(largest, 2 * peers, pinned_budget[traffic]);
    if (either_is(facts, BW_EXECUTOR_STREAM)) {
        shapes[BW_FIFO_HOST] = shapes[BW_FIFO_DEVICE] = for_streams(pinned, traffic);
        if (traffic == BW_COLLECTIVES)
            shapes[BW_FIFO_DEVICE] =
                for_streams(fit(STREAM_FIFO_FOR_COLLECTIVES, peers, STREAM_BUDGET), traffic);
    } else if (either_is(facts, BW_EXECUTOR_CPU)) {
        shapes[BW_FIFO_HOST] = either_is(facts, BW_EXECUTOR_KERNEL)
                                   ? for_kernels(pinned, HOST_LANES, SMALLEST_HOST_CHUNK)
                                   : cpu_shapes[traffic];
    } else {
        uint64_t device = traffic == BW_MESSAGES ? largest : KERNEL_FIFO_FOR_COLLECTIVES;
        uint32_t ll = host_ll_slots[traffic] / (facts->ranks < LARGE_NODE ? 1 : 2);
        shapes[BW_FIFO_HOST] = for_kernels(pinned, HOST_LANES, SMALLEST_HOST_CHUNK);
        shapes[BW_FIFO_DEVICE] = for_kernels(fit(device, peers, device_budget[traffic]), BW_BLOCKS,
                                             SMALLEST_DEVICE_CHUNK);
        shapes[BW_FIFO_HOST_LL] = for_ll(ll);
        shapes[BW_FIFO_DEVICE_LL] =
            for_ll(traffic == BW_MESSAGES
                       ? ll
                       : bw_max(fit(LARGEST_LL_FIFO, peers, LARGEST_LL_FIFO) / BW_LL_SLOT_BYTES,
                                BW_SLOTS));
    }
}
