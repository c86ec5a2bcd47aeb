/* The tags under which a group that comes from a split, a shrink or a growth is announced. */
#ifndef BW_TRANSPORT_GROUP_LINEAGE_H
#define BW_TRANSPORT_GROUP_LINEAGE_H

#include "transport/group/group.h"

enum bw_derivation {
    BW_DERIVE_SPLIT,
    BW_DERIVE_SHRINK,
    BW_DERIVE_GROW,
};

uint64_t bw_derive_tag(enum bw_derivation kind, uint64_t detail, uint64_t count);

/* That of the next growth. */
uint64_t bw_derive_grow_tag(const byway_group *group);

/* Once the group has failed: turns away the newcomers who wait for it to grow. */
void bw_derive_call_off(byway_group *group);

#endif
