/* The kernel executor for collectives: one launch runs a whole collective. */
#ifndef BW_TRANSPORT_EXEC_KERNEL_COLLECTIVES_H
#define BW_TRANSPORT_EXEC_KERNEL_COLLECTIVES_H

#include "transport/group/coll_state.h"

/* The call's plan has been bound, and unless the call is late, placed. The device is entered. */
byway_status bw_kernel_collective(struct bw_coll *coll, const struct bw_coll_call *coll_call,
                                  void *stream);

#endif
