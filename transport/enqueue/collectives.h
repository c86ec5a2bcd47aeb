/* Every collective, for every vendor and path, is posted here. */
#ifndef BW_TRANSPORT_ENQUEUE_COLLECTIVES_H
#define BW_TRANSPORT_ENQUEUE_COLLECTIVES_H

#include "transport/plan/plan.h"

/*
 * Posts plans, of any groups, together, and takes ownership of them even on failure. Those of one
 * group run one after another. A request that is not set, as under capture, is made all zero.
 */
byway_status bw_coll_post(struct bw_coll_plan *const *plans, size_t count, byway_request *requests);

#endif
