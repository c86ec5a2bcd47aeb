/* The callers' registered memory, as the NICs know it, so that `rdma` moves it in place. */
#ifndef BW_TRANSPORT_PATH_NET_REGIONS_H
#define BW_TRANSPORT_PATH_NET_REGIONS_H

#include "transport/group/group.h"

/* Memory that the NICs cannot take is left alone, and copied. */
void bw_regions_add(byway_group *group, const byway_memory *owner, void *buffer, size_t bytes);

/* Messages that are crossing from or to it keep it until they are through. */
void bw_regions_remove(byway_group *group, const byway_memory *owner);

#endif
