/* What is measured, against what, and the targets. */
#ifndef BW_BENCH_ROWS_H
#define BW_BENCH_ROWS_H

#include "bench/board.h"
#include "tools/measure/traffic.h"

struct bw_seat;

enum bw_launch {
    BW_LAUNCH_PROCESSES, /* under byway-run */
    BW_LAUNCH_THREADS,
    BW_LAUNCH_MPI,       /* under mpirun, each bound to a core */
    BW_LAUNCH_SIMULATED, /* under byway-run, each with a simulated GPU of its own */
};

enum bw_unit {
    BW_UNIT_US,
    BW_UNIT_GB_PER_S,
    BW_UNIT_STEPS_PER_S,
    BW_UNIT_PERCENT,
    BW_UNIT_MIB,
    BW_UNIT_SECONDS,
};

enum bw_bound {
    BW_UNBOUNDED,
    BW_AT_MOST,
    BW_AT_LEAST,
};

struct bw_contender {
    const char *name;
    const struct bw_carrier_ops *ops; /* NULL: Open MPI, which only one program links */
    bool reference;                   /* the target is a ratio to the best of these */
    const struct bw_traffic *traffic; /* in place of the row's, for one that delivers nothing */
    const char *command;              /* if set, there are no `ops`: see contenders/perftest.h */
};

struct bw_row {
    const char *name;
    const char *set;
    const char *title;
    byway_status (*measure)(struct bw_seat *seat);
    enum bw_launch launch;
    int ranks;
    int cores;     /* if not 0, all ranks share this many */
    bool unbound;  /* a network's ranks are not kept to a core each */
    bool relaunch; /* each round needs new ranks */
    bool on_gpu;
    bool registered;
    byway_path path; /* that GPUs or a network must give; all but `p2p` and `ipc` are forced */
    struct bw_load load;
    struct bw_contender contenders[BW_CONTENDERS_MAX]; /* Byway first; a NULL name ends them */
    enum bw_unit unit;
    enum bw_bound bound;
    double target;      /* for the ratio if there is a reference, else for Byway's own figure */
    double post_target; /* the most microseconds that the post of a put or a get may take; or 0 */
};

extern const struct bw_row bw_rows[];
extern const unsigned bw_row_count;

static inline bool bw_row_is_network(const struct bw_row *row)
{
    return row->path == BYWAY_PATH_RDMA || row->path == BYWAY_PATH_TCP;
}

unsigned bw_row_contenders(const struct bw_row *row);

/* The row's load, cut down if the settings ask for a small run. */
struct bw_load bw_row_load(const struct bw_row *row, const struct bw_settings *settings);

#endif
