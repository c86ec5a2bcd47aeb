/*
 * Operations on one chunk of a move, over the FIFOs of all the move's peers, for a CPU that reads
 * and writes the flags.
 */
#ifndef BW_TRANSPORT_EXEC_CHUNK_H
#define BW_TRANSPORT_EXEC_CHUNK_H

#include "transport/group/coll_state.h"

/* The chunk's task, with the addresses that the CPU or the GPU would use. */
void bw_chunk_task(const struct bw_coll_plan *plan, const struct bw_stage *stage,
                   const struct bw_cursor *cursor, bool by_gpu, struct bw_task *task);

/* These two are for the runner, under the group's `lock`. The first says whether all the operands
 * of its next chunk have come and all the receivers have room. It may fail the group. */
bool bw_chunk_is_ready(struct bw_coll *coll);

/* Once a chunk's task is done: sends its results, and gives back its operands' slots. */
void bw_chunk_settle(struct bw_coll *coll, const struct bw_cursor *cursor);

#endif
