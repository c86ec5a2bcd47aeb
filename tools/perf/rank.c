#include "tools/perf/rank.h"

#include <inttypes.h>
#include <string.h>

#include "tools/measure/team.h"
#include "tools/perf/paths.h"
#include "tools/perf/report.h"

#define WINDOW_BUDGET (64 * BW_MIB)
/* A long measurement is cut into runs, each of which is checked. */
#define RUN_TIME (500 * BW_MS)

struct rank {
    const struct bw_perf_options *options;
    struct bw_rig rig;
    struct bw_carrier *carrier;
    struct bw_perf_report report;
    uint64_t wrong;
};

/* All ranks reach the same verdict on the arguments, and rank 0 explains it. */
static byway_status agree(const struct bw_perf_options *options, byway_group *group, bool *agreed)
{
    char mine[BW_ERROR_MAX] = "", other[sizeof mine];
    int rank = byway_group_rank(group);
    bw_perf_options_describe(options, mine, sizeof mine);
    memcpy(other, mine, sizeof other);
    BW_TRY(bw_team_broadcast(group, 0, other, sizeof other));
    uint64_t dissenter = strcmp(mine, other) == 0 ? 0 : (uint64_t)rank;
    BW_TRY(bw_team_combine(group, BW_TEAM_MAX, &dissenter));
    memcpy(other, mine, sizeof other);
    BW_TRY(bw_team_broadcast(group, (int)dissenter, other, sizeof other));

    bool lonely = options->traffic->paired && byway_group_size(group) < 2;
    if (lonely)
        bw_cli_say(&bw_perf_cli, "%s needs at least 2 ranks; sendrecv can run on one",
                   options->traffic->name);
    if (dissenter && rank == 0)
        bw_cli_say(&bw_perf_cli, "the ranks' arguments differ: rank 0 has '%s', rank %d has '%s'",
                   mine, (int)dissenter, other);
    *agreed = !lonely && !dissenter;
    return BYWAY_OK;
}

static byway_status time_load(struct rank *rank, const struct bw_load *load, struct bw_tally *tally)
{
    const struct bw_perf_options *options = rank->options;
    BW_TRY(bw_timing_prepare(&rank->rig, load));
    if (options->iterations) {
        struct bw_tally warm_up = {0};
        BW_TRY(bw_timing_run(rank->carrier, load, 1, &warm_up));
        tally->wrong = warm_up.wrong;
        return bw_timing_run(rank->carrier, load, options->iterations, tally);
    }
    uint64_t iterations;
    bw_time run_time = bw_earlier(options->duration, RUN_TIME);
    BW_TRY(bw_timing_calibrate(rank->carrier, load, run_time, &iterations, &tally->wrong));
    /* Every rank holds the time that rank 0 announced, so all stop together. */
    do
        BW_TRY(bw_timing_run(rank->carrier, load, iterations, tally));
    while (tally->time < options->duration - run_time / 2);
    return BYWAY_OK;
}

static struct bw_load load_at(const struct rank *rank, unsigned index)
{
    const struct bw_perf_options *options = rank->options;
    struct bw_load load = bw_load_within(options->traffic, options->sizes[index], WINDOW_BUDGET);
    if (options->traffic->has_blocks)
        load.slots = (unsigned)byway_group_size(rank->rig.group);
    if (options->pieces)
        load.window = load.slots = options->pieces;
    return load;
}

static byway_status measure(struct rank *rank)
{
    bool prints = rank->rig.rank == 0;
    if (prints)
        BW_TRY(bw_perf_report_start(&rank->report, rank->options, &rank->rig));
    for (unsigned i = 0; i < rank->options->size_count; i++) {
        struct bw_load load = load_at(rank, i);
        struct bw_tally tally = {0};
        BW_TRY(time_load(rank, &load, &tally));
        rank->wrong += tally.wrong;
        if (prints)
            BW_TRY(bw_perf_report_add(&rank->report, &load, &tally));
    }
    BW_TRY(bw_perf_gather_paths(rank->carrier, rank->options->traffic, rank->report.paths));
    return prints ? bw_perf_report_finish(&rank->report) : BYWAY_OK;
}

static byway_status run(struct rank *rank, byway_group *group, bool *agreed)
{
    BW_TRY(agree(rank->options, group, agreed));
    if (!*agreed)
        return BYWAY_OK;
    size_t capacity = 0;
    for (unsigned i = 0; i < rank->options->size_count; i++) {
        struct bw_load load = load_at(rank, i);
        capacity = bw_max(capacity, bw_load_capacity(&load));
    }
    BW_TRY(bw_rig_open(&rank->rig, group, capacity, rank->options->registered));
    BW_TRY(bw_carrier_open(bw_traffic_carrier(rank->options->traffic), &rank->rig, NULL,
                           &rank->carrier));
    BW_TRY(measure(rank));
    return bw_rig_settle(&rank->rig);
}

enum bw_exit bw_perf_run_rank(byway_group *group, const void *options)
{
    /* Guards no data: the first failure in a process is the cause of the others. */
    static atomic_flag explained = ATOMIC_FLAG_INIT;
    struct rank rank = {.options = options, .rig.group = group};
    bool agreed = false;
    bool failed = run(&rank, group, &agreed) != BYWAY_OK;
    if (failed && !atomic_flag_test_and_set(&explained))
        bw_cli_say(&bw_perf_cli, "rank %d: %s", byway_group_rank(group), byway_last_error());
    if (rank.wrong && rank.rig.rank == 0)
        bw_cli_say(&bw_perf_cli, "%" PRIu64 " bytes arrived wrong", rank.wrong);
    bool quiet = !failed || byway_group_abort(group) == BYWAY_OK;
    if (bw_carrier_close(rank.carrier) != BYWAY_OK) {
        bw_cli_say(&bw_perf_cli, "rank %d: %s", byway_group_rank(group), byway_last_error());
        failed = true;
    } else if (quiet) {
        bw_rig_close(&rank.rig, false);
    }
    bw_perf_report_free(&rank.report);
    if (failed || rank.wrong)
        return BW_EXIT_FAILED;
    return agreed ? BW_EXIT_OK : BW_EXIT_USAGE;
}
