/*
 * The rendezvous. Every rank sends rank 0 its peer info, receives everybody's down a binomial tree,
 * and makes its first control links. Until all have, rank 0 passes any failure on to the others, so
 * that no rank waits for one that is gone.
 */
#ifndef BW_TRANSPORT_BOOTSTRAP_RENDEZVOUS_H
#define BW_TRANSPORT_BOOTSTRAP_RENDEZVOUS_H

#include "transport/bootstrap/config.h"
#include "transport/bootstrap/dial.h"

struct bw_rendezvous_args {
    const struct bw_bootstrap_config *bootstrap;
    const struct bw_config *config;
    struct bw_listener *listener; /* this rank's; NULL if it could not be opened */
    struct bw_peer_info *infos;   /* by rank; only this rank's is filled in */
    /* Called once the peer infos are there. */
    byway_status (*link)(void *argument, const struct bw_limit *limit);
    void *argument;
};

/* If `so_far` is a failure, this rank only stays long enough to tell the others, and returns it. */
byway_status bw_rendezvous(const struct bw_rendezvous_args *args, byway_status so_far);

/* Dials a former member's listener in the parent, for 2 s at most. Fails as bw_dial() does. */
byway_status bw_rendezvous_ping(const struct bw_bootstrap_config *bootstrap, int rank,
                                struct bw_limit limit);

/* The binomial tree. A rank is the root of a run of consecutive ranks that starts with itself. Its
 * children are rank + 1, rank + 2, rank + 4 and so on, within that run. */
static inline int bw_tree_parent(int rank)
{
    return rank & (rank - 1);
}

static inline int bw_tree_run(int rank, int ranks)
{
    return rank && (rank & -rank) < ranks - rank ? rank & -rank : ranks - rank;
}

#endif
