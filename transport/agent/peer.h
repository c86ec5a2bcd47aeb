/* The initiator's side of a connection, as its callers and its thread share it. */
#ifndef BW_TRANSPORT_AGENT_PEER_H
#define BW_TRANSPORT_AGENT_PEER_H

#include "transport/agent/side.h"
#include "transport/agent/transfer.h"

/* A copy of one of the group's plans. It outlasts the group, since callers hold its strings. */
struct bw_kept_plan {
    struct bw_kept_plan *next;
    const struct bw_pair *of;
    struct bw_plan plan;
};

/* Under the agent's lock. */
struct byway_peer {
    struct bw_agent_side side;
    LIST_ENTRY(byway_peer) entry;
    size_t references;        /* its handle, its thread, its regions and its transfers */
    struct bw_notice failure; /* without the title */
    _Atomic byway_path path;
    struct bw_kept_plan *plans;
    const struct bw_plan *plan; /* the current one of those */
    bool maps;                  /* the two GPUs' kernels can share memory */
    bool has_warned;            /* of a region that they cannot */

    LIST_HEAD(, byway_transfer) transfers;
    struct bw_transfer_queue to_request; /* each takes its turn for one request */
    struct bw_transfer_queue to_launch;
    struct bw_transfer_queue launched;
    struct bw_kernel_list *spare_lists;
    size_t lists_taken;

    LIST_HEAD(, byway_region) regions; /* that have a handle */
    LIST_HEAD(, byway_region) to_release;
    uint8_t is_granted[BW_GRANTS];
};

static inline byway_status bw_peer_usable(const byway_peer *peer)
{
    return bw_agent_usable(peer ? peer->side.agent : NULL, "peer");
}

/* The rest needs the lock. */
byway_status bw_peer_check(const byway_peer *peer);

/* Ends the connection and its transfers with `status` and the last error, unless it has ended. */
void bw_peer_fail(byway_peer *peer, byway_status status);

/* Frees its handle and those of its regions. It does not wait for its transfers. */
void bw_peer_disconnect(byway_peer *peer);

/* Takes an imported region that has no reference left, and frees it once the target is told. */
void bw_peer_release_grant(byway_peer *peer, byway_region *region);
void bw_peer_free_grant(byway_peer *peer, byway_region *region);

/* Copies the group's plan if that has changed. */
byway_status bw_peer_keep_plan(byway_peer *peer);

void bw_peer_drop(byway_peer *peer);

/* initiator.c: the thread. */
void *bw_initiator_run(void *peer);

#endif
