/* ../target.h for Intel's GPUs, in OpenCL C 2.0. That header says what each of these must do. */
#ifndef BW_DEVICE_KERNELS_SPIRV_TARGET_H
#define BW_DEVICE_KERNELS_SPIRV_TARGET_H

#pragma OPENCL FP_CONTRACT OFF

/* Every Intel GPU has 16 lanes. Left to choose, the driver compiles each kernel several times. */
#define KERNEL                                                             \
    __kernel __attribute__((reqd_work_group_size(BW_KERNEL_THREADS, 1, 1), \
                            intel_reqd_sub_group_size(16)))
#define GLOBAL __global
#define INLINE static inline
#define OUTLINE static __attribute__((noinline))
#define UNROLL _Pragma("unroll")

typedef uint4 vector16;

/* The one thing here that is Intel's own: the driver's compiler supplies it. */
ulong __attribute__((overloadable)) intel_get_cycle_counter(void);

INLINE unsigned thread_index(void)
{
    return get_local_id(0);
}

INLINE unsigned thread_count(void)
{
    return BW_KERNEL_THREADS;
}

INLINE unsigned block_index(void)
{
    return get_group_id(0);
}

INLINE unsigned block_count(void)
{
    return get_num_groups(0);
}

/* The vote alone would order no memory. */
INLINE int block_any(int value)
{
    work_group_barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
    return work_group_any(value != 0);
}

INLINE void fence_system(void)
{
    atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_acq_rel,
                           memory_scope_all_svm_devices);
}

INLINE void fence_total(void)
{
    atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_seq_cst,
                           memory_scope_all_svm_devices);
}

INLINE void fence_device(void)
{
    atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_acq_rel, memory_scope_device);
}

/* There is only a count of cycles. Taken as 4 GHz, it makes a timeout longer, and never shorter. */
INLINE bw_u64 clock_ns(void)
{
    return intel_get_cycle_counter() / 4;
}

INLINE void relax(void)
{
}

/* OpenCL C has no trap. No kernel that waits is launched on these GPUs. */
INLINE void trap(void)
{
}

/* Intel's compiler makes an atomic load a read-modify-write, which host memory and PCIe
 * peers need not support. So flags are plain aligned words, with fences. */
INLINE bw_u64 load_flag(bw_u64 address)
{
    const bw_u64 value = *(const volatile GLOBAL bw_u64 *)address;
    fence_system();
    return value;
}

/* Here too it is the fence that keeps the next load from being answered by a cache. */
INLINE bw_u64 peek_flag(bw_u64 address)
{
    return load_flag(address);
}

INLINE void store_flag(bw_u64 address, bw_u64 value)
{
    *(volatile GLOBAL bw_u64 *)address = value;
    fence_system();
}

INLINE const GLOBAL void *readable(bw_u64 address, bw_u64 bytes)
{
    return (const GLOBAL void *)address;
}

INLINE GLOBAL void *writable(bw_u64 address, bw_u64 bytes)
{
    return (GLOBAL void *)address;
}

INLINE void written(bw_u64 address, bw_u64 bytes)
{
}

#endif
