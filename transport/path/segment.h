/* Host memory that ranks share by passing a descriptor. */
#ifndef BW_TRANSPORT_PATH_SEGMENT_H
#define BW_TRANSPORT_PATH_SEGMENT_H

#include "transport/group/group.h"

/* It starts as zeros, near the rank's GPU. The caller closes *fd, whatever the outcome. */
byway_status bw_segment_make(const byway_group *group, size_t bytes, int *fd, void **memory);
byway_status bw_segment_map(int fd, size_t bytes, void **memory);

/* Waits for a peer's message with `count` descriptors. On success the caller frees it. */
byway_status bw_segment_expect(struct bw_peer *peer, int count, struct bw_message **message);

/* These two do nothing for a rank without a GPU. The second needs the device entered. */
void bw_place_near_gpu(const byway_group *group, void *memory, size_t bytes);
byway_status bw_segment_pin(byway_group *group, void *memory, size_t bytes, uint64_t *on_gpu);

#endif
