/* One open port of an RDMA device. */
#ifndef BW_TRANSPORT_LINK_RDMA_PORT_H
#define BW_TRANSPORT_LINK_RDMA_PORT_H

#include <infiniband/verbs.h>

#include "config/config.h"

#define BW_PORTS_MAX 32
#define BW_PORT_GIDS 4
#define BW_RAILS_MAX 4 /* of one endpoint */

/* Best first. Two GIDs can talk only if they are of one kind. */
enum bw_gid_kind {
    BW_GID_INFINIBAND,
    BW_GID_IPV4,
    BW_GID_IPV6,
    BW_GID_IPV4_LOCAL, /* this and those below do not cross a router */
    BW_GID_IPV6_LOCAL,
    BW_GID_ROCE_V1,
};

struct bw_gid {
    uint8_t raw[16];
    uint8_t index;
    uint8_t kind;
};

/* Plain data: it crosses the wire. */
struct bw_port_facts {
    char name[40]; /* with the port's number, if the device has several */
    uint32_t gbit_per_s;
    uint8_t mtu;      /* an enum ibv_mtu */
    uint8_t distance; /* from the rank's GPU: 0 is nearest */
    uint8_t needs_grh;
    uint8_t gid_count;
    struct bw_gid gids[BW_PORT_GIDS];
};

/* Less is better: the nearer port, and of two that are as near, the faster. */
static inline uint32_t bw_port_cost(const struct bw_port_facts *facts)
{
    return (uint32_t)facts->distance << 16 | (UINT16_MAX - bw_min(facts->gbit_per_s, UINT16_MAX));
}

struct bw_port {
    struct bw_port_facts facts;
    unsigned index;  /* among the rank's */
    unsigned listed; /* and among the host's */
    uint8_t number;
    uint16_t lid;
    uint8_t service_level;
    uint8_t traffic_class;
    uint8_t ack_timeout; /* these two are a queue pair's `timeout` and `retry_cnt` */
    uint8_t retries;
    bool strict_ordering; /* no memory is registered for relaxed ordering */
    uint32_t message_max;
    uint32_t completions_max; /* in one queue */
    char bus_id[20];          /* empty if it is not a PCI device */
    bool is_near;             /* enough to the rank's GPU for GPUDirect */
    struct ibv_context *context;
    struct ibv_pd *domain;
    struct bw_completions *completions;
    atomic_bool down;     /* as the device last reported; it orders nothing */
    struct bw_loop *loop; /* set if the port is proved to reach the rank's GPU */
    bool by_dmabuf;       /* and how device memory is then registered */
};

/* BYWAY_ERR_NO_DEVICE if the port is not active, or has no GID to use. */
byway_status bw_port_open(const struct bw_config *config, struct ibv_device *device, int number,
                          struct bw_port *port);
void bw_port_close(struct bw_port *port);

/* Takes and acknowledges the device's asynchronous events, without waiting. */
void bw_port_read_events(struct bw_port *port);

/* These two ask the device, since a link that comes back may have been given another LID, and its
 * GIDs other indices. The first fails if the port is not active. */
byway_status bw_port_find_lid(const struct bw_port *port, uint32_t *lid);
uint8_t bw_port_find_gid(const struct bw_port *port, const struct bw_gid *gid);

/* Keeps the GID if it is among the port's best. */
void bw_port_offer_gid(struct bw_port_facts *facts, const struct ibv_gid_entry *entry);

/* Fails a call that pins memory, from errno: where the memlock limit may be why, with its cure. */
byway_status bw_fail_pinning(const struct bw_port *port, const char *what);

/* The memlock limit in bytes, or UINT64_MAX. */
uint64_t bw_memlock_limit(void);

#endif
