#include "transport/monitor/waits.h"

#include <math.h>
#include <time.h>

#include "transport/group/coll_state.h"
#include "transport/monitor/transfers.h"

#define RECENT (60 * BW_SECOND) /* the time constant of a tally's decay */
#define BUSY_FOR BW_SECOND      /* after a change */

static void move_to(byway_group *group, struct bw_sampled_call *position,
                    struct bw_sampled_call seen)
{
    if (seen.number == position->number && seen.phase == position->phase)
        return;
    *position = seen;
    group->monitor.waits.changed_at = seen.since;
}

static void look_at_collectives(byway_group *group, bw_time now)
{
    const struct bw_coll_counters *counters = group->coll->counters;
    uint64_t entered = bw_load(&counters->entered);
    struct bw_sampled_call seen = {BW_CALL_NUMBER(entered) + 1, BW_NOT_POSTED, now};
    if (bw_load(&counters->finished) < BW_CALL_END(entered) && entered)
        seen = (struct bw_sampled_call){BW_CALL_NUMBER(entered), BW_BEGUN, now};
    else if (bw_load(&counters->completed) < bw_coll_posted(group))
        seen.phase = BW_POSTED;
    move_to(group, &group->monitor.waits.collective, seen);
}

static void look_at_end(struct bw_end *end, bw_time now)
{
    uint64_t oldest = bw_oldest_message(end);
    struct bw_sampled_call seen = {oldest + 1, BW_NOT_POSTED, now};
    if (oldest < bw_end_posted(end->mine))
        seen.phase = bw_load(&end->mine->arrived) > oldest ? BW_BEGUN : BW_POSTED;
    move_to(end->source.group, &end->peer->waits.messages[end->role], seen);
}

void bw_waits_look(byway_group *group, bw_time now)
{
    look_at_collectives(group, now);
    BW_EACH_ATTACHED (peer, group)
        for (int role = 0; role < 2; role++)
            look_at_end(&peer->ends[role], now);
}

static void count(struct bw_tally *tally, bool applies, bw_time weight, double decay)
{
    tally->recent = (bw_time)((double)tally->recent * decay) + (applies ? weight : 0);
    tally->total += applies ? weight : 0;
}

/*
 * One instant in each period of the wall clock, scattered so that no rhythm of the job's can hide
 * from it. All ranks choose the same ones. So their samples err alike, and a job that moves in step
 * is interrupted once, not once by each rank. Clocks that differ cost only those two gains.
 */
static bw_time until_next_instant(void)
{
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    bw_time now = wall.tv_sec * BW_SECOND + wall.tv_nsec;
    for (bw_time period = now / BW_SAMPLE_PERIOD;; period++) {
        bw_time offset = (bw_time)(bw_hash(&period, sizeof period) % BW_SAMPLE_PERIOD);
        if (period * BW_SAMPLE_PERIOD + offset > now)
            return period * BW_SAMPLE_PERIOD + offset - now;
    }
}

bw_time bw_waits_sample(byway_group *group, bw_time now, bw_time next_tick)
{
    struct bw_waits *waits = &group->monitor.waits;
    if (!atomic_load(&group->formed))
        return next_tick;
    if (now < waits->due)
        return waits->due;
    bw_time elapsed = waits->sampled_at ? now - waits->sampled_at : 0;
    /* A process that was stopped has not been waiting: it has made the others wait. */
    bw_time weight = bw_earlier(elapsed, 2 * BW_TIMER_GAP);
    double decay = exp(-(double)elapsed / (double)RECENT);
    bw_waits_look(group, now);
    count(&waits->sampled, true, weight, decay);
    count(&waits->in_collectives, waits->collective.phase == BW_BEGUN, weight, decay);
    BW_EACH_ATTACHED (peer, group) {
        const struct bw_sampled_call *messages = peer->waits.messages;
        count(&peer->waits.in_messages,
              messages[BW_SENDER].phase == BW_BEGUN || messages[BW_RECEIVER].phase == BW_BEGUN,
              weight, decay);
    }
    waits->sampled_at = now;
    waits->due = now - waits->changed_at < BUSY_FOR ? bw_after(until_next_instant()) : next_tick;
    return waits->due;
}
