/* Small messages for all ranks, from link to link. All of this is for the monitor. */
#ifndef BW_TRANSPORT_FLOOD_H
#define BW_TRANSPORT_FLOOD_H

#include "transport/group.h"

/* The most that such a message holds. It ends at the group's `hear`. */
#define BW_FLOOD_BYTES (16 * BW_KIB)

/* To every other rank, once each. */
void bw_control_flood(byway_group *group, const struct bw_control_message *outgoing);

/* Has the ring closed again where ranks have left. */
void bw_ring_mend(byway_group *group);

/* A FLOOD has come from the peer. */
void bw_flood_take(struct bw_peer *from, const struct bw_message *message);

#endif
