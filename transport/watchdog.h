/* The thread that reads the control sockets, sends heartbeats, and holds the deadlines. */
#ifndef BW_TRANSPORT_WATCHDOG_H
#define BW_TRANSPORT_WATCHDOG_H

#include "transport/group.h"

void *bw_watchdog(void *group);

/* Changes whenever either rank gets anywhere on this end's channel. */
uint64_t bw_progress_mark(const struct bw_end *end);

/* How long an operation waits for a late peer before the next warning. `warned` is how long it had
 * waited at the last one, or 0. */
static inline bw_time bw_next_warning(const byway_group *group, bw_time warned)
{
    return warned ? 2 * warned : bw_earlier(group->config->timeouts.operation / 10, 60 * BW_SECOND);
}

/* Whether a peer's heartbeats come. One that is paused is not a broken link. */
static inline bool bw_is_awake(const struct bw_peer *peer)
{
    return peer->silent < peer->group->config->timeouts.stall / 2;
}

#endif
