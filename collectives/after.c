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
static void join_line(struct bw_backlog *line, struct bw_hook_call *hook_call)
{
    uint64_t ticket = ticket_of(hook_call->request);
    struct bw_hook_call **link =
        line->last && ticket_of(line->last->request) < ticket ? &line->last->next : &line->first;
    while (*link && ticket_of((*link)->request) < ticket)
        link = &(*link)->next;
    hook_call->next = *link;
    *link = hook_call;
    if (!hook_call->next)
        line->last = hook_call;
}

static void leave_line(struct bw_backlog *line, const struct bw_hook_call *hook_call)
{
    struct bw_hook_call *before = NULL;
    struct bw_hook_call **link = &line->first;
    for (; *link != hook_call; link = &before->next)
        before = *link;
    *link = hook_call->next;
    if (!hook_call->next)
        line->last = before;
}

void bw_after_expect(struct bw_hook_call *hook_call, byway_request request, byway_status status)
{
    if (!hook_call->has_after || !request.opaque[0]) {
        bw_hooks_after(hook_call, status);
        bw_hook_call_free(hook_call);
        return;
    }
    struct bw_dispatch *dispatcher = bw_dispatch_of(hook_call->call.group);
    struct bw_backlog *line = bw_backlog_of(&hook_call->call);
    hook_call->request = request;
    pthread_mutex_lock(&dispatcher->lock);
    join_line(line, hook_call);
    if (!line->busy) {
        line->busy = true;
        line->next_busy = dispatcher->busy;
        dispatcher->busy = line;
    }
    dispatcher->hook_call_count++;
    bool dormant = dispatcher->dormant;
    dispatcher->dormant = false;
    pthread_mutex_unlock(&dispatcher->lock);
    if (dormant)
        bw_wake_word(&dispatcher->doorbell);
    else
        bw_ring_doorbell(dispatcher->group->shared_block);
}

/* Returns with `lock` held, as it was called. A hook call leaves its backlog only after its hooks
 * have run. */
static bool fire_first(struct bw_dispatch *dispatcher, struct bw_backlog *line, bool waits)
{
    struct bw_hook_call *hook_call = line->first;
    pthread_mutex_unlock(&dispatcher->lock);
    bool done = waits;
    byway_status status =
        waits ? bw_request_wait(hook_call->request) : bw_request_test(hook_call->request, &done);
    bool ended = done || status != BYWAY_OK;
    if (ended)
        bw_hooks_after(hook_call, status);
    pthread_mutex_lock(&dispatcher->lock);
    if (ended) {
        leave_line(line, hook_call);
        dispatcher->hook_call_count--;
        bw_hook_call_free(hook_call);
    }
    return ended;
}

/* Runs the hooks of the operations that have ended, with `firing` held. True if any ran. */
static bool fire(struct bw_dispatch *dispatcher, bool waits)
{
    bool any = false;
    pthread_mutex_lock(&dispatcher->lock);
    /* Runs no more hook calls than are waiting now, so that a stream of new operations cannot hold
     * a caller here. */
    unsigned most = dispatcher->hook_call_count;
    for (struct bw_backlog *line = dispatcher->busy; line; line = line->next_busy)
        for (unsigned k = 0; k < most && line->first && fire_first(dispatcher, line, waits); k++)
            any = true;
    for (struct bw_backlog **link = &dispatcher->busy; *link;) {
        (*link)->busy = (*link)->first != NULL;
        if ((*link)->busy)
            link = &(*link)->next_busy;
        else
            *link = (*link)->next_busy;
    }
    pthread_mutex_unlock(&dispatcher->lock);
    return any;
}

static void *fire_unattended(void *argument)
{
    struct bw_dispatch *dispatcher = argument;
    struct bw_pace pace = {0};
    for (;;) {
        uint32_t doorbell = atomic_load(&dispatcher->doorbell);
        pthread_mutex_lock(&dispatcher->lock);
        bool closing = dispatcher->closing;
        bool dormant = dispatcher->dormant = !dispatcher->hook_call_count;
        pthread_mutex_unlock(&dispatcher->lock);
        if (closing)
            return NULL;
        if (dormant) {
            bw_wait_word(&dispatcher->doorbell, doorbell, bw_after(60 * BW_SECOND));
            pace = (struct bw_pace){0};
            continue;
        }
        pthread_mutex_lock(&dispatcher->firing);
        bool any = fire(dispatcher, false);
        pthread_mutex_unlock(&dispatcher->firing);
        bw_pace(dispatcher->group, &pace, any);
    }
}

byway_status bw_after_start(struct bw_dispatch *dispatcher)
{
    pthread_mutex_lock(&dispatcher->lock);
    byway_status status = BYWAY_OK;
    if (!dispatcher->has_thread && !dispatcher->closing) {
        status = bw_thread_start(&dispatcher->thread, fire_unattended, dispatcher, "byway-hooks");
        dispatcher->has_thread = status == BYWAY_OK;
    }
    pthread_mutex_unlock(&dispatcher->lock);
    return status;
}

