/* The collectives in which every block goes straight to one rank: all-to-all, gather and scatter.
 */
#ifndef BW_COLLECTIVES_PLAN_EXCHANGE_H
#define BW_COLLECTIVES_PLAN_EXCHANGE_H

#include <byway/collective.h>

#include "collectives/plan/writer.h"

/* `block` is in bytes, and is 0 for uneven blocks. */
void bw_write_exchange(struct bw_writer *writer, const struct bw_layout *layout,
                       const byway_call *call, uint64_t block);

/* An all-to-all for nodes of equal size. A block first goes to the rank of its own node that has
 * its owner's position, so only equal positions meet over the network. */
void bw_write_forwarded_exchange(struct bw_writer *writer, const struct bw_layout *layout,
                                 const byway_call *call, uint64_t block);

#endif
