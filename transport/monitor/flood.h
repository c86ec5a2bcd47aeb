/*
 * Flooding: a small message reaches every rank from neighbour to neighbour, however many other
 * control links the ranks have. Only the monitor calls these.
 */
#ifndef BW_TRANSPORT_MONITOR_FLOOD_H
#define BW_TRANSPORT_MONITOR_FLOOD_H

#include "transport/group/group.h"

/* The most that such a message holds. It ends at the hang detector. */
#define BW_FLOOD_BYTES (16 * BW_KIB)

/* To every other rank, at most once each: see bw_hang_detector_passes_on(). */
void bw_control_flood(byway_group *group, const struct bw_control_message *outgoing);

/* A FLOOD has come from the peer. */
void bw_flood_take(struct bw_peer *from, const struct bw_message *message);

/* Makes a neighbour of the next rank that is still present, so that the ring stays closed. */
void bw_ring_mend(byway_group *group);

/* Tells of the group's failure, once each: the watched peers and those that wait for a heartbeat,
 * or with `all`, every link. Every rank that learns of a failure does this. */
void bw_flood_notice(byway_group *group, bool all);

/* These fail the group: for a peer's NOTICE, and with the last error for a peer that has died or
 * gone silent. They tell the neighbours first, since the program may exit as soon as it knows. */
void bw_flood_take_notice(byway_group *group, const struct bw_notice *notice);
void bw_flood_loss(const struct bw_peer *peer, byway_status status);

#endif
