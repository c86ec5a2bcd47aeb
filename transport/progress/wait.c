#include "transport/progress/wait.h"

#include <inttypes.h>

#include "transport/group/coll_state.h"
#include "transport/group/failure.h"
#include "transport/group/hold.h"
#include "transport/path/mapped/registry.h"
#include "transport/progress/progress.h"

#define CHECK_EVERY (100 * BW_MS)

/* A context that has faulted runs nothing more, and says so only when it is asked. */
static byway_status check_context(byway_group *group)
{
    struct bw_device *device = group->device;
    bool idle;
    byway_status status = device->ops->enter(device);
    if (status == BYWAY_OK) {
        status = device->ops->stream_idle(device, group->stream, &idle);
        device->ops->leave(device);
    }
    if (status == BYWAY_OK)
        return BYWAY_OK;
    return bw_fail(status, "the GPU of rank %d, %s, has failed: %s", group->label,
                   device->id.bus_id, byway_last_error());
}

/* The monitor times operations that have begun. This times the waits that it cannot see. */
static byway_status check_end(struct bw_end *end, struct bw_wait_timer *timer, bw_time elapsed)
{
    byway_group *group = end->source.group;
    bool left = atomic_load(&end->peer->left);
    uint64_t done = bw_load(&end->mine->done);
    uint64_t mark = bw_progress_mark(end);
    bool pending = done < bw_load(&end->mine->posted);
    if (mark != timer->mark || (pending && bw_load(&end->mine->arrived) > done))
        timer->waited = 0;
    else
        timer->waited += elapsed;
    timer->mark = mark;
    if (done < bw_load(&end->gpu_until))
        BW_TRY(check_context(group));
    if (pending)
        BW_TRY(bw_hold_check_process(timer->waited, false));
    if (left && !pending && timer->waited) {
        bw_error_set("rank %d left the group without taking rank %d's messages", end->peer->label,
                     group->label);
        return bw_group_fail_left(group);
    }
    if (timer->waited < group->config->timeouts.operation)
        return BYWAY_OK;
    char call[BW_DESCRIPTION];
    if (pending)
        return bw_fail(BYWAY_ERR_TIMEOUT,
                       "%s has not begun after %.1f s, the `operation` deadline: earlier work on "
                       "its stream has not finished",
                       bw_describe(end, done, call), bw_seconds(timer->waited));
    return bw_fail(BYWAY_ERR_TIMEOUT,
                   "rank %d is %d messages ahead of rank %d, which has finished none of them for "
                   "%.1f s, the `operation` deadline",
                   group->label, BW_WINDOW, end->peer->label, bw_seconds(timer->waited));
}

/* Adds `elapsed` to a caller's wait timer, if the monitor cannot see what the caller waits for. */
static byway_status check_coll_timeout(byway_group *group, struct bw_wait_timer *timer,
                                       bw_time elapsed)
{
    const struct bw_coll_counters *counters = &group->shared_block->counters;
    uint64_t mark = bw_counters_mark(counters) + bw_load(&counters->completed);
    bool seen = mark != timer->mark || !bw_coll_is_between_calls(counters);
    timer->waited = seen ? 0 : timer->waited + elapsed;
    timer->mark = mark;
    if (timer->waited < group->config->timeouts.operation)
        return BYWAY_OK;
    return bw_fail(BYWAY_ERR_TIMEOUT,
                   "rank %d's collective #%" PRIu64 " has not begun after %.1f s, the `operation` "
                   "deadline: earlier work on its stream has not finished",
                   group->label, BW_CALL_NUMBER(bw_load(&counters->entered)) + 1,
                   bw_seconds(timer->waited));
}

static byway_status check_coll(byway_group *group, struct bw_wait_timer *timer, bw_time elapsed)
{
    if (!bw_coll_gpu_is_idle(group))
        BW_TRY(check_context(group));
    BW_TRY(check_coll_timeout(group, timer, elapsed));
    return bw_hold_check_process(timer->waited, false);
}

static void check_timeout(struct bw_source *source, struct bw_wait_timer *timer, bw_time now)
{
    if (!timer->checked)
        timer->checked = now;
    if (now - timer->checked < CHECK_EVERY)
        return;
    bw_time elapsed = bw_earlier(now - timer->checked, 4 * CHECK_EVERY);
    timer->checked = now;
    byway_status status = source->kind == BW_FROM_END
                              ? check_end((struct bw_end *)source, timer, elapsed)
                              : check_coll(source->group, timer, elapsed);
    if (status != BYWAY_OK)
        bw_group_fail(source->group, status);
}

enum outcome {
    IDLE,
    MOVED,
    READY,
    FAILED,
};

/* With the lock held, so after a failure no thread is still in the caller's host buffers. */
static enum outcome poll_group(struct bw_source *source, bw_ready_fn *ready, uint64_t value,
                               unsigned polls)
{
    byway_group *group = source->group;
    enum outcome outcome = IDLE;
    group->progress.attended++;
    while (outcome == IDLE && polls--) {
        bool moved = bw_progress(group);
        if (ready(source, value))
            outcome = READY;
        else if (bw_failed(group))
            outcome = FAILED;
        else if (moved)
            outcome = MOVED;
        else if (polls)
            bw_relax();
    }
    return outcome;
}

