/* The monitor's part of a group. */
#ifndef BW_TRANSPORT_GROUP_MONITOR_STATE_H
#define BW_TRANSPORT_GROUP_MONITOR_STATE_H

#include <byway/group.h>

#include "base/deadline.h"

struct bw_monitor {
    atomic_bool news;      /* the group needs a look before `due`; orders nothing */
    atomic_bool abort_due; /* the monitor is to abort, and say whom the rank was waiting for */

    /* These belong to whoever makes or frees the group. */
    uint64_t serial; /* unique in the process, from bw_monitor_retain() on; 0 before */
    bool watched;

    /* Under the monitor's lock. */
    byway_group *next;
    bw_time due;
    bw_time tick;
    bw_time beat; /* between heartbeats */
    bw_time last_tick;
    unsigned questions; /* in this beat; these three are heartbeat.c's */
    int waiting_turn;
    int idle_turn;
    bw_time roll_called_at; /* at an abort; or 0 */
    bw_time failed_at;      /* when the monitor saw the failure; or 0 */
    bw_time held_for;
};

#endif
