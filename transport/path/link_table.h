/*
 * The link table: a group's nodes and link costs, the same on every rank. Constant once the group
 * has formed.
 */
#ifndef BW_TRANSPORT_PATH_LINK_TABLE_H
#define BW_TRANSPORT_PATH_LINK_TABLE_H

#include "transport/plan/plan.h"
#include <byway/group.h>

struct bw_member {
    int node;            /* ranks that can share memory have the same one: the lowest's rank */
    byway_vendor vendor; /* of its GPU */
    bool lacks_scratch;  /* in device memory, since its GPU has no kernels */
};

/* Both are by the kind of memory: host, then device. Where a rank has no GPU it cannot know which
 * the others use, so in such a group the two are equal and no link counts as mapped. */
struct bw_link_cost {
    double gb_per_s[2]; /* measured, or typical of the path */
    struct bw_geometry geometries[2];
    bool mapped; /* device memory crosses it with no stop in host memory */
};

/* Memory of the rank's own, of either kind, that moves may use for `own` and `kept`. */
uint64_t bw_map_scratch(const byway_group *group, bool on_device);

struct bw_member bw_map_member(const byway_group *group, int rank);

/* The same for (a, b) and (b, a). Two ranks of different nodes always have the same link. */
struct bw_link_cost bw_map_link(const byway_group *group, int a, int b);

/* The FIFO of a connection for collectives that bw_map_link() describes. */
struct bw_fifo *bw_map_fifo(const byway_group *group, struct bw_conn *conn, bool on_device,
                            bool ll);

#endif
