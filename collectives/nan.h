/* The NaN check: a hook that has an operation's floating-point inputs checked where they lie. */
#ifndef BW_COLLECTIVES_NAN_H
#define BW_COLLECTIVES_NAN_H

#include "collectives/dispatcher.h"

byway_status bw_nan_check_set(struct bw_dispatch *dispatcher, bool on);

/* Ends the check of an operation whose post has failed with `status`. The last error is kept. */
void bw_nan_check_abandon(const struct bw_hook_call *hook_call, byway_status status);

#endif
