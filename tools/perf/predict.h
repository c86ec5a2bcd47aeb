/* byway-perf --predict, from the parsed options to the printed results. */
#ifndef BW_TOOLS_PERF_PREDICT_H
#define BW_TOOLS_PERF_PREDICT_H

#include <byway/collective.h>

#include "tools/common/cli.h"
#include "tools/predict/figures.h"

struct bw_perf_question {
    const char *file; /* NULL if none was asked */
    int hosts;
    struct bw_figure figures[BW_FIGURE_KINDS]; /* those that options give */
    const char *name;
    byway_operation operation;
    const size_t *sizes;
    unsigned size_count;
    bool on_gpu;
    bool json;
};

/* Says what went wrong. The CLI's first options are those of the figures, by kind. */
enum bw_exit bw_perf_predict(const struct bw_cli *cli, const struct bw_perf_question *question);

#endif
