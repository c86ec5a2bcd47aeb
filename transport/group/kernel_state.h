/* The kernel executor's part of a group. */
#ifndef BW_TRANSPORT_GROUP_KERNEL_STATE_H
#define BW_TRANSPORT_GROUP_KERNEL_STATE_H

#include <pthread.h>

struct bw_kernel_state {
    unsigned resident_blocks; /* this rank's share of its GPU's */
    pthread_mutex_t pool_lock;
    struct bw_work_pool *pool; /* see exec/kernel/pool.h */
};

#endif
