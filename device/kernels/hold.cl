/*
 * Holds the stream after a failure: the kernel does not end until the host releases it, so no later
 * work sees its output. args.h has the protocol.
 */

/* One thread of the leading block holds the stream. That thread is in a warp that has no flags to
 * poll. */
INLINE int is_holding_thread(void)
{
    return thread_index() == thread_count() / 2;
}

/* `abort_flag` is the address of the rank's struct bw_failure_flags. */
INLINE bw_u64 hold_at(bw_u64 abort_flag, unsigned kind)
{
    return FIELD(abort_flag, bw_failure_flags, holds) + kind * sizeof(struct bw_hold);
}

/* Fails the group from a kernel. The streams are held first, since the host may be slow to look. */
INLINE void abort_group(bw_u64 abort_flag, bw_u64 cause)
{
    for (unsigned kind = 0; kind < BW_HOLDS; kind++)
        if (load_flag(hold_at(abort_flag, kind)) == BW_STREAMS_RUN)
            store_flag(hold_at(abort_flag, kind), BW_STREAMS_HELD);
    fence_system();
    store_flag(abort_flag, cause);
}

/* One of these two is the last thing that a leading block does, after a barrier that follows all
 * its reads of data. */
INLINE void hold_stream(bw_u64 abort_flag, unsigned kind)
{
    if (!is_holding_thread())
        return;
    const bw_u64 hold = hold_at(abort_flag, kind);
    const bw_u64 since = clock_ns();
    store_flag(FIELD(hold, bw_hold, in_kernel), 1);
    const bw_u64 limit = load_flag(FIELD(abort_flag, bw_failure_flags, hold_limit_ns));
    while (load_flag(hold) != BW_STREAMS_RELEASED) {
        if (clock_ns() - since > limit)
            trap();
        relax();
    }
}

/* A read of host memory would cost a short kernel a tenth of its time. So `lease`, in device
 * memory, has the time at which an earlier kernel last found the group healthy. `leased` is a
 * reading of it, which may be an early one. */
INLINE void hold_if_failed(bw_u64 abort_flag, unsigned kind, bw_u64 lease, bw_u64 leased)
{
    if (!is_holding_thread())
        return;
    const bw_u64 now = clock_ns();
    if (now - leased <= BW_LEASE_NS)
        return;
    const bw_u64 state = load_flag(hold_at(abort_flag, kind));
    if (state == BW_STREAMS_RUN)
        store_flag(lease, now);
    else if (state == BW_STREAMS_HELD)
        hold_stream(abort_flag, kind);
}
