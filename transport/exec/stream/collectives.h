/*
 * The stream executor for collectives: the stream itself waits on the FIFOs' flags, with no CPU and
 * no spinning kernel.
 */
#ifndef BW_TRANSPORT_EXEC_STREAM_COLLECTIVES_H
#define BW_TRANSPORT_EXEC_STREAM_COLLECTIVES_H

#include "transport/group/coll_state.h"

/* Enqueues the chunk at the enqueue state's cursor. The chunk's signals are left pending in
 * `stream_ops`. */
byway_status bw_stream_chunk(struct bw_coll *coll, const struct bw_stage *stage);

#endif
