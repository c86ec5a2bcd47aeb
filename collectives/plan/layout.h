/*
 * The group's nodes, rings and link costs as the algorithms need them. They are computed from the
 * link table, once for each kind of memory.
 */
#ifndef BW_COLLECTIVES_PLAN_LAYOUT_H
#define BW_COLLECTIVES_PLAN_LAYOUT_H

#include "transport/plan/plan.h"
#include <byway/group.h>

/* Which of a team's links a pattern uses. Each includes those before it. */
enum bw_reach {
    BW_LINE, /* between neighbours */
    BW_RING, /* and between the last and the first */
    BW_MESH,
};

/* Ranks that work together. All but `self` is the same on each of them. */
struct bw_team {
    const int *ranks; /* in the order of their ring */
    int size;
    int self;                         /* this rank's position, or -1 */
    struct bw_geometry geometries[3]; /* by enum bw_reach */
    uint64_t step;     /* the bytes that take about as long to move as one step's latency */
    uint64_t shot;     /* the most that a rank may send, in all, for an all-reduce in one step */
    bool even;         /* no link is much worse than those of the line */
    bool open;         /* the link that closes the ring is much worse */
    bool mapped[3];    /* by enum bw_reach: all those links are mapped */
    const int *starts; /* the layout's, if each member acts for a node; or NULL */
};

/* How many ranks' inputs `count` members bring, from a position on and round the ring. */
static inline unsigned bw_team_weight(const struct bw_team *team, int first, int count)
{
    const int *starts = team->starts;
    if (!starts)
        return count;
    int end = first + count;
    int wrapped = end > team->size ? end - team->size : 0;
    return starts[end - wrapped] - starts[first] + starts[wrapped];
}

struct bw_layout {
    int rank;
    struct bw_team all;    /* the nodes' rings, end to end */
    struct bw_team near;   /* this rank's node */
    struct bw_team across; /* the ranks that have this one's position in each node */
    int nodes;
    int node;           /* this rank's, counted from 0 */
    int columns;        /* the size of the smallest node; later positions have no `across` */
    int *starts;        /* where each node begins in `all`, and where the last ends */
    int *positions;     /* of each rank in `all` */
    bool lacks_scratch; /* some rank has none, so no plan uses it, for either kind of memory */
};

/* One block from malloc(), or NULL. */
struct bw_layout *bw_layout_make(const byway_group *group, int rank, int ranks, bool on_device);

#endif
