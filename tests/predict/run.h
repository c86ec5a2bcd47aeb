/* Real collectives on simulated GPUs in several hosts, over the paced plug-in or over tcp. */
#ifndef BW_TESTS_PREDICT_RUN_H
#define BW_TESTS_PREDICT_RUN_H

#include "base/deadline.h"
#include "tests/support/job.h"
#include "tools/predict/cluster.h"

struct run_options {
    int hosts;
    int gpus;
    size_t room; /* for the largest buffer */
    bool over_tcp;
    void (*before)(int rank); /* in its host; or NULL */
};

/* What a call did, as the plug-in and the clock saw it. */
struct run_outcome {
    bw_time elapsed;    /* until the last rank's stream had drained */
    uint64_t ticks;     /* until the last message left */
    uint64_t nic_bytes; /* of device memory, as in struct bw_census */
    uint64_t network_bytes;
};

/* Makes the hosts. False if the machine does not allow that, and then it has said why. */
bool run_prepare(void);

/* It also gives this process the job's BYWAY_PATHS, for the prediction. */
struct job *run_start(const struct run_options *options);
void run_end(struct job *job);

/* All ranks start at one instant. `tick` is as in struct paced. */
struct run_outcome run_call(struct job *job, struct bw_predicted_call call, bw_time tick);

#endif
