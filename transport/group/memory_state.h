/* Where a rank's memory for its connections is. path/ sets it up. */
#ifndef BW_TRANSPORT_GROUP_MEMORY_STATE_H
#define BW_TRANSPORT_GROUP_MEMORY_STATE_H

#include <stddef.h>
#include <stdint.h>

/* The segment that starts with the group's `shared_block`. path/shared_memory.c owns it. */
struct bw_shared_memory {
    size_t shared_block_bytes;
    int shared_block_fd;
    uint64_t shared_block_on_gpu;
    struct bw_positions *positions;
};

/* device_layout.h has the layout. */
struct bw_device_memory {
    struct bw_arena *arena; /* all the device buffers */
    uint64_t own_state_on_gpu;
    uint64_t positions_on_gpu; /* the copy in device memory */
    uint64_t lease_on_gpu;     /* see BW_ARENA_TAIL */
};

#endif
