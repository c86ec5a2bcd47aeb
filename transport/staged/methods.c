/* GPU work that parks its stream until the ring is ready, and so never spins. */
#include "transport/staged/staged.h"

/* A copy within a GPU makes it switch between processes, which takes as long as staging this much.
 * Copies to and from host memory need no switch. */
#define LANE_FROM BW_MIB

byway_status bw_gate_open_step(struct bw_end *end)
{
    struct bw_flags flags = {.end = end};
    bw_flags_arrive(&flags);
    return bw_flags_send(&flags);
}

byway_status bw_gate_close_step(struct bw_end *end)
{
    struct bw_flags flags = {.end = end};
    bw_flags_wait(&flags, &end->mine->done, end->track.job_last->number + 1);
    bw_flags_end_job(&flags);
    return bw_flags_send(&flags);
}

static byway_status gate_step(struct bw_end *end, bool *finished)
{
    *finished = end->track.stage > 0;
    if (*finished)
        return bw_gate_close_step(end);
    bw_track_to_finish(&end->track);
    return bw_gate_open_step(end);
}

const struct bw_method bw_gate_method = {
    .arrives_first = true, .joins = bw_always_joins, .step = gate_step};

static bool may_use_lane(const struct bw_end *end)
{
    return end->peer->peer_lane && end->track.job->on_device && end->track.job->bytes >= LANE_FROM;
}

/*
 * On a mapped pair, a large message goes through the receiver's device memory if both buffers are
 * on GPUs. If the peer has not posted yet, a kernel makes that choice when the time comes.
 */
static byway_status copy_chunk(struct bw_flags *flags, enum bw_role role, uint64_t own,
                               uint64_t bytes)
{
    struct bw_end *end = flags->end;
    const struct bw_peer *peer = end->peer;
    const struct bw_call *call = end->track.job;
    const byway_group *group = peer->group;
    struct bw_device *device = group->device;
    uint64_t offset = end->track.at & (end->capacity - 1);
    uint64_t ring = (call->ring ? call->ring : end->on_gpu + BW_RING_OFFSET) + offset;
    uint64_t lane = (role == BW_SENDER ? peer->peer_lane : peer->lane) + BW_LANE_OFFSET + offset;
    bool mapped = may_use_lane(end);
    uint64_t signature = mapped ? bw_peer_signature(end, call->number) : 0;
    if (mapped && !signature && role == BW_SENDER)
        bw_flags_wait(flags, &end->theirs->gate, call->number + 1);
    bool by_kernel = mapped && !signature;
    if (!by_kernel)
        bw_flags_copying(flags, true);
    BW_TRY(bw_flags_send(flags));
    if (!by_kernel)
        bw_flags_copying(flags, false);
    if (call->remote && role == BW_RECEIVER)
        return bw_copy_to_lender(end, own, ring, bytes);
    if (!by_kernel) {
        uint64_t shared = signature & BW_SIGN_DEVICE ? lane : ring;
        return device->ops->copy(device, end->track.stream, role == BW_SENDER ? shared : own,
                                 role == BW_SENDER ? own : shared, bytes);
    }
    struct bw_copy_args args = {
        .to = role == BW_SENDER ? ring : own,
        .from = role == BW_SENDER ? own : ring,
        .bytes = bytes,
        .poison = bw_poison_on_gpu(group),
        .signature = bw_on_gpu(end, bw_signature_at(end->channel, !role, call->number)),
        .device_to = role == BW_SENDER ? lane : own,
        .device_from = role == BW_SENDER ? own : lane,
        .copying = bw_copying_flag(end),
    };
    /* Few blocks, since each reads two words of host memory, and those reads queue up. */
    unsigned blocks = bw_min(bytes / (256 * BW_KIB) + 1, BW_BLOCKS);
    return device->ops->launch(device, end->track.stream, BW_KERNEL_COPY, blocks, &args);
}

static uint64_t chunk_end(const struct bw_end *end)
{
    return bw_chunk_end(end->track.job, end->track.at);
}

bool bw_pump_is_ready(const struct bw_end *end)
{
    const struct bw_call *call = end->track.job;
    return chunk_end(end) <= bw_ring_limit(end, end->role) &&
           (end->track.stage > 0 || !bw_must_follow(end)) &&
           (!may_use_lane(end) || bw_peer_signature(end, call->number));
}

byway_status bw_pump_chunk(struct bw_flags *flags, enum bw_role role, uint64_t buffer)
{
    struct bw_end *end = flags->end;
    struct bw_track *track = &end->track;
    const struct bw_call *call = track->job;
    uint64_t next = chunk_end(end);
    uint64_t offset = track->at - call->position;
    bw_flags_wait_ring(flags, role, next);
    if (call->bytes)
        BW_TRY(copy_chunk(flags, role, buffer + offset,
                          bw_min(next - track->at, call->bytes - offset)));
    bw_flags_write(flags, &end->channel->sides[role].position, next);
    track->at = next;
    return BYWAY_OK;
}

/* A whole message that waits for nothing can say that it has begun when it has ended, which saves
 * a call and a fence. A link that may stall needs it sooner, and so does a network's thread. */
static bool arrives_late(const struct bw_end *end)
{
    return end->peer->chosen != BYWAY_PATH_P2P && !end->peer->remote &&
           chunk_end(end) == bw_call_end(end->track.job) && bw_pump_is_ready(end);
}

static byway_status pump_step(struct bw_end *end, bool *finished)
{
    const struct bw_call *call = end->track.job;
    struct bw_flags flags = {.end = end};
    bool late = end->track.stage == 0 && arrives_late(end);
    if (end->track.stage == 0 && !late)
        bw_flags_arrive(&flags);
    BW_TRY(bw_pump_chunk(&flags, end->role, (uintptr_t)call->buffer));
    if (late)
        bw_flags_arrive(&flags);
    *finished = end->track.at == bw_call_end(call);
    if (*finished) {
        bw_flags_write(&flags, &end->mine->done, call->number + 1);
        bw_flags_end_job(&flags);
    }
    return bw_flags_send(&flags);
}

const struct bw_method bw_pump_method = {.step = pump_step};

const struct bw_method *bw_parked_method(const struct bw_call *call)
{
    if (!call->on_device)
        return call->has_stream ? &bw_gate_method : NULL;
    return &bw_pump_method;
}
