/*
 * A caller's waits on a group. A waiting caller runs the progress engine, and every wait has a
 * deadline.
 */
#ifndef BW_TRANSPORT_PROGRESS_WAIT_H
#define BW_TRANSPORT_PROGRESS_WAIT_H

#include "transport/group/group.h"

/* Asked under the group's `lock`. */
typedef bool bw_ready_fn(void *source, uint64_t value);

/* Waits until `ready`, which depends on the progress of an end or of the collectives. Fails only if
 * the group does. */
byway_status bw_await(struct bw_source *source, bw_ready_fn *ready, uint64_t value);

/* Waits until a stream of the entered device has drained, up to the `operation` deadline. */
byway_status bw_await_stream(byway_group *group, void *stream);

/* The same, for an event that graphs record. It enters the device itself. */
byway_status bw_await_launches(byway_group *group, void *event);
bool bw_launches_are_over(byway_group *group, void *event);

/* Waits until the first `count` collectives with a request have succeeded. */
byway_status bw_await_collectives(byway_group *group, uint64_t count);

/* Waits until the end's first `count` operations have succeeded. */
byway_status bw_await_count(struct bw_end *end, uint64_t count);

/* byway_wait() and byway_test(), without the hooks. */
byway_status bw_request_wait(byway_request request);
byway_status bw_request_test(byway_request request, bool *done);

#endif
