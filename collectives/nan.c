#include "collectives/nan.h"

#include <stdlib.h>

#include "collectives/hooks.h"
#include "transport/enqueue/nan_check.h"

static int by_first(const void *a, const void *b)
{
    const struct bw_screen *x = a;
    const struct bw_screen *y = b;
    return (x->first > y->first) - (x->first < y->first);
}

/* What lies between the blocks is not input. They go in order, so that the first NaN is found
 * first, and blocks that touch are screened as one. */
static unsigned screen_blocks(const byway_call *call, struct bw_screen *screens)
{
    size_t unit = byway_type_bytes(call->type);
    unsigned count = 0;
    for (int rank = 0; rank < call->group->ranks; rank++)
        if (call->input_counts[rank])
            screens[count++] =
                (struct bw_screen){(uintptr_t)call->input + call->input_offsets[rank] * unit,
                                   call->input_counts[rank], call->input_offsets[rank]};
    qsort(screens, count, sizeof *screens, by_first);
    struct bw_screen *last = screens;
    for (const struct bw_screen *next = screens + 1; next < screens + count; next++) {
        if (next->first <= last->first + last->count)
            last->count = bw_max(last->count, next->first + next->count - last->first);
        else
            *++last = *next;
    }
    return last - screens + 1;
}

static const char *screen_input(const byway_call *call, void *context)
{
    (void)context;
    struct bw_visit *visit = bw_visit_of(call);
    bool is_float = call->type == BYWAY_FLOAT16 || call->type == BYWAY_BFLOAT16 ||
                    call->type == BYWAY_FLOAT32 || call->type == BYWAY_FLOAT64;
    if (!is_float || !call->input_count)
        return NULL;
    visit->screened = visit->transfer != NULL;
    /* If this finds one at once, the group has failed for that, and the veto changes nothing. */
    if (visit->transfer)
        return bw_screen_call(visit->transfer, call->type) == BYWAY_OK ? NULL : byway_last_error();
    struct bw_screen *screens = (struct bw_screen *)visit->program->screens;
    *screens = (struct bw_screen){(uintptr_t)call->input, call->input_count};
    visit->program->screen_count = call->input_counts ? screen_blocks(call, screens) : 1;
    return NULL;
}

void bw_nan_check_abandon(const struct bw_visit *visit, byway_status status)
{
    if (!visit->screened)
        return;
    struct bw_notice cause;
    bw_notice_fill(&cause, status);
    bw_screen_abandon(visit->transfer);
    bw_notice_raise(&cause);
}

byway_status bw_nan_check_set(struct bw_dispatch *door, bool on)
{
    static const byway_hook_options options = {sizeof options, "NaN check", screen_input};
    byway_hook *hook = NULL;
    if (on && atomic_load(&door->nan_check))
        return BYWAY_OK;
    if (on)
        BW_TRY(bw_hook_add(door, &options, &hook));
    hook = atomic_exchange(&door->nan_check, hook);
    return hook ? byway_hook_remove(hook) : BYWAY_OK;
}

byway_status byway_group_set_nan_check(byway_group *group, bool on)
{
    BW_TRY(bw_dispatch_enter(group));
    return bw_nan_check_set(bw_dispatch_of(group), on);
}
