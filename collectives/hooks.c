#include "collectives/hooks.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/sized.h"
#include "base/text.h"
#include "collectives/after.h"
#include "transport/group/failure.h"

struct byway_hook {
    struct bw_dispatch *dispatcher;
    byway_hook *next;
    byway_hook_options options;
    char name[64];
    atomic_uint references; /* from the dispatcher and hook calls; the last acquires the rest */
    /* The thread that runs the hook and the one that removes it each write one of these and then
     * read the other, so at least one thread sees both. */
    atomic_uint running;
    atomic_bool removed;
};

/* The hooks that this thread is inside: one may post to another group, which has its own. */
struct frame {
    byway_hook *hook;
    struct frame *outer;
};

static _Thread_local struct frame *innermost;

/* Runs one of the hook's functions, unless it has been removed. Returns what `before` does. */
static const char *run(byway_hook *hook, const byway_call *call, bool before, byway_status status)
{
    const char *reason = NULL;
    struct frame *outer = innermost;
    struct frame frame = {hook, outer};
    innermost = &frame;
    atomic_fetch_add(&hook->running, 1);
    bool removed = atomic_load(&hook->removed);
    if (!removed && before)
        reason = hook->options.before(call, hook->options.context);
    else if (!removed)
        hook->options.after(call, status, hook->options.context);
    if (reason) /* while the hook's owner must still keep the text */
        bw_error_set("%s", reason);
    atomic_fetch_sub(&hook->running, 1);
    innermost = outer;
    return reason ? byway_last_error() : NULL;
}

bool bw_in_hook(const struct bw_dispatch *dispatcher)
{
    for (const struct frame *frame = innermost; frame; frame = frame->outer)
        if (frame->hook->dispatcher == dispatcher)
            return true;
    return false;
}

static void release(byway_hook *hook)
{
    if (atomic_fetch_sub(&hook->references, 1) == 1)
        free(hook);
}

static struct bw_hook_call *start_hook_call(struct bw_dispatch *dispatcher, const byway_call *call)
{
    pthread_mutex_lock(&dispatcher->lock);
    struct bw_hook_call *hook_call =
        malloc(sizeof *hook_call + dispatcher->hook_count * sizeof(byway_hook *));
    if (hook_call) {
        *hook_call = (struct bw_hook_call){*call};
        for (byway_hook *hook = dispatcher->hooks; hook; hook = hook->next) {
            atomic_fetch_add(&hook->references, 1);
            hook_call->hooks[hook_call->hook_count++] = hook;
            hook_call->has_after |= hook->options.after != NULL;
        }
    }
    pthread_mutex_unlock(&dispatcher->lock);
    return hook_call;
}

static byway_status veto(const byway_hook *hook, const byway_call *call, const char *reason)
{
    char peer[32] = "";
    if (call->peer >= 0)
        bw_text_append(peer, sizeof peer, " %s rank %d",
                       call->operation == BYWAY_SEND ? "to" : "from",
                       bw_label(call->group, call->peer));
    bw_error_set("rank %d's %s #%" PRIu64 "%s was vetoed by its hook `%s`: %s", call->group->label,
                 byway_operation_name(call->operation), call->sequence + 1, peer, hook->name,
                 reason);
    return bw_group_fail(call->group, BYWAY_ERR_VETOED);
}

static byway_status run_before(byway_hook *hook, const byway_call *call)
{
    const char *reason = hook->options.before ? run(hook, call, true, BYWAY_OK) : NULL;
    return reason ? veto(hook, call, reason) : BYWAY_OK;
}

byway_status bw_hooks_before(struct bw_dispatch *dispatcher, struct bw_ticket *ticket,
                             struct bw_coll_plan *plan, struct bw_call *transfer)
{
    struct bw_hook_call *hook_call = start_hook_call(dispatcher, &ticket->call);
    if (!hook_call)
        return bw_fail_memory();
    hook_call->plan = plan;
    hook_call->transfer = transfer;
    hook_call->blocks = ticket->blocks;
    ticket->blocks = NULL;
    ticket->hook_call = hook_call;
    byway_status status = BYWAY_OK;
    unsigned reached = 0;
    while (status == BYWAY_OK && reached < hook_call->hook_count)
        status = run_before(hook_call->hooks[reached++], &hook_call->call);
    while (hook_call->hook_count > reached)
        release(hook_call->hooks[--hook_call->hook_count]);
    return status;
}

