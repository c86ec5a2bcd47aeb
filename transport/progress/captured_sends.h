/*
 * Sends and receives in a graph that no kernel can run by itself. Their places in their FIFOs are
 * known only at each replay, so the CPU posts them then, and has the GPU copy to and from the
 * slots.
 */
#ifndef BW_TRANSPORT_PROGRESS_CAPTURED_SENDS_H
#define BW_TRANSPORT_PROGRESS_CAPTURED_SENDS_H

#include "transport/exec/work_fifo.h"

struct bw_errand_state {
    struct bw_call call;
    uint64_t pieces; /* for which tasks have been ordered */
    unsigned turn;   /* if set, it stands for a kernel's run: see struct bw_run */
    bool started;
    bool done;
};

/* One rank's share of a captured batch. One block from malloc(). */
struct bw_errands {
    uint64_t steps; /* that have a task kernel */
    unsigned blocks;
    size_t count;
    size_t oldest; /* all before it are done */
    struct {
        struct bw_errand_state *errand;
        uint64_t piece;
    } tasks[BW_SHEETS]; /* by step */
    struct bw_errand_state list[];
};

/* The most tasks that a replay can need for the call, and the size of the largest. */
uint64_t bw_errand_tasks(const struct bw_call *call, uint64_t *largest);

/* Under the group's `lock`. The second is true if anything moved. */
void bw_errands_begin(struct bw_errands *errands);
bool bw_errands_advance(struct bw_errands *errands, struct bw_desk *desk, bool *finished);

#endif
