/*
 * The group's nodes, rings and link costs as the algorithms need them. They are computed from the
 * link table, once for each kind of memory.
 */
#ifndef BW_COLLECTIVES_PLAN_LAYOUT_H
#define BW_COLLECTIVES_PLAN_LAYOUT_H

#include <byway/collective.h>
#include <stdatomic.h>

#include "transport/plan/link_table.h"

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
    bool even;                        /* no link is much worse than those of the line */
    bool open;                        /* the link that closes the ring is much worse */
    bool mapped[3];                   /* by enum bw_reach: all those links are mapped */
    const int *starts;                /* the layout's, if each member acts for a node; or NULL */
};

/* How many ranks' inputs `count` members bring, from a position on and round the ring. */
static inline unsigned bw_team_weight(const struct bw_team *team, int first, int count)
{
    const int *starts = team->starts;
    if (!starts)
        return count;
    int end = first + count;
    int wrapped = end > team->size ? end - team->size : 0;
    return starts[end - wrapped] - starts[first] + starts[wrapped] - starts[0];
}

struct bw_layout {
    int rank;
    struct bw_team all;  /* the nodes' rings, end to end */
    struct bw_team near; /* this rank's node */
    /* The largest node, with the worst links of any. Ranks price a plan with it, and so agree. */
    struct bw_team slowest;
    struct bw_team across; /* the ranks that have this one's position in each node */
    int nodes;
    int node;       /* this rank's, counted from 0 */
    int columns;    /* the size of the smallest node; later positions have no `across` */
    int *starts;    /* where each node begins in `all`, and where the last ends */
    int *positions; /* of each rank in `all` */
    /* A ring of many nodes takes many steps. So the nodes are also cut into sections of this many,
     * or 1 if their number has no fitting divisor. */
    int section_size;
    int *section_starts; /* like `starts` */
    int *counterparts;  /* `across`, ordered by a node's place in its section and then by section */
    bool lacks_scratch; /* some rank has none, so no plan uses it, for either kind of memory */
    bool has_rails; /* as in struct bw_network, and each node's links are all mapped and alike */
    size_t room;    /* no plan has more moves or entries of `peers`, nor twice as many edges */
    /* By operation: the last size, times 256, plus the algorithm that was chosen for it, plus one.
     */
    _Atomic uint64_t *choices;
};

static inline int bw_node_of(const struct bw_layout *layout, int rank)
{
    int node = 0;
    while (layout->starts[node + 1] <= layout->positions[rank])
        node++;
    return node;
}

/* How many turns each column takes to pass on the blocks of the largest node's ranks. */
static inline int bw_layout_passes(const struct bw_layout *layout)
{
    return (layout->slowest.size + layout->columns - 1) / layout->columns;
}

/* The room that a ring of nodes takes. */
static inline size_t bw_striped_room(const struct bw_layout *layout)
{
    return bw_max(bw_layout_passes(layout), 2) * layout->nodes * (layout->slowest.size + 3);
}

/* One block from malloc(), or NULL. */
struct bw_layout *bw_layout_make(const struct bw_link_table *table, int rank, bool on_device);

#endif