/* A hook is the application's code, and may never return: so only the hooks' own thread ever blocks
 * on `firing`. */
static byway_status await_hooks(struct bw_dispatch *dispatcher, bool (*ready)(void *),
                                void *argument)
{
    if (ready(argument) ||
        bw_wait_until(ready, argument, bw_after(dispatcher->group->config->timeouts.operation)))
        return BYWAY_OK;
    return bw_hooks_fail_stuck(dispatcher);
}

static bool take_firing(void *dispatcher)
{
    return !pthread_mutex_trylock(&((struct bw_dispatch *)dispatcher)->firing);
}

byway_status bw_after_close(struct bw_dispatch *dispatcher)
{
    if (!dispatcher->has_thread)
        return BYWAY_OK;
    BW_TRY(await_hooks(dispatcher, take_firing, dispatcher));
    fire(dispatcher, true);
    pthread_mutex_lock(&dispatcher->lock);
    dispatcher->closing = true;
    pthread_mutex_unlock(&dispatcher->lock);
    pthread_mutex_unlock(&dispatcher->firing);
    bw_wake_word(&dispatcher->doorbell);
    bw_wake_word(&dispatcher->group->shared_block->doorbell);
    pthread_join(dispatcher->thread, NULL); /* it has no hook left to run */
    return BYWAY_OK;
}

/* The dispatcher of a request's group, if it has hooks or pending hook calls; else NULL. */
static struct bw_dispatch *hooked_dispatcher(byway_request request)
{
    const struct bw_source *source = (const struct bw_source *)(uintptr_t)request.opaque[0];
    struct bw_dispatch *dispatcher = source ? bw_dispatch_of(source->group) : NULL;
    bool hooked =
        dispatcher &&
        (atomic_load(&dispatcher->hook_call_count) || atomic_load(&dispatcher->hook_count)) &&
        dispatcher->group->fork_count == bw_fork_count;
    return hooked ? dispatcher : NULL;
}

/* Whether hooks of the request, or of one before it, have yet to return. */
static bool is_owed(struct bw_dispatch *dispatcher, byway_request request)
{
    bool owed = false;
    if (!atomic_load(&dispatcher->hook_call_count))
        return false;
    pthread_mutex_lock(&dispatcher->lock);
    for (const struct bw_backlog *line = dispatcher->busy; line && !owed; line = line->next_busy)
        owed = line->first && line->first->request.opaque[0] == request.opaque[0] &&
               ticket_of(line->first->request) <= ticket_of(request);
    pthread_mutex_unlock(&dispatcher->lock);
    return owed;
}

/* A request that has ended. */
struct ending {
    struct bw_dispatch *dispatcher;
    byway_request request;
    byway_status status;
};

/* Runs the request's hooks. False if another thread is running hooks, and has yet to finish
 * these. */
static bool settle(void *argument)
{
    const struct ending *ending = argument;
    struct bw_dispatch *dispatcher = ending->dispatcher;
    if (!is_owed(dispatcher, ending->request))
        return true;
    if (!take_firing(dispatcher))
        return false;
    char cause[BW_ERROR_MAX];
    if (ending->status != BYWAY_OK)
        bw_text_copy(cause, sizeof cause, byway_last_error());
    /* Another thread's earlier operation can join the backlog meanwhile, and take this one's
     * turn. */
    while (fire(dispatcher, false) && is_owed(dispatcher, ending->request))
        ;
    pthread_mutex_unlock(&dispatcher->firing);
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
    struct bw_dispatch *dispatcher = hooked_dispatcher(request);
    if (!dispatcher)
        return answer(request, bw_request_wait(request));
    if (bw_in_hook(dispatcher))
        return bw_fail(BYWAY_ERR_ARGUMENT, "a hook may not wait on its own group");
    struct ending ending = {dispatcher, request, bw_request_wait(request)};
    answer(request, ending.status); /* first, since a hook may wait for the stream */
    BW_TRY(answer(request, await_hooks(dispatcher, settle, &ending)));
    return ending.status;
}

byway_status byway_test(byway_request request, bool *done)
{
    if (!done)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_test: `done` is NULL");
    struct bw_dispatch *dispatcher = hooked_dispatcher(request);
    bool ended = false;
    byway_status status = bw_request_test(request, &ended);
    if (dispatcher && (ended || status != BYWAY_OK) &&
        !settle(&(struct ending){dispatcher, request, status})) {
        ended = false;
        status = BYWAY_OK;
    }
    if (status == BYWAY_OK)
        *done = ended;
    return answer(request, status);
}
