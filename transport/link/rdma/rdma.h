/* The provider of the `rdma` path that uses RC queue pairs of libibverbs. */
#ifndef BW_TRANSPORT_LINK_RDMA_RDMA_H
#define BW_TRANSPORT_LINK_RDMA_RDMA_H

#include "transport/link/nics.h"

/* Never fails: *nics is NULL unless facts->usable. `gpu` is NULL for a rank without one. The config
 * and the GPU must outlive the NICs. */
void bw_verbs_open(const struct bw_config *config, struct bw_device *gpu, int rank, int label,
                   int ranks, struct bw_rdma_facts *facts, struct bw_nics **nics);

#endif
