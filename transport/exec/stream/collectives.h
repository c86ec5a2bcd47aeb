/* A collective whose stream waits on the FIFOs' flags itself, with no CPU and no spinning kernel.
 */
#ifndef BW_TRANSPORT_EXEC_STREAM_COLLECTIVES_H
#define BW_TRANSPORT_EXEC_STREAM_COLLECTIVES_H

#include "transport/group/coll_state.h"

/* Enqueues the piece at the clerk's cursor. Its signals are left in the clerk's feed. */
byway_status bw_stream_piece(struct bw_relay *relay, const struct bw_stage *stage);

#endif
