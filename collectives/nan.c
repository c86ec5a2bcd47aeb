#include "collectives/nan.h"

#include <stdlib.h>

#include "collectives/hooks.h"
#include "transport/enqueue/nan_check.h"

static int by_first(const void *a, const void *b)
{
    const struct bw_nan_range *x = a;
    const struct bw_nan_range *y = b;
    return (x->first > y->first) - (x->first < y->first);
}

/* What lies between the blocks is not input. They go in order, so that the first NaN is found
 * first, and blocks that touch are checked as one. */
static unsigned list_block_ranges(const byway_call *call, struct bw_nan_range *nan_ranges)
{
    size_t unit = byway_type_bytes(call->type);
    unsigned count = 0;
    for (int rank = 0; rank < call->group->ranks; rank++)
        if (call->input_counts[rank])
            nan_ranges[count++] =
                (struct bw_nan_range){(uintptr_t)call->input + call->input_offsets[rank] * unit,
                                      call->input_counts[rank], call->input_offsets[rank]};
    qsort(nan_ranges, count, sizeof *nan_ranges, by_first);
    struct bw_nan_range *last = nan_ranges;
    for (const struct bw_nan_range *next = nan_ranges + 1; next < nan_ranges + count; next++) {
        if (next->first <= last->first + last->count)
            last->count = bw_max(last->count, next->first + next->count - last->first);
        else
            *++last = *next;
    }
    return last - nan_ranges + 1;
}

static const char *list_input_ranges(const byway_call *call, void *context)
{
    (void)context;
    struct bw_hook_call *hook_call = bw_hook_call_of(call);
    if (!BW_IS_FLOAT((enum bw_type)call->type) || !call->input_count)
        return NULL;
    hook_call->nan_checked = hook_call->transfer != NULL;
    /* If the check finds a NaN at once, it has already failed the group, and the veto changes
     * nothing. */
    if (hook_call->transfer)
        return bw_nan_check_send(hook_call->transfer, call->type) == BYWAY_OK ? NULL
                                                                              : byway_last_error();
    struct bw_nan_range *nan_ranges = (struct bw_nan_range *)hook_call->plan->nan_ranges;
    *nan_ranges = (struct bw_nan_range){(uintptr_t)call->input, call->input_count};
    hook_call->plan->nan_range_count = call->input_counts ? list_block_ranges(call, nan_ranges) : 1;
    return NULL;
}

void bw_nan_check_abandon(const struct bw_hook_call *hook_call, byway_status status)
{
    if (!hook_call->nan_checked)
        return;
    struct bw_notice cause;
    bw_notice_fill(&cause, status);
    bw_nan_check_abandon_send(hook_call->transfer);
    bw_notice_raise(&cause);
}

byway_status bw_nan_check_set(struct bw_dispatch *dispatcher, bool on)
{
    static const byway_hook_options options = {sizeof options, "NaN check", list_input_ranges};
    byway_hook *hook = NULL;
    if (on && atomic_load(&dispatcher->nan_check))
        return BYWAY_OK;
    if (on)
        BW_TRY(bw_hook_add(dispatcher, &options, &hook));
    hook = atomic_exchange(&dispatcher->nan_check, hook);
    return hook ? byway_hook_remove(hook) : BYWAY_OK;
}

byway_status byway_group_set_nan_check(byway_group *group, bool on)
{
    BW_TRY(bw_dispatch_enter(group));
    return bw_nan_check_set(bw_dispatch_of(group), on);
}
