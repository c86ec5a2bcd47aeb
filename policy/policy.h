/*
 * The decision: (facts, rules, trials) -> ordered paths with reasons. Pure functions, with no I/O.
 *
 * Each rank of a pair applies its own rules to the same facts, the two swap the rulings, and each
 * then decides alike. The structs are plain data, since they cross the wire.
 */
#ifndef BW_POLICY_POLICY_H
#define BW_POLICY_POLICY_H

#include "base/status.h"
#include "config/config.h"
#include "topology/trial.h"
#include "topology/wiring.h"

struct bw_end_facts {
    int rank; /* -1 outside a job */
    char host[72];
    struct bw_gpu_id gpu; /* BYWAY_VENDOR_NONE for a rank without one */
};

struct bw_pair_facts {
    struct bw_end_facts ends[2]; /* the lower rank first */
    bool same_host;              /* the same kernel, even across containers */
    bool shares_memory;          /* descriptors can pass between the two */
    int advertised;              /* the driver on P2P, both ways: 1, 0, or -1 if not known */
    bool lacks_rdma;             /* neither end has a device for it */
    struct bw_wiring wiring;
};

/* What one rank's rules and variables allow for one pair. */
struct bw_ruling {
    unsigned count;
    byway_path order[BW_PATH_COUNT];
    char denied_by[BW_PATH_COUNT][BW_WHY_MAX / 2]; /* for each path that is not in `order` */
    uint8_t fail_on_fallback;
};

struct bw_reason {
    byway_verdict verdict;
    char code[BW_CODE_MAX];
    char why[BW_WHY_MAX];
    double gb_per_s;
};

struct bw_plan {
    unsigned count; /* 0: the pair has no path */
    byway_path order[BW_PATH_COUNT];
    struct bw_reason reasons[BW_PATH_COUNT]; /* by byway_path */
    int fell_back_from; /* the path whose trial failed or could not run, ahead of order[0]; or -1 */
    bool fail_on_fallback;       /* either end says so */
    char difference[BW_WHY_MAX]; /* how the two rulings differ; empty if they do not */
};

/* The strictest NCCL_P2P_LEVEL that is known to cover this wiring. */
enum bw_level bw_policy_level(const struct bw_wiring *wiring);

/* For one pair. For many, matcher.h is faster. */
bool bw_policy_matches(const struct bw_rule *rule, const struct bw_pair_facts *facts);
void bw_policy_rule(const struct bw_config *config, const struct bw_pair_facts *facts,
                    struct bw_ruling *ruling);

/* `rulings` is in the order of facts->ends, and `trials` is by byway_path. */
void bw_policy_decide(const struct bw_pair_facts *facts, const struct bw_ruling rulings[2],
                      const struct bw_trial trials[BW_PATH_COUNT], struct bw_plan *plan);

#endif
