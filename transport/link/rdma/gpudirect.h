/* GPUDirect RDMA: registers the rank's GPU memory with the NICs, and flushes their writes. */
#ifndef BW_TRANSPORT_LINK_RDMA_GPUDIRECT_H
#define BW_TRANSPORT_LINK_RDMA_GPUDIRECT_H

#include "transport/link/rdma/region.h"

/* See the verbs of these names in nics.h. */
bool bw_verbs_are_near_gpu(const struct bw_nics *nics);
bool bw_verbs_try_gpu(struct bw_nics *nics, void *stream, uint64_t address);
void bw_verbs_leave_gpu(struct bw_nics *nics);

/* Registers the region with every port that has a loop, by the method that passed the trial. */
byway_status bw_gpudirect_register(const struct bw_verbs *verbs, struct bw_verbs_region *region);

/* A port's loop is a queue pair that is connected to itself. These are thread-safe, and wait for
 * the NIC: microseconds, or at worst BW_SILENCE. */
bool bw_loop_works(const struct bw_port *port);
byway_status bw_loop_write(const struct bw_port *port, const struct bw_piece *to,
                           const struct bw_piece *from);

/* A completion can reach the CPU before the data has reached the GPU. After this, the GPU sees the
 * port's earlier writes. */
byway_status bw_loop_flush(const struct bw_port *port, const struct bw_piece *written);

/* A loop may break with its port's link. The first gives a broken one a new queue pair if it can,
 * and may block. The second has a task do that now and then, under the NICs' lock. Both ignore
 * NULL. */
void bw_loop_mend(struct bw_loop *loop);
void bw_loop_watch(struct bw_loop *loop, struct bw_tasks *tasks, bw_time now);

/* NULL is ignored. */
void bw_loop_close(struct bw_loop *loop);

#endif
