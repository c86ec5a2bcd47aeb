/* Things worth telling an operator, each with what to do about it. */
#ifndef BW_TOPOLOGY_FINDING_H
#define BW_TOPOLOGY_FINDING_H

#include <byway/common.h>

#include "base/util.h"

enum bw_severity {
    BW_NOTE,
    BW_WARNING,
    BW_ERROR,
};

/* A word list, by severity. */
extern const char *const bw_severity_words[];

struct bw_finding {
    char code[32];
    enum bw_severity severity;
    char why[640];
    char cure[320];
    size_t host; /* of a file; set by the survey */
    size_t gpu_count;
    int *gpus;
};

/* Running out of memory while adding is remembered, so that callers check once, at the end. */
struct bw_findings {
    size_t count;
    struct bw_finding *items;
    bool incomplete;
};

void bw_findings_add(struct bw_findings *findings, enum bw_severity severity, const char *code,
                     const char *cure, const char *format, ...) BW_PRINTF(5, 6);

/* Says that the latest finding concerns this GPU. A repeat changes nothing. */
void bw_findings_involve(struct bw_findings *findings, int gpu);

void bw_findings_clear(struct bw_findings *findings);

#endif
