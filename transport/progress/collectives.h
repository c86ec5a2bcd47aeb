/* Polling for collectives, and for the sends and receives that graphs replay. */
#ifndef BW_TRANSPORT_PROGRESS_COLLECTIVES_H
#define BW_TRANSPORT_PROGRESS_COLLECTIVES_H

#include "transport/group/group.h"

/* Under the group's `lock`. True if anything moved. The group may have no collective state yet. */
bool bw_coll_progress(byway_group *group);

#endif