void bw_hooks_after(const struct bw_hook_call *hook_call, byway_status status)
{
    char cause[BW_ERROR_MAX];
    if (status != BYWAY_OK)
        bw_text_copy(cause, sizeof cause, byway_last_error());
    for (unsigned k = 0; k < hook_call->hook_count; k++) {
        if (hook_call->hooks[k]->options.after)
            run(hook_call->hooks[k], &hook_call->call, false, status);
        if (status != BYWAY_OK)
            bw_error_set("%s", cause);
    }
}

void bw_hook_call_free(struct bw_hook_call *hook_call)
{
    for (unsigned k = 0; k < hook_call->hook_count; k++)
        release(hook_call->hooks[k]);
    free(hook_call->blocks);
    free(hook_call);
}

byway_status bw_hook_add(struct bw_dispatch *dispatcher, const byway_hook_options *options,
                         byway_hook **hook)
{
    if (options->after)
        BW_TRY(bw_after_start(dispatcher));
    byway_hook *made = calloc(1, sizeof *made);
    if (!made)
        return bw_fail_memory();
    made->dispatcher = dispatcher;
    made->options = *options;
    made->references = 1;
    bw_text_copy(made->name, sizeof made->name, options->name ? options->name : "unnamed");
    if (hook)
        *hook = made;
    pthread_mutex_lock(&dispatcher->lock);
    byway_hook **end = &dispatcher->hooks;
    while (*end)
        end = &(*end)->next;
    *end = made;
    dispatcher->hook_count++;
    pthread_mutex_unlock(&dispatcher->lock);
    return BYWAY_OK;
}

byway_status byway_hook_add(byway_group *group, const byway_hook_options *given, byway_hook **hook)
{
    byway_hook_options options;
    BW_TRY(bw_dispatch_enter(group));
    BW_TRY(bw_sized_read(&bw_sized_hook_options, given, &options));
    return bw_hook_add(bw_dispatch_of(group), &options, hook);
}

static bool runs_nowhere_else(void *argument)
{
    const byway_hook *hook = argument;
    unsigned here = 0;
    for (const struct frame *frame = innermost; frame; frame = frame->outer)
        here += frame->hook == hook;
    return atomic_load(&hook->running) == here;
}

byway_status byway_hook_remove(byway_hook *hook)
{
    if (!hook)
        return bw_fail(BYWAY_ERR_ARGUMENT, "the hook is NULL");
    struct bw_dispatch *dispatcher = hook->dispatcher;
    BW_TRY(bw_group_usable(dispatcher->group));
    pthread_mutex_lock(&dispatcher->lock);
    byway_hook **link = &dispatcher->hooks;
    while (*link != hook)
        link = &(*link)->next;
    *link = hook->next;
    dispatcher->hook_count--;
    pthread_mutex_unlock(&dispatcher->lock);
    atomic_store(&hook->removed, true);
    byway_status status = BYWAY_OK;
    if (!bw_wait_until(runs_nowhere_else, hook,
                       bw_after(dispatcher->group->config->timeouts.operation)))
        status = bw_fail(BYWAY_ERR_TIMEOUT,
                         "the hook `%s` is removed, but had not returned on another thread by the "
                         "`operation` deadline",
                         hook->name);
    release(hook);
    return status;
}

byway_status bw_hooks_fail_stuck(struct bw_dispatch *dispatcher)
{
    pthread_mutex_lock(&dispatcher->lock);
    const byway_hook *hook = dispatcher->hooks;
    while (hook && !(hook->options.after && atomic_load(&hook->running)))
        hook = hook->next;
    bw_error_set("rank %d's hook `%s` has not returned by the `operation` deadline",
                 dispatcher->group->label, hook ? hook->name : "unknown");
    pthread_mutex_unlock(&dispatcher->lock);
    return bw_group_fail(dispatcher->group, BYWAY_ERR_TIMEOUT);
}

void bw_hooks_close(struct bw_dispatch *dispatcher)
{
    for (byway_hook *hook; (hook = dispatcher->hooks);) {
        dispatcher->hooks = hook->next;
        release(hook);
    }
}
