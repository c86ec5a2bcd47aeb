#include "transport/monitor/drain.h"

#include "transport/group/coll_status.h"
#include "transport/group/failure.h"
#include "transport/path/net/net.h"

static void release_end(struct bw_end *end)
{
    if (bw_load(&end->mine->done) >= bw_load(&end->gpu_until) ||
        bw_own_executor(end->source.group, BW_MESSAGES) != BW_EXECUTOR_STREAM)
        return;

    bw_conn_release(end->conn);
    bw_store(&end->theirs->posted_flag, BW_RELEASED);
    if (!end->peer->lends)
        return;
    bw_conn_release(&(struct bw_conn){.role = !end->role, .fifos = {end->conn->fifos[0]}});
    bw_store(&end->theirs->arrived, BW_RELEASED);
    bw_store(&end->mine->repaid, BW_RELEASED);
}

void bw_drain_streams(byway_group *group)
{
    if (!atomic_load(&group->open) || !bw_may_drain(group))
        return;

    /* A draining stream overwrites slots, which no NIC or socket may then be reading. */
    if (group->any_remote)
        bw_net_close(group);
    BW_EACH_ATTACHED (peer, group) {
        release_end(&peer->ends[BW_SENDER]);
        release_end(&peer->ends[BW_RECEIVER]);
    }
    bw_coll_release(group);
}
