/* The monitor's part of a group. */
#ifndef BW_TRANSPORT_GROUP_MONITOR_STATE_H
#define BW_TRANSPORT_GROUP_MONITOR_STATE_H

#include <byway/group.h>

#include "base/deadline.h"

/* These are for byway-status: see monitor/waits.h. */
enum bw_call_phase {
    BW_NOT_POSTED, /* as far as can be seen: a graph's call shows only once it has begun */
    BW_POSTED,
    BW_BEGUN,
};

/* The oldest call that is not over. */
struct bw_sampled_call {
    uint64_t number; /* from 1 */
    enum bw_call_phase phase;
    bw_time since;
};

struct bw_tally {
    bw_time total;
    bw_time recent; /* it decays */
};

struct bw_waits {
    bw_time due;
    bw_time sampled_at;
    bw_time changed_at;
    struct bw_sampled_call collective;
    struct bw_tally sampled;
    struct bw_tally in_collectives;
};

struct bw_peer_waits {
    struct bw_sampled_call messages[2]; /* by role */
    struct bw_tally in_messages;
};

struct bw_monitor {
    atomic_bool news;      /* the group needs a look before `due`; orders nothing */
    atomic_bool abort_due; /* the monitor is to abort, and say whom the rank was waiting for */

    /* These belong to whoever makes or frees the group. */
    uint64_t serial; /* unique in the process, from bw_monitor_retain() on; 0 before */
    bool watched;

    /* Under the monitor's lock. */
    byway_group *next;
    uint64_t id; /* the same on every rank, and never 0 */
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
    struct bw_waits waits;
};

#endif
