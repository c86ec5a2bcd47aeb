/*
 * The link table: what the planner knows of a group's ranks and links. It is plain data, the same
 * on every rank, and constant once the group has formed.
 */
#ifndef BW_TRANSPORT_PLAN_LINK_TABLE_H
#define BW_TRANSPORT_PLAN_LINK_TABLE_H

#include <byway/group.h>

#include "transport/plan/plan.h"

struct bw_member {
    int node;  /* ranks that can share memory have the same one: the lowest's rank */
    int index; /* within its node */
    int node_size;
    byway_vendor vendor; /* of its GPU */
    bool lacks_scratch;  /* in device memory, since its GPU has no kernels */
    enum bw_executor executor;
};

/* How device memory crosses between two ranks of a node. */
struct bw_local_link {
    unsigned char mapped; /* with no stop in host memory */
    unsigned char shares_gpu;
    unsigned char networked; /* a rule or a fault has left it no other path */
    unsigned char gb_per_s;  /* rounded, so that noise does not decide much; 0 if not measured */
};

/* The network, as the rank that is worst off has it. */
struct bw_network {
    unsigned mb_per_s; /* a rank's share of its NIC; 0 if that is not known */
    bool bypasses_kernel;
    bool has_rails; /* each rank has a NIC of its own, so it may reach only its counterparts' */
};

struct bw_link_table {
    int ranks;
    int width; /* the size of the largest node */
    bool all_gpus;
    bool all_kernels; /* every rank has the kernel executor */
    bool multicasts;
    struct bw_network network;
    struct bw_local_link *links; /* by the lower rank, times `width`, plus the other's index */
    struct bw_member members[];
};

/* Counts the table's nodes and flags from the members' `node`, `vendor` and `executor`, and gives
 * it blank links. False if memory ran out. */
bool bw_link_table_index(struct bw_link_table *table);
void bw_link_table_free(struct bw_link_table *table);

/* Both are by the kind of memory: host, then device. Where a rank has no GPU it cannot know which
 * the others use, so in such a group the two are equal and no link counts as mapped. */
struct bw_link_cost {
    double gb_per_s[2]; /* measured, or typical of the path */
    struct bw_geometry geometries[2];
    bool mapped;
};

/* The same for (a, b) and (b, a). Two ranks of different nodes always have the same link. */
struct bw_link_cost bw_link_between(const struct bw_link_table *table, int a, int b);

#endif
