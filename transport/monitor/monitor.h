/*
 * The one thread of the process that reads the control connections, sends heartbeats, and holds the
 * deadlines of every group. Nothing that it runs may wait, since that would delay all of them.
 */
#ifndef BW_TRANSPORT_MONITOR_MONITOR_H
#define BW_TRANSPORT_MONITOR_MONITOR_H

#include "transport/group/group.h"

/* Keeps the thread running for the group's control links, until the release. That comes after the
 * links have closed, and is ignored for a group that was never retained. */
byway_status bw_monitor_retain(byway_group *group);
void bw_monitor_release(byway_group *group);

/* Between these the group is watched. Before the second returns, the peers have been told of any
 * failure, and the thread has let go of the group. It may be called again. */
void bw_monitor_start(byway_group *group);
void bw_monitor_stop(byway_group *group);

/* Takes the monitor's next step for a watched group now, with the messages that have come. */
void bw_monitor_catch_up(byway_group *group);

/* Within a step, which has the monitor's lock: the watched groups, linked by `monitor.next`. */
byway_group *bw_monitor_groups(void);

/* Whether a peer's heartbeats come. One that is paused is not a broken link. */
static inline bool bw_is_awake(const struct bw_peer *peer)
{
    return peer->control.silent < peer->group->config->timeouts.stall / 2;
}

#endif
