#include "tools/predict/predict.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/predict/bound.h"

/* The FIFOs hold two waves, so fewer than this show no steady state. */
#define FEWEST_WAVES 4

/* These keep a prediction within about a minute and a gigabyte. */
#define MOST_MOVES 12000000
#define MOST_WAVE_CHUNKS 80000000

#define BLOCK_ALIGNMENT 128

struct timing {
    const struct bw_cluster *cluster;
    struct bw_predicted_call call;
    uint64_t effort;
    int hosts; /* that are simulated */
    size_t ranks;
    size_t wires;
    struct bw_timeline timeline;
    struct bw_timeline shorter; /* the same stage with fewer waves */
};

static struct bw_clock latest(const struct timing *timing, const struct bw_timeline *timeline)
{
    struct bw_clock most = {0};
    for (const struct bw_clock *at = timeline->ranks; at < timeline->ranks + timing->ranks; at++)
        most = (struct bw_clock){fmax(most.us, at->us), fmax(most.steps, at->steps),
                                 fmax(most.network_steps, at->network_steps)};
    return most;
}

/* Adds `times` what the longer run has over the shorter. A wave takes at least as long as it
 * occupies any wire, even while a long pipeline still hides that. */
static void extrapolate(struct timing *timing, double times)
{
    struct bw_timeline *timeline = &timing->timeline;
    struct bw_clock from = latest(timing, &timing->shorter);
    struct bw_clock to = latest(timing, timeline);
    double us = to.us - from.us;
    for (size_t i = 0; i < timing->wires; i++)
        us = fmax(us, timeline->wires[i].busy - timing->shorter.wires[i].busy);

    for (size_t i = 0; i < timing->wires; i++)
        timeline->wires[i].free_at += times * us;
    for (struct bw_clock *at = timeline->ranks; at < timeline->ranks + timing->ranks; at++) {
        at->us += times * us;
        at->steps += round(times * (to.steps - from.steps));
        at->network_steps += round(times * (to.network_steps - from.network_steps));
    }
}

static byway_status time_program(struct timing *timing, const struct bw_program *program)
{
    uint64_t waves = bw_max(timing->effort / bw_max(program->wave_chunks, 1), FEWEST_WAVES);
    uint64_t fewer = waves / 2;
    if (program->waves <= waves + fewer)
        return bw_simulate(program, program->waves, &timing->timeline);

    memcpy(timing->shorter.ranks, timing->timeline.ranks, timing->ranks * sizeof(struct bw_clock));
    memcpy(timing->shorter.wires, timing->timeline.wires,
           timing->wires * sizeof(struct bw_wire_state));
    BW_TRY(bw_simulate(program, fewer, &timing->shorter));
    BW_TRY(bw_simulate(program, waves, &timing->timeline));
    extrapolate(timing, (double)(program->waves - waves) / (double)(waves - fewer));
    return BYWAY_OK;
}

static byway_status time_stages(struct timing *timing, struct bw_prediction *prediction)
{
    byway_status status = BYWAY_OK;
    for (unsigned stage = 0; status == BYWAY_OK && stage < prediction->census.stage_count;
         stage++) {
        struct bw_program program;
        status = bw_program_build(&program, timing->cluster, timing->call, stage, timing->hosts);
        if (status == BYWAY_OK)
            status = time_program(timing, &program);
        bw_program_free(&program);
    }
    prediction->end = latest(timing, &timing->timeline);
    prediction->end.us += bw_host_figure(timing->cluster->host, BW_LAUNCH_US);
    return status;
}

/* The hosts of an all-reduce may differ only in who has the short last block. It is then timed at
 * the next size whose blocks are all equal. */
static byway_status choose_hosts(struct timing *timing, struct bw_census census)
{
    const struct bw_cluster *cluster = timing->cluster;
    timing->hosts = cluster->hosts;
    if (census.wave_chunks <= timing->effort / FEWEST_WAVES)
        return BYWAY_OK;

    uint64_t unit = (uint64_t)BLOCK_ALIGNMENT * cluster->ranks;
    if (!census.hosts_alike && timing->call.operation == BYWAY_ALL_REDUCE &&
        timing->call.bytes % unit) {
        struct bw_census padded;
        struct bw_predicted_call call = {BYWAY_ALL_REDUCE, bw_round_up(timing->call.bytes, unit)};
        BW_TRY(bw_census_take(cluster, call, &padded));
        census.hosts_alike = padded.hosts_alike && padded.algorithm == census.algorithm &&
                             padded.across == census.across;
        timing->call = census.hosts_alike ? call : timing->call;
    }

    int folds = census.hosts_alike ? cluster->hosts : 1;
    timing->hosts /= folds;
    if (census.moves / folds > MOST_MOVES || census.wave_chunks / folds > MOST_WAVE_CHUNKS)
        return bw_fail(BYWAY_ERR_CONFIG,
                       "its plans have %" PRIu64 " moves, which is too many to time; ask for "
                       "fewer hosts",
                       census.moves);
    return BYWAY_OK;
}

byway_status bw_predict(const struct bw_cluster *cluster, struct bw_predicted_call call,
                        uint64_t effort, struct bw_prediction *prediction)
{
    struct timing timing = {cluster, call, effort};
    BW_TRY(bw_link_bound(cluster, call, &prediction->bound_us));
    BW_TRY(bw_census_take(cluster, call, &prediction->census));
    BW_TRY(choose_hosts(&timing, prediction->census));

    timing.ranks = (size_t)timing.hosts * cluster->host->gpu_count;
    timing.wires = (size_t)timing.hosts * cluster->host->wire_count;
    struct bw_clock *clocks = calloc(2 * timing.ranks, sizeof *clocks);
    struct bw_wire_state *wires = calloc(2 * timing.wires + 1, sizeof *wires);
    byway_status status = BYWAY_OK;
    if (clocks && wires) {
        timing.timeline = (struct bw_timeline){clocks, wires};
        timing.shorter = (struct bw_timeline){clocks + timing.ranks, wires + timing.wires};
        status = time_stages(&timing, prediction);
    } else {
        status = bw_fail_memory();
    }
    free(clocks);
    free(wires);
    return status;
}
