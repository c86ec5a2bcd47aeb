/* The device memory that a rank opens to its peers: one allocation, with a lane for each. */
#ifndef BW_TRANSPORT_PATH_MAPPED_DEVICE_BUFFERS_H
#define BW_TRANSPORT_PATH_MAPPED_DEVICE_BUFFERS_H

#include "transport/group/group.h"

/* All of these need the device entered. */

/* Makes a lane for every pair that plans to use `p2p` or `ipc`, and for this rank with itself. */
byway_status bw_lanes_create(byway_group *group);

/* Maps the peer's lane, and checks that a pattern gets there. */
byway_status bw_lanes_connect(struct bw_peer *peer, struct bw_trial *trial);

/* With the process paused. */
void bw_lanes_unmap(byway_group *group);

#endif
