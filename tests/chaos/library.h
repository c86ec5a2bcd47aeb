/* The calls of a plot. A program links library_byway.c, for the C API, or library_nccl.c, which
 * gives each of NCCL's results as the nearest status and puts its text in byway_last_error(). */
#ifndef BW_TESTS_CHAOS_LIBRARY_H
#define BW_TESTS_CHAOS_LIBRARY_H

#include "tests/chaos/player.h"

extern const bool library_is_nccl;

/* These give a handle: a group or a communicator. */
byway_status library_join(const byway_group_options *options, void **made);
byway_status library_split(struct role *parent, int colour, int key, void **made);
byway_status library_shrink(struct role *parent, int *excluded, int count, void **made);
byway_status library_grow(struct role *parent, int ranks, void **made);
byway_status library_grow_id(struct role *parent, byway_id *id);

/* Sets all deadlines but `probe`, for the groups that this thread makes by shrinking from now on,
 * and under NCCL by joining. */
void library_set_deadlines(double seconds);

/* Fills in the view of a role that has a new handle. */
byway_status library_adopt(struct player *player, struct role *role);

/* Posts the acts from `first` up to `end`, as one batch if `batched`. */
byway_status library_post(struct role *role, struct act *first, struct act *end,
                          byway_op_options options, bool batched);

/* After either of these, the rank's stream may still have to drain. */
byway_status library_wait(const struct act *act);
byway_status library_broadcast_id(struct role *role, byway_id *id, int root);

byway_status library_toggle_registration(struct role *role, const struct buffer *buffer);
byway_status library_status(struct role *role);

/* Any thread may abort. Destroying follows in any case. */
byway_status library_abort(struct role *role);
byway_status library_destroy(struct role *role);

#endif
