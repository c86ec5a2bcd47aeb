#include "tests/chaos/trouble.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/chaos/library.h"
#include "tests/chaos/requests.h"
#include "tests/chaos/witness.h"
#include "tests/support/hosts.h"

static struct role *role;
static pthread_t striker;
static bool has_striker;
static atomic_bool struck;
static struct rlimit descriptors;

static void limit_descriptors(void)
{
    int lowest_free = 0;
    while (fcntl(lowest_free, F_GETFD) >= 0)
        lowest_free++;
    CHECK(!setrlimit(RLIMIT_NOFILE,
                     &(struct rlimit){lowest_free + plot.amount, descriptors.rlim_max}));
}

static void abort_group(void)
{
    witness_release();
    CHECK(!role->handle || library_abort(role) == BYWAY_OK);
}

static void strike(void)
{
    if (atomic_exchange(&struck, true))
        return;
    if (plot.mischief == ABORT)
        abort_group();
    else if (plot.mischief == NO_DESCRIPTORS)
        limit_descriptors();
    else
        kill(getpid(), plot.mischief == KILL ? SIGKILL : SIGSTOP);
}

static void *strike_later(void *unused)
{
    trouble_sleep(plot.delay);
    strike();
    return unused;
}

static bool is_struck(void)
{
    return plot.mischief == PAUSE || plot.mischief == NO_DESCRIPTORS ||
           (plot.mischief >= KILL && plot.mischief <= ABORT);
}

void trouble_begin(struct player *victim)
{
    role = &victim->first;
    CHECK(!getrlimit(RLIMIT_NOFILE, &descriptors));
    bw_wake_word(&stage->cue);
    if (plot.mischief == REFUSE_HOST)
        requests_refuse(plot.requests, plot.amount);
    else if (is_struck() && plot.delay)
        CHECK((has_striker = !pthread_create(&striker, NULL, strike_later, NULL)));
    else if (is_struck())
        requests_trap(plot.requests, strike);
}

void trouble_end(struct player *victim)
{
    if (!stage->cue)
        trouble_begin(victim);
    if (has_striker)
        pthread_join(striker, NULL);
    if (is_struck() && plot.mischief < ABORT)
        strike();
    struck = true;
    requests_refuse(0, 0);
    CHECK(!setrlimit(RLIMIT_NOFILE, &descriptors));
}

void trouble_await_signal(struct job *job, int victim, int signal)
{
    siginfo_t info;
    assert_int_equal(waitid(P_PID, job_pid(job, victim), &info, WEXITED | WSTOPPED | WNOWAIT), 0);
    assert_true(info.si_code != CLD_EXITED && info.si_status == signal);
    job_signal(job, victim, signal);
}

static bool set_link(int victim, bool works)
{
    if (plot.outage == DROPPED)
        return hosts_plug(victim / plot.host_size, works ? HOSTS_SWITCH : HOSTS_SPARE);
    if (plot.outage == REJECTED)
        return hosts_run(victim, works ? HOSTS_ADMIT : HOSTS_REJECT);
    return hosts_run(victim, works ? "ip link set eth1 up" : "ip link set eth1 down");
}

void trouble_on_network(enum mischief mischief, int victim, bw_time duration)
{
    if (mischief == RESET) {
        hosts_run(victim, HOSTS_RESET); /* it fails if a connection closes meanwhile */
        return;
    }
    assert_true(set_link(victim, false));
    trouble_sleep(duration);
    assert_true(set_link(victim, true));
}
