/* The stream executor's methods for sends and receives, and the steps that several share. */
#ifndef BW_TRANSPORT_EXEC_STREAM_MESSAGES_H
#define BW_TRANSPORT_EXEC_STREAM_MESSAGES_H

#include "transport/exec/method.h"

extern const struct bw_method
    bw_stream_fence_method;                       /* orders a host buffer, which the CPU moves */
extern const struct bw_method bw_pipeline_method; /* parks and copies, a chunk at a time */

/* Could the next step of a pipeline run without waiting for the peer? */
bool bw_pipeline_is_ready(const struct bw_end *end);
uint64_t bw_pipeline_step_bytes(const struct bw_end *end);

extern const struct bw_method bw_lend_method;   /* waits while the peer copies in place */
extern const struct bw_method bw_direct_method; /* copies in place */
extern const struct bw_method bw_bridge_method; /* stages a lent buffer for this rank's CPU */

/*
 * Enqueues the copy of the run's next chunk, as `role`, between `buffer` and the FIFO, after
 * `flags` and a wait for the slot. The signal to the other end is left in `flags`, and the track
 * moves on. *last says that it was the message's last chunk.
 */
byway_status bw_pipeline_chunk(struct bw_flags *flags, enum bw_role role, uint64_t buffer,
                               bool *last);

/* The two steps of bw_stream_fence_method. */
byway_status bw_stream_fence_open_step(struct bw_end *end);
byway_status bw_stream_fence_close_step(struct bw_end *end);

#endif
