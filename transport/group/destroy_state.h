/* The progress of a group's teardown. destroy.c owns it. */
#ifndef BW_TRANSPORT_GROUP_DESTROY_STATE_H
#define BW_TRANSPORT_GROUP_DESTROY_STATE_H

#include <stdatomic.h>
#include <stdbool.h>

#include <byway/group.h>

struct bw_teardown {
    atomic_bool gave_up; /* a wait for it to quiesce has already timed out */

    /* Under the process's lock; see quiesce.h. */
    byway_group *next;
    bool listed;
    bool destroyed;
    bool finished; /* nothing of this rank's uses it any more, and its threads have let go */
    bool retired;  /* it finished without a failure, and has told the peers so */
    bool streams_destroyed;
    bool unmapped;
};

#endif
