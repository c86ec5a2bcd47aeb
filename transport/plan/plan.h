/*
 * A plan is one rank's part of a collective: a sequence of stages, each a list of moves.
 *
 * A stage goes in waves. In each, every move in turn passes its next `lanes` chunks, which a
 * kernel's blocks do side by side. Where the stage has a `span`, every move passes as many chunks
 * as that takes, of which the last may be empty; else as many as it needs, and at least one. What
 * one rank sends to another arrives in order, so the moves at the two ends must match in order and
 * in size.
 *
 * A plan must finish even if a rank has to wait before it sends to a peer that has two moves' waves
 * unreceived; or the stage's `backlog`, if the peer is remote. A single exchange needs only one.
 */
#ifndef BW_TRANSPORT_PLAN_PLAN_H
#define BW_TRANSPORT_PLAN_PLAN_H

#include <byway/transfer.h>

#include "device/kernels/args.h"
#include "transport/conn/conn.h"

#define BW_STAGES 4

/* How many inputs two operands of an average of floats stand for. */
struct bw_weights {
    unsigned short theirs; /* a chunk from this entry of `peers` */
    unsigned short own;    /* the operand that it is combined with */
};

/* What moving data takes, in picoseconds. collectives/plan/cost.c adds these up. */
struct bw_delays {
    uint32_t step;   /* from a chunk's last byte at the sender to its first at the receiver */
    uint32_t chunk;  /* for which the executor is busy with a chunk's flags */
    uint32_t link;   /* for each KiB that a rank sends */
    uint32_t memory; /* for each KiB that a CPU, a stream or a kernel's block reads or writes */
};

/* The limits and the delays that hold for every connection that any rank of a stage uses. */
struct bw_geometry {
    struct bw_fifo_shape shape;
    unsigned ll_chunks; /* the most that a stage can pass over one connection by LL */
    bool networked;
    bool multicasts; /* a chunk for all of the group's other ranks need be written only once */
    struct bw_delays delays;
    enum bw_executor executor; /* only kernels take a wave's lanes side by side */
};

static inline struct bw_geometry bw_geometry_meet(struct bw_geometry a, struct bw_geometry b)
{
    uint32_t slot = bw_min(a.shape.slot_bytes, b.shape.slot_bytes);
    return (struct bw_geometry){
        {slot, 0, bw_min(a.shape.lanes, b.shape.lanes),
         bw_min(bw_max(a.shape.smallest_chunk, b.shape.smallest_chunk), slot)},
        bw_min(a.ll_chunks, b.ll_chunks),
        a.networked || b.networked,
        a.multicasts && b.multicasts,
        {bw_max(a.delays.step, b.delays.step), bw_max(a.delays.chunk, b.delays.chunk),
         bw_max(a.delays.link, b.delays.link), bw_max(a.delays.memory, b.delays.memory)},
        a.executor > b.executor ? a.executor : b.executor};
}

/* A stage's use of one FIFO. */
struct bw_fifo_binding {
    struct bw_conn *conn;
    struct bw_fifo *fifo;
    uint64_t position; /* of its first chunk */
    uint64_t advance;  /* how many it passes */
    uint64_t lent;     /* as in struct bw_connector */
    unsigned stride;   /* the moves that use it */
    unsigned flags;    /* of all those moves together */
    /* For a remote peer: the slots that the stage has from a pool, and the FIFO made of them. */
    bool by_gpudirect; /* they may be device memory */
    uint32_t window;
    struct bw_fifo pooled;
};

/* One peer of one move. */
struct bw_stage_edge {
    unsigned binding;
    unsigned order; /* among the moves that use the binding */
};

/* All the ranks that a stage joins give it the same index, `chunk`, `lanes`, `span`, `widening` and
 * flags. */
struct bw_stage {
    const struct bw_move *moves;
    unsigned move_count;              /* 0 for a stage that this rank sits out */
    const int *peers;                 /* never this rank */
    const struct bw_weights *weights; /* by entry of `peers` */
    unsigned peer_count;
    /* A link carries this many times a chunk's bytes. It is 1, except for the exact sums of an
     * average of integers. */
    unsigned widening;
    unsigned depth; /* the most moves that use one connection, or at least 2 if that is more */
    unsigned lanes;
    unsigned backlog;
    uint64_t chunk; /* a multiple of 128 */
    uint64_t span;  /* the largest move of any rank, or 0 if that is not known */
    bool ll;
    bool networked;
    bool is_mesh;    /* every rank of it exchanges a block with every other */
    bool multicasts; /* each move that has BW_MOVE_PUSH sends to all the other ranks */

    /* Binding fills in the rest. */
    uint64_t longest; /* of its moves and the span */
    struct bw_fifo_binding *bindings;
    unsigned binding_count;
    struct bw_stage_edge *edges; /* move by move: the senders, then the receivers */
};

/* Gives the task the weights of a move's operands. */
static inline void bw_weigh_operands(const struct bw_stage *stage, const struct bw_move *move,
                                     struct bw_task *task)
{
    for (unsigned i = 0; task->arithmetic.combine == BW_AVERAGE && i < move->from_count; i++) {
        task->weights[i + (i >= move->own_at)] = stage->weights[move->from + i].theirs;
        task->weights[move->own_at] = stage->weights[move->from + i].own;
    }
}

/* The arguments of a call that all ranks must agree on. */
struct bw_summary {
    uint64_t count;    /* 0 for an uneven all-to-all */
    int32_t root;      /* -1 if there is none */
    uint8_t operation; /* a byway_operation */
    uint8_t type;      /* a byway_type */
    uint8_t reduction; /* a byway_reduction plus one, or 0 */
    uint8_t memory;    /* an enum bw_side_memory */
};

/* Ranks with a GPU must use one kind. A call that moves no data on any rank has none. */
enum bw_side_memory {
    BW_USES_NONE, /* also for a rank without a GPU; it agrees with either */
    BW_USES_HOST,
    BW_USES_DEVICE,
};

/* Elements that must hold no NaN when the operation starts, or else the group fails. */
struct bw_nan_range {
    uint64_t address;
    uint64_t count; /* 0 for none */
    uint64_t first; /* the index that the first of them is reported as */
};

/* One block from malloc(), which also holds what its stages and NaN ranges point to. */
struct bw_coll_plan {
    byway_group *group;
    const char *algorithm; /* its name */
    const char *across; /* that of the algorithm between nodes, if it has one inside it; or NULL */
    struct bw_summary summary;
    uint64_t seal; /* a digest of `summary`, from binding; the post adds the history */
    struct bw_arithmetic arithmetic;
    uint64_t input; /* the callers' buffers, for the moves that may go in place */
    uint64_t input_bytes;
    uint64_t output;
    uint64_t output_bytes;
    const struct bw_nan_range *nan_ranges;
    unsigned nan_range_count;
    unsigned stage_count; /* at least 1 */
    struct bw_stage stages[BW_STAGES];
    struct bw_fifo_binding *bindings; /* room for those of all stages */
    struct bw_stage_edge *edges;

    bool has_stream;
    void *stream;
    uint64_t stream_id;
    uint64_t capture;    /* of the stream; 0 if it is not capturing a graph */
    bool is_networked;   /* posting sets it: some peer is remote */
    bool follows_graphs; /* posting sets it: only a stream can wait for a graph's launch */
};

#endif
