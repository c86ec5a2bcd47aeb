/*
 * The check that no work behind a failed operation runs. Behind an act, its stream copies the act's
 * memory to pinned memory and then sets a marker there. If the marker is set before the process
 * knows of a failure, the copy must be right.
 */
#ifndef BW_TESTS_CHAOS_WITNESS_H
#define BW_TESTS_CHAOS_WITNESS_H

#include "tests/chaos/player.h"

/* Puts that work on `stream`, or in its capture, for the acts from `first` up to `end`. */
void witness_follow(struct player *player, void *stream, struct act *first, struct act *end);

/* The work for these acts has been enqueued or launched. */
void witness_expect(struct player *player, struct act *first, struct act *end);

/* Checks the acts whose markers are set. True if no other is expected. */
bool witness_look(struct player *player);

/* Goes on looking until that is so, or until a while after the role's group has failed. The calling
 * thread asks the library nothing, so no stream is released. */
void witness_watch(struct player *player, struct role *role);

/* The same for a while only, after an error that has released nothing. */
void witness_linger(struct player *player);

/* Looks for the last time, and expects no more. */
void witness_end(struct player *player);

/* These bracket each call into the library, which may release the streams before it returns. */
void witness_call_begins(void);
void witness_call_ends(void);

/* From now until the recovery, the process's streams may run on undefined data. */
void witness_release(void);

#endif
