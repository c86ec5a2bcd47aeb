/* Registers the callers' registered memory with the NICs, so that `rdma` moves it with no copy. */
#ifndef BW_TRANSPORT_PATH_NET_REGIONS_H
#define BW_TRANSPORT_PATH_NET_REGIONS_H

#include "transport/group/group.h"

/* Memory that the NICs cannot take is left alone, and copied. */
void bw_regions_add(byway_group *group, const byway_memory *owner, void *buffer, size_t bytes);

/* Messages that are crossing from or to it keep a reference until they complete. */
void bw_regions_remove(byway_group *group, const byway_memory *owner);

#endif
