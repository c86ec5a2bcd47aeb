/*
 * A rank that comes late to its calls spends less time in them than those who wait for it. So it
 * has made the others wait for the difference between its time in collectives and the longest of
 * any rank. Sends and receives add the largest such difference with one peer, less any by which the
 * rank has itself waited for one, since it only passes that on.
 *
 * A rank that waits for a straggler is then late itself, in another group. So ranks are ordered by
 * the waiting that they cause less the waiting that they do, over all their groups.
 */
#include <math.h>
#include <stdlib.h>

#include "tools/status/view.h"
#include "transport/monitor/waits.h"

/* Less than these is no finding, however well it is proved. */
#define LEAST_SHARE 0.02
#define LEAST_SECONDS 0.25

/* Fewer samples than these seconds give are too few for a normal approximation. */
#define LEAST_SAMPLED 2.0

struct extremes {
    double most;
    double least;
};

static double seconds_of(struct bw_tally tally, bool recent)
{
    return bw_seconds(recent ? tally.recent : tally.total);
}

static struct extremes in_collectives(const struct bw_view_group *group, bool recent)
{
    struct extremes found = {0, INFINITY};
    BW_EACH_RANK (rank, group) {
        if (!rank->report)
            continue;
        found.most = fmax(found.most, seconds_of(rank->report->in_collectives, recent));
        found.least = fmin(found.least, seconds_of(rank->report->in_collectives, recent));
    }
    return found;
}

/* Gives what the rank has caused, and in *suffered what it has waited beyond others. */
static double caused_by(const struct bw_view_rank *rank, struct extremes collectives, bool recent,
                        double *suffered)
{
    struct extremes messages = {0, 0};
    BW_EACH_RECORD (record, rank) {
        const struct bw_view_rank *peer = &rank->group->ranks[record->rank];
        double excess = seconds_of(bw_view_record(peer, rank)->in_messages, recent) -
                        seconds_of(record->in_messages, recent);
        if (peer->report)
            messages = (struct extremes){fmax(messages.most, excess), fmin(messages.least, excess)};
    }
    double own = seconds_of(rank->report->in_collectives, recent);
    double net = messages.most + messages.least;
    *suffered = own - collectives.least + fmax(-net, 0);
    return collectives.most - own + fmax(net, 0);
}

static double recently_in_calls(const struct bw_view_rank *rank)
{
    double messages = 0;
    BW_EACH_RECORD (record, rank)
        messages = fmax(messages, bw_seconds(record->in_messages.recent));
    return bw_seconds(rank->report->in_collectives.recent) + messages;
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The binomial error of one rank's samples, times as many standard deviations as the worst of
 * `count` equal ranks would come to by chance, and two more. */
static double beyond_chance(double sampled, double in_calls, int count)
{
    double p = fmin(fmax(in_calls / sampled, 0.1), 0.5);
    return sqrt(p * (1 - p) * sampled * bw_seconds(BW_SAMPLE_PERIOD)) * (sqrt(2 * log(count)) + 2);
}

static void weigh(struct bw_view_group *group)
{
    struct extremes total = in_collectives(group, false);
    struct extremes recent = in_collectives(group, true);
    double *caused = bw_view_allocate(group->size, sizeof *caused);
    double sampled = LEAST_SECONDS;
    double in_calls = 0;
    double suffered;
    int count = 0;
    BW_EACH_RANK (rank, group) {
        rank->made_wait = rank->waiter ? rank->wanted.seconds : 0;
        if (!rank->report)
            continue;
        rank->made_wait = caused_by(rank, total, false, &suffered);
        rank->share = caused[count++] = caused_by(rank, recent, true, &suffered);
        rank->worker->balance += *group->error ? 0 : rank->share - suffered;
        sampled = fmax(sampled, bw_seconds(rank->report->sampled.recent));
        in_calls += recently_in_calls(rank);
    }
    qsort(caused, count, sizeof *caused, compare_doubles);
    BW_EACH_RANK (rank, group) {
        struct bw_view_rank *worker = rank->worker;
        double excess = rank->report && !*group->error ? rank->share - caused[(count - 1) / 2] : 0;
        rank->share = fmin(fmax(excess / sampled, 0), 1);
        if (rank->share < LEAST_SHARE || excess < LEAST_SECONDS)
            continue;
        rank->is_proved =
            sampled >= LEAST_SAMPLED && excess >= beyond_chance(sampled, in_calls / count, count);
        if (!worker->worst ||
            rank->is_proved + rank->share > worker->worst->is_proved + worker->worst->share)
            worker->worst = rank;
    }
    free(caused);
}

void bw_view_find_stragglers(struct bw_view *view)
{
    BW_EACH_GROUP (group, view)
        weigh(group);
    BW_EACH_GROUP (group, view) {
        BW_EACH_RANK (worker, group) {
            struct bw_view_rank *next = worker->balance > 0 ? worker->worst : NULL;
            for (size_t i = 0; next && i < BW_COUNT(view->stragglers); i++) {
                struct bw_view_rank *held = view->stragglers[i];
                if (held && held->worker->balance >= next->worker->balance)
                    continue;
                view->stragglers[i] = next;
                next = held;
            }
        }
    }
}
