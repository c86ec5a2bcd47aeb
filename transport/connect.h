/*
 * Connects the pairs of a group after the rendezvous: gathers each pair's facts, plans a path,
 * tests the path, and agrees on the result. Both ranks of a pair take every step from what they
 * have told each other, so neither can enter an exchange that the other skips.
 */
#ifndef BW_TRANSPORT_CONNECT_H
#define BW_TRANSPORT_CONNECT_H

#include "transport/group/group.h"

/* The monitor is running, and the device, if there is one, is entered. */
byway_status bw_connect(byway_group *group);

#endif
