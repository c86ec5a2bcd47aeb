/* The ranks and links of a group, as every rank sees them. Constant once the group has formed. */
#ifndef BW_TRANSPORT_RELAY_MAP_H
#define BW_TRANSPORT_RELAY_MAP_H

#include <byway/group.h>

struct bw_member {
    int island;          /* ranks that can share memory have the same one: the lowest's rank */
    byway_vendor vendor; /* of its GPU */
    bool lacks_scratch;  /* in device memory, since its GPU has no kernels */
};

/* Both are by the kind of memory: host, then device. Where a rank has no GPU it cannot know which
 * the others use, so in such a group the two are equal and nothing is fusable. */
struct bw_hop {
    double gb_per_s[2]; /* measured, or typical of the path */
    uint64_t piece[2];  /* the largest that it carries */
    bool fusable;
    bool networked;
};

/* Memory of the rank's own, of either kind, that moves may use for `own` and `kept`. */
#define BW_SCRATCH (UINT64_C(64) << 10)
uint64_t bw_map_scratch(const byway_group *group, bool on_device);

struct bw_member bw_map_member(const byway_group *group, int rank);

/* The same for (a, b) and (b, a). Two ranks of different islands always have the same link. */
struct bw_hop bw_map_link(const byway_group *group, int a, int b);

#endif
