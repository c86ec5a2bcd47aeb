/*
 * The patterns of one key, over all rules, sorted by their literal starts. Only a pattern whose
 * start begins an end's name can match that end, so few of a long list need to be tried.
 */
#ifndef BW_POLICY_PATTERN_INDEX_H
#define BW_POLICY_PATTERN_INDEX_H

#include "policy/rules.h"

struct bw_pattern_index {
    size_t count;
    struct bw_indexed_pattern *patterns; /* from malloc() */
};

/* Add every rule's patterns, which must outlast the index, and then sort. */
byway_status bw_pattern_index_add(struct bw_pattern_index *index, size_t rule,
                                  const struct bw_patterns *patterns);
void bw_pattern_index_sort(struct bw_pattern_index *index);

/* Adds to `set` the rules that have a pattern which may match `name`, and which passes the test.
 * With `whole`, only a pattern that spells all of the name may match it. */
void bw_pattern_index_find(const struct bw_pattern_index *index, const char *name, bool whole,
                           bw_end_test *test, const struct bw_end_facts *end, uint64_t *set);

#endif
