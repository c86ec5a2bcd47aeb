/*
 * Times a program chunk by chunk, as a discrete-event simulation. It uses none of the planner's
 * cost formulas.
 *
 * A kernel has a worker for each lane, and other executors have one. A worker takes its moves in
 * order, and waits for each sender's chunk and for a slot at each receiver. A remote FIFO has slots
 * at both ends, and a proxy that passes chunks between them in order. A wire carries chunks in the
 * order in which they come.
 */
#ifndef BW_TOOLS_PREDICT_SIMULATE_H
#define BW_TOOLS_PREDICT_SIMULATE_H

#include <math.h>

#include "tools/predict/program.h"

/* How far a rank, a worker or a chunk has come. The steps are those of its longest chains. */
struct bw_clock {
    double us;
    double steps;
    double network_steps;
};

static inline struct bw_clock bw_clock_meet(struct bw_clock a, struct bw_clock b)
{
    return (struct bw_clock){fmax(a.us, b.us), fmax(a.steps, b.steps),
                             fmax(a.network_steps, b.network_steps)};
}

struct bw_wire_state {
    double free_at;
    double busy; /* for how long, in the waves that have been simulated */
};

struct bw_timeline {
    struct bw_clock *ranks;
    struct bw_wire_state *wires; /* host by host */
};

/* Advances the timeline by the program, of which at most the last `waves` run. */
byway_status bw_simulate(const struct bw_program *program, uint64_t waves,
                         struct bw_timeline *timeline);

#endif
