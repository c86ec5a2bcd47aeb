/* How far a group has been taken apart. destroy.c owns it. */
#ifndef BW_TRANSPORT_GROUP_DESTROY_STATE_H
#define BW_TRANSPORT_GROUP_DESTROY_STATE_H

#include <stdatomic.h>
#include <stdbool.h>

#include <byway/group.h>

struct bw_teardown {
    atomic_bool gave_up; /* it has already failed to go quiesced in time */

    /* Under the process's lock; see quiesce.h. */
    byway_group *next;
    bool listed;
    bool destroyed;
    bool finished; /* nothing of this rank's uses it any more, and its threads have let go */
    bool retired;  /* it finished without a failure, and has told the peers so */
    bool unmapped;
};

#endif
