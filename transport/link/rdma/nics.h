/* A rank's ports, and what it has learnt about which of them reach which. */
#ifndef BW_TRANSPORT_LINK_RDMA_NICS_H
#define BW_TRANSPORT_LINK_RDMA_NICS_H

#include <pthread.h>

#include "transport/link/rdma/port.h"
#include "transport/link/rdma/rdma.h"

#define BW_RING_MIN (64 * BW_KIB)
#define BW_RING_MAX BW_MIB

/* One port and GID here, and one GID there. It has no padding, so it can be compared whole. */
struct bw_rdma_way {
    uint8_t port;
    uint8_t gid;
    uint8_t peer_gid[16];
    uint8_t peer_kind;
};

struct bw_nics {
    const struct bw_config *config;
    struct bw_device *gpu;
    int rank;
    int ranks;
    uint64_t pin_limit; /* how much this process may pin */
    unsigned count;
    struct bw_port ports[BW_PORTS_MAX];

    pthread_mutex_t lock; /* for all below */
    bw_time events_read;
    unsigned endpoints;
    size_t dead_end_count;
    struct bw_rdma_way *dead_ends; /* a trial write failed on each */
    size_t loss_count;
    struct bw_loss *losses;
};

/* The size of ring that this rank can afford for one more endpoint: a power of two. */
size_t bw_nics_next_ring(struct bw_nics *nics);

/* Brings each port's `down` up to date, unless that was just done. */
void bw_nics_read_events(struct bw_nics *nics, bw_time now);

bool bw_nics_is_dead_end(struct bw_nics *nics, const struct bw_rdma_way *way);
void bw_nics_note_dead_end(struct bw_nics *nics, const struct bw_rdma_way *way);

/* Records that a rail to `peer` from this port is lost, or with BW_EVERY_PORT, the last. False if
 * that is already known. */
#define BW_EVERY_PORT BW_PORTS_MAX
bool bw_nics_note_loss(struct bw_nics *nics, int peer, unsigned port, const char *why);
bool bw_nics_has_lost(struct bw_nics *nics, int peer, unsigned port);

#endif
