#include "collectives/after.h"

#include "base/text.h"
#include "base/thread.h"
#include "collectives/hooks.h"
#include "transport/progress/progress.h"
#include "transport/progress/wait.h"

static uint64_t ticket_of(byway_request request)
{
    return request.opaque[1];
}

/* Two threads that post at once may get here out of order. */
static void join_line(struct bw_backlog *line, struct bw_visit *visit)
{
    uint64_t ticket = ticket_of(visit->request);
    struct bw_visit **link =
        line->last && ticket_of(line->last->request) < ticket ? &line->last->next : &line->first;
    while (*link && ticket_of((*link)->request) < ticket)
        link = &(*link)->next;
    visit->next = *link;
    *link = visit;
    if (!visit->next)
        line->last = visit;
}

static void leave_line(struct bw_backlog *line, const struct bw_visit *visit)
{
    struct bw_visit *before = NULL;
    struct bw_visit **link = &line->first;
    for (; *link != visit; link = &before->next)
        before = *link;
    *link = visit->next;
    if (!visit->next)
        line->last = before;
}

void bw_after_expect(struct bw_visit *visit, byway_request request, byway_status status)
{
    if (!visit->has_after || !request.opaque[0]) {
        bw_hooks_after(visit, status);
        bw_visit_free(visit);
        return;
    }
    struct bw_dispatch *door = bw_dispatch_of(visit->call.group);
    struct bw_backlog *line = bw_backlog_of(&visit->call);
    visit->request = request;
    pthread_mutex_lock(&door->lock);
    join_line(line, visit);
    if (!line->busy) {
        line->busy = true;
        line->next_busy = door->busy;
        door->busy = line;
    }
    door->visit_count++;
    bool dormant = door->dormant;
    door->dormant = false;
    pthread_mutex_unlock(&door->lock);
    if (dormant)
        bw_wake_word(&door->bell);
    else
        bw_ring(door->group->home);
}

/* Returns with `lock` held, as it was called. A visit leaves its line only after its hooks. */
static bool fire_first(struct bw_dispatch *door, struct bw_backlog *line, bool waits)
{
    struct bw_visit *visit = line->first;
    pthread_mutex_unlock(&door->lock);
    bool done = waits;
    byway_status status =
        waits ? bw_request_wait(visit->request) : bw_request_test(visit->request, &done);
    bool ended = done || status != BYWAY_OK;
    if (ended)
        bw_hooks_after(visit, status);
    pthread_mutex_lock(&door->lock);
    if (ended) {
        leave_line(line, visit);
        door->visit_count--;
        bw_visit_free(visit);
    }
    return ended;
}

/* Runs the hooks of whatever has ended, with `firing` held. True if there was any. */
static bool fire(struct bw_dispatch *door, bool waits)
{
    bool any = false;
    pthread_mutex_lock(&door->lock);
    /* No more than there are now, so that a stream of new operations cannot hold a caller here. */
    unsigned most = door->visit_count;
    for (struct bw_backlog *line = door->busy; line; line = line->next_busy)
        for (unsigned k = 0; k < most && line->first && fire_first(door, line, waits); k++)
            any = true;
    for (struct bw_backlog **link = &door->busy; *link;) {
        (*link)->busy = (*link)->first != NULL;
        if ((*link)->busy)
            link = &(*link)->next_busy;
        else
            *link = (*link)->next_busy;
    }
    pthread_mutex_unlock(&door->lock);
    return any;
}

static void *fire_unattended(void *argument)
{
    struct bw_dispatch *door = argument;
    struct bw_pace pace = {0};
    for (;;) {
        uint32_t bell = atomic_load(&door->bell);
        pthread_mutex_lock(&door->lock);
        bool closing = door->closing;
        bool dormant = door->dormant = !door->visit_count;
        pthread_mutex_unlock(&door->lock);
        if (closing)
            return NULL;
        if (dormant) {
            bw_wait_word(&door->bell, bell, bw_after(60 * BW_SECOND));
            pace = (struct bw_pace){0};
            continue;
        }
        pthread_mutex_lock(&door->firing);
        bool any = fire(door, false);
        pthread_mutex_unlock(&door->firing);
        bw_pace(door->group, &pace, any);
    }
}

byway_status bw_after_start(struct bw_dispatch *door)
{
    pthread_mutex_lock(&door->lock);
    byway_status status = BYWAY_OK;
    if (!door->has_thread && !door->closing) {
        status = bw_thread_start(&door->thread, fire_unattended, door, "byway-hooks");
        door->has_thread = status == BYWAY_OK;
    }
    pthread_mutex_unlock(&door->lock);
    return status;
}

