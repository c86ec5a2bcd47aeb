/* A collective whose stream waits on the FIFOs' flags itself, with no CPU and no spinning kernel.
 */
#ifndef BW_TRANSPORT_EXEC_STREAM_COLLECTIVES_H
#define BW_TRANSPORT_EXEC_STREAM_COLLECTIVES_H

#include "transport/group/coll_state.h"

/* Enqueues the chunk at the enqueue state's cursor. Its signals are left in the enqueue state's
 * stream operations. */
byway_status bw_stream_chunk(struct bw_coll *coll, const struct bw_stage *stage);

#endif
