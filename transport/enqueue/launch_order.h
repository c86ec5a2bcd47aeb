/*
 * Launch order: a group's graphs and collectives run in the order in which the rank launches and
 * posts them, whatever their streams. The driver does not tell of a launch, so one event carries
 * the order, as in NCCL. Each graph waits for it before the group's first work and records it after
 * the last, and while a graph exists so does each collective that is not captured.
 *
 * Within a graph, all of a group's work goes on one capture stream, which keeps the posting order.
 */
#ifndef BW_TRANSPORT_ENQUEUE_LAUNCH_ORDER_H
#define BW_TRANSPORT_ENQUEUE_LAUNCH_ORDER_H

#include "transport/enqueue/side_streams.h"
#include "transport/group/coll_state.h"

/* These two need the device entered. The third frees what is left on the host. */
byway_status bw_order_create(struct bw_coll *coll);
void bw_order_release(struct bw_coll *coll);
void bw_order_free(struct bw_coll *coll);

/* The rest need the collective state's `post_lock`. This makes the capture stream for `capture`
 * follow `caller`, which is capturing that. */
byway_status bw_order_enter_capture(struct bw_coll *coll, uint64_t capture, void *caller,
                                    struct bw_side_streams *side_streams);

/* The capture stream for `capture`. */
void *bw_order_capture_stream(const struct bw_coll *coll, uint64_t capture);

/* With the device entered: each launch is to record `event` after all that is on that stream. */
byway_status bw_order_record(struct bw_coll *coll, uint64_t capture, void *event);

/* These wait for, and ask after, the group's work in every graph that has been launched. */
byway_status bw_coll_await_launches(byway_group *group);
bool bw_coll_launches_are_over(byway_group *group);

#endif
