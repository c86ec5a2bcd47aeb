/*
 * How long a rank spends inside its calls, found by sampling the progress counters, so that no call
 * or kernel reads a clock. A late rank is one that waits less than the others.
 */
#ifndef BW_TRANSPORT_MONITOR_WAITS_H
#define BW_TRANSPORT_MONITOR_WAITS_H

#include "transport/group/group.h"

/* The mean time between samples while the counters change. */
#define BW_SAMPLE_PERIOD (50 * BW_MS)

/* Takes a sample of a healthy group, if one is due. Gives the time for the next, which is no sooner
 * than `next_tick` unless the group is busy. */
bw_time bw_waits_sample(byway_group *group, bw_time now, bw_time next_tick);

/* Brings the positions of a group that has formed up to date, without counting a sample. */
void bw_waits_look(byway_group *group, bw_time now);

#endif
