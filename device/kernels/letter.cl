/* Small messages between kernels. channel.h has the protocol. */

/* How often a kernel looks in its own memory before it turns to the host's, which is much slower:
 * between reads of the peer's signature, and in pass_promptly(). */
#define LETTER_LOOKS 4
#define SENDER_LOOKS 12
#define RECEIVER_LOOKS 24

/* Even an empty letter has a vector. */
INLINE struct tagged letter_of(const struct job *job)
{
    const bw_u64 at = 2 * job->position & (BW_MAILBOX(job->run.capacity) - 1);
    return (struct tagged){job->data + job->run.capacity + at,
                           job->work.bytes ? (job->work.bytes + 15) / 16 : 1,
                           job->number < BW_UNIQUE_TAGS ? job->number + 1 : 1};
}

/* A letter shows that a kernel has sent it, and is much quicker to see than host memory is. */
INLINE int letter_has_come(const struct job *job)
{
    if (job->run.role == BW_SENDER || job->work.bytes > BW_SMALL || job->number >= BW_UNIQUE_TAGS)
        return 0;
    const struct tagged letter = letter_of(job);
    for (unsigned look = 0; look < LETTER_LOOKS; look++)
        if (peek_flag(letter.address) >> 32 == letter.tag)
            return 1;
    return 0;
}

INLINE void put_letter(const struct job *job)
{
    const struct tagged letter = letter_of(job);
    EACH_THREAD (vector, letter.vectors) {
        const unsigned some = lesser(job->work.bytes - 16 * vector, 16);
        vector16 value = {0, 0, 0, 0};
        if (some)
            value = load_some(readable(job->work.buffer + 16 * vector, some), some);
        put_tagged(letter, vector, value);
    }
}

/* In positions, which a letter doubles. */
INLINE bw_u64 mailbox_room(const struct job *job)
{
    return BW_MAILBOX(job->run.capacity) / 2;
}

INLINE int send_letter(const struct job *job)
{
    if (!await_position(job, job->position + BW_SPAN(job->work.bytes), mailbox_room(job)))
        return 0;
    put_letter(job);
    return 1;
}

INLINE void deliver(const struct job *job, unsigned vector, vector16 value)
{
    const unsigned some = lesser(job->work.bytes - 16 * vector, 16);
    if (!some)
        return;
    store_some(writable(job->work.buffer + 16 * vector, some), some, value);
    written(job->work.buffer + 16 * vector, some);
}

INLINE int take_letter(const struct job *job)
{
    const struct tagged letter = letter_of(job);
    int failed =
        job->number >= BW_UNIQUE_TAGS &&
        !block_awaits(&job->patience, FIELD(job->flags, bw_lane_flags, sent), job->number + 1);
    EACH_THREAD (vector, letter.vectors) {
        vector16 value;
        failed = failed || !await_tagged(&job->patience, letter, vector, &value);
        if (failed)
            break;
        deliver(job, vector, value);
    }
    return !block_any(failed);
}

/* Flags are left to the last thread, which seldom has data to move. */
INLINE int is_last_thread(void)
{
    return thread_index() == thread_count() - 1;
}

INLINE int send_promptly(const struct job *job)
{
    if (job->position + BW_SPAN(job->work.bytes) > job->run.peer_position + mailbox_room(job))
        return 0;
    put_letter(job);
    int awaited = job->run.peer_is_device;
    for (unsigned look = 0; is_last_thread() && look < SENDER_LOOKS && !awaited; look++)
        awaited = peek_flag(FIELD(job->flags, bw_lane_flags, awaited)) == job->number + 1;
    return block_any(awaited);
}

INLINE int take_promptly(const struct job *job)
{
    const struct tagged letter = letter_of(job);
    int missing = 0;
    if (is_last_thread())
        store_flag(FIELD(job->peer_flags, bw_lane_flags, awaited), job->number + 1);
    EACH_THREAD (vector, letter.vectors) {
        vector16 value;
        for (unsigned look = 1; !missing && !peek_tagged(letter, vector, &value); look++)
            missing = look == RECEIVER_LOOKS;
        if (!missing)
            deliver(job, vector, value);
    }
    return !block_any(missing);
}

/* Passes one letter without reading host memory, if the other end is a kernel that is not far
 * behind. If not, it returns 0, having done nothing that may not be done again. */
INLINE int pass_promptly(struct bw_run run, bw_u64 poison)
{
    struct job job;
    job.block = 0;
    open_job(&job, run);
    if (is_last_thread())
        report_start(&job);
    if (!(run.role == BW_SENDER ? send_promptly(&job) : take_promptly(&job)))
        return 0;
    if (thread_index() == 0) {
        fence_device();
        report_end(&job);
    }
    hold_if_failed(poison, BW_HOLD_POSTED, FIELD(job.flags, bw_lane_flags, lease));
    return 1;
}
