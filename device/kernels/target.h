/*
 * All that the kernels need from the machine that runs them. kernels.cl is OpenCL C that is also
 * C11, so the simulator compiles it for the host, with its own version of this header.
 *
 * Kernels hold addresses as integers, and touch memory only through load_flag(), store_flag() and
 * the pointers from readable() and writable(). They work with any number of threads in a block.
 */
#ifndef BW_DEVICE_KERNELS_TARGET_H
#define BW_DEVICE_KERNELS_TARGET_H

#ifndef __NVPTX__
#error "no kernel support for this target"
#endif

#define KERNEL __kernel __attribute__((reqd_work_group_size(BW_KERNEL_THREADS, 1, 1)))
#define GLOBAL __global
#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline))
#define UNROLL _Pragma("unroll")

/* A sum of two floats that is a NaN has the bits 0x7FFFFFFF, whatever its operands. */
#define SUMS_MAKE_ONE_NAN

typedef unsigned int vector16 __attribute__((ext_vector_type(4)));

INLINE unsigned thread_index(void)
{
    return __nvvm_read_ptx_sreg_tid_x();
}

INLINE unsigned thread_count(void)
{
    return BW_KERNEL_THREADS;
}

INLINE unsigned block_index(void)
{
    return __nvvm_read_ptx_sreg_ctaid_x();
}

INLINE unsigned block_count(void)
{
    return __nvvm_read_ptx_sreg_nctaid_x();
}

/* A barrier for the block, which also tells every thread whether any passed a nonzero value. */
INLINE int block_any(int value)
{
    return __nvvm_bar0_or(value);
}

/* Orders this thread's accesses, and those that it has seen, for every GPU and CPU. */
INLINE void fence_system(void)
{
    __asm__ volatile("fence.acq_rel.sys;" ::: "memory");
}

/* It also keeps a store before a later load, which only a sequentially consistent fence must. */
INLINE void fence_total(void)
{
    __asm__ volatile("fence.sc.sys;" ::: "memory");
}

/* As fence_system(), for this GPU, and so for whatever work is given to it afterwards. */
INLINE void fence_device(void)
{
    __asm__ volatile("fence.acq_rel.gpu;" ::: "memory");
}

INLINE bw_u64 clock_ns(void)
{
    bw_u64 now;
    __asm__ volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* For whole warps. Without it the assembler may delay each load until its value is needed. */
#define keep_loads_together() __asm__ volatile("bar.warp.sync -1;" ::: "memory")

#define prefetch_line(address) __asm__ volatile("prefetch.global.L2 [%0];" ::"l"(address))

/* Called once in every turn of a spin. */
INLINE void relax(void)
{
}

/* Ends the kernel with an error, after which its context runs nothing more. */
INLINE void trap(void)
{
    __asm__ volatile("trap;");
}

/* An acquiring load, and a relaxed store, that every GPU and CPU takes part in. */
INLINE bw_u64 load_flag(bw_u64 address)
{
    bw_u64 value;
    __asm__ volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

/* A relaxed load, for a word that carries its own data. Several can be in flight. */
INLINE bw_u64 peek_flag(bw_u64 address)
{
    bw_u64 value;
    __asm__ volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

INLINE void store_flag(bw_u64 address, bw_u64 value)
{
    __asm__ volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
}

INLINE const GLOBAL void *readable(bw_u64 address, bw_u64 bytes)
{
    return (const GLOBAL void *)address;
}

/* Each writable() is followed by a written() for the same range, once this thread's part is done.
 */
INLINE GLOBAL void *writable(bw_u64 address, bw_u64 bytes)
{
    return (GLOBAL void *)address;
}

INLINE void written(bw_u64 address, bw_u64 bytes)
{
}

#endif
