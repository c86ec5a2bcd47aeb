/* byway_group_recover(), and the second mischief, which strikes during it. */
#ifndef BW_TESTS_CHAOS_RECOVERY_H
#define BW_TESTS_CHAOS_RECOVERY_H

#include "tests/chaos/player.h"

/* For the test's own process: runs the job's step player_recover(), and does its part of that
 * mischief. */
void recovery_direct(struct job *job);

/* For a rank: recovers until it has the group of all who survive. NULL if it must not have one. */
void *recovery_play(struct player *player);

#endif
