/*
 * The stream executor for sends and receives. It parks the stream until a slot is ready, and so
 * never spins.
 */
#include "transport/exec/stream/messages.h"

byway_status bw_stream_fence_open_step(struct bw_end *end)
{
    struct bw_flags flags = {.end = end};
    bw_flags_arrive(&flags);
    return bw_flags_send(&flags);
}

byway_status bw_stream_fence_close_step(struct bw_end *end)
{
    struct bw_flags flags = {.end = end};
    bw_flags_wait(&flags, &end->mine->done, end->track.run_last->number + 1);
    bw_flags_end_run(&flags);
    return bw_flags_send(&flags);
}

static byway_status stream_fence_step(struct bw_end *end, bool *finished)
{
    *finished = end->track.stage > 0;
    if (*finished)
        return bw_stream_fence_close_step(end);
    bw_track_to_finish(&end->track);
    return bw_stream_fence_open_step(end);
}

const struct bw_method bw_stream_fence_method = {
    .arrives_first = true, .joins = bw_always_joins, .step = stream_fence_step};

static const struct bw_fifo *fifo_of(const struct bw_end *end)
{
    return &end->conn->fifos[BW_FIFO_HOST];
}

static uint64_t next_number(const struct bw_end *end)
{
    return end->track.run->positions[BW_COUNT_HOST] + end->track.chunk;
}

/* What `role` waits on for a chunk, which the other role writes. */
static const bw_u64 *flag_for(const struct bw_fifo *fifo, enum bw_role role, uint64_t number)
{
    return role == BW_SENDER ? bw_fifo_head(fifo, number) : &bw_fifo_header(fifo, number)->tail;
}

static uint64_t value_for(const struct bw_fifo *fifo, enum bw_role role, uint64_t number)
{
    return role == BW_SENDER ? bw_fifo_head_for(fifo, number) : number + 1;
}

/* Each copy costs a stream some microseconds, so one takes two slots that lie together. */
static unsigned chunks_in_step(const struct bw_end *end)
{
    uint64_t left = end->track.run->bytes - end->track.chunk * fifo_of(end)->shape.slot_bytes;
    return next_number(end) % 2 == 0 && left > fifo_of(end)->shape.slot_bytes + BW_INLINE ? 2 : 1;
}

uint64_t bw_pipeline_step_bytes(const struct bw_end *end)
{
    uint64_t bytes = end->track.run->bytes;
    uint64_t size = bw_message_chunk(fifo_of(end), bytes);
    return bw_min(bytes - end->track.chunk * size, chunks_in_step(end) * size);
}

/*
 * On a mapped pair, a large message goes through the receiver's device memory if both buffers are
 * on GPUs. If the peer has not posted yet, a kernel makes that choice when the time comes.
 */
static byway_status copy_chunk(struct bw_flags *flags, enum bw_role role, uint64_t own,
                               uint64_t bytes)
{
    struct bw_end *end = flags->end;
    const struct bw_call *call = end->track.run;
    const byway_group *group = end->source.group;
    struct bw_device *device = group->device;
    uint64_t number = next_number(end);
    uint64_t on_host = bw_fifo_data(fifo_of(end), number, bytes, true);
    uint64_t on_device = bw_fifo_data(&end->conn->fifos[BW_FIFO_DEVICE], number, bytes, true);
    bool chooses = call->on_device && bw_may_use_device_fifo(end, call->bytes);
    uint64_t signature = chooses ? bw_peer_signature(end, call->number) : 0;
    bool by_kernel = chooses && !signature;
    if (by_kernel && role == BW_SENDER)
        bw_flags_wait(flags, &end->theirs->posted_flag, call->number + 1);
    if (!by_kernel)
        bw_flags_copying(flags, true);
    BW_TRY(bw_flags_send(flags));
    if (!by_kernel)
        bw_flags_copying(flags, false);

    if (call->remote && role == BW_RECEIVER)
        return bw_copy_to_lender(end, own, on_host, bytes);
    if (!by_kernel) {
        uint64_t slot = signature & BW_SIGN_DEVICE || call->by_gpudirect ? on_device : on_host;
        return bw_copy_for(end, role == BW_SENDER ? slot : own, role == BW_SENDER ? own : slot,
                           bytes);
    }

    struct bw_copy_args args = {
        .to = role == BW_SENDER ? on_host : own,
        .from = role == BW_SENDER ? own : on_host,
        .bytes = bytes,
        .abort_flag = bw_abort_flag_on_gpu(group),
        .signature = bw_on_gpu(end, bw_signature_at(end->channel, !role, call->number)),
        .device_to = role == BW_SENDER ? on_device : own,
        .device_from = role == BW_SENDER ? own : on_device,
        .copying = bw_copying_flag(end),
    };
    /* Few blocks, since each reads two words of host memory, and those reads queue up. */
    unsigned blocks = bw_min(bytes / (128 * BW_KIB) + 1, BW_BLOCKS);
    return device->ops->launch(device, end->track.stream, BW_KERNEL_COPY, blocks, &args);
}

