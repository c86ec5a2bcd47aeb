/* Sends and receives under graph capture. */
#ifndef BW_TRANSPORT_ENQUEUE_CAPTURE_H
#define BW_TRANSPORT_ENQUEUE_CAPTURE_H

#include "transport/group/group.h"

/* Records sends and receives, of any groups, in the graphs that their streams are capturing. */
byway_status bw_coll_capture(struct bw_call *calls, size_t count);

/* Before a send or a receive is numbered: waits for the launched graphs that use its end. */
byway_status bw_coll_await_replays(const struct bw_call *call);

#endif
