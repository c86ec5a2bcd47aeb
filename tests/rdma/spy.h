/* Watches a process's calls of libibverbs. Link spy.c into the test to use it. */
#ifndef BW_TESTS_RDMA_SPY_H
#define BW_TESTS_RDMA_SPY_H

#include <stdbool.h>
#include <stdint.h>

/* A payload is a write to another process of more bytes than any control message has. */
struct spy {
    _Atomic uint64_t in_place;    /* bytes of payloads that touched neither endpoint's own memory */
    _Atomic uint64_t from_device; /* those of them that the CPU could not have read */
    _Atomic uint64_t by_rings;    /* the bytes of the other payloads */
    _Atomic uint64_t most_in_flight; /* payloads, posted with no completion seen */
    _Atomic uint64_t immediates;     /* writes that had one */
    _Atomic uint64_t largest_with_immediate;
    _Atomic uint64_t reads;  /* of which a flush has two */
    _Atomic uint64_t queues; /* for completions, with a channel */
    _Atomic bool spoils;     /* set it, and the NIC is given a wrong key for each payload */
};

extern struct spy spy;

/* Call it while nothing is in flight. */
void spy_reset(void);

#endif
