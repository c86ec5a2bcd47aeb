#include "tests/sim/core/engine.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#define SHORTEST_SLEEP (15 * BW_US)
#define LONGEST_SLEEP BW_MS

struct entry {
    struct entry *next;
    struct bw_sim_point follows; /* the entry before it on its stream */
    bool ended;
    struct queue *left; /* set while it runs */
    struct bw_sim_work work;
    max_align_t data[];
};

struct queue {
    struct entry *head;
    struct entry *tail;
    unsigned streams;
    bool held;
};

struct engine {
    struct bw_sim_context *context; /* set once the thread runs */
    pthread_cond_t wake;
    bool kicked;
    struct queue queues[BW_SIM_MAX_QUEUES];
    struct entry *running; /* the thread's own: it needs no lock */
};

/* A caller that sleeps until a point is reached. */
struct waiter {
    struct waiter *next;
    struct bw_sim_point point;
    pthread_cond_t wake;
};

pthread_mutex_t bw_sim_engine_lock = PTHREAD_MUTEX_INITIALIZER;

_Atomic uint64_t bw_sim_counts[BW_SIM_COUNTS];

static struct engine engines[BW_SIM_MAX_GPUS];
static struct waiter *waiters;

static void kick(struct engine *engine)
{
    engine->kicked = true;
    pthread_cond_signal(&engine->wake);
}

static void finish(struct entry *entry, struct bw_sim_pulse *pulse)
{
    entry->follows.stream->finished++;
    free(entry);
    pulse->moved = true;
    for (struct waiter *waiter = waiters; waiter; waiter = waiter->next)
        if (bw_sim_reached(waiter->point))
            pthread_cond_signal(&waiter->wake);
}

static bool has_failed(const struct engine *engine)
{
    return atomic_load(&engine->context->error) != BW_SIM_OK;
}

/* Does the work of an entry that holds its queue. False if it must wait. */
static bool run_in_queue(struct engine *engine, struct entry *entry, struct bw_sim_pulse *pulse)
{
    struct bw_sim_work *work = &entry->work;
    if (work->kind == BW_SIM_FLAGS)
        return bw_sim_step_flags(engine->context, work, (const void *)entry->data, pulse);
    if (work->kind == BW_SIM_CALL) {
        bool ended = work->call(engine->context, entry->data);
        pulse->polling |= !ended;
        return ended;
    }
    if (bw_sim_reached(work->after))
        return true;
    /* Another context's engine does not wake this one. */
    pulse->polling |= work->after.stream->context != engine->context;
    return false;
}

static void advance(struct engine *engine, struct queue *queue, struct bw_sim_pulse *pulse)
{
    while (queue->head && !queue->held && bw_sim_reached(queue->head->follows)) {
        struct entry *entry = queue->head;
        bool leaves = entry->work.kind >= BW_SIM_COPY;
        if (!leaves && !has_failed(engine) && !run_in_queue(engine, entry, pulse))
            return;
        queue->head = entry->next;
        if (leaves) {
            entry->next = engine->running;
            engine->running = entry;
            queue->held = engine->context->serial;
            entry->left = queue;
            pulse->moved = true;
        } else {
            finish(entry, pulse);
        }
    }
}

static void step_running(struct engine *engine, struct bw_sim_pulse *pulse)
{
    for (struct entry *entry = engine->running; entry; entry = entry->next) {
        if (has_failed(engine))
            entry->ended = true;
        else if (entry->work.kind == BW_SIM_COPY)
            entry->ended = bw_sim_step_copy(engine->context, &entry->work.copy, pulse);
        else
            entry->ended =
                bw_sim_step_launch(engine->context, &entry->work.launch, entry->data, pulse);
    }
}

static void retire_ended(struct engine *engine, struct bw_sim_pulse *pulse)
{
    for (struct entry **link = &engine->running; *link;) {
        struct entry *entry = *link;
        if (!entry->ended) {
            link = &entry->next;
            continue;
        }
        *link = entry->next;
        entry->left->held = false;
        finish(entry, pulse);
    }
}

static struct bw_sim_pulse sweep(struct engine *engine)
{
    struct bw_sim_pulse pulse = {.wake_at = BW_SIM_NEVER};
    engine->kicked = false;
    for (int i = 0; i < engine->context->queues; i++)
        advance(engine, &engine->queues[i], &pulse);
    pthread_mutex_unlock(&bw_sim_engine_lock);
    step_running(engine, &pulse);
    pthread_mutex_lock(&bw_sim_engine_lock);
    retire_ended(engine, &pulse);
    return pulse;
}

