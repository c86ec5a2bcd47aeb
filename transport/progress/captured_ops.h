/*
 * Sends and receives in a graph that no kernel can run by itself. Their places in their FIFOs are
 * known only at each replay, so the CPU posts them then, and has the GPU copy to and from the
 * slots.
 */
#ifndef BW_TRANSPORT_PROGRESS_CAPTURED_OPS_H
#define BW_TRANSPORT_PROGRESS_CAPTURED_OPS_H

#include "transport/exec/work_fifo.h"

struct bw_captured_op {
    struct bw_call call;
    uint64_t chunks; /* for which tasks have been ordered */
    unsigned turn;   /* if set, it stands for a kernel's run: see struct bw_run */
    bool started;
    bool done;
};

/* One rank's share of a captured batch. One block from malloc(). */
struct bw_captured_ops {
    uint64_t steps; /* that have a task kernel */
    unsigned blocks;
    size_t count;
    size_t oldest; /* all before it are done */
    struct {
        struct bw_captured_op *op;
        uint64_t chunk;
    } tasks[BW_WORK_DESCS]; /* by step */
    struct bw_captured_op list[];
};

/* The most tasks that a replay can need for the call, and the size of the largest. */
uint64_t bw_captured_op_tasks(const struct bw_call *call, uint64_t *largest);

/* Under the group's `lock`. The second is true if anything moved. */
void bw_captured_ops_begin(struct bw_captured_ops *captured_ops);
bool bw_captured_ops_advance(struct bw_captured_ops *captured_ops, struct bw_work_fifo *work_fifo,
                             bool *finished);

#endif
