/*
 * The floor of staging: two processes pass 4 MiB chunks through a ring of four slots in shared
 * pinned memory. Which way of pacing it is faster depends on the machine, so both are measured:
 * the streams wait on the flags themselves, or each host thread does and copies a chunk at a time.
 */
#include "bench/contenders/contenders.h"
#include "device/cuda/api.h"

struct pacing {
    unsigned filled; /* the flag; that of the emptied chunks follows it */
    byway_status (*wait)(const struct bw_floor *floor, unsigned flag, uint64_t count);
    byway_status (*publish)(const struct bw_floor *floor, unsigned flag, uint64_t count);
};

static byway_status publish_when_copied(const struct bw_floor *floor, unsigned flag, uint64_t count)
{
    BW_TRY(bw_floor_drain(floor));
    bw_floor_write(floor, flag, count);
    return BYWAY_OK;
}

static byway_status move_chunk(struct bw_floor *floor, const struct pacing *pacing, bool send,
                               uint64_t address, size_t bytes)
{
    void *stream = floor->carrier.rig->stream;
    unsigned filled = pacing->filled, emptied = filled + 1;
    uint64_t chunk = send ? floor->sent++ : floor->received++;
    uint64_t slot = floor->commons_address + offsetof(struct bw_commons, ring) +
                    chunk % BW_RING_SLOTS * BW_RING_CHUNK;
    if (!send)
        BW_TRY(pacing->wait(floor, filled, chunk + 1));
    else if (chunk >= BW_RING_SLOTS)
        BW_TRY(pacing->wait(floor, emptied, chunk + 1 - BW_RING_SLOTS));
    BW_TRY(BW_CU(cuMemcpyAsync, send ? slot : address, send ? address : slot, bytes, stream));
    return pacing->publish(floor, send ? filled : emptied, chunk + 1);
}

static byway_status move(struct bw_carrier *carrier, const struct pacing *pacing,
                         const struct bw_transfer *transfers, unsigned count)
{
    for (const struct bw_transfer *transfer = transfers; transfer < transfers + count; transfer++)
        for (size_t at = 0; at < transfer->bytes; at += BW_RING_CHUNK)
            BW_TRY(move_chunk((struct bw_floor *)carrier, pacing, transfer->send,
                              transfer->address + at, bw_min(transfer->bytes - at, BW_RING_CHUNK)));
    return BYWAY_OK;
}

static byway_status stream_step(struct bw_carrier *carrier, const struct bw_transfer *transfers,
                                unsigned count)
{
    static const struct pacing pacing = {BW_FLAG_STREAM_RING, bw_floor_stream_wait,
                                         bw_floor_stream_write};
    return move(carrier, &pacing, transfers, count);
}

static byway_status host_step(struct bw_carrier *carrier, const struct bw_transfer *transfers,
                              unsigned count)
{
    static const struct pacing pacing = {BW_FLAG_HOST_RING, bw_floor_wait, publish_when_copied};
    return move(carrier, &pacing, transfers, count);
}

const struct bw_carrier_ops bw_stream_pipeline_floor = {
    .state_size = sizeof(struct bw_floor), .open = bw_floor_open, .step = stream_step};

const struct bw_carrier_ops bw_host_pipeline_floor = {
    .state_size = sizeof(struct bw_floor), .open = bw_floor_open, .step = host_step};
