/* Batches: operations that are recorded now, and go through the dispatcher together later. */
#ifndef BW_COLLECTIVES_BATCH_H
#define BW_COLLECTIVES_BATCH_H

#include "collectives/arguments.h"
#include "collectives/dispatcher.h"

struct bw_batch_part {
    struct bw_op_list ops;
    size_t room;
    size_t posted; /* how many of the list's `requests` are the latest post's */
};

struct byway_batch {
    struct bw_batch_part parts[2]; /* the collectives, then the sends and receives */
    struct bw_stream_facts stream; /* of the latest operation that is recorded */
};

/* Adds a list of one operation to the batch, which owns the operation even on failure. */
byway_status bw_batch_record(byway_batch *batch, const struct bw_op_list *one,
                             const struct bw_stream_facts *stream);

static inline byway_status bw_submit(const struct bw_op_list *one, const byway_op_options *options,
                                     const struct bw_stream_facts *stream)
{
    return options->batch ? bw_batch_record(options->batch, one, stream) : bw_dispatch_post(one);
}

#endif
