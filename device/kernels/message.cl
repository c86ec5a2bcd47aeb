/*
 * Chooses the FIFO for a send or a receive between mapped GPUs, by whether the peer's buffer is
 * host or device memory.
 */

/* A peer's kernel writes its hello to this GPU's memory, which is much quicker to poll than the
 * host's. */
#define POLLS_PER_SIGNATURE 16

/* Zero-copy needs no slots, so it takes larger chunks, up to this many times. */
#define MOST_MERGED 64

INLINE bw_u64 signature_at(const SHARED struct bw_run *run, unsigned role, bw_u64 number)
{
    return FIELD(run->counters, bw_channel, signatures) +
           (role * BW_WINDOW + number % BW_WINDOW) * sizeof(bw_u64);
}

INLINE int peer_kernel_has_come(SHARED struct block *block)
{
    const SHARED struct bw_connector *device = &connectors_of(segment_of(block))[1];
    if (!(segment_of(block)->flags & BW_SEGMENT_LL))
        return device->flags & BW_CONNECTOR_ZERO_COPY && take_hello(block, 1);
    if (run_of(block)->role == BW_SENDER)
        return take_hello(block, 1);

    const bw_u64 number = device->position + block->index;
    const unsigned tag = ll_tag(device, number);
    return tag != BW_LL_LAST_TAG && peek_flag(slot_at(device, number)) >> 32 == tag;
}

/* 1 if the peer's buffer is device memory, 0 if not, and -1 on failure. */
INLINE int await_peer_memory(SHARED struct block *block)
{
    const int needs_hello = connectors_of(segment_of(block))[1].flags & BW_CONNECTOR_ZERO_COPY;
    const bw_u64 address = signature_at(run_of(block), !run_of(block)->role, block->id - 1);
    struct spin spin = {0, 0};
    bw_u64 signature = 0;
    while (!peer_kernel_has_come(block)) {
        if (!keep_spinning(SPIN_LIMIT(block), &spin))
            return -1;
        if (spin.polls % POLLS_PER_SIGNATURE || BW_SIGNS(signature, block->id - 1))
            continue;

        signature = load_flag(address);
        if (BW_SIGNS(signature, block->id - 1) && !(signature & BW_SIGN_DEVICE && needs_hello))
            return (signature & BW_SIGN_DEVICE) != 0;
    }
    return 1;
}

/* The FIFO's position still moves by the chunks that the host has counted. */
INLINE void go_in_place(SHARED struct block *block, SHARED struct bw_connector *device)
{
    SHARED struct bw_segment *segment = segment_of(block);
    const unsigned counted = lesser(device->advance, MOST_MERGED * BW_BLOCKS);
    const unsigned merged = counted > BW_BLOCKS ? counted / BW_BLOCKS : 1;
    const bw_u64 chunks = (device->advance + merged - 1) / merged;
    segment->chunk *= merged;
    device->position += device->advance - chunks;
    device->advance = segment->chunks = chunks;
    if (device->lent && !(device->flags & BW_CONNECTOR_SENDS) && chunks <= slot_count(device)) {
        device->flags |= BW_CONNECTOR_DRAINS; /* the sender does all the work */
        segment->chunks = 0;
    }
    if (block->index == 0)
        count_bytes(FIELD(run_of(block)->sync, bw_run_sync, bytes_in_place),
                    SIDE(run_of(block), bytes_in_place), segment->span);
}

INLINE void choose_device(SHARED struct block *block)
{
    SHARED struct bw_segment *segment = segment_of(block);
    SHARED struct bw_connector *device = &connectors_of(segment)[1];
    moves_of(segment)->from = moves_of(segment)->to = 1;
    segment->chunk = segment->device_chunk;
    segment->chunks = device->advance;
    segment->lanes = segment->device_lanes;
    if (!(device->flags & BW_CONNECTOR_ZERO_COPY))
        return;

    if (run_of(block)->role == BW_SENDER)
        device->flags |= BW_CONNECTOR_DRAINS; /* so that the hello has been read */
    else
        connectors_of(segment)->flags |= BW_CONNECTOR_BYPASSED;
    if (device->lent || block->borrowed[1])
        go_in_place(block, device);
}

/* Makes the message's move use the FIFO that the peer can reach. */
OUTLINE int choose_fifo(SHARED struct block *block)
{
    const int on_device = thread_index() == 0 ? await_peer_memory(block) : 0;
    if (block_any(on_device < 0))
        return 0;
    if (on_device)
        choose_device(block);
    block_any(0);
    return 1;
}
