#include "bench/measure.h"

#include <inttypes.h>
#include <time.h>

#include "base/text.h"
#include "bench/contenders/perftest.h"
#include "tools/measure/one_sided.h"
#include "tools/measure/team.h"
#include "tools/measure/timing.h"

/* Long enough to take in the heartbeats, at the default run time. */
#define IDLE_RUNS 10

static void append(const struct bw_seat *seat, struct bw_series *series, double sample)
{
    if (byway_group_rank(seat->rig.group) == 0)
        series->samples[series->count++] = sample;
}

static void record(struct bw_seat *seat, unsigned contender, double sample)
{
    append(seat, &seat->board->outcome.series[contender], sample);
}

/* A figure for another path than the row's would be a false one. */
static byway_status check_paths(const struct bw_seat *seat)
{
    byway_group *group = seat->rig.group;
    for (int peer = byway_group_rank(group) + 1; peer < byway_group_size(group); peer++) {
        byway_path path;
        BW_TRY(byway_group_path(group, peer, &path));
        if (path != seat->row->path)
            return bw_fail(BYWAY_ERR_NO_PATH, "ranks %d and %d use %s, and this row is about %s",
                           byway_group_rank(group), peer, byway_path_name(path),
                           byway_path_name(seat->row->path));
    }
    return BYWAY_OK;
}

static byway_status check_agents_path(const struct bw_seat *seat)
{
    byway_peer *peer = bw_one_sided_peer(seat->carriers[0]);
    byway_path path = seat->row->path;
    if (peer)
        BW_TRY(byway_peer_path(peer, &path));
    if (path != seat->row->path)
        return bw_fail(BYWAY_ERR_NO_PATH, "the agents use %s, and this row is about %s",
                       byway_path_name(path), byway_path_name(seat->row->path));
    return BYWAY_OK;
}

/* A process can pin a range only once, so threads share the first one's mapping. */
static byway_status pin_commons(struct bw_seat *seat)
{
    struct bw_device *device = seat->rig.device;
    bool threads = seat->row->launch == BW_LAUNCH_THREADS;
    if (!threads || seat->rig.rank == 0) {
        BW_TRY(device->ops->pin(device, &seat->board->commons, sizeof seat->board->commons,
                                &seat->commons_address));
        seat->pinned_commons = true;
    }
    if (!threads)
        return BYWAY_OK;
    return bw_team_broadcast(seat->rig.group, 0, &seat->commons_address,
                             sizeof seat->commons_address);
}

/* A contender that this machine cannot run is left out, with a note. */
static byway_status open_contender(struct bw_seat *seat, unsigned index)
{
    const struct bw_carrier_ops *ops = seat->row->contenders[index].ops;
    struct bw_series *series = &seat->board->outcome.series[index];
    struct bw_carrier **carrier = &seat->carriers[index];
    byway_status status = bw_carrier_open(ops ? ops : seat->mpi, &seat->rig, seat, carrier);
    if (status != BYWAY_OK && status != BYWAY_ERR_UNSUPPORTED)
        return status;
    if (seat->rig.rank == 0)
        bw_text_copy(series->note, sizeof series->note,
                     *carrier ? (*carrier)->version : byway_last_error());
    uint64_t opened = *carrier != NULL;
    BW_TRY(bw_team_combine(seat->rig.group, BW_TEAM_SUM, &opened));
    if (opened != 0 && opened != (uint64_t)seat->rig.ranks)
        return bw_fail(BYWAY_ERR_MISMATCH, "only some ranks can run %s",
                       seat->row->contenders[index].name);
    return BYWAY_OK;
}

static byway_status set_up(struct bw_seat *seat, const struct bw_load *load)
{
    const struct bw_row *row = seat->row;
    BW_TRY(bw_rig_open(&seat->rig, seat->rig.group, bw_load_capacity(load), row->registered));
    if (row->on_gpu) {
        if (seat->rig.rank == 0)
            seat->board->outcome.gpu = seat->rig.device->id;
        BW_TRY(check_paths(seat));
        BW_TRY(pin_commons(seat));
    }
    for (unsigned i = 0; i < bw_row_contenders(row); i++) {
        /* What is only shown beside the others may not carry any other size. */
        bool left_out = seat->board->settings.bytes && i && !row->contenders[i].reference;
        if (!row->contenders[i].command && !left_out)
            BW_TRY(open_contender(seat, i));
    }
    return bw_timing_prepare(&seat->rig, load);
}

static double score(enum bw_unit unit, const struct bw_tally *tally, const struct bw_load *load)
{
    if (unit == BW_UNIT_GB_PER_S)
        return bw_tally_gb_per_s(tally, load);
    return unit == BW_UNIT_US ? bw_tally_us(tally, load) : 1e6 / bw_tally_us(tally, load);
}

