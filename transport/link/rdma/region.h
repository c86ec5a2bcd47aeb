/* Memory that is registered with some of a rank's ports. */
#ifndef BW_TRANSPORT_LINK_RDMA_REGION_H
#define BW_TRANSPORT_LINK_RDMA_REGION_H

#include "transport/link/rdma/verbs.h"

struct bw_verbs_region {
    struct bw_region head;
    bool needs_flush; /* see bw_loop_flush() */
    bool strict_ordering;
    bool owns_memory;
    struct ibv_mr *keys[BW_PORTS_MAX]; /* by port; NULL where it is not registered */
};

static inline const struct bw_verbs_region *bw_verbs_region(const struct bw_region *region)
{
    return (const struct bw_verbs_region *)region;
}

static inline const struct ibv_mr *bw_key_of(const struct bw_region *region,
                                             const struct bw_port *port)
{
    return bw_verbs_region(region)->keys[port->index];
}

/* See bw_region_create(). */
byway_status bw_verbs_region_create(struct bw_nics *nics, enum bw_memory_kind kind, void *address,
                                    size_t bytes, struct bw_region **region);

/* NULL is ignored. */
void bw_verbs_region_free(struct bw_verbs_region *region);

/* Zeroed host memory of the region's own, registered with no port yet. */
byway_status bw_block_create(size_t bytes, struct bw_verbs_region **block);

/* The flags with which the port registers it. */
unsigned bw_region_access(const struct bw_verbs_region *region, const struct bw_port *port);

/* Registers it by address, unless it is already. */
byway_status bw_region_add_port(struct bw_verbs_region *region, const struct bw_port *port);
void bw_region_drop_port(struct bw_verbs_region *region, unsigned port);

#endif
