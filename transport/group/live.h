/* The groups of this process whose handles the program holds. */
#ifndef BW_TRANSPORT_GROUP_LIVE_H
#define BW_TRANSPORT_GROUP_LIVE_H

#include "transport/group/group.h"

void bw_live_add(byway_group *group);
void bw_live_remove(byway_group *group); /* if it is there */

/* Gives the first, and keeps them all from being freed until bw_live_unlock(). Threads share the
 * lock, and may nest it. Nobody calls a driver with it. */
byway_group *bw_live_lock(void);
void bw_live_unlock(void);

#endif
