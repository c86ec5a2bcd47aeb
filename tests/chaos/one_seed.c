/* Usage: one_seed SEED [rdma]   (the second half of `chaos`, which sets up the plot's machine)
 *
 * Runs the plot's job, and does the mischief that must come from outside it. one_seed_nccl is the
 * same, through the NCCL library. */
#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/chaos/library.h"
#include "tests/chaos/recovery.h"
#include "tests/chaos/trouble.h"
#include "tests/rdma/rails.h"
#include "tests/support/hosts.h"
#include "tests/support/regroup.h"

#define PATIENCE (60 * BW_SECOND)

static const char *cache; /* also the socket folder */

static bool has_cue(void *unused)
{
    (void)unused;
    return stage->cue;
}

static void await_moment(void)
{
    assert_true(bw_wait_until(has_cue, NULL, bw_after(PATIENCE)));
    trouble_sleep(plot.delay);
}

static void cut_rails(bool every)
{
    for (int rail = 0; rail < 2; rail++)
        if (every || rail == plot.step % 2)
            rail_cut(rail, plot.outage == LINK_DOWN ? NO_CARRIER : SILENT_LOSS);
}

static void strike_network(void)
{
    for (unsigned i = 0; i < plot.amount; i++) {
        if (plot.rdma) {
            cut_rails(scramble(plot.seed + i) % 2);
            trouble_sleep(plot.duration);
            rails_mend();
        } else {
            trouble_on_network(plot.mischief, plot.victim, plot.duration);
        }
        trouble_sleep(plot.delay);
    }
}

static void suspend(struct job *job)
{
    for (int rank = 0; rank < plot.job.ranks; rank++)
        job_signal(job, rank, SIGSTOP);
    trouble_sleep(plot.duration);
    for (int rank = 0; rank < plot.job.ranks; rank++)
        job_signal(job, rank, SIGCONT);
}

static void play(struct job *job)
{
    enum mischief mischief = plot.mischief;
    bool stops = mischief == STOP_THEN_KILL || mischief == STOP_THEN_CONTINUE;
    job_begin(job, EVERY_RANK, player_play);
    if ((mischief >= SUSPEND && mischief <= CUT_ONE_RAIL) || mischief == CUT_EVERY_RAIL)
        await_moment();
    if (mischief == CUT_ONE_RAIL || mischief == CUT_EVERY_RAIL)
        cut_rails(mischief == CUT_EVERY_RAIL);
    if (strikes_network(mischief))
        strike_network();
    if (mischief == SUSPEND)
        suspend(job);
    if (mischief == KILL || mischief == PAUSE || stops)
        trouble_await_signal(job, plot.victim, mischief == KILL ? SIGKILL : SIGSTOP);
    if (stops)
        job_finish(job, EVERY_RANK);
    if (mischief == PAUSE)
        trouble_sleep(plot.duration);
    if (mischief == PAUSE || stops)
        job_signal(job, plot.victim, mischief == STOP_THEN_KILL ? SIGKILL : SIGCONT);
    job_finish(job, EVERY_RANK);
    /* A victim can get as far as counting itself in before its own signal takes effect. */
    if (mischief == KILL || mischief == STOP_THEN_KILL)
        stage->ranks[plot.victim].member = false;
}

static bool has_no_children(void *unused)
{
    (void)unused;
    pid_t pid;
    while ((pid = waitpid(-1, NULL, WNOHANG)) > 0)
        continue;
    return pid < 0 && errno == ECHILD;
}

/* The probe's verdicts stay. So do the sockets of a rank that is killed while a group forms or
 * recovers, and of an id whose process is, until a later job clears them away. */
static void expect_no_files(const char *path, bool id_has_served)
{
    DIR *folder = opendir(path);
    int sockets = !id_has_served + 2 * (plot.mischief == KILL || plot.mischief == STOP_THEN_KILL);
    for (int rank = 0; rank < plot.job.ranks; rank++)
        sockets += stage->second == KILL && stage->ranks[rank].doomed;
    CHECK(folder);
    for (struct dirent *entry; (entry = readdir(folder));) {
        bool verdict = !strncmp(entry->d_name, "probe-", 6) && !strchr(entry->d_name, '.');
        if (entry->d_name[0] != '.' && !verdict && (entry->d_type != DT_SOCK || !sockets--))
            fail_msg("%s is left over", entry->d_name);
    }
    closedir(folder);
}

static void run_plot(void **state)
{
    (void)state;
    struct job *job = job_start(&plot.job);
    job_run(job, EVERY_RANK, player_prepare);
    play(job);
    rails_mend();
    stage->recovering = true;
    stage->ended = false;
    stage->arrivals = 0;
    recovery_direct(job);
    job_run(job, EVERY_RANK, player_leave);
    job_run(job, EVERY_RANK, player_count);
    job_end(job);
    bool any_failed = false;
    for (int rank = 0; rank < plot.job.ranks; rank++)
        any_failed |= stage->ranks[rank].failed;
    printf("outcome: %s\n", any_failed ? "named errors" : "right data");
    job_teardown(NULL);
    assert_true(bw_wait_until(has_no_children, NULL, bw_after(PATIENCE)));
    expect_no_files(cache, stage->ranks[0].member);
}

static bool can_strike(enum mischief mischief)
{
    if (mischief != FLAP || plot.rdma || plot.outage != REJECTED)
        return mischief != RESET || hosts_can_reset();
    bool can = hosts_run(0, HOSTS_REJECT " && " HOSTS_ADMIT);
    if (!can)
        puts("skipped: it needs nft(8)");
    return can;
}

int main(int argc, char **argv)
{
    cache = getenv("BYWAY_CACHE_DIR");
    if (argc < 2 || !cache)
        return 2;
    plot_draw(&plot, strtoull(argv[1], NULL, 10), argc > 2, library_is_nccl);
    plot_print(&plot);
    stage = shared_memory(sizeof *stage);
    /* The helpers of a killed rank become this process's children. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (plot.host_size && !hosts_make(plot.host_size))
        return SKIPPED;
    if (!can_strike(plot.mischief) || !can_strike(plot.second.mischief))
        return SKIPPED;
    if (plot.socket_folder)
        setenv("BYWAY_SOCKET_DIR", cache, 1);
    plot.job.before = plot.rdma ? take_rail_ends : NULL;
    if (plot.host_size)
        plot.job.before = hosts_enter;
    return cmocka_run_group_tests((const struct CMUnitTest[]){RAILS_TEST(run_plot)}, NULL, NULL);
}
