/* Sends and receives between kernels that run at the same time. channel.h has the protocol. */

#define HOST_STEP (64UL << 10)

/* Waits for the peer's call: 1 if its buffer is device memory, 0 if not, -1 on failure. */
INLINE int await_peer_call(const struct job *job)
{
    const bw_u64 index = job->number % BW_WINDOW;
    const bw_u64 address =
        job->run.role == BW_SENDER
            ? FIELD(job->run.channel, bw_channel, receipts) + index * sizeof(bw_u64)
            : FIELD(job->run.channel, bw_channel, cells) + index * sizeof(struct bw_cell);
    bw_u64 signature = 0;
    int failed = 0;
    if (thread_index() == 0) {
        struct spin spin = {0, 0};
        do
            signature = letter_has_come(job) ? BW_SIGN_LAP(job->number) | BW_SIGN_DEVICE
                                             : load_flag(address);
        while (!BW_SIGNS(signature, job->number) && keep_spinning(&job->patience, &spin));
        failed = !BW_SIGNS(signature, job->number);
    }
    return block_any(failed) ? -1 : block_any((signature & BW_SIGN_DEVICE) != 0) != 0;
}

/* The leader finds out what the message is, and tells the other blocks. */
INLINE int lead_briefing(struct job *job)
{
    const bw_u64 work = FIELD(job->flags, bw_lane_flags, work);
    if (job->number != job->run.number) {
        block_copy(work, job->run.works + job->number % BW_WINDOW * sizeof job->work,
                   sizeof job->work);
        block_any(0);
        job->work = *(const GLOBAL struct bw_work *)readable(work, sizeof job->work);
    }
    if (job->run.role == BW_RECEIVER || job->work.bytes > BW_SMALL)
        job->peer_is_device = await_peer_call(job);
    if (block_any(job->peer_is_device < 0))
        return 0;
    if (job->run.blocks > 1 && thread_index() == 0) {
        store_flag(FIELD(job->flags, bw_lane_flags, peer_is_device), job->peer_is_device);
        fence_system();
        store_flag(FIELD(job->flags, bw_lane_flags, briefed), job->number + 1);
    }
    return 1;
}

INLINE int brief(struct job *job)
{
    job->peer_is_device = job->number == job->run.number && job->run.peer_is_device;
    if (job->peer_is_device)
        return 1;
    if (job->block == 0)
        return lead_briefing(job);
    if (!block_awaits(&job->patience, FIELD(job->flags, bw_lane_flags, briefed), job->number + 1))
        return 0;
    if (job->number != job->run.number)
        job->work = *(const GLOBAL struct bw_work *)readable(FIELD(job->flags, bw_lane_flags, work),
                                                             sizeof job->work);
    job->peer_is_device = load_flag(FIELD(job->flags, bw_lane_flags, peer_is_device)) != 0;
    return 1;
}

/* The leading block moves a message through the host ring, up to the last change of position. */
INLINE int move_through_host(const struct job *job)
{
    const int sending = job->run.role == BW_SENDER;
    const bw_u64 end = job->position + BW_SPAN(job->work.bytes);
    for (bw_u64 at = job->position; at < end;) {
        const bw_u64 next = lesser((at | (HOST_STEP - 1)) + 1, end);
        if (!await_position(job, next, sending ? job->run.capacity : 0))
            return 0;
        const bw_u64 offset = at - job->position;
        const bw_u64 ring = job->run.channel + BW_RING_OFFSET + (at & (job->run.capacity - 1));
        const bw_u64 own = job->work.buffer + offset;
        block_copy(sending ? ring : own, sending ? own : ring,
                   lesser(next - at, job->work.bytes - offset));
        at = next;
        if (at == end)
            break;
        block_any(0);
        if (thread_index() == 0) {
            fence_system();
            store_flag(FIELD(job->side, bw_side, position), at);
        }
    }
    return 1;
}

/* Every block moves the pieces of a message that fall on its own slots. */
INLINE int move_through_slots(const struct job *job)
{
    const bw_u64 role = job->run.role;
    const bw_u64 size = job->run.slot_bytes;
    /* A message is cut finer than the slots if that lets more blocks share it. */
    const bw_u64 cut = lesser(size, ((job->work.bytes - 1) / BW_BLOCKS | (BW_SMALL - 1)) + 1);
    for (bw_u64 piece = job->block; piece * cut < job->work.bytes; piece += job->run.blocks) {
        const bw_u64 slot = piece % BW_SLOTS;
        const bw_u64 mine = (role * BW_SLOTS + slot) * sizeof(bw_u64);
        const bw_u64 theirs = ((1 - role) * BW_SLOTS + slot) * sizeof(bw_u64);
        const bw_u64 count = thread_index() == 0 ? load_flag(job->flags + mine) : 0;
        /* The sender needs the receiver to have caught up; the receiver, the sender to be ahead. */
        if (!block_awaits(&job->patience, job->flags + theirs, count + role))
            return 0;
        const bw_u64 shared = job->data + slot * size;
        const bw_u64 own = job->work.buffer + piece * cut;
        block_copy(role == BW_SENDER ? shared : own, role == BW_SENDER ? own : shared,
                   lesser(cut, job->work.bytes - piece * cut));
        block_any(0);
        if (thread_index() != 0)
            continue;
        fence_system();
        store_flag(job->peer_flags + mine, count + 1);
        store_flag(job->flags + mine, count + 1);
        if (slot == 0 && piece != 0)
            store_flag(FIELD(job->side, bw_side, progress), job->position + piece * cut);
    }
    return 1;
}

