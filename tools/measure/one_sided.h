/*
 * Puts and gets as traffic. A load's `bytes` is one piece, and its window is one transfer's pieces.
 *
 * The data goes from the first rank of each pair to the second: the first puts, or the second gets.
 * The pieces fill both buffers, and a transfer takes them in a different random order at each end.
 */
#ifndef BW_TOOLS_MEASURE_ONE_SIDED_H
#define BW_TOOLS_MEASURE_ONE_SIDED_H

#include "tools/measure/payload.h"
#include "tools/measure/traffic.h"

extern const struct bw_traffic bw_traffic_put;
extern const struct bw_traffic bw_traffic_get;

/* Byway's agents, through the public API. Only one transfer is in flight at a time. */
extern const struct bw_carrier_ops bw_put_carrier;
extern const struct bw_carrier_ops bw_get_carrier;

/* Fills rig->out so that a transfer leaves the payload in order at the other end. */
byway_status bw_one_sided_fill(const struct bw_rig *rig, const struct bw_load *load,
                               struct bw_payload payload);

/* The connection of one of those carriers, or NULL on a rank that starts no transfers. */
byway_peer *bw_one_sided_peer(const struct bw_carrier *carrier);

#endif
