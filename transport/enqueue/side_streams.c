#include "transport/enqueue/side_streams.h"

#include <stdlib.h>

#include "base/status.h"

struct bw_side_stream {
    struct bw_device *device;
    void *caller;
    void *aside;
};

static byway_status follow(struct bw_device *device, void *stream, void *leader)
{
    BW_TRY(device->ops->enter(device));
    byway_status status = device->ops->stream_follow(device, stream, leader);
    device->ops->leave(device);
    return status;
}

byway_status bw_side_streams_add(struct bw_side_streams *side_streams, struct bw_device *device,
                                 void *caller, void *aside)
{
    for (size_t i = 0; i < side_streams->count; i++)
        if (side_streams->list[i].caller == caller && side_streams->list[i].aside == aside)
            return BYWAY_OK;
    struct bw_side_stream *list =
        realloc(side_streams->list, (side_streams->count + 1) * sizeof *list);
    if (!list)
        return bw_fail_memory();
    side_streams->list = list;
    BW_TRY(follow(device, aside, caller));
    list[side_streams->count++] = (struct bw_side_stream){device, caller, aside};
    return BYWAY_OK;
}

byway_status bw_side_streams_end(struct bw_side_streams *side_streams)
{
    byway_status status = BYWAY_OK;
    for (size_t i = 0; i < side_streams->count; i++) {
        const struct bw_side_stream *side_stream = &side_streams->list[i];
        byway_status followed =
            follow(side_stream->device, side_stream->caller, side_stream->aside);
        status = followed == BYWAY_OK ? status : followed;
    }
    free(side_streams->list);
    *side_streams = (struct bw_side_streams){0};
    return status;
}