/* A store to a flag wakes nobody, so it is polled, ever less often. */
static void rest(struct engine *engine, const struct bw_sim_pulse *pulse, bw_time still_since)
{
    bw_time until = pulse->wake_at;
    if (pulse->polling) {
        bw_time now = bw_now();
        bw_time pause = bw_earlier(SHORTEST_SLEEP + (now - still_since) / 8, LONGEST_SLEEP);
        until = bw_earlier(until, now + pause);
    }
    if (until == BW_SIM_NEVER) {
        pthread_cond_wait(&engine->wake, &bw_sim_engine_lock);
        return;
    }
    struct timespec time = {.tv_sec = until / BW_SECOND, .tv_nsec = until % BW_SECOND};
    pthread_cond_timedwait(&engine->wake, &bw_sim_engine_lock, &time);
}

static void *run_engine(void *argument)
{
    struct engine *engine = argument;
    prctl(PR_SET_NAME, "simulated-gpu");
    prctl(PR_SET_TIMERSLACK, 1000UL);
    pthread_mutex_lock(&bw_sim_engine_lock);
    for (bw_time still_since = 0;;) {
        struct bw_sim_pulse pulse = sweep(engine);
        if (pulse.moved || engine->kicked)
            still_since = bw_now();
        else
            rest(engine, &pulse, still_since);
    }
    return NULL;
}

/* The application's signals are none of the engine's business. */
static bool spawn(struct engine *engine)
{
    sigset_t blocked;
    sigset_t before;
    pthread_t thread;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    bool started = pthread_create(&thread, NULL, run_engine, engine) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

static int start(struct engine *engine, struct bw_sim_context *context)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&engine->wake, &monotonic);
    pthread_condattr_destroy(&monotonic);
    if (!spawn(engine))
        return BW_SIM_OPERATING_SYSTEM;
    engine->context = context;
    return BW_SIM_OK;
}

void bw_sim_engine_join(struct bw_sim_stream *stream, int first, int count)
{
    struct queue *queues = engines[stream->context->gpu].queues;
    stream->queue = first;
    for (int i = first; i < first + count; i++)
        if (queues[i].streams < queues[stream->queue].streams)
            stream->queue = i;
    queues[stream->queue].streams++;
}

/* The simulator makes marks and calls for itself too, so events are counted where they are used. */
static void count_entry(enum bw_sim_work_kind kind)
{
    if (kind == BW_SIM_KERNEL)
        bw_sim_count(BW_SIM_LAUNCHES, 1);
    else if (kind == BW_SIM_COPY)
        bw_sim_count(BW_SIM_COPIES, 1);
    else if (kind == BW_SIM_FLAGS)
        bw_sim_count(BW_SIM_FLAG_ENTRIES, 1);
}

int bw_sim_engine_add(struct bw_sim_stream *stream, const struct bw_sim_work *work,
                      const void *data, size_t bytes)
{
    struct engine *engine = &engines[stream->context->gpu];
    if (!engine->context)
        BW_SIM_TRY(start(engine, stream->context));
    struct entry *entry = malloc(sizeof *entry + bytes);
    if (!entry)
        return BW_SIM_OUT_OF_MEMORY;
    *entry = (struct entry){.follows = bw_sim_end_of(stream), .work = *work};
    if (bytes)
        memcpy(entry->data, data, bytes);
    stream->submitted++;
    count_entry(work->kind);
    bw_sim_count(BW_SIM_BLOCKS, work->kind == BW_SIM_KERNEL ? work->launch.blocks : 0);
    if (stream->queue < 0)
        bw_sim_engine_join(stream, 0, stream->context->queues);
    struct queue *queue = &engine->queues[stream->queue];
    *(queue->head ? &queue->tail->next : &queue->head) = entry;
    queue->tail = entry;
    if (queue->head == entry)
        kick(engine);
    return BW_SIM_OK;
}

void bw_sim_engine_leave(const struct bw_sim_stream *stream)
{
    if (stream->queue >= 0)
        engines[stream->context->gpu].queues[stream->queue].streams--;
}

int bw_sim_engine_wait(struct bw_sim_point point)
{
    struct waiter waiter = {.next = waiters, .point = point, .wake = PTHREAD_COND_INITIALIZER};
    waiters = &waiter;
    while (!bw_sim_reached(point))
        pthread_cond_wait(&waiter.wake, &bw_sim_engine_lock);
    struct waiter **link = &waiters;
    while (*link != &waiter)
        link = &(*link)->next;
    *link = waiter.next;
    pthread_cond_destroy(&waiter.wake);
    return point.stream ? atomic_load(&point.stream->context->error) : BW_SIM_OK;
}
