/* Memory for a plug-in. The worker registers it with each comm, when that first uses it. */
#ifndef BW_TRANSPORT_LINK_PLUGIN_REGION_H
#define BW_TRANSPORT_LINK_PLUGIN_REGION_H

#include "transport/link/plugin/worker.h"

/* The registrations of one comm. Only the worker uses them. */
struct bw_keys {
    void *comm; /* NULL until it is connected */
    struct bw_key *first;
};

struct bw_plugin_region {
    struct bw_region region;
    struct bw_job job;
    struct bw_dmabuf dmabuf; /* its descriptor may be -1 */
    bool is_block;
    struct bw_key *keys; /* the worker's */
    struct bw_keys *tried_on;
    atomic_bool tried; /* releases the next */
    char refusal[BW_WHY_MAX / 2];
};

static inline struct bw_plugin_region *bw_plugin_region(struct bw_region *region)
{
    return (struct bw_plugin_region *)region;
}

/* Host memory of the link's own, which lasts until the plug-in has let go of it. Never waits. */
byway_status bw_plugin_block_create(struct bw_worker *worker, size_t bytes,
                                    struct bw_region **block);

/* Waits until the plug-in has accepted the memory. */
byway_status bw_plugin_region_create(struct bw_worker *worker, enum bw_memory_kind kind,
                                     void *address, size_t bytes, struct bw_region **region);
void bw_plugin_region_destroy(struct bw_region *region);

/* For the worker. */
byway_status bw_keys_find(struct bw_keys *keys, struct bw_region *region, void **key);
void bw_keys_drop(struct bw_worker *worker, struct bw_keys *keys);

#endif
