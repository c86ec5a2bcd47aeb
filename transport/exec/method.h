/*
 * Methods: the ways in which a send or a receive becomes work on a GPU stream. A run is one or more
 * consecutive calls of an end that share a method. The scheduler enqueues a run step by step,
 * interleaved with the other ends' runs.
 */
#ifndef BW_TRANSPORT_EXEC_METHOD_H
#define BW_TRANSPORT_EXEC_METHOD_H

#include "transport/group/group.h"

/* Among steps at one place in their channels: what unblocks others comes first. */
enum bw_phase {
    BW_PHASE_FINISH = -1, /* waits for everything before that place */
    BW_PHASE_ARRIVE,
    BW_PHASE_SEND,
    BW_PHASE_RECEIVE,
};

static inline enum bw_phase bw_phase_of(enum bw_role role)
{
    return role == BW_SENDER ? BW_PHASE_SEND : BW_PHASE_RECEIVE;
}

struct bw_method {
    bool arrives_first; /* its first step only announces the stream */
    /* May `next` be in one run with `first` and the calls between? NULL for never. */
    bool (*joins)(const struct bw_call *first, const struct bw_call *next);
    /* Enqueues the next step of end->track.run. Then it either sets *finished, or moves the track's
     * `at` and `phase` to the step after. */
    byway_status (*step)(struct bw_end *end, bool *finished);
};

bool bw_always_joins(const struct bw_call *first, const struct bw_call *next);

/* Waits and writes that go to the stream in one call. */
struct bw_flags {
    struct bw_end *end;
    unsigned count;
    byway_status status;
    struct bw_flag_step steps[BW_FLAG_STEPS];
};

/* `word` is in the end's channel or FIFOs. A wait that is already over is left out. */
void bw_flags_wait(struct bw_flags *flags, const bw_u64 *word, uint64_t value);
void bw_flags_wait_anyway(struct bw_flags *flags, const bw_u64 *word, uint64_t value);
void bw_flags_write(struct bw_flags *flags, const bw_u64 *word, uint64_t value);
/* Waits for the end's earlier operations, unless the stream is behind them anyway. */
void bw_flags_follow(struct bw_flags *flags);
/* Says that the stream has reached the run. */
void bw_flags_arrive(struct bw_flags *flags);
/* Brackets a copy, so that the monitor can tell a stalled link from a late peer. */
void bw_flags_copying(struct bw_flags *flags, bool copying);
/* Holds a caller's stream if the group has failed. */
void bw_flags_hold(struct bw_flags *flags);
/* The same, if this run is the last that the wave puts on a caller's stream. It follows `done`,
 * which gives buffers back. */
void bw_flags_end_run(struct bw_flags *flags);
/* Sends the list. It also returns the error of an earlier flush of a full list. */
byway_status bw_flags_send(struct bw_flags *flags);

/* The same flag as a kernel's `copying`: a kernel may first have to wait for a multiprocessor. */
uint64_t bw_copying_flag(const struct bw_end *end);

/* A plain copy on the end's stream, between the two calls of bw_flags_copying(). */
byway_status bw_copy_for(const struct bw_end *end, uint64_t to, uint64_t from, uint64_t bytes);

/* Does work that is put on the track's stream now have to wait for earlier operations itself? */
bool bw_must_follow(const struct bw_end *end);

/* Before a run that uses the peer's own buffer: waits for the peer's stream, and decides whether
 * the copies into that buffer are `guarded`. */
void bw_flags_borrow(struct bw_flags *flags);

/* A copy into the peer's own buffer. A guarded one stores nothing after a failure, when earlier
 * work on the peer's stream may still be using the buffer, or the peer may have taken it back. */
byway_status bw_copy_to_lender(struct bw_end *end, uint64_t to, uint64_t from, uint64_t bytes);

/* Makes the run's next step the one that waits for its end. */
void bw_track_to_finish(struct bw_track *track);

#endif
