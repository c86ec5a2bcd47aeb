/* The provider of the `rdma` path that uses RC queue pairs of libibverbs. */
#ifndef BW_TRANSPORT_LINK_RDMA_RDMA_H
#define BW_TRANSPORT_LINK_RDMA_RDMA_H

#include "transport/link/nics.h"

/* Loads libibverbs, once. No function of it may be called unless this has succeeded. */
byway_status bw_verbs_load(void);

/* Never fails: *nics is NULL unless facts->usable. `gpu` is NULL for a rank without one. The config
 * and the GPU must outlive the NICs. */
void bw_verbs_open(const struct bw_config *config, struct bw_device *gpu, int rank, int label,
                   int ranks, struct bw_rdma_facts *facts, struct bw_nics **nics);

#endif
