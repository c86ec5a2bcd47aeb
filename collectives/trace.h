/* BYWAY_TRACE: a hook that writes each operation as a slice, for Perfetto. */
#ifndef BW_COLLECTIVES_TRACE_H
#define BW_COLLECTIVES_TRACE_H

#include "collectives/dispatcher.h"

/* Sets the dispatcher's `trace`, which is one block from malloc(). */
byway_status bw_trace_start(struct bw_dispatch *dispatcher);

#endif
