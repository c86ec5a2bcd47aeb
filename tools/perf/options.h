/* The command line of byway-perf. */
#ifndef BW_TOOLS_PERF_OPTIONS_H
#define BW_TOOLS_PERF_OPTIONS_H

#include "tools/common/cli.h"
#include "tools/measure/traffic.h"
#include "tools/perf/predict.h"

#define BW_PERF_SIZES_MAX 64

struct bw_perf_options {
    const struct bw_traffic *traffic;
    bool on_gpu;
    bool registered;
    bool json;
    int threads;         /* 0: this process is one rank of a launcher's job */
    unsigned pieces;     /* of a put or a get; else 0 */
    uint64_t iterations; /* 0: run for `duration` */
    bw_time duration;
    unsigned size_count;
    size_t sizes[BW_PERF_SIZES_MAX];
    struct bw_perf_question question;
};

extern const struct bw_cli bw_perf_cli;

/* Exits if the command line is wrong. */
void bw_perf_options_parse(int argc, char **argv, struct bw_perf_options *options);

/* All that the ranks must agree on, written as a command line. */
void bw_perf_options_describe(const struct bw_perf_options *options, char *text, size_t size);

#endif
