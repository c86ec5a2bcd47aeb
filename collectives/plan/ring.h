/* Finds a ring order of a node's ranks in which neighbours have good links. */
#ifndef BW_COLLECTIVES_PLAN_RING_H
#define BW_COLLECTIVES_PLAN_RING_H

#define BW_RING_RANKS_MAX 64

/* Speeds closer than this count as equal, so that the probe's noise does not change a plan. */
#define BW_ALIKE 0.7

/*
 * `weights` is size by size, symmetric and positive. `order` gets the positions in the ring whose
 * worst link is best; or, if a line is much better than any ring, in that line. The search is
 * bounded, and prefers ascending order.
 */
void bw_ring_find(const double *weights, int size, int *order);

#endif
