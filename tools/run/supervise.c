/* Watching ranks: passing signals on, naming failures, and ending a job that has failed. */
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/deadline.h"
#include "base/log.h"
#include "base/text.h"
#include "tools/run/job.h"

/* A peer's death reaches the other ranks within a second, so this lets them say what they saw. */
#define REPORT_TIME (3 * BW_SECOND)
#define TERM_TIME (2 * BW_SECOND)
/* For a stray that is about to end anyway, such as a `tee` with a rank's last words. */
#define DRAIN_TIME (500 * BW_MS)
/* A process stuck in a GPU driver can outlast even SIGKILL. */
#define KILL_TIME (10 * BW_SECOND)

static void signal_ranks(const struct bw_job *job, int signal)
{
    for (int rank = 0; rank < job->size; rank++) {
        if (job->pids[rank] == 0)
            continue;
        kill(job->pids[rank], signal);
        /* A stopped rank acts on a request to end only once it runs again. */
        if (signal != SIGUSR1 && signal != SIGUSR2)
            kill(job->pids[rank], SIGCONT);
    }
}

/* The terminal's keys signal the whole process group, so the ranks have had those already. */
static void forward_signals(const struct bw_job *job)
{
    struct signalfd_siginfo info;
    while (read(job->signals, &info, sizeof info) == sizeof info) {
        int signal = (int)info.ssi_signo;
        bool typed = info.ssi_code == SI_KERNEL && (signal == SIGINT || signal == SIGQUIT);
        if (signal != SIGCHLD && !typed)
            signal_ranks(job, signal);
    }
}

static void report_failure(const struct bw_job *job, int rank, int status)
{
    if (WIFEXITED(status))
        bw_log_as(job->cli->name, "rank %d exited with status %d", rank, WEXITSTATUS(status));
    else
        bw_log_as(job->cli->name, "rank %d was killed by signal %d (%s)", rank, WTERMSIG(status),
                  strsignal(WTERMSIG(status)));
}

/* Collects the children that have ended. False if a rank among them failed. */
static bool reap(struct bw_job *job, bool report)
{
    bool fine = true;
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        for (int rank = 0; rank < job->size; rank++) {
            if (job->pids[rank] != pid)
                continue;
            job->pids[rank] = 0;
            job->running--;
            fine = fine && status == 0;
            if (status != 0 && report)
                report_failure(job, rank, status);
        }
    }
    return fine;
}

static bool watch(struct bw_job *job, bw_time deadline, bool report)
{
    struct pollfd signals = {.fd = job->signals, .events = POLLIN};
    bw_wait_fds(&signals, 1, deadline);
    forward_signals(job);
    return reap(job, report);
}

static void wait_for_ranks(struct bw_job *job, bw_time duration, bool report)
{
    bw_time deadline = bw_after(duration);
    while (job->running > 0 && bw_now() < deadline)
        watch(job, deadline, report);
}

static void name_running(const struct bw_job *job, const char *before)
{
    char list[BW_ERROR_MAX] = "";
    for (int rank = 0; rank < job->size; rank++)
        if (job->pids[rank] != 0)
            bw_text_append(list, sizeof list, "%s%d", list[0] ? ", " : "", rank);
    if (job->running > 0)
        bw_log_as(job->cli->name, "%s rank%s %s", before, job->running > 1 ? "s" : "", list);
}

static void end_ranks(struct bw_job *job)
{
    name_running(job, "sending SIGTERM to");
    signal_ranks(job, SIGTERM);
    wait_for_ranks(job, TERM_TIME, false);
    name_running(job, "sending SIGKILL to");
    signal_ranks(job, SIGKILL);
    wait_for_ranks(job, KILL_TIME, false);
    name_running(job, "SIGKILL did not end");
}

/* Each stray that ends may leave others. All get `signal` once, unless it is 0. */
static void signal_strays(struct bw_job *job, int signal, bw_time duration)
{
    static struct bw_pids strays, told;
    bw_time deadline = bw_after(duration);
    bool said = false;
    for (told.count = 0; bw_now() < deadline; told = strays) {
        bw_job_list_strays(job, &strays);
        if (strays.count <= (size_t)job->running)
            return;
        if (signal && !said)
            bw_log_as(job->cli->name, "sending SIG%s to what the ranks left running",
                      signal == SIGTERM ? "TERM" : "KILL");
        said = true;
        for (size_t i = 0; signal && i < strays.count; i++) {
            if (!bw_pids_hold(&told, strays.items[i])) {
                kill(strays.items[i], signal);
                kill(strays.items[i], SIGCONT);
            }
        }
        watch(job, deadline, false);
    }
}

bool bw_job_supervise(struct bw_job *job, bool failed)
{
    while (!failed && job->running > 0) {
        failed = !watch(job, bw_after(60 * BW_SECOND), true);
        if (failed)
            wait_for_ranks(job, REPORT_TIME, true);
    }
    if (!failed)
        return true;
    end_ranks(job);
    signal_strays(job, 0, DRAIN_TIME);
    signal_strays(job, SIGTERM, TERM_TIME);
    signal_strays(job, SIGKILL, KILL_TIME);
    return false;
}
