#include "tools/measure/timing.h"

#include "base/status.h"
#include "tools/measure/collective.h"
#include "tools/measure/one_sided.h"
#include "tools/measure/team.h"

#define GROWTH 8

static struct bw_payload payload_of(int sender, const struct bw_load *load)
{
    return (struct bw_payload){sender, load->bytes, bw_load_capacity(load)};
}

byway_status bw_timing_prepare(const struct bw_rig *rig, const struct bw_load *load)
{
    if (load->traffic->one_sided && rig->rank % 2 == 0)
        return bw_one_sided_fill(rig, load, payload_of(rig->rank, load));
    if (!load->traffic->collective)
        return bw_payload_fill(rig, payload_of(rig->rank, load));
    struct bw_payload payload;
    for (unsigned block = 0; bw_collective_input(rig, load, block, &payload); block++)
        BW_TRY(bw_payload_fill(rig, payload));
    return BYWAY_OK;
}

/* One of the parts that the script should leave in the receive buffer. False past the last. */
static bool expected(const struct bw_carrier *carrier, const struct bw_load *load,
                     const struct bw_script *script, unsigned part, struct bw_payload *payload)
{
    if (carrier->delivery == BW_DELIVERS_NOTHING)
        return false;
    if (load->traffic->collective)
        return bw_collective_output(carrier->rig, load, part, payload);
    bool own = carrier->delivery == BW_DELIVERS_OWN;
    for (unsigned i = 0; i < script->count && part == 0; i++) {
        if (!script->transfers[i].send) {
            *payload = payload_of(own ? carrier->rig->rank : script->transfers[i].peer, load);
            return true;
        }
    }
    return false;
}

static byway_status perform(struct bw_carrier *carrier, const struct bw_script *script,
                            uint64_t iterations, uint64_t *time)
{
    BW_TRY(bw_team_barrier(carrier->rig->group));
    bw_time start = bw_now();
    for (uint64_t i = 0; i < iterations && script->count > 0; i++)
        for (unsigned at = 0; at < script->count; at += script->step)
            BW_TRY(carrier->ops->step(carrier, &script->transfers[at], script->step));
    BW_TRY(bw_rig_drain(carrier->rig));
    *time = bw_max(bw_now() - start, 1);
    return carrier->ops->confirm ? carrier->ops->confirm(carrier) : BYWAY_OK;
}

byway_status bw_timing_run(struct bw_carrier *carrier, const struct bw_load *load,
                           uint64_t iterations, struct bw_tally *tally)
{
    const struct bw_rig *rig = carrier->rig;
    struct bw_script script = {0};
    if (!load->traffic->paired || (rig->rank ^ 1) < rig->ranks)
        load->traffic->write_script(rig, load, &script);
    if (carrier->ops->prepare)
        BW_TRY(carrier->ops->prepare(carrier, load));
    carrier->posting = 0;

    struct bw_payload payload;
    uint64_t time, wrong = 0;
    for (unsigned part = 0; expected(carrier, load, &script, part, &payload); part++)
        BW_TRY(bw_payload_poison(rig, payload));
    BW_TRY(perform(carrier, &script, iterations, &time));
    /* This also keeps one rank's checking out of another's timed region. */
    BW_TRY(bw_team_combine(rig->group, BW_TEAM_MAX, &time));
    for (unsigned part = 0; expected(carrier, load, &script, part, &payload); part++)
        BW_TRY(bw_payload_check(rig, payload, &wrong));
    BW_TRY(bw_team_combine(rig->group, BW_TEAM_SUM, &wrong));
    uint64_t posting = (uint64_t)carrier->posting;
    if (load->traffic->one_sided)
        BW_TRY(bw_team_combine(rig->group, BW_TEAM_MAX, &posting));
    tally->posting += (bw_time)posting;
    tally->iterations += iterations;
    tally->time += (bw_time)time;
    tally->wrong += wrong;
    return BYWAY_OK;
}

byway_status bw_timing_calibrate(struct bw_carrier *carrier, const struct bw_load *load,
                                 bw_time duration, uint64_t *iterations, uint64_t *wrong)
{
    uint64_t count = 1;
    /* The first run pays for whatever is set up on first use, so it never has the last word. */
    for (bool first = true;; first = false) {
        struct bw_tally tally = {0};
        BW_TRY(bw_timing_run(carrier, load, count, &tally));
        *wrong += tally.wrong;
        uint64_t enough = bw_max(count * (uint64_t)duration / (uint64_t)tally.time, 1);
        BW_TRY(bw_team_broadcast(carrier->rig->group, 0, &enough, sizeof enough));
        if (!first && enough <= count * GROWTH) {
            *iterations = enough;
            return BYWAY_OK;
        }
        count = bw_min(count * GROWTH, bw_max(enough / 2, 1));
    }
}

double bw_tally_us(const struct bw_tally *tally, const struct bw_load *load)
{
    double messages = (double)tally->iterations * load->traffic->legs * load->window;
    return (double)tally->time / BW_US / messages;
}

double bw_tally_gb_per_s(const struct bw_tally *tally, const struct bw_load *load)
{
    return (double)load->bytes / bw_tally_us(tally, load) / 1e3;
}

double bw_tally_post_us(const struct bw_tally *tally)
{
    return (double)tally->posting / BW_US / (double)tally->iterations;
}
