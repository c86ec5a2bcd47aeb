/* A rank's ports, and what it has learnt about which of them reach which. */
#ifndef BW_TRANSPORT_LINK_RDMA_VERBS_H
#define BW_TRANSPORT_LINK_RDMA_VERBS_H

#include <pthread.h>

#include "transport/link/rdma/port.h"
#include "transport/link/rdma/rdma.h"
#include "transport/link/rdma/tasks.h"

#define BW_RING_MIN (64 * BW_KIB)
#define BW_RING_MAX BW_MIB

/* One port and GID here, and one GID there. It has no padding, so it can be compared whole. */
struct bw_rdma_way {
    uint8_t port;
    uint8_t gid;
    uint8_t peer_gid[16];
    uint8_t peer_kind;
};

enum bw_way_verdict {
    BW_WAY_UNTRIED,
    BW_WAY_DEAD_END, /* a trial write failed on it a short while ago */
    BW_WAY_RAIL,     /* it has passed a trial, or been kept as a lost rail */
};

/* What a pair can lose: a rail, by the index of its port here; or every rail, with these results.
 */
enum {
    BW_LOSS_TO_TCP = BW_PORTS_MAX,
    BW_LOSS_TO_WAIT,
    BW_LOSS_KINDS,
};

struct bw_verbs {
    struct bw_nics head;
    const struct bw_config *config;
    struct bw_device *gpu;
    int rank;
    int label; /* for messages */
    int ranks;
    uint64_t pin_limit;   /* how much this process may pin */
    bw_time link_timeout; /* for how long a pair with no other way waits for its link */
    struct bw_tasks tasks;
    unsigned count;
    unsigned first; /* see struct bw_port_list */
    struct bw_port ports[BW_PORTS_MAX];
    _Atomic bw_time doubted[64]; /* when a rail to a peer was last silent; peers may share one */

    pthread_mutex_t lock; /* for all below */
    bw_time events_read;
    unsigned endpoints;
    size_t way_count;
    struct bw_known_way *ways;
    size_t loss_count;
    struct bw_loss *losses;
    unsigned warnings[BW_LOSS_KINDS]; /* that were due, given or not */
};

/* connect.c: see bw_rdma_connect(). */
byway_status bw_verbs_connect(struct bw_nics *nics, const struct bw_rdma_terms *terms, int *socket,
                              bw_time deadline, struct bw_trial *trial,
                              struct bw_endpoint **endpoint);

/* The size of ring that this rank can afford for one more endpoint: a power of two. */
size_t bw_verbs_next_ring(struct bw_verbs *verbs);

/* Brings each port's `down` up to date and has broken loops mended, unless that was just done. */
void bw_verbs_watch_ports(struct bw_verbs *verbs, bw_time now);

enum bw_way_verdict bw_verbs_recall_way(struct bw_verbs *verbs, const struct bw_rdma_way *way);
void bw_verbs_note_way(struct bw_verbs *verbs, const struct bw_rdma_way *way,
                       enum bw_way_verdict verdict);

#endif
