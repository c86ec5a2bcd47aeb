#include "transport/exec/method.h"

#include "transport/group/device_layout.h"
#include "transport/group/failure.h"

bool bw_always_joins(const struct bw_call *first, const struct bw_call *next)
{
    (void)first;
    (void)next;
    return true;
}

static void add(struct bw_flags *flags, struct bw_flag_step step)
{
    if (flags->count == BW_FLAG_STEPS)
        flags->status = bw_flags_send(flags);
    flags->steps[flags->count++] = step;
}

void bw_flags_wait_anyway(struct bw_flags *flags, const bw_u64 *word, uint64_t value)
{
    add(flags, (struct bw_flag_step){true, bw_on_gpu(flags->end, word), value});
}

void bw_flags_wait(struct bw_flags *flags, const bw_u64 *word, uint64_t value)
{
    if (bw_load(word) < value)
        bw_flags_wait_anyway(flags, word, value);
}

void bw_flags_write(struct bw_flags *flags, const bw_u64 *word, uint64_t value)
{
    add(flags, (struct bw_flag_step){false, bw_on_gpu(flags->end, word), value});
}

bool bw_must_follow(const struct bw_end *end)
{
    const struct bw_track *track = &end->track;
    if (end->covered == track->run->number &&
        (end->ran_on == track->stream_id || end->joined_to == track->stream_id))
        return false;
    return bw_load(&end->mine->done) < track->run->number;
}

void bw_flags_follow(struct bw_flags *flags)
{
    if (bw_must_follow(flags->end))
        bw_flags_wait(flags, &flags->end->mine->done, flags->end->track.run->number);
}

void bw_flags_arrive(struct bw_flags *flags)
{
    bw_flags_follow(flags);
    bw_flags_write(flags, &flags->end->mine->arrived, flags->end->track.run_last->number + 1);
}

void bw_flags_copying(struct bw_flags *flags, bool copying)
{
    const struct bw_end *end = flags->end;
    if (end->peer->chosen == BYWAY_PATH_P2P && !end->track.guarded &&
        !end->source.group->device->copies_by_kernel)
        bw_flags_write(flags, &flags->end->mine->copying, copying);
}

uint64_t bw_copying_flag(const struct bw_end *end)
{
    return end->peer->chosen == BYWAY_PATH_P2P ? bw_on_gpu(end, &end->mine->copying) : 0;
}

void bw_flags_hold(struct bw_flags *flags)
{
    add(flags, bw_hold_step(flags->end->source.group, BW_HOLD_POSTED));
}

void bw_flags_end_run(struct bw_flags *flags)
{
    const struct bw_track *track = &flags->end->track;
    const struct bw_call *next = track->run_last->next;
    while (next && !next->method)
        next = next->next;
    if (!track->forked && !next && !track->held_later)
        bw_flags_hold(flags);
}

byway_status bw_flags_send(struct bw_flags *flags)
{
    struct bw_device *device = flags->end->source.group->device;
    unsigned count = flags->count;
    flags->count = 0;
    BW_TRY(flags->status);
    return count ? device->ops->flags(device, flags->end->track.stream, flags->steps, count)
                 : BYWAY_OK;
}

/* Within one GPU a copy takes all of it for a moment, as the driver's own would. */
static unsigned blocks_for(const struct bw_end *end, uint64_t bytes)
{
    uint64_t most = end->peer->chosen == BYWAY_PATH_P2P ? BW_BLOCKS : 1U << 20;
    return bw_min((bytes - 1) / BW_BULK_TILE + 1, most);
}

/*
 * A lender that has failed may take its buffer back once this end's `done` has reached `started`
 * and `unguarded`. Each of those is written before a look at the failure flag, which the lender
 * sets before it reads them. A copy that a hold could delay is guarded, or the lender would wait as
 * long.
 */
void bw_flags_borrow(struct bw_flags *flags)
{
    struct bw_end *end = flags->end;
    bool writes = end->role == BW_SENDER;
    struct bw_track *track = &end->track;
    uint64_t count = track->run_last->number + 1;
    track->guarded = writes;
    track->guard_fetched = false;
    if (writes && track->run->nothing_ahead && bw_load_counter(&end->theirs->arrived) >= count) {
        bw_store(&end->mine->unguarded, count);
        atomic_thread_fence(memory_order_seq_cst);
        track->guarded = bw_failed(end->source.group);
    }
    if (track->guarded && !end->peer->same_process)
        bw_flags_write(flags, &end->mine->started, count);
    bw_flags_wait(flags, &end->theirs->arrived, count);
}

byway_status bw_copy_for(const struct bw_end *end, uint64_t to, uint64_t from, uint64_t bytes)
{
    return bw_copy_after_wait(end->source.group->device, end->track.stream, to, from, bytes,
                              bw_copying_flag(end));
}

byway_status bw_copy_to_lender(struct bw_end *end, uint64_t to, uint64_t from, uint64_t bytes)
{
    const byway_group *group = end->source.group;
    struct bw_device *device = group->device;
    struct bw_track *track = &end->track;
    if (!track->guarded)
        return bw_copy_for(end, to, from, bytes);
    /* The flag is fetched once for each run, into device memory, where many blocks can read it. */
    uint64_t stop = bw_sync_on_gpu(group, end) + offsetof(struct bw_run_sync, stop);
    if (!track->guard_fetched)
        BW_TRY(bw_copy_after_wait(device, track->stream, stop,
                                  group->shared.shared_block_on_gpu +
                                      offsetof(struct bw_shared_block, failed),
                                  sizeof(bw_u64), 0));
    track->guard_fetched = true;
    uint64_t copying = bw_copying_flag(end);
    struct bw_bulk_args bulk = {to, from, (to | from) % 16 ? 0 : bytes / 16 * 16, stop, copying};
    struct bw_copy_args rest = {to + bulk.bytes, from + bulk.bytes, bytes - bulk.bytes, stop,
                                .copying = copying};
    if (bulk.bytes)
        BW_TRY(device->ops->launch(device, track->stream, BW_KERNEL_BULK,
                                   blocks_for(end, bulk.bytes), &bulk));
    if (rest.bytes)
        BW_TRY(device->ops->launch(device, track->stream, BW_KERNEL_COPY,
                                   blocks_for(end, rest.bytes), &rest));
    return BYWAY_OK;
}

void bw_track_to_finish(struct bw_track *track)
{
    track->at = track->run_last->offset + track->run_last->bytes + 1;
    track->phase = BW_PHASE_FINISH;
}
