#include "collectives/dispatcher.h"

#include <stdlib.h>

#include "collectives/after.h"
#include "collectives/hooks.h"
#include "collectives/nan.h"
#include "collectives/summary.h"
#include "collectives/trace.h"
#include "transport/enqueue/collectives.h"
#include "transport/enqueue/messages.h"
#include "transport/group/failure.h"
#include "transport/path/link_table.h"

static byway_status may_close_dispatcher(const struct bw_extension *extension)
{
    if (bw_in_hook((const struct bw_dispatch *)extension))
        return bw_fail(BYWAY_ERR_ARGUMENT, "a hook may not destroy its own group");
    return BYWAY_OK;
}

static byway_status close_dispatcher(struct bw_extension *extension)
{
    struct bw_dispatch *dispatcher = (struct bw_dispatch *)extension;
    BW_TRY(bw_after_close(dispatcher));
    bw_hooks_close(dispatcher);
    bw_summary_print(dispatcher);
    free(dispatcher->summary);
    free(dispatcher->trace);
    free(dispatcher->layouts[0]);
    free(dispatcher->layouts[1]);
    pthread_mutex_destroy(&dispatcher->lock);
    pthread_mutex_destroy(&dispatcher->firing);
    free(dispatcher);
    return BYWAY_OK;
}

static bool hooks_have_run(void *dispatcher)
{
    return !atomic_load(&((struct bw_dispatch *)dispatcher)->hook_call_count);
}

/* The trace's last slices are written by `after` hooks, on their own thread. */
static void finish_at_exit(struct bw_extension *extension)
{
    bw_wait_until(hooks_have_run, extension, bw_after(BW_SECOND));
    bw_summary_print((struct bw_dispatch *)extension);
}

byway_status bw_dispatch_open(byway_group *group)
{
    struct bw_dispatch *dispatcher =
        calloc(1, sizeof *dispatcher + (1 + 2 * (size_t)group->ranks) * sizeof *dispatcher->lines);
    if (!dispatcher)
        return bw_fail_memory();
    dispatcher->extension =
        (struct bw_extension){may_close_dispatcher, close_dispatcher, finish_at_exit};
    dispatcher->group = group;
    pthread_mutex_init(&dispatcher->lock, NULL);
    pthread_mutex_init(&dispatcher->firing, NULL);
    byway_status status = group->config->trace_file ? bw_trace_start(dispatcher) : BYWAY_OK;
    if (status == BYWAY_OK && group->config->nan_check)
        status = bw_nan_check_set(dispatcher, true);
    if (status == BYWAY_OK && group->config->log_level >= BW_LOG_INFO)
        status = bw_summary_start(dispatcher);
    struct bw_extension *none = NULL;
    if (status != BYWAY_OK ||
        !atomic_compare_exchange_strong(&group->extension, &none, &dispatcher->extension))
        close_dispatcher(&dispatcher->extension);
    return status;
}

const struct bw_layout *bw_dispatch_layout(struct bw_dispatch *dispatcher, bool on_device)
{
    struct bw_layout *layout = atomic_load(&dispatcher->layouts[on_device]);
    if (layout)
        return layout;
    byway_group *group = dispatcher->group;
    struct bw_layout *made = bw_layout_make(bw_link_table_of(group), group->rank, on_device);
    if (atomic_compare_exchange_strong(&dispatcher->layouts[on_device], &layout, made))
        return made;
    free(made);
    return layout;
}

static void drop_plans(const struct bw_op_list *ops)
{
    for (size_t i = 0; ops->plans && i < ops->count; i++)
        free(ops->plans[i]);
}

void bw_op_list_drop(const struct bw_op_list *ops)
{
    drop_plans(ops);
    for (size_t i = 0; i < ops->count; i++)
        free(ops->tickets[i].blocks);
}

static byway_status check_groups(const struct bw_op_list *ops)
{
    for (size_t i = 0; i < ops->count; i++) {
        byway_group *group = ops->tickets[i].call.group;
        BW_TRY(bw_group_usable(group));
        if (bw_failed(group))
            return bw_group_check(group);
        BW_TRY(bw_refuse_in_hook(bw_dispatch_of(group), "post to"));
    }
    return BYWAY_OK;
}

static byway_status admit(const struct bw_op_list *ops, size_t index)
{
    byway_call *call = &ops->tickets[index].call;
    struct bw_dispatch *dispatcher = bw_dispatch_of(call->group);
    call->sequence =
        atomic_fetch_add_explicit(&bw_backlog_of(call)->issued, 1, memory_order_relaxed);
    if (ops->calls)
        ops->calls[index].request = &ops->requests[index];
    if (!atomic_load_explicit(&dispatcher->hook_count, memory_order_relaxed))
        return BYWAY_OK;
    return bw_hooks_before(dispatcher, &ops->tickets[index], ops->plans ? ops->plans[index] : NULL,
                           ops->calls ? &ops->calls[index] : NULL);
}

static void see_off(struct bw_ticket *ticket, byway_request request, byway_status status)
{
    bool posted = status == BYWAY_OK || request.opaque[0];
    if (posted && ticket->request)
        *ticket->request = request;
    if (!posted)
        atomic_fetch_sub_explicit(&bw_backlog_of(&ticket->call)->issued, 1, memory_order_relaxed);
    if (ticket->hook_call && status != BYWAY_OK)
        bw_nan_check_abandon(ticket->hook_call, status);
    if (ticket->hook_call)
        bw_after_expect(ticket->hook_call, request, status);
}

byway_status bw_dispatch_post(const struct bw_op_list *ops)
{
    for (size_t i = 0; i < ops->count; i++)
        ops->requests[i] = (byway_request){0};
    byway_status status = check_groups(ops);
    size_t admitted = 0;
    while (status == BYWAY_OK && admitted < ops->count)
        status = admit(ops, admitted++);
    if (status != BYWAY_OK)
        drop_plans(ops);
    else if (ops->plans)
        status = bw_coll_post(ops->plans, ops->count, ops->requests);
    else
        status = bw_post(ops->calls, ops->count);
    for (size_t i = 0; i < ops->count; i++) {
        if (i < admitted)
            see_off(&ops->tickets[i], ops->requests[i], status);
        if (ops->tickets[i].blocks)
            free(ops->tickets[i].blocks);
        byway_group *group = ops->tickets[i].call.group;
        if (status != BYWAY_OK && atomic_load(&group->failure.is_set))
            atomic_store(&group->failure.has_refused, true);
        bw_hold_answer(group, status);
    }
    return status;
}
