/*
 * Writing once to host memory what all the other ranks need.
 *
 * Each rank has a segment that all its peers map: one set of slots, and a FIFO's flags for each
 * receiver. So each of its connections gains a FIFO, and all of those share their slots. A plan
 * uses either all of a sender's or none, which keeps their positions equal.
 */
#ifndef BW_TRANSPORT_PATH_MULTICAST_H
#define BW_TRANSPORT_PATH_MULTICAST_H

#include "transport/group/group.h"

/* All ranks call this together, where kernels stage every pair. It does nothing for a pair of
 * ranks, or for more than a move can send to. The device is entered for the first two. */
byway_status bw_multicast_create(byway_group *group);
void bw_multicast_unpin(byway_group *group);
void bw_multicast_free(byway_group *group);

#endif
