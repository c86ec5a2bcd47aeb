/* How other threads wake the monitor thread. */
#ifndef BW_TRANSPORT_GROUP_MONITOR_WAKE_H
#define BW_TRANSPORT_GROUP_MONITOR_WAKE_H

#include "transport/group/group.h"

/* What the thread sleeps on. It opens them, and they are constant while any group retains it. */
struct bw_monitor_fds {
    int doorbell; /* an eventfd */
    int armed;    /* an epoll; see bw_monitor_arm() */
};

extern struct bw_monitor_fds bw_monitor_fds;

/* Has the thread look at the group now. Any lock may be held. */
void bw_monitor_wake(byway_group *group);

/* Reads the control connections on this thread, for a caller that needs what has come so far. Some
 * group must be retained. */
void bw_monitor_read_now(void);

/* Has the thread ring the group's doorbell, once, when the descriptor is ready. */
void bw_monitor_arm(const byway_group *group, const struct pollfd *fd);

#endif
