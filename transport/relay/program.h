/*
 * A collective, as one rank runs it: stages, one after another, each a list of moves.
 *
 * A stage goes in rounds. Round r does each move in turn, on bytes r * piece to (r + 1) * piece of
 * it, skipping those that are over; a move of no bytes passes one empty piece in round 0. What one
 * rank sends to another arrives in order, so the moves at the two ends must match in order and in
 * size. A fused stage has a piece of its own choosing, and runs its rounds side by side.
 *
 * A program must finish even if a rank that has 2 pieces unreceived by one peer, or 8 in all, has
 * to wait before it sends another.
 */
#ifndef BW_TRANSPORT_RELAY_PROGRAM_H
#define BW_TRANSPORT_RELAY_PROGRAM_H

#include <byway/transfer.h>

#include "device/kernels/relay.h"

#define BW_STAGES 4

/* How many inputs two operands of an average of floats stand for. */
struct bw_weights {
    unsigned short theirs; /* a piece from this entry of `peers` */
    unsigned short own;    /* the operand that it is combined with; 1 in a fused stage */
};

/* All the ranks that a stage joins give it the same index, `piece`, `span`, `widening` and flags.
 */
struct bw_stage {
    const struct bw_move *moves;
    unsigned move_count;              /* 0 for a stage that this rank sits out */
    const int *peers;                 /* never this rank */
    const struct bw_weights *weights; /* by entry of `peers` */
    unsigned peer_count;
    /* A link carries this many times a piece's bytes. It is 1, except for the exact sums of an
     * average of integers, which are never fused. */
    unsigned widening;
    uint64_t piece; /* a multiple of 128, and at most the `piece` of any link that any rank uses */
    uint64_t span;  /* the largest move of any rank, or 0 if that is not known */
    /* One kernel on each GPU does it all. Only for device memory, if every link is `fusable`. */
    bool fused;
    /* It is the whole of an all-reduce, in two moves: every rank sends its input to all the others,
     * then combines all the inputs in the order of the ranks. */
    bool one_shot;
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

/* What all ranks must agree on about a call. */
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
struct bw_screen {
    uint64_t address;
    uint64_t count; /* 0 for none */
    uint64_t first; /* the index that the first of them is reported as */
};

/* One block from malloc(), which also holds what its stages and screens point to. */
struct bw_program {
    byway_group *group;
    struct bw_summary summary;
    struct bw_arithmetic arithmetic;
    uint64_t input; /* the callers' buffers, for the moves that may go in place */
    uint64_t input_bytes;
    uint64_t output;
    uint64_t output_bytes;
    const struct bw_screen *screens;
    unsigned screen_count;
    unsigned stage_count; /* at least 1 */
    struct bw_stage stages[BW_STAGES];

    bool has_stream;
    void *stream;
    uint64_t stream_id;
    uint64_t capture;    /* of the stream; 0 if it is not capturing a graph */
    bool follows_graphs; /* posting sets it: only a stream can wait for a graph's launch */
};

/*
 * Posts programs, of any groups, together, and takes them over whatever the outcome. Those of one
 * group run one after another. A request that is not set, as under capture, is made all zero.
 */
byway_status bw_programs_post(struct bw_program *const *programs, size_t count,
                              byway_request *requests);

#endif
