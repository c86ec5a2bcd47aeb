/* Groups that come from a group: split, shrink and grow. */
#ifndef BW_TRANSPORT_DERIVE_H
#define BW_TRANSPORT_DERIVE_H

#include "transport/group/group.h"

/* Once the group has failed: turns away the newcomers who wait for it to grow. */
void bw_derive_call_off(byway_group *group);

#endif
