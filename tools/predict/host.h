/* One host as the prediction sees it: its links, and those that each transfer crosses. Times are in
 * microseconds, and speeds in bytes per microsecond. */
#ifndef BW_TOOLS_PREDICT_HOST_H
#define BW_TOOLS_PREDICT_HOST_H

#include "tools/predict/figures.h"
#include "transport/plan/link_table.h"
#include "transport/survey/survey.h"

#define BW_PREDICT_HOST_GPUS 128
#define BW_WAY_LINKS 15

/* One direction of a port or a cable. It carries one chunk at a time. */
struct bw_wire {
    double speed;
    double least; /* that a chunk occupies it */
};

/* The wires that a chunk occupies, all at once. */
struct bw_way {
    unsigned count;
    unsigned wires[BW_WAY_LINKS];
};

struct bw_host_pair {
    struct bw_local_link link;
    struct bw_way ways[2]; /* by role: what the executor's writes, and its reads, cross */
};

struct bw_host_gpu {
    int nic;               /* the first GPU that has the same nearest NICs */
    int nic_count;         /* they are equally near, and act as one */
    unsigned nic_mb_per_s; /* their line rates together */
    struct bw_way ways[2]; /* by role: to and from the network; the NICs' wire, then the GPU's */
};

struct bw_host {
    int gpu_count;
    byway_vendor vendor;
    bool on_device;
    enum bw_executor executor;
    byway_path network; /* rdma or tcp */
    bool assumes_switch;
    bool assumes_nics;
    struct bw_figure figures[BW_FIGURE_KINDS];
    struct bw_host_gpu gpus[BW_PREDICT_HOST_GPUS];
    struct bw_host_pair *pairs;
    struct bw_wire *wires;
    unsigned wire_count;
};

static inline const struct bw_host_pair *bw_host_pair(const struct bw_host *host, int from, int to)
{
    return &host->pairs[from * host->gpu_count + to];
}

static inline bool bw_host_has_kernels(const struct bw_host *host)
{
    return host->on_device && host->executor == BW_EXECUTOR_KERNEL;
}

static inline double bw_host_figure(const struct bw_host *host, enum bw_figure_kind kind)
{
    return host->figures[kind].value;
}

/* For the survey's visible GPUs. The caller has set `on_device` and the figures that options give,
 * and has zeroed the rest. Free the host even after an error. */
byway_status bw_host_build(struct bw_host *host, const struct bw_survey *survey, bool networked);
void bw_host_free(struct bw_host *host);

#endif
