#include "transport/group/monitor_wake.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

struct bw_monitor_fds bw_monitor_fds;

void bw_monitor_wake(byway_group *group)
{
    atomic_store(&group->monitor.news, true);
    eventfd_write(bw_monitor_fds.doorbell, 1);
}

void bw_monitor_read_now(void)
{
    bw_mux_progress();
    eventfd_write(bw_monitor_fds.doorbell, 1);
}

void bw_monitor_arm(const byway_group *group, const struct pollfd *fd)
{
    struct epoll_event event = {EPOLLONESHOT | (uint32_t)fd->events,
                                {.u64 = group->monitor.serial}};
    bw_socket_watch(bw_monitor_fds.armed, fd->fd, event);
}
