/* Two ranks with a bare rdma endpoint, and a checked stream of bytes or frames each way over it. */
#ifndef BW_TESTS_RDMA_FLOW_H
#define BW_TESTS_RDMA_FLOW_H

#include "tests/rdma/rails.h"
#include "transport/link/rdma/rdma.h"

/* Shared by the test and its ranks. Arrays are by rank. */
struct plan {
    bool forbids_tcp;
    bool frames;
    unsigned in_regions[2];    /* of eight pieces, how many lie in a region */
    size_t largest;            /* piece */
    _Atomic uint64_t goals[2]; /* the bytes that each is to have sent; ENDLESS until flow_stop() */
    _Atomic bool stopping;
    _Atomic uint64_t received[2];
    _Atomic unsigned rails_up[2];
    bw_time longest_pause[2];
    struct bw_trial trials[2];
    byway_path paths[2];
    byway_status statuses[2]; /* of the verb that ended the flow */
    char errors[2][512];
};

#define ENDLESS UINT64_MAX

extern struct plan *plan;

/* What a rank holds. */
struct pair_end {
    struct bw_config *config;
    struct bw_rdma_facts facts;
    struct bw_nics *nics;
    bool reaches_gpu; /* then the regions are device memory */
    int socket;
    struct bw_endpoint *endpoint;
};

extern struct pair_end here;

/* Starts two ranks with their NICs open, and a fresh plan. */
struct job *pair_start(const struct job_options *options);

/* The same, with a step before the NICs are opened. */
struct job *pair_start_after(const struct job_options *options, step_fn *step);

/* Two ranks with an endpoint over both rails. */
struct job *pair_start_connected(const char *settings, bool forbids_tcp);

/* Steps. `connect` closes any endpoint that the rank has, and leaves the outcome in plan->trials.
 */
void pair_connect(struct rank *rank);
void pair_close(struct rank *rank);

/* One more endpoint, which both ranks must ask for. */
struct bw_endpoint *pair_connect_again(const struct rank *rank);

/* Memory for the frames that a rank sends or receives, in a region. */
struct bw_piece pair_memory(bool sending);

/* Polls the rank's endpoint. */
bool pair_is_flushed(void *unused);

/* Runs a flow of so many more bytes each way, which must succeed. */
void flow_run(struct job *job, uint64_t bytes);

/* An endless flow. */
void flow_begin(struct job *job);
void flow_await(uint64_t more_bytes);
void flow_await_rails(unsigned up); /* at both ends */
void flow_stop(struct job *job);

void pair_end(struct job *job);

/* The same, for a pair that must be on `rdma` and have logged nothing. */
void pair_end_quietly(struct job *job);

#endif
