/* Computes the sizes of a collective's buffers on this rank, and checks how the buffers overlap. */
#ifndef BW_COLLECTIVES_SHAPE_H
#define BW_COLLECTIVES_SHAPE_H

#include "collectives/dispatcher.h"

/* Sets the call's counts, and clears the buffers that this rank does not use. */
byway_status bw_shape_even(byway_call *call, size_t count, size_t unit);

/* The same for an uneven all-to-all, whose arrays it copies into the ticket's `blocks`. Those are
 * the caller's to free, even if it fails. */
byway_status bw_shape_uneven(struct bw_ticket *ticket, size_t unit);

#endif