byway_status bw_await(struct bw_source *source, bw_ready_fn *ready, uint64_t value)
{
    byway_group *group = source->group;
    struct bw_pace pace = {0};
    struct bw_wait_timer timer = {0};
    enum outcome outcome;
    bw_lock(&group->lock);
    group->progress.waiters++;
    while ((outcome = poll_group(source, ready, value, pace.armed_at ? 1 : bw_pace_polls(group))) <
           READY) {
        bw_unlock(&group->lock);
        bw_registry_attend(group);
        bw_pace(group, &pace, outcome == MOVED);
        check_timeout(source, &timer, pace.now);
        bw_lock(&group->lock);
    }
    group->progress.waiters--;
    if (group->progress.streams_served)
        bw_progress_rouse(group);
    bw_unlock(&group->lock);
    return outcome == READY ? BYWAY_OK : bw_group_check(group);
}

struct gpu_wait {
    byway_group *group;
    byway_status (*ask)(struct bw_device *device, void *subject, bool *over);
    void *subject;
    byway_status status;
};

static bool gpu_wait_is_over(void *argument)
{
    struct gpu_wait *wait = argument;
    bool over = false;
    wait->status = wait->ask(wait->group->device, wait->subject, &over);
    return over || wait->status != BYWAY_OK || bw_failed(wait->group);
}

/* It changes whenever one of the rank's operations ends. */
static uint64_t group_mark(const byway_group *group)
{
    uint64_t mark = bw_load(&group->shared_block->counters.finished);
    BW_EACH_ATTACHED (peer, group)
        for (const struct bw_end *end = peer->ends; end < peer->ends + 2; end++)
            mark += bw_load(&end->mine->done);
    return mark;
}

static byway_status await_gpu(struct gpu_wait *wait, const char *what)
{
    byway_group *group = wait->group;
    bw_time timeout = group->config->timeouts.operation;
    for (bw_time waited = 0; waited < timeout;) {
        uint64_t mark = group_mark(group);
        bw_time turn = bw_earlier(timeout - waited, BW_BEHIND_HOLD);
        bool over = bw_wait_until(gpu_wait_is_over, wait, bw_after(turn));
        waited = group_mark(group) == mark ? waited + turn : 0;
        byway_status status = over ? wait->status : bw_hold_check_process(waited, false);
        if (status != BYWAY_OK)
            return bw_group_fail(group, status);
        if (over)
            return bw_group_check(group);
    }
    return bw_group_fail(group,
                         bw_fail(BYWAY_ERR_TIMEOUT,
                                 "rank %d has waited %.1f s, the `operation` deadline, for %s",
                                 group->label, bw_seconds(timeout), what));
}

byway_status bw_await_stream(byway_group *group, void *stream)
{
    return await_gpu(&(struct gpu_wait){group, group->device->ops->stream_idle, stream},
                     "earlier work on the stream of a send or a receive");
}

/* A destructor may call these after the driver has shut down, when nothing is running. */
byway_status bw_await_launches(byway_group *group, void *event)
{
    struct bw_device *device = group->device;
    if (device->ops->enter(device) != BYWAY_OK)
        return BYWAY_OK;
    byway_status status = await_gpu(&(struct gpu_wait){group, device->ops->event_passed, event},
                                    "a graph that it has launched");
    device->ops->leave(device);
    return status;
}

bool bw_launches_are_over(byway_group *group, void *event)
{
    struct bw_device *device = group->device;
    if (device->ops->enter(device) != BYWAY_OK)
        return true;
    bool over = false;
    device->ops->event_passed(device, event, &over);
    device->ops->leave(device);
    return over;
}

static bool has_succeeded(void *subject, uint64_t count)
{
    const struct bw_source *source = subject;
    const struct bw_end *end = subject;
    if (source->kind == BW_FROM_COLL)
        return bw_coll_succeeded(source->group, count);
    return bw_load(&end->good) >= count ||
           (bw_failed(source->group) && bw_end_successes(end) >= count);
}

static byway_status await_success(struct bw_source *source, uint64_t count)
{
    byway_status status =
        has_succeeded(source, count) ? BYWAY_OK : bw_await(source, has_succeeded, count);
    if (status != BYWAY_OK) /* failing the group has settled what was over by then */
        return has_succeeded(source, count) ? BYWAY_OK : status;
    bw_registry_attend(source->group);
    return BYWAY_OK;
}

byway_status bw_await_count(struct bw_end *end, uint64_t count)
{
    return await_success(&end->source, count);
}

byway_status bw_await_collectives(byway_group *group, uint64_t count)
{
    return count ? await_success(&group->coll->source, count) : BYWAY_OK;
}

static struct bw_source *source_of(byway_request request)
{
    return (struct bw_source *)(uintptr_t)request.opaque[0];
}

byway_status bw_request_wait(byway_request request)
{
    struct bw_source *source = source_of(request);
    if (!source)
        return BYWAY_OK;
    BW_TRY(bw_group_usable(source->group));
    if (source->kind == BW_FROM_REGISTRY)
        return bw_registry_wait(source->group, request.opaque[1]);
    return await_success(source, request.opaque[1]);
}

byway_status bw_request_test(byway_request request, bool *done)
{
    struct bw_source *source = source_of(request);
    if (!source) {
        *done = true;
        return BYWAY_OK;
    }
    byway_group *group = source->group;
    BW_TRY(bw_group_usable(group));
    bw_registry_attend(group);
    if (source->kind == BW_FROM_REGISTRY)
        return bw_registry_test(group, request.opaque[1], done);
    bw_lock(&group->lock);
    enum outcome outcome = poll_group(source, has_succeeded, request.opaque[1], 1);
    bw_unlock(&group->lock);
    if (outcome == IDLE && !atomic_flag_test_and_set(&source->testing)) {
        check_timeout(source, &source->tested, bw_now());
        atomic_flag_clear(&source->testing);
    }
    if (outcome == FAILED) {
        byway_status status = bw_group_check(group);
        if (!has_succeeded(source, request.opaque[1]))
            return status;
    }
    *done = outcome >= READY;
    return BYWAY_OK;
}
