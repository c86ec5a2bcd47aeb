/*
 * Zero-copy transfers on the stream executor, between the callers' own buffers. One rank lends its
 * buffer, and the other copies.
 */
#include "transport/exec/stream/messages.h"

/* Keeps a run within the driver's queue. */
#define LONGEST_RUN 64

/* Over a link that can stall, progress is shown this often. */
#define PROGRESS_STEP (256 * BW_MIB)

/* The stream waits for the whole run. Its requests complete sooner, by `repaid`: the peer may post
 * the later calls only once it has heard about the earlier. */
static byway_status lend_step(struct bw_end *end, bool *finished)
{
    struct bw_track *track = &end->track;
    struct bw_flags flags = {.end = end};
    *finished = track->stage > 0;
    if (*finished) {
        bw_flags_wait(&flags, &end->mine->repaid, track->run_last->number + 1);
        bw_flags_write(&flags, &end->mine->done, track->run_last->number + 1);
        bw_flags_end_run(&flags);
    } else {
        bw_flags_arrive(&flags);
        bw_track_to_finish(track);
    }
    return bw_flags_send(&flags);
}

static bool lend_joins(const struct bw_call *first, const struct bw_call *next)
{
    (void)first;
    return next->signature & BW_SIGN_JOINED;
}

const struct bw_method bw_lend_method = {
    .arrives_first = true, .joins = lend_joins, .step = lend_step};

static byway_status copy_call(struct bw_end *end, const struct bw_call *call, uint64_t *shown)
{
    bool can_stall = end->peer->chosen == BYWAY_PATH_P2P;
    uint64_t to = end->role == BW_SENDER ? call->remote : (uintptr_t)call->buffer;
    uint64_t from = end->role == BW_SENDER ? (uintptr_t)call->buffer : call->remote;
    for (uint64_t offset = 0, bytes; offset < call->bytes; offset += bytes) {
        bytes = bw_min(call->bytes - offset, can_stall ? PROGRESS_STEP : UINT64_MAX);
        if (can_stall && call->offset + offset - *shown >= PROGRESS_STEP) {
            struct bw_flags flags = {.end = end};
            *shown = call->offset + offset;
            bw_flags_write(&flags, &end->mine->progress, call->number + *shown);
            BW_TRY(bw_flags_send(&flags));
        }
        BW_TRY(end->role == BW_SENDER ? bw_copy_to_lender(end, to + offset, from + offset, bytes)
                                      : bw_copy_for(end, to + offset, from + offset, bytes));
    }
    return BYWAY_OK;
}

/* Both ends have counted the run's chunks, which the FIFO never had. */
static void free_slots(struct bw_flags *flags)
{
    const struct bw_track *track = &flags->end->track;
    const struct bw_fifo *fifo = &flags->end->conn->fifos[BW_FIFO_HOST];
    uint64_t end =
        track->run_last->positions[BW_COUNT_HOST] + bw_message_chunks(fifo, track->run_last->bytes);
    uint64_t count = bw_min(end - track->run->positions[BW_COUNT_HOST], fifo->shape.slot_count);
    for (uint64_t number = end - count; number < end; number++)
        bw_flags_write(flags, bw_fifo_head(fifo, number), number + 1);
}

/* Enqueues one handshake, all the copies back to back, and one signal. */
static byway_status direct_step(struct bw_end *end, bool *finished)
{
    const struct bw_track *track = &end->track;
    uint64_t count = track->run_last->number + 1;
    uint64_t shown = track->run->offset;
    struct bw_flags flags = {.end = end};
    bw_flags_arrive(&flags);
    bw_flags_borrow(&flags);
    bw_flags_copying(&flags, true);
    BW_TRY(bw_flags_send(&flags));
    for (const struct bw_call *call = track->run; call != track->run_last->next; call = call->next)
        BW_TRY(copy_call(end, call, &shown));
    bw_flags_copying(&flags, false);
    free_slots(&flags);
    bw_flags_write(&flags, &end->theirs->repaid, count);
    bw_flags_write(&flags, &end->mine->done, count);
    bw_flags_end_run(&flags);
    *finished = true;
    return bw_flags_send(&flags);
}

/* Only calls that the lender's stream reaches together can be waited for together. */
static bool direct_joins(const struct bw_call *first, const struct bw_call *next)
{
    return next->number - first->number < LONGEST_RUN &&
           bw_peer_signature(next->end, next->number) & BW_SIGN_JOINED;
}

const struct bw_method bw_direct_method = {.joins = direct_joins, .step = direct_step};

/*
 * The peer has lent its buffer, but this end's is host memory. So this rank's GPU does the peer's
 * half of a staged transfer, through the mapping, while its CPU does its own.
 */
static byway_status bridge_step(struct bw_end *end, bool *finished)
{
    struct bw_track *track = &end->track;
    const struct bw_call *call = track->run;
    *finished = track->phase == BW_PHASE_FINISH;
    if (*finished)
        return bw_stream_fence_close_step(end);
    if (track->stage == 0) {
        track->phase = bw_phase_of(!end->role);
        return bw_stream_fence_open_step(end);
    }
    struct bw_flags flags = {.end = end};
    if (track->stage == 1)
        bw_flags_borrow(&flags);
    bool last;
    BW_TRY(bw_pipeline_chunk(&flags, !end->role, call->remote, &last));
    if (last) {
        bw_flags_write(&flags, &end->theirs->repaid, call->number + 1);
        bw_flags_write(&flags, &end->mine->bridged, call->number + 1);
        bw_track_to_finish(track);
    }
    return bw_flags_send(&flags);
}

const struct bw_method bw_bridge_method = {.arrives_first = true, .step = bridge_step};
