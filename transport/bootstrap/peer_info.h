/* Peer info: what each rank tells all the others about itself, as NCCL's ncclPeerInfo. */
#ifndef BW_TRANSPORT_BOOTSTRAP_PEER_INFO_H
#define BW_TRANSPORT_BOOTSTRAP_PEER_INFO_H

#include <sched.h>

#include "policy/policy.h"
#include "transport/bootstrap/address_list.h"

struct bw_peer_info {
    char version[32]; /* these two come first in every version */
    int rank;
    int ranks;
    char host[72];
    unsigned char process[16];        /* random, so equal only for threads of one process */
    struct bw_address_list addresses; /* its listener */
    uint64_t boot;                    /* see bw_boot_hash() */
    uint64_t masks;                   /* see bw_masks_hash() */
    bw_time shortest_timeout;         /* of its `peer` and `stall` deadlines */
    cpu_set_t cpus;                   /* those that it may run on */
    struct bw_gpu_id gpu;
    /* Its rules allow it no path that shares memory, so it need not look for neighbours. */
    uint8_t solitary;
    int pid;        /* in its own namespace; only for people */
    uint64_t rules; /* equal for ranks whose rules say the same about the networks */
};

/* Describes this process. The GPU and the addresses are left empty. */
void bw_peer_info_fill(struct bw_peer_info *info, int rank, int ranks);

/* Adds what follows from the settings, once the peer info has its GPU. */
void bw_peer_info_apply(struct bw_peer_info *info, const struct bw_config *config);

void bw_peer_info_facts(const struct bw_peer_info *info, struct bw_end_facts *facts);

/* Makes a peer info from the wire safe to read. */
void bw_peer_info_sanitize(struct bw_peer_info *info);

static inline bool bw_may_share_kernel(const struct bw_peer_info *a, const struct bw_peer_info *b)
{
    return !a->boot || !b->boot || a->boot == b->boot;
}

/* A digest of this process's GPU visibility variables. */
uint64_t bw_masks_hash(void);

#endif
