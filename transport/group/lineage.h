/* The tags under which a derived group is announced, and what its parent's ranks are told. */
#ifndef BW_TRANSPORT_GROUP_LINEAGE_H
#define BW_TRANSPORT_GROUP_LINEAGE_H

#include "transport/group/group.h"

enum bw_derivation {
    BW_DERIVE_SPLIT,
    BW_DERIVE_SHRINK,
    BW_DERIVE_GROW,
    BW_DERIVE_RECOVER,
    BW_DERIVE_HINT, /* see bw_is_hint() */
};

uint64_t bw_derive_tag(enum bw_derivation kind, uint64_t detail, uint64_t count);

/* That of the next growth. */
uint64_t bw_derive_grow_tag(const byway_group *group);

/* Once the group has failed: turns away the newcomers who wait for it to grow. */
void bw_derive_call_off(byway_group *group);

/*
 * Tells the ranks that a recovery has left out, for which there is a byte each, and they tell each
 * other. One that is stopped reads this when it wakes, even if the new group has exited by then and
 * nothing else could keep it from going on alone.
 */
void bw_lineage_fence(byway_group *parent, const uint8_t *left_out);

/* For the monitor: such a LEFT_OUT has come. */
void bw_lineage_take_fence(byway_group *group, const struct bw_message *message);

#endif
