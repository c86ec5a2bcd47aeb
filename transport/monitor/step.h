/* What the monitor does for one group. None of it waits. */
#ifndef BW_TRANSPORT_MONITOR_STEP_H
#define BW_TRANSPORT_MONITOR_STEP_H

#include "transport/group/group.h"

void bw_monitor_step_begin(byway_group *group);

/* Reads the group's messages, and does whatever is due. Gives the time for the next step. */
bw_time bw_monitor_step(byway_group *group);

/* After the last step: tells of a failure on every link that has yet to carry it. */
void bw_monitor_step_end(byway_group *group);

#endif
