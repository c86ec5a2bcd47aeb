/* Encodes a launch's work in the format of device/kernels/work.h, and launches the kernel. */
#ifndef BW_TRANSPORT_EXEC_KERNEL_WORK_H
#define BW_TRANSPORT_EXEC_KERNEL_WORK_H

#include "transport/group/group.h"

struct bw_work {
    byway_group *group;
    bw_u64 *words; /* those of `args`, until they are too few */
    size_t count;
    size_t room;
    size_t run;     /* the index of the open run */
    size_t segment; /* where its latest segment starts, or 0 */
    unsigned blocks;
    bool out_of_memory;
    struct bw_execute_args args;
};

/* A segment, before it is packed. */
struct bw_segment_parts {
    struct bw_segment head;
    struct bw_connector *connectors;
    struct bw_move *moves;
    struct bw_work_edge *edges;
    unsigned edge_count;
};

/* The most runs that proceed side by side. All their blocks must be resident at once, and a send
 * must be beside the receive of the same turn. */
static inline unsigned bw_work_stride(const byway_group *group)
{
    return bw_min(bw_max(group->kernel.resident_blocks & ~1U, 2), BW_GRID);
}

/* As many of `blocks` as the user allows one launch. */
static inline uint64_t bw_blocks_allowed(const byway_group *group, uint64_t blocks)
{
    int most = group->config->max_blocks.value;
    return most > 0 ? bw_min(blocks, most) : blocks;
}

static inline unsigned bw_segment_words(unsigned connectors, unsigned moves, unsigned edges)
{
    return BW_WORDS(struct bw_segment) + connectors * BW_WORDS(struct bw_connector) +
           moves * BW_WORDS(struct bw_move) + edges * BW_WORDS(struct bw_work_edge);
}

/* Exactly `runs` runs are then added, each followed by its segments. */
void bw_work_begin(struct bw_work *work, byway_group *group, unsigned runs);
void bw_work_add_run(struct bw_work *work, const struct bw_run *run);
void bw_work_add_segment(struct bw_work *work, const struct bw_segment_parts *parts);

/* The connector's `position`, `advance`, `stride` and `lent` are left as 0. */
struct bw_connector bw_connector_for(const struct bw_conn *conn, const struct bw_fifo *fifo);

/* A counter that shows when a run is over. */
struct bw_run_end {
    const bw_u64 *word;
    uint64_t value;
};

/* Launches the work and frees it. `ends` has an entry for each run; it is not used for a graph,
 * whose `capture` is nonzero. The device is entered. */
byway_status bw_work_launch(struct bw_work *work, void *stream, uint64_t capture,
                            const struct bw_run_end *ends);

#endif
