#include "tests/chaos/recovery.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/chaos/library.h"
#include "tests/chaos/requests.h"
#include "tests/chaos/trouble.h"
#include "tests/support/hosts.h"

/* A second mischief fails a few recoveries, or the groups that they give. */
#define MOST_CALLS 8

/* For a partition that cuts off the victim's host. Neither side need know of the other's dead. */
static bool has_quorum(bool victim_s_side)
{
    int balance = 0;
    bool has_lowest = false;
    for (int rank = plot.job.ranks - 1; rank >= 0; rank--) {
        bool beside_victim = rank / plot.host_size == plot.second.victims[0] / plot.host_size;
        bool here = beside_victim == victim_s_side;
        if (here && !stage->ranks[rank].member)
            continue;
        balance += here ? 1 : -1;
        has_lowest = here;
    }
    return balance > 0 || (!balance && has_lowest);
}

/* The plot cannot know who is left after the first mischief. A second that would leave nobody to
 * go on is dropped. */
static void choose_the_doomed(void)
{
    enum mischief mischief = plot.second.mischief;
    int members = 0;
    for (int rank = 0; rank < plot.job.ranks; rank++)
        members += stage->ranks[rank].member;
    stage->callers = members;
    stage->second = stage->ranks[plot.second.victims[0]].member ? mischief : NOTHING;
    if ((mischief == STOP_THEN_CONTINUE && members < 3) || (mischief == KILL && members < 2) ||
        (mischief == PARTITION && !has_quorum(true) && !has_quorum(false)))
        stage->second = NOTHING;
    for (int rank = 0; rank < plot.job.ranks; rank++) {
        bool is_first = rank == plot.second.victims[0];
        bool *doomed = &stage->ranks[rank].doomed;
        if (stage->second == KILL)
            *doomed = is_first || (rank == plot.second.victims[1] && members > 2);
        else if (stage->second == PARTITION)
            *doomed = !has_quorum(rank / plot.host_size == plot.second.victims[0] / plot.host_size);
        else
            *doomed = is_first && stage->second == STOP_THEN_CONTINUE;
        *doomed &= stage->ranks[rank].member;
    }
}

static bool all_have_called(void *unused)
{
    (void)unused;
    return !stage->callers;
}

void recovery_direct(struct job *job)
{
    int victim = plot.second.victims[0];
    if (plot.ending == RECOVER && !any_is_wedged())
        choose_the_doomed();
    enum mischief mischief = stage->second;
    job_begin(job, EVERY_RANK, player_recover);
    for (int rank = 0; rank < plot.job.ranks && mischief == KILL; rank++)
        if (stage->ranks[rank].doomed)
            trouble_await_signal(job, rank, SIGKILL);
    if (mischief == PAUSE || mischief == STOP_THEN_CONTINUE) {
        trouble_await_signal(job, victim, SIGSTOP);
        if (mischief == PAUSE)
            trouble_sleep(plot.second.duration);
        else
            job_finish(job, EVERY_RANK);
        job_signal(job, victim, SIGCONT);
    }
    if (mischief == PARTITION || strikes_network(mischief)) {
        bw_wait_until(all_have_called, NULL, bw_after(60 * BW_SECOND));
        trouble_sleep(plot.second.delay);
    }
    if (mischief == PARTITION)
        assert_true(hosts_plug(victim / plot.host_size, HOSTS_SPARE));
    if (strikes_network(mischief))
        trouble_on_network(mischief, victim, plot.second.duration);
    stage->has_struck = true;
    job_finish(job, EVERY_RANK);
    if (mischief == PARTITION)
        assert_true(hosts_plug(victim / plot.host_size, HOSTS_SWITCH));
}

static atomic_bool struck;

static void strike(void)
{
    if (!atomic_exchange(&struck, true))
        kill(getpid(), stage->second == KILL ? SIGKILL : SIGSTOP);
}

static void *strike_later(void *unused)
{
    trouble_sleep(plot.second.delay);
    strike();
    return unused;
}

static bool has_struck(void *unused)
{
    (void)unused;
    return stage->has_struck;
}

