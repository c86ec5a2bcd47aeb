/*
 * Runs the `after` hooks of operations that have ended: in a caller's wait, or else on the hooks'
 * own thread.
 */
#ifndef BW_COLLECTIVES_AFTER_H
#define BW_COLLECTIVES_AFTER_H

#include "collectives/dispatcher.h"

/* Starts the thread that runs `after` hooks, unless it is running. */
byway_status bw_after_start(struct bw_dispatch *dispatcher);

/* Takes ownership of a hook call. Without a request the operation has already ended, with
 * `status`. */
void bw_after_expect(struct bw_hook_call *hook_call, byway_request request, byway_status status);

/* Runs the hooks that are left, and ends the thread. Fails if a hook does not return. */
byway_status bw_after_close(struct bw_dispatch *dispatcher);

#endif