/* A contender's first turn also finds its number of iterations, which it then keeps. */
static byway_status take_turn(struct bw_seat *seat, unsigned index, struct bw_load load,
                              uint64_t *iterations)
{
    const struct bw_traffic *own = seat->row->contenders[index].traffic;
    load.traffic = own ? own : load.traffic;
    struct bw_carrier *carrier = seat->carriers[index];
    struct bw_tally tally = {0};
    if (*iterations == 0)
        BW_TRY(bw_timing_calibrate(carrier, &load, seat->board->settings.run_time, iterations,
                                   &tally.wrong));
    BW_TRY(bw_timing_run(carrier, &load, *iterations, &tally));
    if (tally.wrong)
        return bw_fail(BYWAY_ERR_MISMATCH, "%" PRIu64 " bytes arrived wrong", tally.wrong);
    record(seat, index, score(seat->row->unit, &tally, &load));
    if (carrier->ops == load.traffic->one_sided)
        append(seat, &seat->board->outcome.posting, bw_tally_post_us(&tally));
    return BYWAY_OK;
}

/* It sends as many messages as Byway, whose turn comes first. */
static byway_status take_outside_turn(struct bw_seat *seat, unsigned index,
                                      const struct bw_load *load, uint64_t iterations)
{
    double figure;
    BW_TRY(bw_perftest_run(seat, seat->row->contenders[index].command, load->bytes,
                           iterations * load->window, &figure));
    record(seat, index, figure);
    return BYWAY_OK;
}

byway_status bw_measure_contest(struct bw_seat *seat)
{
    struct bw_load load = bw_row_load(seat->row, &seat->board->settings);
    unsigned count = bw_row_contenders(seat->row);
    uint64_t iterations[BW_CONTENDERS_MAX] = {0};
    BW_TRY(set_up(seat, &load));
    for (unsigned round = 0; round < seat->board->settings.rounds; round++) {
        for (unsigned turn = 0; turn < count; turn++) {
            /* The order reverses, so that no contender always follows the same one. */
            unsigned index = round % 2 ? count - 1 - turn : turn;
            byway_status status = BYWAY_OK;
            if (seat->carriers[index])
                status = take_turn(seat, index, load, &iterations[index]);
            else if (seat->row->contenders[index].command)
                status = take_outside_turn(seat, index, &load, iterations[0]);
            if (status != BYWAY_OK)
                return bw_fail(status, "%s: %s", seat->row->contenders[index].name,
                               byway_last_error());
        }
    }
    if (bw_row_is_network(seat->row)) /* a network's path is final only once it has been used */
        BW_TRY(check_paths(seat));
    if (load.traffic->one_sided)
        BW_TRY(check_agents_path(seat));
    return bw_rig_settle(&seat->rig);
}

void bw_seat_close(struct bw_seat *seat, bool failed)
{
    if (failed && byway_group_abort(seat->rig.group) != BYWAY_OK)
        return;
    for (unsigned i = 0; i < BW_CONTENDERS_MAX; i++) {
        if (bw_carrier_close(seat->carriers[i]) != BYWAY_OK) {
            bw_board_fail(seat->board);
            return;
        }
    }
    if (seat->pinned_commons)
        seat->rig.device->ops->unpin(seat->rig.device, &seat->board->commons);
    bw_rig_close(&seat->rig, false);
}

static bw_time processor_time(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return used.tv_sec * BW_SECOND + used.tv_nsec;
}

byway_status bw_measure_idle(struct bw_seat *seat)
{
    bw_time span = IDLE_RUNS * seat->board->settings.run_time;
    for (unsigned round = 0; round < seat->board->settings.rounds; round++) {
        BW_TRY(bw_team_barrier(seat->rig.group));
        bw_time before = processor_time();
        bw_wait_fds(NULL, 0, bw_after(span));
        uint64_t used = (uint64_t)(processor_time() - before);
        BW_TRY(bw_team_combine(seat->rig.group, BW_TEAM_SUM, &used));
        record(seat, 0, 100 * (double)used / (double)span);
    }
    return BYWAY_OK;
}

static byway_status record_largest(struct bw_seat *seat, uint64_t value, double unit)
{
    BW_TRY(check_paths(seat));
    BW_TRY(bw_team_combine(seat->rig.group, BW_TEAM_MAX, &value));
    record(seat, 0, (double)value / unit);
    return BYWAY_OK;
}

byway_status bw_measure_device_memory(struct bw_seat *seat)
{
    byway_footprint footprint = BYWAY_FOOTPRINT_INIT;
    BW_TRY(byway_group_footprint(seat->rig.group, &footprint));
    return record_largest(seat, footprint.device, BW_MIB);
}

byway_status bw_measure_pinned_memory(struct bw_seat *seat)
{
    byway_footprint footprint = BYWAY_FOOTPRINT_INIT;
    BW_TRY(byway_group_footprint(seat->rig.group, &footprint));
    return record_largest(seat, footprint.pinned, BW_MIB);
}

byway_status bw_measure_forming(struct bw_seat *seat)
{
    return record_largest(seat, (uint64_t)seat->joining, BW_SECOND);
}
