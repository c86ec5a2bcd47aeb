/*
 * Matches many rules against many pairs, with the results of bw_policy_matches() and
 * bw_policy_rule(). What each end satisfies is worked out once, as sets with a bit for each rule.
 * A pair then costs a few operations for each 64 rules.
 */
#ifndef BW_POLICY_MATCHER_H
#define BW_POLICY_MATCHER_H

#include "policy/policy.h"

struct bw_matcher;

/* It has room for this many ends, numbered from 0. The config must outlast it. */
byway_status bw_matcher_create(const struct bw_config *config, size_t ends,
                               struct bw_matcher **matcher);
void bw_matcher_free(struct bw_matcher *matcher);

void bw_matcher_set_end(struct bw_matcher *matcher, size_t end, const struct bw_end_facts *facts);

/* A pair of ends that have been set, in either order. The facts' own `ends` are not read. */
struct bw_matcher_pair {
    size_t ends[2];
    const struct bw_pair_facts *facts;
};

void bw_matcher_rule(const struct bw_matcher *matcher, const struct bw_matcher_pair *pair,
                     struct bw_ruling *ruling);

/* Adds the rules that match the pair to a set of BW_RULE_WORDS() words. */
void bw_matcher_collect(const struct bw_matcher *matcher, const struct bw_matcher_pair *pair,
                        uint64_t *set);

#define BW_RULE_WORDS(config) ((config)->rule_count / 64 + 1)

static inline bool bw_set_has_rule(const uint64_t *set, size_t rule)
{
    return set[rule / 64] >> rule % 64 & 1;
}

#endif
