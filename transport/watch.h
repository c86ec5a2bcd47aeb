/* What the watchdog does for one group. None of it waits. */
#ifndef BW_TRANSPORT_WATCH_H
#define BW_TRANSPORT_WATCH_H

#include "transport/group.h"

void bw_watch_begin(byway_group *group);

/* Reads the group's messages, and does whatever is due. Gives the time for the next step. */
bw_time bw_watch_step(byway_group *group);

/* After the last step: tells the peers of a failure that no step has seen. */
void bw_watch_end(byway_group *group);

#endif
