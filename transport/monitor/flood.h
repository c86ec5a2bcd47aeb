/* Flooding: a small message reaches every rank over the control links. Only the monitor calls
 * these. */
#ifndef BW_TRANSPORT_MONITOR_FLOOD_H
#define BW_TRANSPORT_MONITOR_FLOOD_H

#include "transport/group/group.h"

/* The most that such a message holds. It ends at the group's `hear`. */
#define BW_FLOOD_BYTES (16 * BW_KIB)

/* To every other rank, once each. */
void bw_control_flood(byway_group *group, const struct bw_control_message *outgoing);

/* Asks for a control link to the next rank that is still present, so that the ring stays closed. */
void bw_ring_mend(byway_group *group);

/* A FLOOD has come from the peer. */
void bw_flood_take(struct bw_peer *from, const struct bw_message *message);

#endif
