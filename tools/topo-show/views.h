/* The ways in which topo-show prints an assessed survey. All write to stdout. */
#ifndef BW_TOOLS_TOPO_SHOW_VIEWS_H
#define BW_TOOLS_TOPO_SHOW_VIEWS_H

#include <stdio.h>

#include "transport/survey/survey.h"

/* `input` is the file that the survey came from, or NULL. */
void bw_show_overview(const struct bw_survey *survey, const char *input);
void bw_show_matrices(const struct bw_survey *survey);
void bw_show_trials(const struct bw_survey *survey);
void bw_show_finding(const struct bw_finding *finding);
void bw_show_findings(const struct bw_survey *survey, enum bw_severity least);
void bw_show_explanation(const struct bw_survey *survey, int a, int b);
void bw_show_settings(const struct bw_config *config, const struct bw_ignored *ignored,
                      size_t ignored_count);

/* `only` is one pair to restrict "pairs" to, or NULL. */
byway_status bw_show_json(const struct bw_survey *survey, const int *only);
byway_status bw_show_settings_json(const struct bw_config *config, const struct bw_ignored *ignored,
                                   size_t ignored_count);

/* Fails, printing nothing, if some pair has no verdict to go by. */
byway_status bw_show_nccl_env(const struct bw_survey *survey);

byway_status bw_write_dot(const struct bw_survey *survey, FILE *file);
byway_status bw_show_svg(const struct bw_survey *survey);

/* A pair's link in a few letters, such as "NV12" or "PXB". */
void bw_link_label(const struct bw_edge *pair, char *text, size_t size);

#endif
