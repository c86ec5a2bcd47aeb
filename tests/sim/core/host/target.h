/* The host's version of device/kernels/target.h, with one thread in a block. */
#ifndef BW_TESTS_SIM_CORE_HOST_TARGET_H
#define BW_TESTS_SIM_CORE_HOST_TARGET_H

#include "base/deadline.h"
#include "device/kernels/args.h"
#include "tests/sim/core/blocks.h"

#define KERNEL static
#define GLOBAL
#define INLINE static inline
#define OUTLINE static __attribute__((unused))
#define UNROLL

typedef unsigned int vector16 __attribute__((vector_size(16), may_alias));

#define thread_index() 0U
#define thread_count() 1U
#define block_index bw_sim_block_index
#define block_count bw_sim_block_count
#define clock_ns() ((bw_u64)bw_now())
#define relax bw_sim_block_relax
#define trap bw_sim_block_trap
#define load_flag bw_sim_block_load
#define peek_flag bw_sim_block_load
#define fence_total fence_system
#define store_flag bw_sim_block_store
#define show_progress bw_sim_block_show
#define readable bw_sim_block_readable
#define writable bw_sim_block_writable
#define written bw_sim_block_written

INLINE int block_any(int value)
{
    return value != 0;
}

/* Here every load_flag() and store_flag() is a full fence already. */
INLINE void fence_system(void)
{
}

INLINE void fence_device(void)
{
    fence_system();
}

#endif
