/* Creates a group. Create, split, shrink, recover and grow all go through this code. */
#ifndef BW_TRANSPORT_CREATE_H
#define BW_TRANSPORT_CREATE_H

#include "transport/bootstrap/config.h"
#include "transport/group/group.h"

/* Copies the caller's options, or the defaults for NULL, and checks them. */
byway_status bw_options_read(const byway_group_options *given, byway_group_options *options);

/* A caller's timeout, held between 1 ms and a year. */
bw_time bw_duration_of(double seconds);

/* Loads the settings, with the options' policy file and timeouts. */
byway_status bw_options_load(const byway_group_options *options, struct bw_config **config);

/* Takes the config, whatever the outcome. If `so_far` is a failure, the others are told of it. */
byway_status bw_group_make(const byway_group_options *options, struct bw_config *config,
                           const struct bw_bootstrap_config *bootstrap, byway_status so_far,
                           byway_group **group);

#endif
