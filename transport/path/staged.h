/* The `staged` path: shared host memory. */
#ifndef BW_TRANSPORT_PATH_STAGED_H
#define BW_TRANSPORT_PATH_STAGED_H

#include "transport/group/group.h"

/* Checks that a pattern crosses the pair's memory. Both ranks call this, and get the same trial. */
byway_status bw_staged_connect(struct bw_peer *peer, struct bw_trial *trial);

#endif
