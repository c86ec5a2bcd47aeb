/*
 * Heartbeats, and the `peer` deadline. A rank swaps heartbeats only with the peers that it watches,
 * so a rank that stops is named by its neighbours. To find a cut between two other ranks, each asks
 * a few of its other links in turn for a heartbeat, chiefly those that it is waiting for.
 */
#ifndef BW_TRANSPORT_MONITOR_HEARTBEAT_H
#define BW_TRANSPORT_MONITOR_HEARTBEAT_H

#include "transport/group/group.h"

/* At every tick. `beats` is true at the first tick of each beat. */
void bw_heartbeats_send(byway_group *group, bool beats);
void bw_heartbeats_watch(byway_group *group, bw_time elapsed);

#endif
