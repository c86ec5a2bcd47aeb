#include "collectives/plan/cost.h"
#include "device/kernels/work.h"
#include "transport/plan/remote_fifo.h"

/* LL needs no fence and no flags, and doubles the bytes. */
#define LL_STEP UINT64_C(1500000)
#define LL_CHUNK UINT64_C(300000)

/* Of the lesser loads that overlap, one part in this many is taken to show. So a stage keeps
 * the executor well below the links' load where that is cheap, and a wrong estimate does no harm.
 */
#define UNHIDDEN 16

#define CLEAR_GAIN 32

/* A stage that has many remote peers makes do with these before it asks for a larger pool. */
#define FEW_LANES 8
#define SMALL_SLOT (32 * BW_KIB)
#define LARGE_POOL (16 * BW_POOL_BYTES)

static bool overflows(const struct bw_fifo_shape *shape, uint64_t waves, uint64_t pool)
{
    return waves * shape->lanes * shape->slot_bytes > pool;
}

static struct bw_fifo_shape fit_pool(struct bw_fifo_shape shape, const struct bw_demand *demand)
{
    uint64_t backlog = bw_max(demand->backlog, 2);
    uint64_t waves = backlog * demand->remote;
    shape.lanes = bw_min(shape.lanes, BW_SLOTS / backlog);
    while (overflows(&shape, waves, BW_POOL_BYTES) && shape.slot_bytes / 2 >= shape.smallest_chunk)
        shape.slot_bytes /= 2;
    while (overflows(&shape, waves, BW_POOL_BYTES) && shape.lanes > FEW_LANES)
        shape.lanes /= 2;
    while (overflows(&shape, waves, BW_POOL_BYTES) && shape.slot_bytes > SMALL_SLOT)
        shape.slot_bytes /= 2;
    while (overflows(&shape, waves, LARGE_POOL) && shape.lanes > 1)
        shape.lanes /= 2;
    while (overflows(&shape, waves, LARGE_POOL) && shape.slot_bytes > BW_SMALLEST_POOL_SLOT)
        shape.slot_bytes /= 2;
    shape.smallest_chunk = bw_min(shape.smallest_chunk, shape.slot_bytes);
    return shape;
}

/*
 * Within a node the executor itself moves the bytes, and its lanes go in step, so the times add up.
 * A NIC works beside the executor and takes one chunk after another, so there the lanes spread out,
 * and the stage takes as long as its longest chain or its busiest link.
 */
static uint64_t time_by_simple(const struct bw_geometry *geometry, const struct bw_demand *demand,
                               uint64_t chunk, unsigned lanes)
{
    const struct bw_delays *delays = &geometry->delays;
    uint64_t span = demand->span;
    uint64_t waves = bw_chunk_count(span, chunk * lanes);
    uint64_t chain = demand->steps + (waves - 1) * demand->cycle;
    uint64_t passing = bw_time_for(demand->fan * bw_min(chunk, span), delays->link);
    uint64_t wire = bw_time_for(demand->sent * span, delays->link);
    bool by_kernel = geometry->executor == BW_EXECUTOR_KERNEL;
    uint64_t rounds = by_kernel ? waves : bw_chunk_count(span, chunk);
    uint64_t own = (demand->moves - (by_kernel ? demand->batched : 0)) * rounds * delays->chunk +
                   bw_time_for(demand->touched * bw_min(span, rounds * chunk), delays->memory);
    if (!geometry->networked)
        return chain * delays->step + (bw_max(demand->steps, 1) - 1) * passing + wire + own;

    uint64_t step = delays->step + delays->chunk + passing +
                    bw_time_for(2 * bw_min(chunk, span), delays->memory);
    own += waves * demand->waits;
    uint64_t busiest = bw_max(bw_max(wire, own), demand->overlaps);
    busiest += (wire + own + demand->overlaps - busiest) / UNHIDDEN;
    return bw_max(chain * step, busiest +
                                    (demand->steps - bw_min(demand->steps, demand->cycle)) * step +
                                    step - passing);
}

static uint64_t time_by_ll(const struct bw_geometry *geometry, const struct bw_demand *demand)
{
    return demand->steps * LL_STEP + demand->moves * LL_CHUNK +
           bw_time_for(2 * demand->span * demand->sent, geometry->delays.link) +
           bw_time_for(demand->touched *
                           bw_max(bw_min(demand->span, BW_LL_CHUNK), demand->span / BW_BLOCKS),
                       geometry->delays.memory);
}

struct bw_stage_cost bw_cost_stage(const struct bw_geometry *geometry,
                                   const struct bw_demand *demand, unsigned widening)
{
    uint64_t span = demand->span;
    struct bw_fifo_shape shape =
        geometry->networked ? fit_pool(geometry->shape, demand) : geometry->shape;
    if (geometry->executor == BW_EXECUTOR_STREAM && demand->depth == 1 && demand->cycle == 1)
        shape.lanes *= 2; /* one exchange may fill the FIFOs, and so needs half the waves */
    struct bw_stage_cost cost = {.chunk = span ? bw_shape_chunk(&shape, span) : shape.slot_bytes,
                                 .lanes = shape.lanes};
    if (widening > 1)
        cost.chunk = bw_min(cost.chunk, shape.slot_bytes / widening / 128 * 128);
    cost.time = time_by_simple(geometry, demand, cost.chunk, cost.lanes);

    /* Smaller chunks fill a long pipeline sooner. But they keep less in flight, which costs dearly
     * if a step takes longer than is assumed, so they must gain clearly. */
    for (uint64_t chunk = cost.chunk; (chunk = chunk / 256 * 128) >= shape.smallest_chunk;) {
        uint64_t time = time_by_simple(geometry, demand, chunk, cost.lanes);
        if (time < cost.time - cost.time / CLEAR_GAIN)
            cost = (struct bw_stage_cost){time, chunk, cost.lanes};
    }

    if (!geometry->ll_chunks || !span || widening > 1)
        return cost;
    uint64_t chunks = bw_chunk_count(span, BW_LL_CHUNK);
    uint64_t time = time_by_ll(geometry, demand);
    if (chunks * demand->depth <= geometry->ll_chunks && time <= cost.time)
        cost = (struct bw_stage_cost){time, BW_LL_CHUNK, chunks, true};
    return cost;
}
