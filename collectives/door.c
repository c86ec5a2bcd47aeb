#include "collectives/door.h"

#include <stdlib.h>

#include "collectives/after.h"
#include "collectives/hooks.h"
#include "collectives/nan.h"
#include "collectives/summary.h"
#include "collectives/trace.h"
#include "transport/enqueue/collectives.h"
#include "transport/enqueue/messages.h"
#include "transport/group/failure.h"

static byway_status may_close_door(const struct bw_tenant *tenant)
{
    if (bw_in_hook((const struct bw_dispatch *)tenant))
        return bw_fail(BYWAY_ERR_ARGUMENT, "a hook may not destroy its own group");
    return BYWAY_OK;
}

static byway_status close_door(struct bw_tenant *tenant)
{
    struct bw_dispatch *door = (struct bw_dispatch *)tenant;
    BW_TRY(bw_after_close(door));
    bw_hooks_close(door);
    bw_summary_print(door);
    free(door->summary);
    free(door->trace);
    free(door->layouts[0]);
    free(door->layouts[1]);
    pthread_mutex_destroy(&door->lock);
    pthread_mutex_destroy(&door->firing);
    free(door);
    return BYWAY_OK;
}

static bool hooks_have_run(void *door)
{
    return !atomic_load(&((struct bw_dispatch *)door)->visit_count);
}

/* The trace's last slices are written by `after` hooks, on their own thread. */
static void finish_at_exit(struct bw_tenant *tenant)
{
    bw_wait_until(hooks_have_run, tenant, bw_after(BW_SECOND));
    bw_summary_print((struct bw_dispatch *)tenant);
}

byway_status bw_dispatch_open(byway_group *group)
{
    struct bw_dispatch *door =
        calloc(1, sizeof *door + (1 + 2 * (size_t)group->ranks) * sizeof *door->lines);
    if (!door)
        return bw_fail_memory();
    door->tenant = (struct bw_tenant){may_close_door, close_door, finish_at_exit};
    door->group = group;
    pthread_mutex_init(&door->lock, NULL);
    pthread_mutex_init(&door->firing, NULL);
    byway_status status = group->config->trace_file ? bw_trace_start(door) : BYWAY_OK;
    if (status == BYWAY_OK && group->config->nan_check)
        status = bw_nan_check_set(door, true);
    if (status == BYWAY_OK && group->config->log_level >= BW_LOG_INFO)
        status = bw_summary_start(door);
    struct bw_tenant *none = NULL;
    if (status != BYWAY_OK || !atomic_compare_exchange_strong(&group->tenant, &none, &door->tenant))
        close_door(&door->tenant);
    return status;
}

const struct bw_layout *bw_dispatch_layout(struct bw_dispatch *door, bool on_device)
{
    struct bw_layout *layout = atomic_load(&door->layouts[on_device]);
    if (layout)
        return layout;
    byway_group *group = door->group;
    struct bw_layout *made = bw_layout_make(group, group->rank, group->ranks, on_device);
    if (atomic_compare_exchange_strong(&door->layouts[on_device], &layout, made))
        return made;
    free(made);
    return layout;
}

static void drop_programs(const struct bw_lot *lot)
{
    for (size_t i = 0; lot->programs && i < lot->count; i++)
        free(lot->programs[i]);
}

void bw_lot_drop(const struct bw_lot *lot)
{
    drop_programs(lot);
    for (size_t i = 0; i < lot->count; i++)
        free(lot->tickets[i].blocks);
}

static byway_status check_groups(const struct bw_lot *lot)
{
    for (size_t i = 0; i < lot->count; i++) {
        byway_group *group = lot->tickets[i].call.group;
        BW_TRY(bw_group_usable(group));
        if (bw_failed(group))
            return bw_group_check(group);
        BW_TRY(bw_refuse_in_hook(bw_dispatch_of(group), "post to"));
    }
    return BYWAY_OK;
}

static byway_status admit(const struct bw_lot *lot, size_t index)
{
    byway_call *call = &lot->tickets[index].call;
    struct bw_dispatch *door = bw_dispatch_of(call->group);
    call->sequence =
        atomic_fetch_add_explicit(&bw_backlog_of(call)->issued, 1, memory_order_relaxed);
    if (lot->calls)
        lot->calls[index].request = &lot->requests[index];
    if (!atomic_load_explicit(&door->hook_count, memory_order_relaxed))
        return BYWAY_OK;
    return bw_hooks_before(door, &lot->tickets[index], lot->programs ? lot->programs[index] : NULL,
                           lot->calls ? &lot->calls[index] : NULL);
}

static void see_off(struct bw_ticket *ticket, byway_request request, byway_status status)
{
    bool posted = status == BYWAY_OK || request.opaque[0];
    if (posted && ticket->request)
        *ticket->request = request;
    if (!posted)
        atomic_fetch_sub_explicit(&bw_backlog_of(&ticket->call)->issued, 1, memory_order_relaxed);
    if (ticket->visit && status != BYWAY_OK)
        bw_nan_check_abandon(ticket->visit, status);
    if (ticket->visit)
        bw_after_expect(ticket->visit, request, status);
}

byway_status bw_dispatch_post(const struct bw_lot *lot)
{
    for (size_t i = 0; i < lot->count; i++)
        lot->requests[i] = (byway_request){0};
    byway_status status = check_groups(lot);
    size_t admitted = 0;
    while (status == BYWAY_OK && admitted < lot->count)
        status = admit(lot, admitted++);
    if (status != BYWAY_OK)
        drop_programs(lot);
    else if (lot->programs)
        status = bw_programs_post(lot->programs, lot->count, lot->requests);
    else
        status = bw_post(lot->calls, lot->count);
    for (size_t i = 0; i < lot->count; i++) {
        if (i < admitted)
            see_off(&lot->tickets[i], lot->requests[i], status);
        if (lot->tickets[i].blocks)
            free(lot->tickets[i].blocks);
        bw_hold_answer(lot->tickets[i].call.group, status);
    }
    return status;
}