/* The mischief comes during this call, or else as soon as it has returned. */
static byway_status recover_first(struct player *player, const byway_group_options *options,
                                  byway_group **made)
{
    int rank = player->rank->rank;
    bool is_victim =
        stage->second == KILL ? stage->ranks[rank].doomed : rank == plot.second.victims[0];
    bool is_signalled = is_victim && (stage->second == KILL || stage->second == PAUSE ||
                                      stage->second == STOP_THEN_CONTINUE);
    bool has_striker = is_signalled && plot.second.delay && rank == plot.second.victims[0];
    pthread_t striker;
    if (has_striker)
        CHECK(!pthread_create(&striker, NULL, strike_later, NULL));
    else if (is_signalled)
        requests_trap(plot.second.requests, strike);
    if (is_victim && stage->second == REFUSE_HOST)
        requests_refuse(plot.second.requests, plot.second.amount);
    stage->callers--;
    call_begin(player, "byway_group_recover");
    byway_status status = byway_group_recover(player->first.handle, options, made);
    requests_refuse(0, 0);
    call_end(player, BYWAY_OK);
    if (is_signalled)
        strike();
    if (has_striker)
        pthread_join(striker, NULL);
    if (stage->ranks[rank].doomed) /* even its own signal takes a while */
        CHECK(bw_wait_until(has_struck, NULL, bw_after(60 * BW_SECOND)));
    return status;
}

/* `names` has the job's number for each rank of the parent, and then of the group. No rank that
 * survives may be left out. Gives whether all the doomed are. */
static bool has_only_survivors(const byway_group *group, int names[PLOT_RANKS])
{
    int size = byway_group_size(group);
    int survivors = 0;
    int missing = 0;
    for (int i = 0; i < size; i++) {
        names[i] = names[byway_group_parent_rank(group, i)];
        CHECK(stage->ranks[names[i]].member && (!i || names[i] > names[i - 1]));
        survivors += !stage->ranks[names[i]].doomed;
    }
    for (int rank = 0; rank < plot.job.ranks; rank++)
        missing += survives(rank);
    CHECK(missing == survivors);
    return survivors == size;
}

static byway_status pass_barrier(struct player *player, byway_group *group)
{
    byway_request request;
    call_begin(player, "byway_barrier");
    byway_status status = byway_barrier(group, NULL, &request);
    status = status == BYWAY_OK ? byway_wait(request) : status;
    call_end(player, BYWAY_OK);
    return status;
}

void *recovery_play(struct player *player)
{
    int rank = player->rank->rank;
    int names[PLOT_RANKS];
    byway_group_options options = BYWAY_GROUP_OPTIONS_INIT;
    options.timeouts = plot.options.timeouts;
    options.timeouts.connect = options.timeouts.stall = options.timeouts.operation =
        PATIENT_SECONDS;
    bool has_silence = stage->second == STOP_THEN_CONTINUE || stage->second == PARTITION;
    options.timeouts.peer = has_silence ? plot.second.peer_timeout : PATIENT_SECONDS;
    for (int i = 0; i < PLOT_RANKS; i++)
        names[i] = i;
    byway_group *latest = player->first.handle;
    byway_group *made = NULL;
    byway_status status = recover_first(player, &options, &made);
    for (int calls = 1;; calls++) {
        bool has_recovered = status == BYWAY_OK;
        if (has_recovered) {
            if (latest != player->first.handle)
                byway_group_destroy(latest);
            latest = made;
            bool must_work = has_only_survivors(latest, names);
            status = pass_barrier(player, latest);
            /* The others' part of it may have reached this rank before the partition. */
            if (status == BYWAY_OK && stage->ranks[rank].doomed)
                status = pass_barrier(player, latest);
            CHECK(must_work ? status == BYWAY_OK || stage->second == REFUSE_HOST
                            : status != BYWAY_OK);
            if (status == BYWAY_OK)
                return latest;
        }
        fprintf(stderr, "chaos: rank %d, recovery %d, %s: %s\n", rank, calls, player->call,
                byway_last_error());
        if (!has_recovered && stage->ranks[rank].doomed)
            break;
        CHECK((has_recovered || stage->second == REFUSE_HOST) && calls < MOST_CALLS);
        call_begin(player, "byway_group_recover");
        status = byway_group_recover(latest, &options, &made);
        call_end(player, BYWAY_OK);
    }
    CHECK(status == BYWAY_ERR_PEER);
    if (latest != player->first.handle)
        byway_group_destroy(latest);
    return NULL;
}
