/* Where a rank's memory for its connections is. path/ sets it up. */
#ifndef BW_TRANSPORT_GROUP_MEMORY_STATE_H
#define BW_TRANSPORT_GROUP_MEMORY_STATE_H

#include <stddef.h>
#include <stdint.h>

/* The segment that starts with the group's `home`. path/shared_memory.c owns it. */
struct bw_shared_memory {
    size_t home_bytes;
    int home_fd;
    uint64_t home_on_gpu;
    struct bw_positions *positions;
};

/* device_layout.h has the layout. */
struct bw_device_memory {
    struct bw_arena *arena; /* all the lanes */
    uint64_t own_state_on_gpu;
    uint64_t positions_on_gpu; /* the copy in device memory */
    uint64_t lease_on_gpu;     /* see BW_ARENA_TAIL */
};

#endif
