/* Destroys a group, at once or when its GPU resources can be freed safely. */
#ifndef BW_TRANSPORT_DESTROY_H
#define BW_TRANSPORT_DESTROY_H

#include "transport/group/group.h"

/* Whether all that was sent will arrive, even if this rank leaves now. */
bool bw_group_is_flushed(byway_group *group);

/* Says goodbye, if the group is well and none of this rank's operations is unfinished. It calls no
 * driver and frees nothing, so other threads may be inside calls. */
void bw_group_leave_if_finished(byway_group *group);

/* Frees a group in any state of being made, now or when that is safe. It never waits for a peer. */
void bw_group_dispose(byway_group *group);

/* Frees the resources that earlier destroys had to defer, as far as that is safe now. */
void bw_dispose_leftovers(void);

/* The same, with the process's lock and its list. Gives whether a destroyed group is left. */
bool bw_dispose_step(byway_group **groups, bool by_reclaimer);

#endif
