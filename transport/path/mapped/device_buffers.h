/*
 * A rank's device buffers: for each mapped peer, the device memory that holds the pair's FIFO slots
 * and flags. They lie in one allocation, which the peers map.
 */
#ifndef BW_TRANSPORT_PATH_MAPPED_DEVICE_BUFFERS_H
#define BW_TRANSPORT_PATH_MAPPED_DEVICE_BUFFERS_H

#include "transport/group/group.h"

/* All of these need the device entered. */

/* Makes a device buffer for every pair that plans to use `p2p` or `ipc`, and for this rank with
 * itself. */
byway_status bw_device_buffers_create(byway_group *group);

/* Maps the peer's device buffer, and checks that a pattern gets there. */
byway_status bw_device_buffers_connect(struct bw_peer *peer, struct bw_trial *trial);

/* With the process paused. */
void bw_device_buffers_unmap(byway_group *group);

#endif
