/* What a process has given to one vendor's simulated GPUs, and the data that they have moved. */
#ifndef BW_TESTS_SIM_COUNTS_H
#define BW_TESTS_SIM_COUNTS_H

#include <stdatomic.h>
#include <stdint.h>

/* Entries are counted as they go on a stream: a graph's at each launch, and none at its capture. */
enum bw_sim_count {
    BW_SIM_LAUNCHES,
    BW_SIM_BLOCKS,
    BW_SIM_COPIES,
    BW_SIM_FLAG_ENTRIES,  /* a batch of stream waits and writes is one entry */
    BW_SIM_EVENT_ENTRIES, /* records and waits */
    /* Data that kernels and copies have read or written, without flags. */
    BW_SIM_LINK_BYTES, /* in another GPU's memory, through a peer mapping */
    BW_SIM_HOST_BYTES,
    BW_SIM_COUNTS,
};

/* Each stand-in library exports its own. They publish nothing, so they pair with nothing. */
extern __attribute__((visibility("default"))) _Atomic uint64_t bw_sim_counts[BW_SIM_COUNTS];

/* Relaxed, so that counting hides no race from ThreadSanitizer. */
static inline void bw_sim_count(enum bw_sim_count count, uint64_t amount)
{
    atomic_fetch_add_explicit(&bw_sim_counts[count], amount, memory_order_relaxed);
}

#endif
