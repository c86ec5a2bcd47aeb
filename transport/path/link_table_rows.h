/*
 * What link_table.h answers from: the link table's rows. Each rank gives one, about itself and its
 * node.
 */
#ifndef BW_TRANSPORT_PATH_LINK_TABLE_ROWS_H
#define BW_TRANSPORT_PATH_LINK_TABLE_ROWS_H

#include "transport/group/group.h"

struct bw_link_table {

    size_t row_bytes;
    unsigned char *rows;
    struct bw_local_rank {
        int index; /* within its node */
        int node_size;
    } local_ranks[]; /* by rank */
};

/* All ranks call this together. */
byway_status bw_link_table_gather(byway_group *group, struct bw_link_table **link_table);
void bw_link_table_free(struct bw_link_table *link_table);

/* Whether every rank has the kernel executor, and every pair goes through pinned memory. */
bool bw_link_table_is_all_staged(const byway_group *group, const struct bw_link_table *link_table);

#endif