/* Whether a receiver knows that the first chunk will have the check that it expects. */
static bool trusts_check(const struct bw_end *end)
{
    const struct bw_call *call = end->track.run;
    if (end->track.chunk || end->unchecked)
        return true;
    uint64_t signature = bw_peer_signature(end, call->number);
    return signature && (signature & BW_SIZE_MAX) == call->bytes;
}

bool bw_pipeline_is_ready(const struct bw_end *end)
{
    const struct bw_call *call = end->track.run;
    const struct bw_fifo *fifo = fifo_of(end);
    uint64_t number = next_number(end);
    bool has_slot = end->role == BW_SENDER || trusts_check(end);
    for (unsigned i = 0; i < chunks_in_step(end); i++)
        has_slot &= bw_load(flag_for(fifo, end->role, number + i)) >=
                    value_for(fifo, end->role, number + i);
    return has_slot && (end->track.stage > 0 || !bw_must_follow(end)) &&
           (!bw_may_use_device_fifo(end, call->bytes) || bw_peer_signature(end, call->number));
}

static void wait_for_slots(struct bw_flags *flags, enum bw_role role)
{
    const struct bw_end *end = flags->end;
    const struct bw_fifo *fifo = fifo_of(end);
    uint64_t number = next_number(end);
    struct bw_slot_header *header = bw_fifo_header(fifo, number);
    uint64_t check = bw_header_of_message(end->track.run->number, end->track.run->bytes).check;
    for (unsigned i = 0; i < chunks_in_step(end); i++)
        bw_flags_wait(flags, flag_for(fifo, role, number + i), value_for(fifo, role, number + i));

    if (role == BW_RECEIVER && !trusts_check(end)) {
        bw_flags_wait_anyway(flags, &header->check, check);
        bw_flags_wait_anyway(flags, &header->inverse, BW_CHECK_MASK - check);
    } else if (role == BW_SENDER && !end->track.chunk && !end->unchecked) {
        bw_flags_write(flags, &header->check, check);
        bw_flags_write(flags, &header->inverse, BW_CHECK_MASK - check);
    }
}

byway_status bw_pipeline_chunk(struct bw_flags *flags, enum bw_role role, uint64_t buffer,
                               bool *last)
{
    struct bw_end *end = flags->end;
    struct bw_track *track = &end->track;
    const struct bw_call *call = track->run;
    const struct bw_fifo *fifo = fifo_of(end);
    uint64_t number = next_number(end);
    uint64_t size = bw_message_chunk(fifo, call->bytes);
    uint64_t at = track->chunk * size;
    unsigned count = chunks_in_step(end);
    uint64_t bytes = bw_pipeline_step_bytes(end);
    wait_for_slots(flags, role);
    if (bytes)
        BW_TRY(copy_chunk(flags, role, buffer + at, bytes));

    for (unsigned i = 0; i < count; i++) {
        track->signal = flag_for(fifo, !role, number + i);
        track->signal_value = number + i + 1;
        bw_flags_write(flags, track->signal, track->signal_value);
    }
    track->chunk += count;
    track->at += bytes;
    *last = at + bytes == call->bytes;
    return BYWAY_OK;
}

/* A whole message that waits for nothing can say that it has begun when it has ended, which saves
 * a call and a fence. A link that may stall needs it sooner. */
static bool arrives_late(const struct bw_end *end)
{
    return end->peer->chosen != BYWAY_PATH_P2P &&
           bw_message_chunks(fifo_of(end), end->track.run->bytes) == 1 && bw_pipeline_is_ready(end);
}

static byway_status pipeline_step(struct bw_end *end, bool *finished)
{
    const struct bw_call *call = end->track.run;
    struct bw_flags flags = {.end = end};
    bool late = end->track.stage == 0 && arrives_late(end);
    if (end->track.stage == 0 && !late)
        bw_flags_arrive(&flags);
    BW_TRY(bw_pipeline_chunk(&flags, end->role, (uintptr_t)call->buffer, finished));
    if (late)
        bw_flags_arrive(&flags);

    if (*finished) {
        bw_flags_write(&flags, &end->mine->done, call->number + 1);
        bw_flags_end_run(&flags);
    }
    return bw_flags_send(&flags);
}

const struct bw_method bw_pipeline_method = {.step = pipeline_step};
