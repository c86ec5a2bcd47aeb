/*
 * An arena is the one device allocation that holds a rank's device buffers.
 *
 * Freeing or unmapping one may wait for all of the GPU's work, so a busy process can do neither. A
 * new group therefore takes over the arena of a group that every rank has retired, and the peers
 * keep their mappings of it. Each group that has used an arena or a mapping holds it until that
 * group is taken apart. All of these need the device entered.
 */
#ifndef BW_TRANSPORT_PATH_MAPPED_ARENA_H
#define BW_TRANSPORT_PATH_MAPPED_ARENA_H

#include "transport/group/group.h"

/* A kernel renews its group's lease (hold.cl) after it has reported its end, and so perhaps after a
 * new group has taken over. No device buffer reaches into the arena's tail, which has a line for
 * each of the latest users' leases. */
#define BW_ARENA_TAIL (4 * BW_KIB)
#define BW_ARENA_LINE 128

struct bw_arena {
    uint64_t address;
    uint64_t bytes;
    uint64_t serial;     /* unique in this process; the peers know the arena by it */
    uint64_t allocation; /* the driver's id for it */
    /* Under the process's lock. */
    unsigned holders;
    unsigned takeovers;
    const byway_group *user; /* the latest of those, unless it has gone */
};

/* Sets the group's `arena`, to one of at least `bytes` whose contents are undefined, and its
 * `lease_on_gpu`. */
byway_status bw_arena_acquire(byway_group *group, uint64_t bytes);

/* With the process paused, once the peers have unmapped it for this group. */
void bw_arena_release(byway_group *group);

/* Sets the peer's `arena`, to a mapping of the one with this serial number in the peer's process.
 */
byway_status bw_arena_map(struct bw_peer *peer, uint64_t serial, const struct bw_export *shared);

/* With the process paused. */
void bw_arena_unmap(struct bw_peer *peer);

#endif
