/* A whole collective in one kernel. */
#ifndef BW_TRANSPORT_EXEC_KERNEL_COLLECTIVES_H
#define BW_TRANSPORT_EXEC_KERNEL_COLLECTIVES_H

#include "transport/group/coll_state.h"

/* The job's program has been bound, and unless the job is late, placed. The device is entered. */
byway_status bw_kernel_collective(struct bw_relay *relay, const struct bw_job *job, void *stream);

#endif
