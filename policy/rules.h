/* The parts of a rule's meaning, which rules.c and the matcher share. */
#ifndef BW_POLICY_RULES_H
#define BW_POLICY_RULES_H

#include "policy/policy.h"

/* No set has the bit of an unknown value, so an unknown fact matches nothing. */
static inline bool bw_in_set(unsigned set, unsigned value)
{
    return !set || (value < 32 && set >> value & 1);
}

typedef bool bw_end_test(const char *pattern, const struct bw_end_facts *end);
bw_end_test bw_host_matches, bw_model_matches, bw_gpu_matches;

bool bw_rank_matches(const struct bw_match *match, int rank);

/* A rule has an effect for each path that it denies, and BW_ORDERS if it has `paths`. Of the rules
 * that match a pair, only the first with each effect counts. */
#define BW_ORDERS BW_PATH_COUNT
#define BW_EFFECTS (BW_ORDERS + 1)

/* A bit for each. */
unsigned bw_rule_effects(const struct bw_rule *rule);

/* `firsts` is by effect, with NULL where no rule that matches has it. */
void bw_ruling_fill(const struct bw_config *config, const struct bw_rule *const firsts[BW_EFFECTS],
                    struct bw_ruling *ruling);

#endif
