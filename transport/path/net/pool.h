/*
 * The slots through which a rank's collectives cross the network. A FIFO to or from a remote peer
 * is empty between stages, so each stage divides one pool among the FIFOs that it uses: a ring's
 * two get many slots each, and a peer that is not in use costs none.
 *
 * A pool is in device memory for peers that GPUDirect reaches, and else pinned. It is registered
 * with the NICs, made at first use, and kept until the group ends, since a graph may refer to it.
 */
#ifndef BW_TRANSPORT_PATH_NET_POOL_H
#define BW_TRANSPORT_PATH_NET_POOL_H

#include "transport/link/endpoint.h"
#include "transport/plan/plan.h"

/* For each kind of memory, BW_POOL_BYTES and each doubling of that. */
#define BW_POOLS 16

struct bw_net;

struct bw_pool {
    unsigned char *memory; /* NULL in device memory */
    uint64_t on_gpu;
    struct bw_region *region; /* NULL if the endpoints must copy */
    atomic_bool made;         /* releases the rest */
};

/* A FIFO's slots in a pool, as a binding's `window` encodes them. */
struct bw_window {
    struct bw_piece first_slot;
    uint32_t slot_count;
};

struct bw_window bw_window_decode(const struct bw_net *net, uint32_t window);

/* Gives slots to each of a bound plan's FIFOs that has a remote peer. A failure fails the group. */
byway_status bw_pools_give_slots(struct bw_coll_plan *plan);

/* In this order, once the endpoints are closed; the first with the GPU entered. */
void bw_pools_leave_gpu(byway_group *group);
void bw_pools_free(struct bw_net *net);

#endif
