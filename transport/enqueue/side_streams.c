#include "transport/enqueue/side_streams.h"

#include <stdlib.h>

#include "base/status.h"

struct bw_detour {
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

byway_status bw_detours_add(struct bw_detours *detours, struct bw_device *device, void *caller,
                            void *aside)
{
    for (size_t i = 0; i < detours->count; i++)
        if (detours->list[i].caller == caller && detours->list[i].aside == aside)
            return BYWAY_OK;
    struct bw_detour *list = realloc(detours->list, (detours->count + 1) * sizeof *list);
    if (!list)
        return bw_fail_memory();
    detours->list = list;
    BW_TRY(follow(device, aside, caller));
    list[detours->count++] = (struct bw_detour){device, caller, aside};
    return BYWAY_OK;
}

byway_status bw_detours_end(struct bw_detours *detours)
{
    byway_status status = BYWAY_OK;
    for (size_t i = 0; i < detours->count; i++) {
        const struct bw_detour *detour = &detours->list[i];
        byway_status followed = follow(detour->device, detour->caller, detour->aside);
        status = followed == BYWAY_OK ? status : followed;
    }
    free(detours->list);
    *detours = (struct bw_detours){0};
    return status;
}
