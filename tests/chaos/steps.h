/* The steps of a plot, through the public API. */
#ifndef BW_TESTS_CHAOS_STEPS_H
#define BW_TESTS_CHAOS_STEPS_H

#include "tests/chaos/player.h"

/* False at the first error. What completes must have the right data. */
bool step_take(struct player *player, const struct step *step);

#endif
