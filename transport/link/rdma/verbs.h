/* A rank's ports, and what it has learnt about which of them reach which. */
#ifndef BW_TRANSPORT_LINK_RDMA_VERBS_H
#define BW_TRANSPORT_LINK_RDMA_VERBS_H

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

struct bw_verbs {
    struct bw_nics head;
    const struct bw_config *config;
    struct bw_device *gpu;
    int rank;
    int label; /* for messages */
    int ranks;
    uint64_t pin_limit; /* how much this process may pin */
    unsigned count;
    unsigned first; /* see struct bw_port_list */
    struct bw_port ports[BW_PORTS_MAX];

    pthread_mutex_t lock; /* for all below */
    bw_time events_read;
    unsigned endpoints;
    size_t dead_end_count;
    struct bw_rdma_way *dead_ends; /* a trial write failed on each */
    size_t loss_count;
    struct bw_loss *losses;
};

/* connect.c: see bw_rdma_connect(). */
byway_status bw_verbs_connect(struct bw_nics *nics, const struct bw_rdma_terms *terms, int *socket,
                              bw_time deadline, struct bw_trial *trial,
                              struct bw_endpoint **endpoint);

/* The size of ring that this rank can afford for one more endpoint: a power of two. */
size_t bw_verbs_next_ring(struct bw_verbs *verbs);

/* Brings each port's `down` up to date, unless that was just done. */
void bw_verbs_read_events(struct bw_verbs *verbs, bw_time now);

bool bw_verbs_is_dead_end(struct bw_verbs *verbs, const struct bw_rdma_way *way);
void bw_verbs_note_dead_end(struct bw_verbs *verbs, const struct bw_rdma_way *way);

/* Records that a rail to `peer` from this port is lost, or with BW_EVERY_PORT, the last. False if
 * that is already known. */
#define BW_EVERY_PORT BW_PORTS_MAX
bool bw_verbs_note_loss(struct bw_verbs *verbs, int peer, unsigned port, const char *why);
bool bw_verbs_has_lost(struct bw_verbs *verbs, int peer, unsigned port);

#endif
