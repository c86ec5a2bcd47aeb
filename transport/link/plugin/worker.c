#include "transport/link/plugin/worker.h"

#include <sched.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/stderr.h"
#include "base/text.h"
#include "base/thread.h"

/* After the last movement the thread spins, then yields, and then sleeps. As in the proxy, both
 * times outlast an answer over a network. */
#define SPIN (100 * BW_US)
#define YIELD (3 * BW_MS)
#define OVERSUBSCRIBED_YIELD (300 * BW_US)

#define BRIEFLY BW_SECOND

static atomic_uint running; /* threads */
static atomic_bool
    exiting; /* a thread counts itself and then reads this; exit() does the reverse */
static _Thread_local struct bw_worker *own_worker;

static void start_afresh(void)
{
    atomic_store(&running, 0);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, start_afresh);
}

static bool none_is_running(void *unused)
{
    (void)unused;
    return !atomic_load(&running);
}

void bw_plugins_stop(void)
{
    atomic_store(&exiting, true);
    bw_wait_until(none_is_running, NULL, bw_after(BRIEFLY));
}

/* With the lock, which this releases. */
static void ring(struct bw_worker *worker)
{
    atomic_store_explicit(&worker->has_mail, true, memory_order_relaxed);
    if (worker->asleep)
        bw_wake_word(&worker->doorbell);
    worker->asleep = false;
    pthread_mutex_unlock(&worker->lock);
}

static void list(struct bw_worker *worker, struct bw_job *job)
{
    if (job->listed)
        return;
    job->listed = true;
    job->next = NULL;
    *worker->inbox_end = job;
    worker->inbox_end = &job->next;
}

void bw_worker_post(struct bw_worker *worker, struct bw_job *job)
{
    pthread_mutex_lock(&worker->lock);
    list(worker, job);
    ring(worker);
}

void bw_worker_end(struct bw_worker *worker, struct bw_job *job)
{
    pthread_mutex_lock(&worker->lock);
    job->next_ended = NULL;
    *worker->ended_end = job;
    worker->ended_end = &job->next_ended;
    worker->unfinished++;
    ring(worker);
}

/* The state of the thread's loop. */
struct round {
    struct bw_job *jobs;
    bool closing;
    bool attending;
    bw_time moved_at;
};

static void unlist(struct round *round, const struct bw_job *job)
{
    struct bw_job **link = &round->jobs;
    while (*link && *link != job)
        link = &(*link)->next;
    if (*link)
        *link = job->next;
}

static void read_mail(struct bw_worker *worker, struct round *round)
{
    pthread_mutex_lock(&worker->lock);
    atomic_store_explicit(&worker->has_mail, false, memory_order_relaxed);
    *worker->inbox_end = round->jobs;
    round->jobs = worker->inbox;
    round->closing = worker->closing;
    struct bw_job *ended = worker->ended;
    worker->inbox = worker->ended = NULL;
    worker->inbox_end = &worker->inbox;
    worker->ended_end = &worker->ended;
    pthread_mutex_unlock(&worker->lock);

    for (struct bw_job *job; (job = ended);) {
        ended = job->next_ended;
        unlist(round, job);
        job->finish(job);
        atomic_fetch_sub(&worker->unfinished, 1);
    }
}

static bool is_busy(struct bw_job *job)
{
    return job->is_busy && job->is_busy(job);
}

static bool run_jobs(struct bw_worker *worker, struct round *round)
{
    bool moved = false;
    for (struct bw_job **link = &round->jobs, *job; (job = *link);) {
        moved |= job->run(job);
        bool stays = is_busy(job);
        if (!stays) { /* once more, since a poster that found it listed has left it to this list */
            pthread_mutex_lock(&worker->lock);
            stays = job->listed = is_busy(job);
            *link = stays ? job : job->next;
            pthread_mutex_unlock(&worker->lock);
        }
        if (stays)
            link = &job->next;
    }
    return moved;
}

static bool attend(struct bw_worker *worker, struct round *round, bool stays)
{
    bool moved = false;
    pthread_mutex_lock(&worker->attendant_lock);
    const struct bw_attendant *attendant = worker->attendant;
    if (attendant && stays)
        moved = attendant->attend(worker->terms.group);
    else if (attendant && round->attending)
        attendant->leave(worker->terms.group);
    pthread_mutex_unlock(&worker->attendant_lock);
    round->attending = stays;
    return moved;
}

/* A plug-in cannot ring, so with a request pending the sleep is a small share of the wait so far.
 */
static void sleep_after(struct bw_worker *worker, const struct round *round, bw_time idle)
{
    bw_time pause =
        round->jobs ? bw_earlier(idle / 32, idle < BW_SECOND ? BW_MS : 8 * BW_MS) : 60 * BW_SECOND;
    pthread_mutex_lock(&worker->lock);
    uint32_t doorbell = atomic_load(&worker->doorbell);
    bool sleeps = worker->asleep = !atomic_load(&worker->has_mail);
    pthread_mutex_unlock(&worker->lock);
    if (!sleeps)
        return;
    atomic_fetch_sub(&running, 1);
    bw_wait_word(&worker->doorbell, doorbell, bw_after(pause));
    atomic_fetch_add(&running, 1);
}

static void take_turn(struct bw_worker *worker, struct round *round)
{
    bool crowded = worker->terms.oversubscribed;
    bool moved = atomic_load_explicit(&worker->has_mail, memory_order_relaxed);
    if (moved)
        read_mail(worker, round);
    moved |= run_jobs(worker, round);
    bw_time now = bw_now();
    bool stays = moved || now - round->moved_at < (crowded ? OVERSUBSCRIBED_YIELD : YIELD);
    if (attend(worker, round, stays) || moved)
        round->moved_at = now;
    else if (!stays)
        sleep_after(worker, round, now - round->moved_at);
    else if (crowded || now - round->moved_at > SPIN)
        sched_yield();
}

