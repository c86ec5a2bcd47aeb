/* Steps of the stream executor that several methods share. */
#ifndef BW_TRANSPORT_EXEC_STREAM_MESSAGES_H
#define BW_TRANSPORT_EXEC_STREAM_MESSAGES_H

#include "transport/exec/method.h"

/*
 * Enqueues the copy of the job's next piece, as `role`, between `buffer` and the FIFO, after
 * `flags` and a wait for the slot. The signal to the other end is left in `flags`, and the track
 * moves on. *last says that it was the message's last piece.
 */
byway_status bw_pump_piece(struct bw_flags *flags, enum bw_role role, uint64_t buffer, bool *last);

/* The two steps of bw_gate_method. */
byway_status bw_gate_open_step(struct bw_end *end);
byway_status bw_gate_close_step(struct bw_end *end);

#endif
