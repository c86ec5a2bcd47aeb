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
#define MOST_PADDING 32 /* one part in this many */

struct timing {
    const struct bw_cluster *cluster;
    struct bw_predicted_call call;
    uint64_t effort;
    struct bw_census census; /* of that call */
    size_t ranks;            /* these two are of the hosts that are simulated */
    size_t wires;
    struct bw_timeline timeline;
    struct bw_timeline shorter; /* the same stage with fewer waves */
};

static struct bw_clock latest(const struct timing *timing, const struct bw_timeline *timeline)
{
    struct bw_clock most = {0};
    for (const struct bw_clock *at = timeline->ranks; at < timeline->ranks + timing->ranks; at++)
        most = bw_clock_meet(most, *at);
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

static void simulate_hosts(struct timing *timing, size_t hosts)
{
    timing->ranks = hosts * timing->cluster->host->gpu_count;
    timing->wires = hosts * timing->cluster->host->wire_count;
}

/* The first host starts when the latest would, and all end as it does. */
static byway_status time_first_host(struct timing *timing, const struct bw_program *program)
{
    struct bw_clock *clocks = timing->timeline.ranks;
    struct bw_wire_state *wires = timing->timeline.wires;
    size_t hosts = timing->cluster->hosts;
    simulate_hosts(timing, 1);
    for (size_t i = timing->ranks; i < hosts * timing->ranks; i++)
        clocks[i % timing->ranks] = bw_clock_meet(clocks[i % timing->ranks], clocks[i]);
    BW_TRY(time_program(timing, program));

    for (size_t host = 1; host < hosts; host++) {
        memcpy(clocks + host * timing->ranks, clocks, timing->ranks * sizeof *clocks);
        memcpy(wires + host * timing->wires, wires, timing->wires * sizeof *wires);
    }
    simulate_hosts(timing, hosts);
    return BYWAY_OK;
}

static bool is_large(const struct timing *timing, const struct bw_stage_census *stage)
{
    return stage->wave_chunks > timing->effort / FEWEST_WAVES;
}

static byway_status time_stage(struct timing *timing, unsigned index)
{
    const struct bw_stage_census *stage = &timing->census.stages[index];
    int hosts = timing->cluster->hosts;
    int folds = is_large(timing, stage) && !stage->hosts_differ ? hosts : 1;
    if (stage->moves / folds > MOST_MOVES || stage->wave_chunks / folds > MOST_WAVE_CHUNKS)
        return bw_fail(BYWAY_ERR_CONFIG,
                       "its plans have %" PRIu64 " moves, which is too many to time; ask for "
                       "fewer hosts",
                       stage->moves);

    struct bw_program program;
    byway_status status =
        bw_program_build(&program, timing->cluster, timing->call, index, hosts / folds);
    if (status == BYWAY_OK)
        status = (folds > 1 ? time_first_host : time_program)(timing, &program);
    bw_program_free(&program);
    return status;
}

static unsigned count_unlike_stages(const struct timing *timing, const struct bw_census *census)
{
    unsigned count = 0;
    for (unsigned i = 0; i < census->stage_count; i++)
        count += is_large(timing, &census->stages[i]) && census->stages[i].hosts_differ;
    return count;
}

/* The hosts of an all-reduce may differ only in who has the short last block. It is then timed at
 * the next size whose blocks are all equal. */
static byway_status even_out(struct timing *timing)
{
    const struct bw_census *census = &timing->census;
    struct bw_census padded;
    struct bw_predicted_call call = timing->call;
    call.bytes = bw_round_up(call.bytes, (uint64_t)BLOCK_ALIGNMENT * timing->cluster->ranks);
    if (call.operation != BYWAY_ALL_REDUCE || call.bytes == timing->call.bytes ||
        call.bytes - timing->call.bytes > call.bytes / MOST_PADDING ||
        !count_unlike_stages(timing, census))
        return BYWAY_OK;

    BW_TRY(bw_census_take(timing->cluster, call, &padded));
    if (padded.algorithm == census->algorithm && padded.across == census->across &&
        count_unlike_stages(timing, &padded) < count_unlike_stages(timing, census)) {
        timing->call = call;
        timing->census = padded;
    }
    return BYWAY_OK;
}

byway_status bw_predict(const struct bw_cluster *cluster, struct bw_predicted_call call,
                        uint64_t effort, struct bw_prediction *prediction)
{
    BW_TRY(bw_link_bound(cluster, call, &prediction->bound_us));
    BW_TRY(bw_census_take(cluster, call, &prediction->census));
    struct timing timing = {cluster, call, effort, prediction->census};
    BW_TRY(even_out(&timing));

    simulate_hosts(&timing, cluster->hosts);
    struct bw_clock *clocks = calloc(2 * timing.ranks, sizeof *clocks);
    struct bw_wire_state *wires = calloc(2 * timing.wires + 1, sizeof *wires);
    byway_status status = clocks && wires ? BYWAY_OK : bw_fail_memory();
    if (status == BYWAY_OK) {
        timing.timeline = (struct bw_timeline){clocks, wires};
        timing.shorter = (struct bw_timeline){clocks + timing.ranks, wires + timing.wires};
    }
    for (unsigned stage = 0; status == BYWAY_OK && stage < timing.census.stage_count; stage++)
        status = time_stage(&timing, stage);
    if (status == BYWAY_OK) {
        prediction->end = latest(&timing, &timing.timeline);
        prediction->end.us += bw_host_figure(cluster->host, BW_LAUNCH_US);
    }
    free(clocks);
    free(wires);
    return status;
}
