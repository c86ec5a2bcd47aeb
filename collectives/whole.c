/* The public calls that wait for, or test, all of a rank's operations at once. */
#include <byway/transfer.h>

#include "transport/destroy.h"
#include "transport/enqueue/launch_order.h"
#include "transport/group/coll_status.h"
#include "transport/group/failure.h"
#include "transport/group/graph_resources.h"
#include "transport/group/hold.h"
#include "transport/progress/wait.h"

/* Long enough for an operation whose peers have all arrived. */
#define GRACE (250 * BW_MS)

static byway_status hook_call(byway_request request, bool *done)
{
    bool ended = true;
    BW_TRY(done ? byway_test(request, &ended) : byway_wait(request));
    if (!ended)
        *done = false;
    return BYWAY_OK;
}

/* Tests, or without `done` waits for, the latest of each run of operations that end in order. */
static byway_status visit_latest(byway_group *group, bool *done)
{
    BW_TRY(bw_group_usable(group));
    BW_EACH_ATTACHED (peer, group)
        for (struct bw_end *end = peer->ends; end < peer->ends + 2; end++)
            BW_TRY(hook_call(bw_request(&end->source, bw_load(&end->mine->posted)), done));
    BW_TRY(hook_call(bw_coll_latest(group), done));
    /* Neither a refused post nor a graph's launch has a request. */
    if (atomic_load(&group->failure.has_refused) || bw_coll_has_graphs(group))
        return bw_hold_answer_query(group, bw_group_check(group));
    return BYWAY_OK;
}

byway_status byway_group_wait(byway_group *group)
{
    return visit_latest(group, NULL);
}

byway_status byway_group_test(byway_group *group, bool *done)
{
    bool all = true;
    if (!done)
        return bw_fail(BYWAY_ERR_ARGUMENT, "byway_group_test: `done` is NULL");
    BW_TRY(visit_latest(group, &all));
    *done = all;
    return BYWAY_OK;
}

static bool can_leave(void *group)
{
    bool done = false;
    return bw_failed(group) || byway_group_test(group, &done) != BYWAY_OK ||
           (done && bw_coll_launches_are_over(group) && bw_group_is_flushed(group));
}

byway_status byway_group_discard(byway_group *group)
{
    if (!group || group->fork_count != bw_fork_count)
        return BYWAY_OK;
    const struct bw_extension *extension = atomic_load(&group->extension);
    if (extension)
        BW_TRY(extension->may_close(extension));
    bool idle = bw_wait_until(can_leave, group, bw_after(GRACE));
    struct bw_notice outcome;
    bw_notice_fill(&outcome, idle && !bw_failed(group) ? BYWAY_OK : byway_group_abort(group));
    byway_group_destroy(group);
    return bw_notice_raise(&outcome);
}
