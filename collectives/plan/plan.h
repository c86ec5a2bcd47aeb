/* Plans a collective. The algorithm depends only on the call and the layout, so all ranks agree. */
#ifndef BW_COLLECTIVES_PLAN_PLAN_H
#define BW_COLLECTIVES_PLAN_PLAN_H

#include <byway/collective.h>

#include "collectives/plan/layout.h"
#include "transport/plan/plan.h"

/*
 * This rank's plan for a checked call with the caller's `count`, or NULL if memory ran out.
 * `scratch` is BW_SCRATCH bytes of the call's kind of memory.
 *
 * The caller sets the stream, the summary's `memory` and a premultiplied sum's factor. `nan_ranges`
 * has room for each range of the input.
 */
struct bw_coll_plan *bw_plan_collective(const struct bw_layout *layout, const byway_call *call,
                                        uint64_t count, uint64_t scratch);

#endif
