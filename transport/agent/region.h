/* Regions, and tables of their pieces. The functions here need the agent's lock. */
#ifndef BW_TRANSPORT_AGENT_REGION_H
#define BW_TRANSPORT_AGENT_REGION_H

#include "transport/agent/agent.h"

struct byway_region {
    /* Constant once it has a handle. */
    byway_agent *agent;
    byway_peer *peer; /* from which it is imported; NULL for the agent's own */
    uint64_t address; /* in this process; 0 if it is imported and not mapped */
    uint64_t bytes;
    unsigned rights;
    bool on_device;
    bool is_read_only; /* to this process */
    byway_key key;
    uint32_t grant; /* if it is imported */

    LIST_ENTRY(byway_region) entry; /* among the handles, or the grants that are to be released */
    size_t references;
    size_t uses; /* of the agent's own: transfers, copies and mappings that may touch it */
    bool is_withdrawn;
};

void bw_region_drop(byway_region *region);
void bw_region_free_handle(byway_region *region);

/* A use is also a reference. */
void bw_region_use(byway_region *region);
void bw_region_unuse(byway_region *region);

/* The agent's region that has this key and is not withdrawn, or NULL. */
byway_region *bw_region_find(const byway_agent *agent, const byway_key *key);

/* All but `references` is constant. */
struct byway_table {
    byway_agent *agent;
    byway_peer *peer; /* as in its regions */
    size_t references;
    uint64_t serial; /* no other table or region of the agent has had it */
    unsigned rights;
    bool is_read_only;
    size_t region_count;
    byway_region **regions;

    size_t count;
    uint64_t uniform; /* every piece's entry in `sizes`, if they are all the same; or 0 */
    uint64_t *sizes;  /* with BW_ON_DEVICE, for the agent's own */
    uint64_t *places; /* addresses for the agent's own, and otherwise as on the wire */
    uint64_t *mapped; /* addresses for this agent's kernels, if those can reach all; or NULL */
};

void bw_table_drop(byway_table *table);

/* One end of a transfer that is being posted. */
struct bw_selection {
    byway_table *table;
    const uint32_t *indices; /* the caller's; or NULL */
    size_t count;
};

static inline size_t bw_index_at(const struct bw_selection *end, size_t i)
{
    return end->indices ? end->indices[i] : i;
}

static inline uint64_t bw_size_at(const struct bw_selection *end, size_t i)
{
    return end->table->uniform ? end->table->uniform : end->table->sizes[bw_index_at(end, i)];
}

#endif
