/*
 * The NaN check of sends, and the launch of its kernel. The CPU executor checks its own
 * collectives.
 */
#ifndef BW_TRANSPORT_ENQUEUE_NAN_CHECK_H
#define BW_TRANSPORT_ENQUEUE_NAN_CHECK_H

#include "transport/group/group.h"

/*
 * Checks a send, just before it is posted. A NaN fails the group, now or when the stream gets
 * there. If the CPU has to look, and the send has a stream, this waits for that stream.
 */
byway_status bw_nan_check_send(const struct bw_call *call, byway_type type);

/* For a send that was checked, and whose post then failed: the send cannot show that the check is
 * over, so the stream is made to signal the check's end. Until then the rank is not quiesced. */
void bw_nan_check_abandon_send(const struct bw_call *call);

struct bw_stream_ops;
struct bw_nan_range;
struct bw_summary;

/* Enqueues the kernel. If it finds a NaN, the stream parks until all ranks have been told. */
byway_status bw_nan_check_launch(const byway_group *group, struct bw_stream_ops *stream_ops,
                                 const struct bw_nan_range *nan_range, uint64_t number,
                                 const struct bw_summary *summary);

#endif
