/* Waiting in a kernel. Every spin ends: when the group fails, or else when patience does. */

#define POLLS_PER_CHECK 128

struct patience {
    bw_u64 poison;
    bw_u64 stop; /* where this block learns of a failure */
    bw_u64 ns;
};

struct spin {
    unsigned polls;
    bw_u64 since;
};

/* One turn of a spin. False once the group has failed or patience has run out. */
INLINE int keep_spinning(const struct patience *patience, struct spin *spin)
{
    relax();
    if (++spin->polls % POLLS_PER_CHECK)
        return 1;
    if (load_flag(patience->stop))
        return 0;
    if (!spin->since)
        spin->since = clock_ns();
    if (clock_ns() - spin->since < patience->ns)
        return 1;
    poison_group(patience->poison, BW_POISON_PATIENCE);
    return 0;
}

/* One thread waits until a count reaches `value`. Pairs with the fence before the count's store. */
INLINE int await_count(const struct patience *patience, bw_u64 address, bw_u64 value)
{
    struct spin spin = {0, 0};
    bw_u64 seen;
    while ((seen = load_flag(address)) < value)
        if (!keep_spinning(patience, &spin))
            return 0;
    return seen < BW_RELEASED;
}

INLINE int block_awaits(const struct patience *patience, bw_u64 address, bw_u64 value)
{
    return !block_any(thread_index() == 0 && !await_count(patience, address, value));
}

/* After a failure: waits until blocks 1 and up have set their words at `flags` to `value`, and so
 * have let go of the caller's buffers. */
INLINE int await_blocks(const struct patience *patience, bw_u64 flags, unsigned blocks,
                        bw_u64 value)
{
    const bw_u64 since = clock_ns();
    for (unsigned block = 1; block < blocks; block++)
        while (load_flag(flags + block * sizeof(bw_u64)) < value) {
            if (clock_ns() - since > patience->ns)
                return 0;
            relax();
        }
    return 1;
}
