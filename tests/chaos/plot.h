/* All that a seed decides: the machine, the job, what its ranks do, and what goes wrong. */
#ifndef BW_TESTS_CHAOS_PLOT_H
#define BW_TESTS_CHAOS_PLOT_H

#include "tests/support/job.h"

#define PLOT_RANKS JOB_RANKS
#define STEP_ACTS 4
/* A rank's first group is made in step 0, and the steps from PLOT_STEPS on follow the recovery. */
#define PLOT_STEPS 12
#define RECOVERY_STEPS 2

enum mischief {
    /* After these, every call must succeed. */
    NOTHING,
    PAUSE,   /* a stop that ends long before any deadline */
    SUSPEND, /* of every rank, for longer than `peer` and `stall` */
    FLAP,    /* of the victim's link, or of rails */
    RESET,   /* of its host's TCP connections */
    CUT_ONE_RAIL,
    /* After these, the ranks that are left must be able to form a group that works. */
    KILL,
    STOP_THEN_KILL,
    STOP_THEN_CONTINUE,
    ABORT, /* from another thread */
    LEAVE,
    REFUSE_HOST,
    NO_DESCRIPTORS,
    CUT_EVERY_RAIL,
    /* These last. */
    REFUSE_DEVICE,
    LATE_HANG,
    /* Only during a recovery. */
    PARTITION,
};

/* What the ranks do after an error. Only NCCL's plots have the second and third, and never the
 * last. */
enum ending {
    ABORT_AND_SHRINK, /* NCCL's word for this abort is revoke */
    SHRINK_AT_ONCE,   /* with NCCL_SHRINK_ABORT, so the streams stay held until the recovery */
    ABORT_AND_JOIN,   /* ncclCommAbort(), and a new id */
    RECOVER,
};

/* How a host's link flaps, or a rail is cut. */
enum outage {
    DROPPED,
    LINK_DOWN,
    REJECTED, /* by a firewall */
};

enum step_kind {
    PLAIN,
    BATCH,
    GRAPH,
    REGISTER, /* or deregister */
    SPLIT,
    SHRINK,
    SHRINK_AND_GROW,
};

struct step {
    enum step_kind kind;
    bool derived; /* on the latest derived group, if there is one */
    bool on_device;
    bool beside; /* the last act of a graph's step is a collective on a second stream */
    int acts;
    byway_operation operations[STEP_ACTS]; /* a send stands for its receive too */
    size_t bytes[STEP_ACTS];
    uint64_t lot; /* for the rest */
};

struct plot {
    uint64_t seed;
    bool rdma;
    bool nccl;
    char machine[256]; /* the options of scripts/simulate; empty for host memory alone */
    char environment[512];
    struct job_options job;
    int host_size; /* 0 for one host */
    bool socket_folder;
    bool shares_queues;
    bool hooks;
    bool nan_check;
    byway_group_options options; /* for its deadlines */

    enum mischief mischief;
    int victim;
    int step;          /* in which it strikes */
    bool in_flight;    /* the victim awaits the others' posts, and that is the step's start */
    bw_time delay;     /* from that step's start; or if 0, */
    unsigned requests; /* at this request to the system */
    unsigned amount;   /* of refusals, spare descriptors, flaps or resets */
    bw_time duration;  /* of a mischief that passes */
    enum outage outage;
    enum ending ending;

    /* What strikes byway_group_recover(). Its times and requests count from the call. */
    struct {
        enum mischief mischief;
        int victims[2]; /* only a kill has the second */
        bw_time delay;
        unsigned requests;
        unsigned amount;
        bw_time duration;
        double peer_timeout; /* where a rank goes silent */
    } second;

    int length;  /* the steps from here up to PLOT_STEPS are left out */
    size_t room; /* for the acts of any one step */
    struct step steps[PLOT_STEPS + RECOVERY_STEPS];
};

static inline bool strikes_network(enum mischief mischief)
{
    return mischief == FLAP || mischief == RESET;
}

/* For the memory of one act. */
size_t act_room(byway_operation operation, size_t bytes);

void plot_draw(struct plot *plot, uint64_t seed, bool rdma, bool nccl);
void plot_print(const struct plot *plot);

#endif
