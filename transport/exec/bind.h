/* Binds a plan's moves to the FIFOs of the rank's connections. */
#ifndef BW_TRANSPORT_EXEC_BIND_H
#define BW_TRANSPORT_EXEC_BIND_H

#include "transport/group/group.h"
#include "transport/plan/plan.h"

/* Every remote peer of the plan must already have its connections for collectives. */
void bw_coll_plan_bind(struct bw_coll_plan *plan);

/* Gives a stage its places in its FIFOs, and moves their positions on. Calls do this in the order
 * in which they run, under the group's `lock`. */
void bw_stage_place(const struct bw_stage *stage);

#endif
