/* The hang detector, which the monitor runs for collectives. */
#ifndef BW_TRANSPORT_MONITOR_HANG_DETECTOR_H
#define BW_TRANSPORT_MONITOR_HANG_DETECTOR_H

#include "transport/group/coll_state.h"

/* The caller frees the result with free(). */
struct bw_hang_detector *bw_hang_detector_create(int ranks);

/* Whether a flooded message goes on to the neighbours. Ask once, before hearing it. */
bool bw_hang_detector_passes_on(byway_group *group, const struct bw_message *message);

/* Takes in what another rank's monitor has flooded. */
void bw_hang_detector_hear(byway_group *group, int origin, const struct bw_message *message);

/* At every tick. */
void bw_coll_watch(byway_group *group, bw_time elapsed);

/* How long the rank's collective has got nowhere, in an open group. */
bw_time bw_coll_waited(const byway_group *group);

/* At an abort. The first asks who has not begun the rank's collective, and is
 * false if it is in none. The second is true once there is no need to wait for more answers, and
 * the third adds them to `text`. */
bool bw_coll_start_roll_call(byway_group *group);
bool bw_coll_roll_is_over(const byway_group *group, bw_time waited);
void bw_coll_describe_wait(const byway_group *group, char *text, size_t size);

#endif
