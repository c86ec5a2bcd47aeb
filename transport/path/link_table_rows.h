/* What link_table.h answers from: a row that each rank gives about itself and its island. */
#ifndef BW_TRANSPORT_PATH_LINK_TABLE_ROWS_H
#define BW_TRANSPORT_PATH_LINK_TABLE_ROWS_H

#include "transport/group/group.h"

struct bw_chart {

    size_t row_bytes;
    unsigned char *rows;
    struct bw_seat {
        int index; /* within its island */
        int island_size;
    } seats[]; /* by rank */
};

/* All ranks call this together. */
byway_status bw_chart_gather(byway_group *group, struct bw_chart **chart);
void bw_chart_free(struct bw_chart *chart);

/* Whether every rank has the kernel executor, and every pair goes through pinned memory. */
bool bw_chart_is_all_staged(const byway_group *group, const struct bw_chart *chart);

#endif
