/* The control messages that the monitor acts on itself. It leaves the rest in callers' inboxes. */
#ifndef BW_TRANSPORT_MONITOR_RECEIVE_H
#define BW_TRANSPORT_MONITOR_RECEIVE_H

#include "transport/group/group.h"

/* The body of a HEARTBEAT and of a GOODBYE: what a remote peer cannot read from shared memory. */
struct bw_peer_counts {
    uint64_t posted[2];   /* by the sender's role */
    uint64_t collectives; /* that it has begun; only a GOODBYE says */
    /* Only a HEARTBEAT says these. */
    uint32_t
        is_neighbour; /* the sender takes the receiver for one, and the receiver does likewise */
    uint32_t asks;    /* for a heartbeat in return */
};

void bw_peer_counts_fill(const struct bw_peer *peer, struct bw_peer_counts *counts);

/* Takes in whatever has come from the peer. */
void bw_control_read(struct bw_peer *peer);

/* Fails the group because the peer's link has ended. Unless `status` is BYWAY_ERR_PEER, the last
 * error says how. */
void bw_control_report_end(struct bw_peer *peer, byway_status status);

#endif
