/*
 * The layout of a rank's device memory for one peer: slots, and then flags, which start as zeros.
 * In the memory for itself, the rank's own state follows.
 */
#ifndef BW_TRANSPORT_GROUP_DEVICE_LAYOUT_H
#define BW_TRANSPORT_GROUP_DEVICE_LAYOUT_H

#include "transport/group/group.h"

uint64_t bw_device_buffer_slot_bytes(const struct bw_peer *peer);
uint64_t bw_device_buffer_flag_bytes(const struct bw_peer *peer);

/* Once it is known which pairs are mapped: gives their connections their device FIFOs. */
void bw_conns_use_device_buffers(byway_group *group);

/* The GPU's own state has its addresses even if no pair's device buffers are mapped. */
uint64_t bw_scratch_on_gpu(const byway_group *group);

/* The struct bw_run_sync of an end, or with NULL, of the collectives. */
uint64_t bw_sync_on_gpu(const byway_group *group, const struct bw_end *end);

/* A connection's struct bw_conn_state in device memory, and the peer that such an address names. */
uint64_t bw_state_on_gpu(const struct bw_conn *conn);
int bw_state_peer(const byway_group *group, uint64_t address);

static inline size_t bw_positions_bytes(const byway_group *group)
{
    return sizeof(struct bw_positions) + 4 * (size_t)group->ranks * sizeof(struct bw_conn_state);
}

#endif
