/* The monitor's care of collectives. See also bw_relay_watch(). */
#ifndef BW_TRANSPORT_MONITOR_HANG_DETECTOR_H
#define BW_TRANSPORT_MONITOR_HANG_DETECTOR_H

#include "transport/group/coll_state.h"

/* It is given back with free(). */
struct bw_lookout *bw_lookout_create(int ranks);

/* Takes in what another rank's monitor has flooded. */
void bw_lookout_hear(byway_group *group, int origin, const struct bw_message *message);

#endif
