/* The account of which path each pair of ranks used, and which it passed over. */
#ifndef BW_TOOLS_PERF_PATHS_H
#define BW_TOOLS_PERF_PATHS_H

#include <jansson.h>

#include "tools/measure/traffic.h"

/* Every rank calls it. On rank 0 it appends an object for each pair a < b to the array `paths`.
 * With puts or gets, those are the agents' connections. */
byway_status bw_perf_gather_paths(const struct bw_carrier *carrier,
                                  const struct bw_traffic *traffic, json_t *paths);

#endif
