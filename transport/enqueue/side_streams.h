/*
 * Side streams: work goes on one of Byway's streams, which forks from a caller's stream and joins
 * it again.
 */
#ifndef BW_TRANSPORT_ENQUEUE_SIDE_STREAMS_H
#define BW_TRANSPORT_ENQUEUE_SIDE_STREAMS_H

#include "device/device.h"

/* It starts as all zero. */
struct bw_side_streams {
    struct bw_side_stream *list;
    size_t count;
};

/* Makes `aside` wait for what is now on the caller's stream. */
byway_status bw_side_streams_add(struct bw_side_streams *side_streams, struct bw_device *device,
                                 void *caller, void *aside);

/* Makes every caller's stream wait for its side streams, and frees the list. */
byway_status bw_side_streams_end(struct bw_side_streams *side_streams);

#endif
