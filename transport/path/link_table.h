/* Gathers a group's link table, and finds the memory that a plan made from it refers to. */
#ifndef BW_TRANSPORT_PATH_LINK_TABLE_H
#define BW_TRANSPORT_PATH_LINK_TABLE_H

#include "transport/plan/link_table.h"

/* All ranks call this together. Even after a failure, the caller frees *table. */
byway_status bw_link_table_gather(byway_group *group, struct bw_link_table **table);

/* Whether every rank has the kernel executor, and every pair goes through pinned memory. */
bool bw_link_table_is_all_staged(const struct bw_link_table *table);

const struct bw_link_table *bw_link_table_of(const byway_group *group);

/* Memory of the rank's own, of either kind, that moves may use for `own` and `kept`. */
uint64_t bw_map_scratch(const byway_group *group, bool on_device);

/* The FIFO of a connection for collectives that bw_link_between() describes. */
struct bw_fifo *bw_map_fifo(const byway_group *group, struct bw_conn *conn, bool on_device,
                            bool ll);

#endif
