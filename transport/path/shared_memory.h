/*
 * The shared host memory of a group's connections. Each rank's shared block, and each direction of
 * each pair, is a sealed memfd passed by descriptor, so they need no /dev/shm and nothing is left
 * behind.
 */
#ifndef BW_TRANSPORT_PATH_SHARED_MEMORY_H
#define BW_TRANSPORT_PATH_SHARED_MEMORY_H

#include "transport/group/group.h"

byway_status bw_shared_block_create(byway_group *group);

/* Makes this rank's channels, trades them with every peer, and pins what its GPU will touch. The
 * device, if there is one, is entered. */
byway_status bw_channels_create(byway_group *group);

/* The same for one kind of traffic with a remote peer, in memory that only this rank has. */
byway_status bw_channels_create_private(struct bw_peer *peer, enum bw_traffic traffic);

/* In set-up, for a pair that turns out to be remote after all. */
void bw_channels_drop(struct bw_peer *peer);

/* With the device entered and the process paused. */
void bw_channels_unpin(byway_group *group);
void bw_channels_free(byway_group *group);

#endif
