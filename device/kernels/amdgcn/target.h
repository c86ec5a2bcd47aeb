/* ../target.h for AMD GPUs. BW_AMD_GENERATION is the 9 of gfx90a, or the 11 of gfx1100. */
#ifndef BW_DEVICE_KERNELS_AMDGCN_TARGET_H
#define BW_DEVICE_KERNELS_AMDGCN_TARGET_H

#define KERNEL __kernel __attribute__((reqd_work_group_size(BW_KERNEL_THREADS, 1, 1)))
#define GLOBAL __global
#define INLINE static inline __attribute__((always_inline))
#define OUTLINE INLINE /* a call would cost a kernel the registers that its 512 threads need */
#define UNROLL _Pragma("unroll")

typedef unsigned int vector16 __attribute__((ext_vector_type(4)));

#define thread_index __builtin_amdgcn_workitem_id_x
#define thread_count() ((unsigned)BW_KERNEL_THREADS)
#define block_index __builtin_amdgcn_workgroup_id_x
#define block_count() (__builtin_amdgcn_grid_size_x() / BW_KERNEL_THREADS)

#define fence_system() __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "")
#define fence_total() __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "")
#define fence_device() __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "agent")
#define relax() __builtin_amdgcn_s_sleep(1)

#define load_flag(address) __atomic_load_n((GLOBAL bw_u64 *)(address), __ATOMIC_ACQUIRE)
#define peek_flag(address) __atomic_load_n((GLOBAL bw_u64 *)(address), __ATOMIC_RELAXED)
#define store_flag(address, value) \
    __atomic_store_n((GLOBAL bw_u64 *)(address), value, __ATOMIC_RELAXED)

#define readable(address, bytes) ((void)(bytes), (const GLOBAL void *)(address))
#define writable(address, bytes) ((void)(bytes), (GLOBAL void *)(address))
#define written(address, bytes) ((void)(address), (void)(bytes))

/* Clang gives each thread a copy of an indexed argument, in scratch. For that much scratch, ROCr
 * stops the queue at every launch. */
#define IN_PLACE(type, argument) (*(const __constant type *)__builtin_amdgcn_kernarg_segment_ptr())

/* The start of a kernel need not drop the lines that this GPU has cached of a peer's memory. */
#define fence_inputs() fence_system()

/* From ballot.c. */
void bw_ballot_set(int value);
int bw_ballot(void);

INLINE void block_barrier(void)
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
#if BW_AMD_GENERATION == 9
    /* Here that fence leaves stores in flight, and another wave may go on to publish them. */
    __builtin_amdgcn_s_waitcnt(0);
#endif
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

/* The first barrier lets the last vote be read before it is cleared. */
INLINE int block_any(int value)
{
    block_barrier();
    if (thread_index() == 0)
        bw_ballot_set(0);
    block_barrier();
    if (value)
        bw_ballot_set(1);
    block_barrier();
    return bw_ballot();
}

INLINE void trap(void)
{
    __builtin_trap();
}

/* The clock runs at 100 MHz, or on older GPUs at 25. There a kernel's timeout lasts longer. */
INLINE bw_u64 clock_ns(void)
{
#if BW_AMD_GENERATION >= 11
    return __builtin_amdgcn_s_sendmsg_rtnl(0x83) * 10; /* MSG_RTN_GET_REALTIME */
#else
    return __builtin_amdgcn_s_memrealtime() * 10;
#endif
}

#endif
