/* Pinned memory for work that does not fit in a kernel's arguments. */
#ifndef BW_TRANSPORT_EXEC_KERNEL_POOL_H
#define BW_TRANSPORT_EXEC_KERNEL_POOL_H

#include "transport/exec/kernel/work.h"

/* Copies the words, and keeps them until all the `ends` have been reached. The device is entered.
 */
byway_status bw_pool_store(byway_group *group, const bw_u64 *words, size_t count,
                           const struct bw_run_end *ends, size_t end_count, uint64_t *on_gpu);

/* With the device entered and the process paused. */
void bw_pool_unpin(byway_group *group);
void bw_pool_free(byway_group *group);

#endif
