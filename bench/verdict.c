#include "bench/verdict.h"

#include <stdlib.h>
#include <string.h>

static int compare(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static struct bw_summary summarise(const struct bw_series *series)
{
    double sorted[BW_ROUNDS_MAX];
    unsigned count = series->count;
    memcpy(sorted, series->samples, sizeof sorted);
    qsort(sorted, count, sizeof *sorted, compare);
    return (struct bw_summary){.median = (sorted[(count - 1) / 2] + sorted[count / 2]) / 2,
                               .least = sorted[0],
                               .most = sorted[count - 1]};
}

static bool reaches(enum bw_bound bound, double figure, double mark)
{
    return bound == BW_AT_MOST ? figure <= mark : figure >= mark;
}

static const char *verdict_on(const struct bw_row *row, const struct bw_outcome *outcome,
                              const struct bw_judgement *judgement, bool representative)
{
    if (outcome->error[0])
        return "failed";
    if (outcome->skipped[0])
        return "skipped";
    if (!representative || row->bound == BW_UNBOUNDED)
        return "not judged";
    double figure = judgement->relative ? judgement->ratio : judgement->summaries[0].median;
    return reaches(row->bound, figure, row->target) ? "met" : "missed";
}

void bw_judge(const struct bw_row *row, const struct bw_outcome *outcome,
              const struct bw_settings *settings, struct bw_judgement *judgement)
{
    bool stand_in = row->on_gpu && settings->simulated && row->launch != BW_LAUNCH_SIMULATED;
    /* Cut sizes, a stand-in for the GPU or an absent reference say nothing about a target. */
    bool representative = !settings->small && !settings->bytes && !stand_in;
    struct bw_summary *summaries = judgement->summaries;
    *judgement = (struct bw_judgement){.reference = -1,
                                       .simulated = stand_in || row->launch == BW_LAUNCH_SIMULATED};
    for (unsigned i = 0; i < bw_row_contenders(row); i++) {
        bool ran = outcome->series[i].count > 0;
        if (ran)
            summaries[i] = summarise(&outcome->series[i]);
        if (!row->contenders[i].reference)
            continue;
        judgement->relative = true;
        representative = representative && ran;
        int best = judgement->reference;
        enum bw_bound better = row->unit == BW_UNIT_US ? BW_AT_MOST : row->bound;
        if (ran && (best < 0 || reaches(better, summaries[i].median, summaries[best].median)))
            judgement->reference = (int)i;
    }
    if (judgement->reference >= 0)
        judgement->ratio = summaries[0].median / summaries[judgement->reference].median;
    judgement->verdict = verdict_on(row, outcome, judgement, representative);
    if (outcome->posting.count)
        judgement->posting = summarise(&outcome->posting);
    if (!representative || !row->post_target || outcome->error[0])
        judgement->post_verdict = "not judged";
    else
        judgement->post_verdict = judgement->posting.median <= row->post_target ? "met" : "missed";
}
