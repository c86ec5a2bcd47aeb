/*
 * The thread that makes progress for groups whose callers do not, and so is also their proxy. The
 * process has one for each GPU, and one for the groups without a GPU. It never calls a GPU driver.
 * Nothing that it runs may wait for a peer or a caller, since that would delay its other groups.
 */
#ifndef BW_TRANSPORT_PROGRESS_THREAD_H
#define BW_TRANSPORT_PROGRESS_THREAD_H

#include "transport/group/group.h"

/* Between these the group is served. Before the second returns, the thread has let go of the group.
 * Stopping is safe without a start, and twice. */
byway_status bw_progress_start(byway_group *group);
void bw_progress_stop(byway_group *group);

#endif
