/* Doing mischief. Where it can, the victim's own process does, which no scheduler can make late. */
#ifndef BW_TESTS_CHAOS_TROUBLE_H
#define BW_TESTS_CHAOS_TROUBLE_H

#include "tests/chaos/player.h"

/* At the plot's moment. */
void trouble_begin(struct player *victim);

/* Once the victim has stopped playing. A signal that is still due comes now, and refusals end. */
void trouble_end(struct player *victim);

/* For the test's own process, since the victim signals itself. */
void trouble_await_signal(struct job *job, int victim, int signal);

/* For the test's own process: one flap, which it waits out, or one reset. */
void trouble_on_network(enum mischief mischief, int victim, bw_time duration);

static inline void trouble_sleep(bw_time time)
{
    bw_wait_fds(NULL, 0, bw_after(time));
}

#endif
