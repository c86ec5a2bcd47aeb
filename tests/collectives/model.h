/* A group that exists only as a map, and a strict interpreter of its ranks' programs. */
#ifndef BW_TESTS_COLLECTIVES_MODEL_H
#define BW_TESTS_COLLECTIVES_MODEL_H

#include "tests/collectives/trial.h"
#include "transport/plan/link_table.h"

/* The planner sees it only through a link table, whose links the model answers for. */
struct byway_group {
    int ranks;
    int nodes[TRIAL_RANKS];
    bool lacks_gpu[TRIAL_RANKS];
    bool on_device;
    bool has_rails;
    struct bw_link_cost near; /* within a node, unless `links` says otherwise */
    struct bw_link_cost far;
    struct bw_link_cost links[16][16]; /* used where they have a speed */
    struct bw_layout *layouts[TRIAL_RANKS];
};

/* What a run cost. */
struct tally {
    uint64_t bytes[16][16]; /* from rank to rank */
    uint64_t far_bytes;     /* between nodes */
    uint64_t mapped_bytes;
    uint64_t all_bytes;
    unsigned steps; /* the longest chain of messages, each sent after the one before had come */
    const char *algorithm;
    const char *across;
    unsigned stages;
    bool ll; /* in the first stage */
};

/* One node, with good links, mapped for device memory. Chunks are small, so that waves are
 * many.
 */
byway_group *model_make(int ranks, bool on_device);
void model_free(byway_group *group);

void model_set_link(byway_group *group, int a, int b, double gb_per_s, bool mapped);

/* Delays like those of a kernel, for a link of that speed. */
struct bw_delays model_delays(double gb_per_s);

/* Runs the trial, and fails the test on a wrong result, a deadlock or a breach of plan.h. The
 * map must not change after the first. */
struct tally model_run(byway_group *group, const struct trial *trial);

/* An all-reduce of numbers whose sum depends on its order. All ranks must get the same bits. */
void model_run_inexact(byway_group *group, size_t count, byway_reduction how);

#endif
