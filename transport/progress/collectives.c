#include "transport/progress/collectives.h"

#include "transport/exec/cpu/collectives.h"
#include "transport/group/graph_resources.h"
#include "transport/progress/captured_sends.h"
#include "transport/proxy/collectives.h"

static BW_APART bool replay_messages(struct bw_relay *relay)
{
    bool begins;
    struct bw_errands *errands = bw_graphs_due_errands(relay, &begins);
    if (begins)
        bw_errands_begin(errands);

    bool finished = false;
    bool moved = errands && bw_errands_advance(errands, &relay->replay, &finished);
    if (finished)
        bw_graphs_end_errands(relay);
    return moved;
}

bool bw_relay_progress(byway_group *group)
{
    struct bw_relay *relay = group->relay;
    if (!relay)
        return false;
    bool moved = relay->shelf && replay_messages(relay);
    if (relay->shelf || relay->jobs_out < relay->jobs_in)
        moved |= bw_cpu_collectives(relay);
    return (group->any_remote && bw_proxy_collectives(relay)) || moved;
}
