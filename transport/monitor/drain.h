/* The monitor drains a failed group's streams, so that they do not stay parked on the peers. */
#ifndef BW_TRANSPORT_MONITOR_DRAIN_H
#define BW_TRANSPORT_MONITOR_DRAIN_H

#include "transport/group/group.h"

/* Lets a failed group's parked streams run as far as a hold. Queued work can overwrite a flag, so
 * this is repeated. */
void bw_drain_streams(byway_group *group);

#endif
