/* Waiting in a kernel. Every spin ends: when the group fails, or else when patience does. */

/* Host memory is slow to read, so only a leading block does, and seldom. */
#define POLLS_PER_STOP 8
#define POLLS_PER_CHECK 128

struct patience {
    bw_u64 poison;
    bw_u64 stop; /* see struct bw_run_sync */
    bw_u64 ns;
    int leads;
};

struct spin {
    unsigned polls;
    bw_u64 since;
};

/* One turn of a spin. False once the group has failed or patience has run out. */
INLINE int keep_spinning(struct patience patience, struct spin *spin)
{
    relax();
    if (++spin->polls % POLLS_PER_STOP)
        return 1;
    if (peek_flag(patience.stop))
        return 0;
    if (spin->polls % POLLS_PER_CHECK)
        return 1;
    if (patience.leads && load_flag(patience.poison))
        return 0;
    if (!spin->since)
        spin->since = clock_ns();
    if (clock_ns() - spin->since < patience.ns)
        return 1;
    poison_group(patience.poison, BW_POISON_PATIENCE);
    return 0;
}

/* One thread waits until a count reaches `value`. Pairs with the fence before the count's store. */
INLINE int await_count(struct patience patience, bw_u64 address, bw_u64 value)
{
    struct spin spin = {0, 0};
    bw_u64 seen;
    while ((seen = load_flag(address)) < value)
        if (!keep_spinning(patience, &spin))
            return 0;
    return seen < BW_RELEASED;
}

INLINE int block_awaits(struct patience patience, bw_u64 address, bw_u64 value)
{
    return !block_any(thread_index() == 0 && !await_count(patience, address, value));
}

/* Waits for a count that rises after a failure too. */
INLINE int await_regardless(struct patience patience, bw_u64 address, bw_u64 value)
{
    const bw_u64 since = clock_ns();
    while (load_flag(address) < value) {
        if (clock_ns() - since > patience.ns)
            return 0;
        relax();
    }
    return 1;
}
