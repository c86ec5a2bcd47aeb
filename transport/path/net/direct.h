/* GPUDirect: device buffers that the NICs reach with no stop in host memory. */
#ifndef BW_TRANSPORT_PATH_NET_DIRECT_H
#define BW_TRANSPORT_PATH_NET_DIRECT_H

#include "transport/group/group.h"

/* The device is entered for these three. Where GPUDirect is unavailable, the pinned slots are
 * used. */
void bw_direct_prove(byway_group *group);
void bw_direct_make_slots(struct bw_end *end);
void bw_direct_release(byway_group *group);

/* Before calls are numbered, with the registry's lock and then with the group's too: these choose
 * GPUDirect for those that it can take. */
void bw_direct_prepare(struct bw_end *end, struct bw_call *calls);
void bw_direct_route(struct bw_end *end, struct bw_call *calls);

/* Under the group's `lock`: whether any call, a graph's too, would now cross slots in device
 * memory. */
bool bw_direct_uses_slots(const struct bw_call *call);

#endif
