#include "transport/progress/collectives.h"

#include "transport/exec/cpu/collectives.h"
#include "transport/group/graph_resources.h"
#include "transport/progress/captured_ops.h"
#include "transport/proxy/collectives.h"

static BW_APART bool replay_messages(struct bw_coll *coll)
{
    bool begins;
    struct bw_captured_ops *captured_ops = bw_graphs_due_captured_ops(coll, &begins);
    if (begins)
        bw_captured_ops_begin(captured_ops);

    bool finished = false;
    bool moved = captured_ops && bw_captured_ops_advance(captured_ops, &coll->replay, &finished);
    if (finished)
        bw_graphs_end_captured_ops(coll);
    return moved;
}

bool bw_coll_progress(byway_group *group)
{
    struct bw_coll *coll = group->coll;
    if (!coll)
        return false;
    bool moved = coll->graph_resources && replay_messages(coll);
    if (coll->graph_resources || coll->calls_out < coll->calls_in)
        moved |= bw_cpu_collectives(coll);
    return (group->any_remote && bw_proxy_collectives(coll)) || moved;
}
