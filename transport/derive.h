/* What recover.c shares with split, shrink and grow. */
#ifndef BW_TRANSPORT_DERIVE_H
#define BW_TRANSPORT_DERIVE_H

#include "transport/create.h"

/* Checks the arguments that all four have, and gives the new group's options. */
byway_status bw_derive_options(const byway_group *parent, const byway_group_options *given,
                               byway_group **group, byway_group_options *options);

/* The caller has set the size, the tag and the former members, this rank among them. `root` is this
 * rank's listener at those members' addresses. */
byway_status bw_derive(byway_group *parent, struct bw_listener *root,
                       const byway_group_options *options, struct bw_bootstrap_config *bootstrap,
                       byway_group **group);

#endif
