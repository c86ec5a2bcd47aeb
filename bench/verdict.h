/* From a row's samples to its medians, its ratio and whether that meets the target. */
#ifndef BW_BENCH_VERDICT_H
#define BW_BENCH_VERDICT_H

#include "bench/rows.h"

struct bw_summary {
    double median;
    double least;
    double most;
};

struct bw_judgement {
    struct bw_summary summaries[BW_CONTENDERS_MAX]; /* of those that have samples */
    bool relative;                                  /* the target is a ratio */
    int reference;                                  /* the best reference that ran, or -1 */
    double ratio;                                   /* Byway's median over that one's */
    bool simulated;
    const char *verdict;       /* "met", "missed", "not judged", "skipped" or "failed" */
    struct bw_summary posting; /* if it has samples */
    const char *post_verdict;  /* one of the first three */
};

void bw_judge(const struct bw_row *row, const struct bw_outcome *outcome,
              const struct bw_settings *settings, struct bw_judgement *judgement);

#endif
