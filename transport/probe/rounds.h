/* The probe within a group: each rank's helper meets the others', disjoint pairs at a time. */
#ifndef BW_TRANSPORT_PROBE_ROUNDS_H
#define BW_TRANSPORT_PROBE_ROUNDS_H

#include "transport/group/group.h"

/* Gives every pair that plans to use `p2p` a trial of it, from the caches or afresh. */
byway_status bw_probe_group(byway_group *group);

/* Puts a verdict on the pair's `p2p` path in the cache. */
void bw_probe_remember(const struct bw_peer *peer, const struct bw_trial *trial);

/* Has the next group try the pair's `p2p` afresh. */
void bw_probe_forget(const struct bw_peer *peer);

#endif
