/*
 * The public structs that begin with `size`. A caller's may be of an earlier release or a later
 * one, so the library works on whole copies, and only these calls touch the caller's. A field that
 * is appended needs no change here, provided that zero means "as before".
 */
#ifndef BW_BASE_SIZED_H
#define BW_BASE_SIZED_H

#include "base/status.h"

struct bw_sized {
    const char *name;
    const char *initialiser;
    size_t first; /* its size in the first release that had it */
    size_t now;
};

extern const struct bw_sized bw_sized_agent_options, bw_sized_counters, bw_sized_footprint,
    bw_sized_gpu_info, bw_sized_group_options, bw_sized_hook_options, bw_sized_op_options,
    bw_sized_pair_info, bw_sized_reason, bw_sized_store, bw_sized_topology_options,
    bw_sized_transfer_options;

/* Fields that the caller lacks become zero. One that this release lacks must be zero: to pass over
 * an option that was asked for would be a silent downgrade. */
byway_status bw_sized_read(const struct bw_sized *type, const void *given, void *copy);

/* Sets the fields that both sides have, apart from `size`. */
byway_status bw_sized_write(const struct bw_sized *type, const void *whole, void *output);

#endif
