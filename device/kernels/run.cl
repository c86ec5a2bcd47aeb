/* Synchronises a run's blocks and reports the run's end, for byway_execute() and byway_ll(). */

INLINE bw_u64 finished_flag(bw_u64 sync, unsigned index)
{
    return FIELD(sync, bw_run_sync, finished) + index * sizeof(bw_u64);
}

/* The leading block waits for the first `count` blocks to be through with a stage. */
INLINE int join_blocks(struct spin_limit spin_limit, bw_u64 sync, unsigned count, bw_u64 id)
{
    int failed = 0;
    for (unsigned i = thread_index() + 1; i < count; i += thread_count()) {
        struct spin spin = {0, 0};
        bw_u64 seen;
        while ((seen = load_flag(finished_flag(sync, i))) < 2 * id && !failed)
            failed = !keep_spinning(spin_limit, &spin);
        failed |= (int)(seen & 1);
    }
    return count == 1 || !block_any(failed);
}

/* For one thread of a leading block that has failed. False if another block of the run may still be
 * using the buffers. */
INLINE int give_up(struct spin_limit spin_limit, bw_u64 sync, unsigned blocks, bw_u64 last_id)
{
    store_flag(FIELD(sync, bw_run_sync, stop), 1);
    fence_total();
    EACH_ROLLED (i, blocks - 1)
        if (!await_regardless(spin_limit, finished_flag(sync, i + 1), 2 * last_id))
            return 0;
    return 1;
}

/* Before a counter says that the buffers are free. Later GPU work needs only the device's fence. */
INLINE void fence_outputs(int for_cpu)
{
    if (for_cpu)
        fence_system();
    else
        fence_device();
}

/* Logs the call. The host does this when it posts, but a late call must do it on the GPU. */
INLINE void log_collective(bw_u64 counters, bw_u64 number, bw_u64 first, bw_u64 second)
{
    const bw_u64 entry =
        FIELD(counters, bw_coll_counters, log) + number % BW_LOG * sizeof(struct bw_log_entry);
    store_flag(FIELD(entry, bw_log_entry, number), number);
    store_flag(FIELD(entry, bw_log_entry, summary[0]), first);
    store_flag(FIELD(entry, bw_log_entry, summary[1]), second);
    store_flag(FIELD(entry, bw_log_entry, checksum), BW_LOG_CHECKSUM(number, first, second));
}

/* For a late collective: `at` is its struct bw_call_position in device memory. */
INLINE bw_u64 load_history(bw_u64 at)
{
    return peek_flag(FIELD(at, bw_call_position, history));
}

INLINE void store_call_position(bw_u64 at, bw_u64 mirror, bw_u64 number, bw_u64 seal)
{
    EACH_HELD (copy, 2) {
        store_flag(FIELD(at + copy * mirror, bw_call_position, number), number);
        store_flag(FIELD(at + copy * mirror, bw_call_position, history), BW_HISTORY_AFTER(seal));
    }
}
