/*
 * The CPU executor for collectives. It advances one call at a time, as far as it can without
 * waiting.
 */
#ifndef BW_TRANSPORT_EXEC_CPU_COLLECTIVES_H
#define BW_TRANSPORT_EXEC_CPU_COLLECTIVES_H

#include "transport/group/coll_state.h"

/* Under the group's `lock`. True if anything moved. */
bool bw_cpu_collectives(struct bw_coll *coll);

#endif
