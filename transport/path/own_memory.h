/* Host memory that a user of a group has mapped, and leaves for the group to unpin and unmap when
 * that is safe. One thread at a time may add to it. */
#ifndef BW_TRANSPORT_PATH_OWN_MEMORY_H
#define BW_TRANSPORT_PATH_OWN_MEMORY_H

#include "transport/group/group.h"

struct bw_own_memory {
    struct bw_own_memory *next;
    char *memory;
    size_t bytes;
    uint64_t on_gpu;          /* 0 unless it is pinned */
    struct bw_region *region; /* NULL unless the NICs have it */
};

/* Pins a mapping for the rank's GPU, which is entered. *added starts as NULL. If it is set,
 * whatever the outcome, the group has taken the mapping. */
byway_status bw_own_memory_add(byway_group *group, void *memory, size_t bytes,
                               struct bw_own_memory **added);

/* The same, for new private memory. */
byway_status bw_own_memory_make(byway_group *group, size_t bytes, struct bw_own_memory **added);

/* Registers it with the rank's NICs, if it has any. */
void bw_own_memory_register(byway_group *group, struct bw_own_memory *own);

void bw_own_memories_unpin(byway_group *group);
void bw_own_memories_free(byway_group *group);

#endif
