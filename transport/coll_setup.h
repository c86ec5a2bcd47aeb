/* Creates and frees a rank's collective state. The last two are safe on a group that has none. */
#ifndef BW_TRANSPORT_COLL_SETUP_H
#define BW_TRANSPORT_COLL_SETUP_H

#include "transport/group/group.h"

/* The last step of set-up that all ranks take together. The device, if any, is entered. */
byway_status bw_coll_create(byway_group *group);

/* With the device entered, and for the second, the process paused. */
void bw_coll_destroy_streams(byway_group *group);
void bw_coll_unpin(byway_group *group);

void bw_coll_free(byway_group *group);

#endif