/* A hook is the application's code, and may never return: so only the hooks' own thread ever blocks
 * on `firing`. */
static byway_status await_hooks(struct bw_dispatch *door, bool (*ready)(void *), void *argument)
{
    if (ready(argument) ||
        bw_wait_until(ready, argument, bw_after(door->group->config->timeouts.operation)))
        return BYWAY_OK;
    return bw_hooks_fail_stuck(door);
}

static bool take_firing(void *door)
{
    return !pthread_mutex_trylock(&((struct bw_dispatch *)door)->firing);
}

byway_status bw_after_close(struct bw_dispatch *door)
{
    if (!door->has_thread)
        return BYWAY_OK;
    BW_TRY(await_hooks(door, take_firing, door));
    fire(door, true);
    pthread_mutex_lock(&door->lock);
    door->closing = true;
    pthread_mutex_unlock(&door->lock);
    pthread_mutex_unlock(&door->firing);
    bw_wake_word(&door->bell);
    bw_wake_word(&door->group->home->bell);
    pthread_join(door->thread, NULL); /* it has no hook left to run */
    return BYWAY_OK;
}

/* The door of a request's group, if it has hooks or they are waiting there; else NULL. */
static struct bw_dispatch *hooked_door(byway_request request)
{
    const struct bw_source *source = (const struct bw_source *)(uintptr_t)request.opaque[0];
    struct bw_dispatch *door = source ? bw_dispatch_of(source->group) : NULL;
    bool hooked = door && (atomic_load(&door->visit_count) || atomic_load(&door->hook_count)) &&
                  door->group->fork_count == bw_fork_count;
    return hooked ? door : NULL;
}

/* Whether hooks of the request, or of one before it, have yet to return. */
static bool is_owed(struct bw_dispatch *door, byway_request request)
{
    bool owed = false;
    if (!atomic_load(&door->visit_count))
        return false;
    pthread_mutex_lock(&door->lock);
    for (const struct bw_backlog *line = door->busy; line && !owed; line = line->next_busy)
        owed = line->first && line->first->request.opaque[0] == request.opaque[0] &&
               ticket_of(line->first->request) <= ticket_of(request);
    pthread_mutex_unlock(&door->lock);
    return owed;
}

/* A request that has ended. */
struct ending {
    struct bw_dispatch *door;
    byway_request request;
    byway_status status;
};

/* Runs its hooks. False if another thread is running hooks, and has yet to finish these. */
static bool settle(void *argument)
{
    const struct ending *ending = argument;
    struct bw_dispatch *door = ending->door;
    if (!is_owed(door, ending->request))
        return true;
    if (!take_firing(door))
        return false;
    char cause[BW_ERROR_MAX];
    if (ending->status != BYWAY_OK)
        bw_text_copy(cause, sizeof cause, byway_last_error());
    /* Another thread's earlier operation can join the line meanwhile, and take this one's turn. */
    while (fire(door, false) && is_owed(door, ending->request))
        ;
    pthread_mutex_unlock(&door->firing);
    if (ending->status != BYWAY_OK)
        bw_error_set("%s", cause);
    return true;
}

static byway_status answer(byway_request request, byway_status status)
{
    const struct bw_source *source = (const struct bw_source *)(uintptr_t)request.opaque[0];
    return source ? bw_hold_answer(source->group, status) : status;
}

byway_status byway_wait(byway_request request)
{
    struct bw_dispatch *door = hooked_door(request);
    if (!door)
        return answer(request, bw_request_wait(request));
    if (bw_in_hook(door))
        return bw_fail(BYWAY_ERR_ARGUMENT, "a hook may not wait on its own group");
    struct ending ending = {door, request, bw_request_wait(request)};
    answer(request, ending.status); /* first, since a hook may wait for the stream */
    BW_TRY(answer(request, await_hooks(door, settle, &ending)));
    return ending.status;
}

byway_status byway_test(byway_request request, bool *done)
{
    if (!done)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_test: `done` is NULL");
    struct bw_dispatch *door = hooked_door(request);
    bool ended = false;
    byway_status status = bw_request_test(request, &ended);
    if (door && (ended || status != BYWAY_OK) && !settle(&(struct ending){door, request, status})) {
        ended = false;
        status = BYWAY_OK;
    }
    if (status == BYWAY_OK)
        *done = ended;
    return answer(request, status);
}