INLINE int move(const struct job *job)
{
    const int small = job->work.bytes <= BW_SMALL;
    if (!small && job->peer_is_device)
        return move_through_slots(job);
    if (job->block != 0)
        return 1;
    if (small && job->run.role == BW_SENDER && !send_letter(job))
        return 0;
    if (!job->peer_is_device)
        return move_through_host(job);
    return job->run.role == BW_SENDER || take_letter(job);
}

INLINE bw_u64 finished_flag(const struct job *job, bw_u64 block)
{
    return FIELD(job->flags, bw_lane_flags, finished) + block * sizeof(bw_u64);
}

/* Reports the message finished, or as the leader, waits until every other block has. */
INLINE int meet(const struct job *job)
{
    int failed = 0;
    for (unsigned block = thread_index() + 1; job->block == 0 && block < job->run.blocks;
         block += thread_count())
        failed |= !await_count(&job->patience, finished_flag(job, block), job->number + 1);
    if (block_any(failed))
        return 0;
    if (thread_index() != 0)
        return 1;
    /* After a letter, a CPU or the peer relies on this fence only for managed memory or `sent`. */
    if (job->peer_is_device && job->work.bytes <= BW_SMALL && !job->run.managed &&
        job->number < BW_UNIQUE_TAGS)
        fence_device();
    else
        fence_system();
    if (job->block != 0)
        store_flag(finished_flag(job, job->block), job->number + 1);
    else
        report_end(job);
    return 1;
}

/* After a failure. The leader gives the buffers back only if every block has let go of them. */
INLINE void give_up(const struct job *job)
{
    if (thread_index() != 0)
        return;
    store_flag(FIELD(job->flags, bw_lane_flags, stop), 1);
    fence_system();
    if (job->block != 0) { /* this also fails the leader's wait for it */
        store_flag(finished_flag(job, job->block), BW_RELEASED);
        return;
    }
    const bw_u64 count = job->run.number + job->run.count;
    if (await_blocks(&job->patience, finished_flag(job, 0), job->run.blocks, count))
        store_flag(FIELD(job->side, bw_side, done), count);
}

/* False after a failure. */
INLINE int move_all(struct job *job)
{
    /* Once a launch has failed, the leaders of later ones no longer wait for their other blocks. */
    if (job->block != 0 && block_any(thread_index() == 0 && load_flag(job->patience.stop)))
        return 0;
    for (; job->number < job->run.number + job->run.count; job->number++) {
        if (thread_index() == 0)
            report_start(job);
        if (!brief(job) || !move(job) || !meet(job))
            return 0;
        job->position += BW_SPAN(job->work.bytes);
    }
    return 1;
}

INLINE void perform(struct job *job, struct bw_exchange exchange)
{
    job->patience.poison = exchange.poison;
    job->patience.ns = exchange.patience_ns;
    job->patience.stop =
        job->block == 0 ? job->patience.poison : FIELD(job->flags, bw_lane_flags, stop);
    const int failed = !move_all(job);
    if (failed)
        give_up(job);
    if (job->block == 0 && failed)
        hold_stream(exchange.poison, BW_HOLD_POSTED);
    else if (job->block == 0)
        hold_if_failed(exchange.poison, BW_HOLD_POSTED, FIELD(job->flags, bw_lane_flags, lease));
}

/* A macro, since taking the address of a kernel's argument would copy all of it. */
#define DEFINE_EXCHANGE(name, type)                                                 \
    KERNEL void name(const type args)                                               \
    {                                                                               \
        if (args.exchange.letters &&                                                \
            pass_promptly(args.runs[block_index()], args.exchange.poison))          \
            return;                                                                 \
        struct job job;                                                             \
        job.block = block_index();                                                  \
        unsigned index = 0;                                                         \
        while (index < args.exchange.count && job.block >= args.runs[index].blocks) \
            job.block -= args.runs[index++].blocks;                                 \
        if (index == args.exchange.count)                                           \
            return;                                                                 \
        open_job(&job, args.runs[index]);                                           \
        perform(&job, args.exchange);                                               \
    }

DEFINE_EXCHANGE(byway_exchange, struct bw_exchange_args)
DEFINE_EXCHANGE(byway_exchange_pair, struct bw_pair_args)
