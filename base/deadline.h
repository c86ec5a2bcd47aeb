/* Time, and the only ways to block. Each takes a deadline, so every wait ends. */
#ifndef BW_BASE_DEADLINE_H
#define BW_BASE_DEADLINE_H

#include <poll.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Nanoseconds: a duration, or an instant on the monotonic clock. */
typedef int64_t bw_time;

#define BW_US INT64_C(1000)
#define BW_MS INT64_C(1000000)
#define BW_SECOND INT64_C(1000000000)

bw_time bw_now(void);

static inline bw_time bw_after(bw_time duration)
{
    return bw_now() + duration;
}

static inline bw_time bw_earlier(bw_time a, bw_time b)
{
    return a < b ? a : b;
}

static inline double bw_seconds(bw_time duration)
{
    return (double)duration / (double)BW_SECOND;
}

/* How long a wait lasts before its next warning. `warned` is how long it had lasted at the last
 * one, or 0. The first comes after `first`, or a minute if that is less. */
static inline bw_time bw_warning_due(bw_time warned, bw_time first)
{
    return warned ? 2 * warned : bw_earlier(first, 60 * BW_SECOND);
}

/*
 * A limit on the time for which this process runs, so that a job which was stopped or suspended
 * blames nothing for that. Its holder looks at it often: of a longer gap, only this much counts.
 */
#define BW_TIMER_GAP (200 * BW_MS)

struct bw_timer {
    bw_time left;
    bw_time looked;
};

static inline struct bw_timer bw_timer_for(bw_time duration)
{
    return (struct bw_timer){duration, bw_now()};
}

/* Gives what is left, or 0 once it has run out. */
bw_time bw_timer_look(struct bw_timer *timer);

/* Waits for descriptors, or with none just sleeps. Returns how many are ready; 0 at the deadline.
 */
int bw_wait_fds(struct pollfd *fds, size_t count, bw_time deadline);

/* Sleeps while *word is `seen`. The word may be shared between processes. May return early. */
void bw_wait_word(_Atomic uint32_t *word, uint32_t seen, bw_time deadline);

/* Changes *word and wakes all who sleep on it. Releases the caller's earlier writes to them. */
void bw_wake_word(_Atomic uint32_t *word);

/* Asks `ready` at growing intervals, for what cannot wake a sleeper. False at the deadline,
 * which a pause of the process puts off. */
bool bw_wait_until(bool (*ready)(void *), void *argument, bw_time deadline);

/* The pause inside a spin. */
static inline void bw_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
