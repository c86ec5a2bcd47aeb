/* Work that goes on one of Byway's streams in place of a caller's. */
#ifndef BW_TRANSPORT_ENQUEUE_SIDE_STREAMS_H
#define BW_TRANSPORT_ENQUEUE_SIDE_STREAMS_H

#include "device/device.h"

/* It starts as all zero. */
struct bw_detours {
    struct bw_detour *list;
    size_t count;
};

/* Makes `aside` wait for what is now on the caller's stream. */
byway_status bw_detours_add(struct bw_detours *detours, struct bw_device *device, void *caller,
                            void *aside);

/* Makes every caller's stream wait for what has been put aside, and frees the list. */
byway_status bw_detours_end(struct bw_detours *detours);

#endif
