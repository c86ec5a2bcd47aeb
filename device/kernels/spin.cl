/* Spin waits in a kernel. Every spin ends: when the group fails, or else at the timeout. */

/* Host memory is slow to read, so only a leading block does, and seldom. */
#define POLLS_PER_STOP 8
#define POLLS_PER_CHECK 128

struct spin_limit {
    bw_u64 abort_flag;
    bw_u64 stop; /* see struct bw_run_sync */
    bw_u64 ns;
    int leads;
};

struct spin {
    unsigned polls;
    bw_u64 since;
};

/* One turn of a spin. False once the group has failed or the timeout has passed. */
INLINE int keep_spinning(struct spin_limit spin_limit, struct spin *spin)
{
    relax();
    if (++spin->polls % POLLS_PER_STOP)
        return 1;
    if (peek_flag(spin_limit.stop))
        return 0;
    if (spin->polls % POLLS_PER_CHECK)
        return 1;
    if (spin_limit.leads && load_flag(spin_limit.abort_flag))
        return 0;
    if (!spin->since)
        spin->since = clock_ns();
    if (clock_ns() - spin->since < spin_limit.ns)
        return 1;
    abort_group(spin_limit.abort_flag, BW_ABORT_TIMEOUT);
    return 0;
}

/* One thread waits until a count reaches `value`. Pairs with the fence before the count's store. */
INLINE int await_count(struct spin_limit spin_limit, bw_u64 address, bw_u64 value)
{
    struct spin spin = {0, 0};
    bw_u64 seen;
    while ((seen = load_flag(address)) < value)
        if (!keep_spinning(spin_limit, &spin))
            return 0;
    return seen < BW_RELEASED;
}

INLINE int block_awaits(struct spin_limit spin_limit, bw_u64 address, bw_u64 value)
{
    return !block_any(thread_index() == 0 && !await_count(spin_limit, address, value));
}

/* Waits for a count that rises after a failure too. */
INLINE int await_regardless(struct spin_limit spin_limit, bw_u64 address, bw_u64 value)
{
    const bw_u64 since = clock_ns();
    while (load_flag(address) < value) {
        if (clock_ns() - since > spin_limit.ns)
            return 0;
        relax();
    }
    return 1;
}
