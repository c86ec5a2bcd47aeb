/* Test patterns, and the verdicts that checking them gives. */
#ifndef BW_TRANSPORT_LINK_PATTERN_H
#define BW_TRANSPORT_LINK_PATTERN_H

#include "policy/policy.h"

/* A seed that no earlier trial has used, so that stale memory cannot pass. */
uint64_t bw_pattern_seed(void);
void bw_pattern_fill(void *memory, size_t bytes, uint64_t seed);
bool bw_pattern_holds(const void *memory, size_t bytes, uint64_t seed);

/* The code of a trial that ended only because the other side's did. */
#define BW_TRIAL_DESERTED "partner-stopped"

void bw_trial_set(struct bw_trial *trial, enum bw_trial_result result, const char *code,
                  const char *format, ...) BW_PRINTF(4, 5);

/* The verdict when a device verb could not map the peer's memory, and gave `status`. */
void bw_trial_cannot_map(struct bw_trial *trial, byway_status status, const struct bw_gpu_id *own,
                         const struct bw_gpu_id *peer);

/* Joins the two sides' results, the lower rank's first, into the one that both will hold. */
void bw_trial_merge(const struct bw_trial *low, const struct bw_trial *high, struct bw_trial *both);

#endif
