/*
 * One stage of many ranks' plans, in the compact form that the simulation reads, with the two ends
 * of each FIFO joined.
 *
 * A program may hold only the first host, which then stands for all: what a rank sends to its k-th
 * remote peer on some GPU arrives at that GPU of its own host, as if from the k-th such sender.
 */
#ifndef BW_TOOLS_PREDICT_PROGRAM_H
#define BW_TOOLS_PREDICT_PROGRAM_H

#include "tools/predict/cluster.h"

struct bw_program_move {
    uint64_t bytes;
    uint32_t edge;           /* its first: the senders, then the receivers */
    unsigned char counts[2]; /* by this rank's role */
    unsigned char touched;   /* how many operands it reads and results it writes */
    bool multicasts : 1;
    bool fetches : 1; /* it begins one of several segments, which a kernel reads in every wave */
};

struct bw_program_edge {
    uint32_t fifo;
    uint32_t order; /* among the moves that use the FIFO */
};

struct bw_program_fifo {
    int ranks[2];      /* by role */
    uint32_t stride;   /* how many moves use it at each end */
    uint32_t slots[2]; /* by role; within a host only the sender's count */
    bool remote;
};

struct bw_program_rank {
    uint32_t move; /* its first */
    uint32_t move_count;
    uint64_t chunks; /* of each move */
    uint64_t chunk;
    unsigned lanes;
    bool ll;
};

struct bw_program {
    const struct bw_host *host;
    int rank_count;
    uint64_t waves; /* the most of any rank */
    uint64_t wave_chunks;
    struct bw_program_rank *ranks;
    struct bw_program_move *moves;
    struct bw_program_edge *edges;
    struct bw_program_fifo *fifos;
    uint32_t fifo_count;
};

/* `hosts` is 1 or the cluster's. Free the program even after an error. */
byway_status bw_program_build(struct bw_program *program, const struct bw_cluster *cluster,
                              struct bw_predicted_call call, unsigned stage, int hosts);
void bw_program_free(struct bw_program *program);

#endif