static void let_go(struct bw_worker *worker)
{
    if (atomic_fetch_sub(&worker->holders, 1) == 1)
        free(worker);
}

static void *run_worker(void *argument)
{
    struct bw_worker *worker = own_worker = argument;
    struct round round = {0};
    bw_stderr_never_wait();
    atomic_fetch_add(&running, 1);
    while (!round.closing && !atomic_load(&exiting))
        take_turn(worker, &round);
    attend(worker, &round, false);
    atomic_fetch_sub(&running, 1);
    let_go(worker);
    return NULL;
}

byway_status bw_worker_start(const struct bw_plugin_terms *terms, struct bw_worker **started)
{
    struct bw_worker *worker = malloc(sizeof *worker);
    if (!worker)
        return bw_fail_memory();
    *worker = (struct bw_worker){.terms = *terms,
                                 .timeouts = terms->config->timeouts,
                                 .holders = 2,
                                 .attendant_lock = PTHREAD_MUTEX_INITIALIZER,
                                 .attendant = terms->attendant,
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .inbox_end = &worker->inbox,
                                 .ended_end = &worker->ended};
    pthread_t thread;
    if (bw_thread_start(&thread, run_worker, worker, "byway-plugin") != BYWAY_OK) {
        free(worker);
        return BYWAY_ERR_SYSTEM;
    }
    pthread_detach(thread);
    *started = worker;
    return BYWAY_OK;
}

void bw_plugin_dismiss(struct bw_nics *nics)
{
    struct bw_worker *worker = (struct bw_worker *)nics;
    if (!worker)
        return;
    pthread_mutex_lock(&worker->attendant_lock);
    worker->attendant = NULL;
    pthread_mutex_unlock(&worker->attendant_lock);
}

/* As with a timer, only the time for which this process runs is counted. */
byway_status bw_worker_check(struct bw_worker *worker, bw_time timeout)
{
    if (atomic_load(&exiting))
        return bw_fail(BYWAY_ERR_SYSTEM, "the process is exiting, and the plug-in has shut down");
    pthread_mutex_lock(&worker->lock);
    uint64_t calls = atomic_load(&worker->session.calls);
    bw_time now = bw_now();
    bw_time stuck_for = calls % 2 && calls == worker->seen_calls
                            ? worker->stuck_for + bw_earlier(now - worker->seen_at, BW_TIMER_GAP)
                            : 0;
    worker->seen_calls = calls;
    worker->seen_at = now;
    worker->stuck_for = stuck_for;
    pthread_mutex_unlock(&worker->lock);
    if (stuck_for < timeout)
        return BYWAY_OK;
    return bw_fail(BYWAY_ERR_TIMEOUT, "the plug-in %s%shas not returned from %s() for %.1f s",
                   worker->name, *worker->name ? " " : "", atomic_load(&worker->session.call),
                   bw_seconds(stuck_for));
}

byway_status bw_worker_watch(struct bw_worker *worker)
{
    bw_time operation = worker->timeouts.operation;
    bw_time margin = bw_earlier(operation / 2, 3 * BW_SECOND + operation / 20);
    if (bw_worker_check(worker, bw_earlier(operation / 10, 60 * BW_SECOND)) == BYWAY_OK)
        return BYWAY_OK;
    BW_TRY(bw_worker_check(worker, operation - margin));
    uint64_t calls = atomic_load(&worker->session.calls);
    if (atomic_exchange(&worker->warned_of, calls) != calls)
        bw_log(BW_LOG_WARN, "rank %d is waiting: %s", worker->terms.label, byway_last_error());
    return BYWAY_OK;
}

struct wait {
    struct bw_worker *worker;
    bool (*ready)(void *);
    void *argument;
    bw_time timeout;
};

static bool wait_is_over(void *argument)
{
    struct wait *wait = argument;
    return wait->ready(wait->argument) || bw_worker_check(wait->worker, wait->timeout) != BYWAY_OK;
}

byway_status bw_worker_await(struct bw_worker *worker, bool (*ready)(void *), void *argument,
                             bw_time timeout, const char *done_what)
{
    bw_wait_until(wait_is_over, &(struct wait){worker, ready, argument, timeout},
                  bw_after(timeout));
    if (ready(argument))
        return BYWAY_OK;
    BW_TRY(bw_worker_check(worker, timeout / 2));
    return bw_fail(BYWAY_ERR_TIMEOUT, "the plug-in %s%shas not %s after %.1f s", worker->name,
                   *worker->name ? " " : "", done_what, bw_seconds(timeout));
}

static bool has_settled(void *worker)
{
    return !atomic_load(&((struct bw_worker *)worker)->unfinished);
}

static bool has_ended(void *worker)
{
    return atomic_load(&((struct bw_worker *)worker)->holders) == 1;
}

/* The caller may be on its way out with an error of its own. */
static void wait_briefly(struct bw_worker *worker, bool (*ready)(void *))
{
    char error[BW_ERROR_MAX];
    bw_text_copy(error, sizeof error, byway_last_error());
    bw_worker_await(worker, ready, worker, BRIEFLY, "");
    bw_error_set("%s", error);
}

void bw_worker_settle(struct bw_worker *worker)
{
    if (own_worker != worker)
        wait_briefly(worker, has_settled);
}

void bw_worker_close(struct bw_worker *worker)
{
    bw_plugin_dismiss(&worker->nics);
    pthread_mutex_lock(&worker->lock);
    worker->closing = true;
    ring(worker);
    wait_briefly(worker, has_ended);
    let_go(worker);
}
