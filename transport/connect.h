/*
 * From ranks that have met to ranks that can send: gather each pair's facts, plan, prove, and
 * agree. Both ranks of a pair take every step from what they have told each other, so neither can
 * enter an exchange that the other skips.
 */
#ifndef BW_TRANSPORT_CONNECT_H
#define BW_TRANSPORT_CONNECT_H

#include "transport/group/group.h"

/* The monitor is running, and the device, if there is one, is entered. */
byway_status bw_connect(byway_group *group);

#endif
